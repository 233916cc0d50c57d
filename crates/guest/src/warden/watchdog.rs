//! Looks at what the commands use, and stops or kills them where no cgroup does.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use outboard_wire::limits::{CPU_PERIOD_MS, Charter, Tally};
use rustix::process::Pid;

use super::Member;
use super::disk::Disk;
use super::pace::Pace;
use super::processes::{self, Brake, Id, Process, field};

/// The time between looks while a limit depends on them, and while none does. With many
/// processes it grows from the one to the other, so that looking takes a fifth of a CPU at most.
const QUICK: Duration = Duration::from_millis(10);
const SLOW: Duration = Duration::from_millis(100);

pub struct Watchdog<'a> {
    charter: &'a Charter,
    members: Vec<Member>,
    tally: Tally,
    brake: Brake,
    looked: Instant,
    /// In milliseconds and in bytes.
    cpu: Option<Pace<Id>>,
    io: Option<Pace<Id>>,
    disk: Option<Disk>,
    scratch_full: bool,
    /// Killed, and not yet gone: what they hold is as good as free.
    dying: Vec<Id>,
}

impl<'a> Watchdog<'a> {
    pub fn new(charter: &'a Charter) -> io::Result<Watchdog<'a>> {
        let Charter { limits, cgroups, .. } = charter;
        Ok(Watchdog {
            charter,
            members: Vec::new(),
            tally: Tally::default(),
            brake: Brake::default(),
            looked: Instant::now(),
            cpu: limits.cpus.filter(|_| cgroups.cpu.is_none()).map(|cpus| Pace::new(cpus * 1000.0)),
            // Even beside a cgroup, which sees writes only as they leave the cache, or never.
            io: limits.disk_throughput.map(|rate| Pace::new(rate as f64)),
            disk: limits.disk.map(|limit| Disk::new(limit, charter)).transpose()?,
            scratch_full: false,
            dying: Vec::new(),
        })
    }

    pub fn admit(&mut self, member: Member) -> io::Result<()> {
        self.disk.iter().try_for_each(|disk| disk.cap_files(&member))?;
        self.members.push(member);
        Ok(())
    }

    pub fn dismiss(&mut self, guest: Pid) {
        self.members.retain(|member| member.guest != guest);
    }

    /// Returns how long to rest until the next look, or `None` while no command runs.
    pub fn look(&mut self) -> io::Result<Option<Duration>> {
        self.enforce(false)
    }

    pub fn read(&mut self) -> io::Result<Tally> {
        self.enforce(true)?;
        let cgroups = &self.charter.cgroups;
        let events = if cgroups.v2 { "memory.events" } else { "memory.oom_control" };
        let held = |pace: &Option<Pace<Id>>| pace.as_ref().map_or(0, |pace| pace.held.as_millis());
        let throttled = count(&cgroups.cpu, "cpu.stat", "nr_throttled")? * CPU_PERIOD_MS;
        Ok(Tally {
            memory_kills: self.tally.memory_kills + count(&cgroups.memory, events, "oom_kill")?,
            cpu_held_ms: held(&self.cpu) as u64 + throttled,
            io_held_ms: held(&self.io) as u64,
            io_bytes: self.io.as_ref().map_or(0, |pace| pace.total),
            ..self.tally
        })
    }

    fn enforce(&mut self, asked: bool) -> io::Result<Option<Duration>> {
        // The processes borrow the members, while the rest of `self` changes.
        let members = std::mem::take(&mut self.members);
        let rest = self.enforce_on(&members, asked);
        self.members = members;
        rest
    }

    fn enforce_on(&mut self, members: &[Member], asked: bool) -> io::Result<Option<Duration>> {
        let Charter { limits, cgroups, .. } = self.charter;
        let elapsed = std::mem::replace(&mut self.looked, Instant::now()).elapsed();
        let mut processes = processes::all(members);
        let must_wait = self.pace(&processes, elapsed);
        let cost = self.looked.elapsed();

        processes.retain(|process| !process.is_guest());
        let mut running = !processes.is_empty();
        self.dying.retain(|id| processes.iter().any(|process| process.id() == *id));
        processes.retain(|process| !self.dying.contains(&process.id()));

        let scratch = self.scratch(members)?;
        let memory = limits.memory.filter(|_| cgroups.memory.is_none());
        if let Some(limit) = memory {
            self.limit_memory(&processes, limit.saturating_sub(scratch));
        }
        if let Some(limit) = limits.pids {
            self.limit_tasks(members, &processes, limit)?;
        }
        if let Some(disk) = &mut self.disk {
            disk.enforce(members, scratch, asked, &mut self.brake, &mut self.tally)?;
        }
        if must_wait {
            // A command that began during this look is stopped too, maybe before it has woken us.
            running |= !self.brake.apply(members).is_empty();
        } else {
            self.brake.release(members);
        }

        let watched = memory.or(limits.disk).or(limits.disk_throughput).is_some()
            || self.cpu.is_some()
            || limits.pids.is_some() && cgroups.pids.is_none();
        Ok(running.then(|| if watched { (cost * 4).clamp(QUICK, SLOW) } else { SLOW }))
    }

    fn pace(&mut self, processes: &[Process], elapsed: Duration) -> bool {
        let cpu = processes.iter().map(|each| (each.id(), Some(each.cpu.as_millis() as u64)));
        let io = processes.iter().map(|each| (each.id(), each.disk_traffic()));
        self.cpu.as_mut().is_some_and(|pace| pace.update(elapsed, cpu))
            | self.io.as_mut().is_some_and(|pace| pace.update(elapsed, io))
    }

    /// The bytes in /tmp and its like.
    fn scratch(&mut self, members: &[Member]) -> io::Result<u64> {
        let (mut used, mut full) = (0, false);
        let all = members.iter().flat_map(|member| &member.scratch);
        for scratch in all.filter(|_| self.charter.limits.scratch().is_some()) {
            let stat = rustix::fs::fstatvfs(scratch)?;
            used += (stat.f_blocks - stat.f_bfree) * stat.f_frsize;
            full |= stat.f_bfree == 0 || stat.f_ffree == 0;
        }
        self.tally.scratch_fills += u64::from(full && !self.scratch_full);
        self.scratch_full = full;
        Ok(used)
    }

    /// Kills the largest process, as the kernel would.
    fn limit_memory(&mut self, processes: &[Process], limit: u64) {
        if processes.iter().map(|process| process.resident).sum::<u64>() <= limit {
            return;
        }
        let mut sizes: Vec<_> = processes.iter().map(|each| (each.memory(), each)).collect();
        sizes.sort_by_key(|(size, _)| *size);
        let mut total: u64 = sizes.iter().map(|(size, _)| size).sum();
        while total > limit
            && let Some((size, largest)) = sizes.pop()
        {
            self.kill(largest);
            self.tally.memory_kills += 1;
            total -= size;
        }
    }

    /// Refusing forks is not enough: a fork bomb would hold every place for good, and no later
    /// command could run. So the commands with the most tasks are killed until half is free.
    fn limit_tasks(
        &mut self,
        members: &[Member],
        processes: &[Process],
        limit: u64,
    ) -> io::Result<()> {
        let cgroup = &self.charter.cgroups.pids;
        let refusals = count(cgroup, "pids.events", "max")?;
        let refused = std::mem::replace(&mut self.tally.pids_refusals, refusals) < refusals;
        let tasks: u64 = processes.iter().map(|process| process.threads).sum();
        if if cgroup.is_some() { !refused || tasks <= limit / 2 } else { tasks <= limit } {
            return Ok(());
        }
        self.tally.pids_kills += 1;
        let mut sessions = HashMap::<Id, Vec<Process>>::new();
        for process in self.brake.apply(members) {
            sessions.entry(process.session()).or_default().push(process);
        }
        let size = |session: &Vec<Process>| session.iter().map(|each| each.threads).sum::<u64>();
        let mut sessions: Vec<_> = sessions.into_values().collect();
        sessions.sort_by_cached_key(size);
        let mut left: u64 = sessions.iter().map(size).sum();
        while left > limit / 2
            && let Some(largest) = sessions.pop()
        {
            largest.iter().for_each(|process| self.kill(process));
            left -= size(&largest);
        }
        Ok(())
    }

    fn kill(&mut self, process: &Process) {
        process.kill();
        self.dying.push(process.id());
    }
}

/// One of a cgroup's counters, or 0 where there is no cgroup.
fn count(cgroup: &Option<OsString>, file: &str, key: &str) -> io::Result<u64> {
    let Some(cgroup) = cgroup else { return Ok(0) };
    Ok(field(&fs::read_to_string(Path::new(cgroup).join(file))?, key).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;

    use outboard_wire::limits::Limits;
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    /// A made-up `/proc`, in which reading the guest's `stat` waits until a command has begun.
    #[test]
    fn a_command_that_is_stopped_as_it_begins_is_looked_at_again() {
        let proc = tempfile::tempdir().unwrap();
        let at = |path: &str| proc.path().join(path);
        let stat = format!("1 (sh) S {}", "1000 ".repeat(21));
        fs::create_dir(at("1")).unwrap();
        mkfifoat(CWD, at("1/stat"), Mode::RWXU).unwrap();

        let limits = Limits { cpus: Some(0.1), ..Limits::default() };
        let (cgroups, dir, baseline) = Default::default();
        let charter = Charter { limits, cgroups, dir, baseline };
        let mut watchdog = Watchdog::new(&charter).unwrap();
        let listed = File::open(proc.path()).unwrap().into();
        watchdog.admit(Member { guest: Pid::INIT, proc: listed, scratch: Vec::new() }).unwrap();

        let rest = std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut pipe = File::options().write(true).open(at("1/stat")).unwrap();
                fs::remove_file(at("1/stat")).unwrap();
                fs::create_dir(at("2")).unwrap();
                ["1/stat", "2/stat"].iter().for_each(|it| fs::write(at(it), &stat).unwrap());
                pipe.write_all(stat.as_bytes()).unwrap();
            });
            watchdog.look().unwrap()
        });
        assert!(rest.is_some());
    }
}
