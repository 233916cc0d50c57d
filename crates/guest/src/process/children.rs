//! The duties of a first process: reaping every child, and ending whole trees of them.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, kill_process, pidfd_open, pidfd_send_signal, wait,
};

use crate::lock;

/// How long to go on killing a tree that keeps forking or is slow to die.
const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// The commands we started, with their exit codes once they are reaped. All reaping happens
/// under this lock, so no thread can take a status that another is waiting for.
#[derive(Default)]
pub struct Children(Mutex<HashMap<Pid, Option<i32>>>);

pub struct Child<'a> {
    children: &'a Children,
    pid: Pid,
    pidfd: OwnedFd,
}

impl Children {
    pub fn adopt(&self, start: impl FnOnce() -> io::Result<Pid>) -> io::Result<Child<'_>> {
        let mut codes = lock(&self.0);
        let pid = start()?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty())
            .inspect_err(|_| _ = kill_process(pid, Signal::KILL))?;
        codes.insert(pid, None);
        Ok(Child { children: self, pid, pidfd })
    }

    /// Collects every child that has ended, adopted ones too. Returns whether any is left, which
    /// is whether anything runs in the sandbox: every process in it descends from the guest.
    pub fn reap(&self) -> bool {
        let mut codes = lock(&self.0);
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) => {
                    if let Some(code) = codes.get_mut(&pid) {
                        *code = status
                            .exit_status()
                            .or(status.terminating_signal().map(|signal| 128 + signal));
                    }
                }
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

impl Child<'_> {
    /// Readable once the process has ended.
    pub fn pidfd(&self) -> &OwnedFd {
        &self.pidfd
    }

    pub fn wait(self) -> i32 {
        loop {
            // An interrupted wait goes round again.
            let _ = poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], None);
            self.children.reap();
            let mut codes = lock(&self.children.0);
            if let Some(&Some(code)) = codes.get(&self.pid) {
                codes.remove(&self.pid);
                return code;
            }
            // A tracer sees the exit first, and may take its time.
            drop(codes);
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// The process adopts its orphans, so while it lives, everything it started is below it. It is
    /// therefore stopped first and killed last. Signals fail only for processes already gone.
    pub fn kill_tree(&self) {
        let deadline = Instant::now() + KILL_PATIENCE;
        let mut seen = HashSet::new();
        while pidfd_send_signal(&self.pidfd, Signal::STOP).is_ok() && Instant::now() < deadline {
            let mut settled = true;
            for (pid, alive) in descendants(self.pid) {
                let _ = kill_process(pid, Signal::KILL);
                // Even a dead newcomer may have forked after the list was read.
                settled &= !seen.insert(pid) && !alive;
            }
            if settled {
                break;
            }
            thread::sleep(Duration::from_micros(200));
        }
        let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
        let _ = pidfd_send_signal(&self.pidfd, Signal::KILL);
    }
}

/// Every process below `root`, and whether it still runs.
fn descendants(root: Pid) -> Vec<(Pid, bool)> {
    let describe = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        // "pid (name) state parent ...", where the name may hold anything.
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let mut fields =
            str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?.split_whitespace();
        let alive = !matches!(fields.next()?, "Z" | "X");
        Some((Pid::from_raw(fields.next()?.parse().ok()?)?, (pid, alive)))
    };
    let mut children: HashMap<Pid, Vec<(Pid, bool)>> = HashMap::new();
    for (parent, child) in
        fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(describe)
    {
        children.entry(parent).or_default().push(child);
    }
    let mut found = children.remove(&root).unwrap_or_default();
    let mut next = 0;
    while let Some(&(pid, _)) = found.get(next) {
        found.extend(children.remove(&pid).unwrap_or_default());
        next += 1;
    }
    found
}
