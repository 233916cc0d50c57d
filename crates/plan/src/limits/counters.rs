//! What the cgroup that an engine made for a container has counted.

use std::fs::File;
use std::io::read_to_string;
use std::os::fd::OwnedFd;

use outboard_wire::limits::{CPU_PERIOD_MS, Tally};
use rustix::fs::{Mode, OFlags, openat};

/// A container's own /sys/fs/cgroup, in either version.
pub struct Counters {
    dir: OwnedFd,
    /// For when the container is gone.
    last: Tally,
}

impl Counters {
    pub fn new(dir: OwnedFd) -> Counters {
        Counters { dir, last: Tally::default() }
    }

    pub fn add_to(&mut self, tally: Tally) -> Tally {
        let count = |files, key: &str| {
            let text = self.read(files);
            text.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap_or(0)
        };
        let kills = count(["memory.events", "memory/memory.oom_control"], "oom_kill ");
        let refusals = count(["pids.events", "pids/pids.events"], "max ");
        let held = count(["cpu.stat", "cpu/cpu.stat"], "nr_throttled ") * CPU_PERIOD_MS;
        let last = &mut self.last;
        last.memory_kills = last.memory_kills.max(kills);
        last.pids_refusals = last.pids_refusals.max(refusals);
        last.cpu_held_ms = last.cpu_held_ms.max(held);
        Counters::sum(tally, *last)
    }

    /// Takes from the second only what a cgroup counts.
    pub fn sum(tally: Tally, counted: Tally) -> Tally {
        Tally {
            memory_kills: tally.memory_kills + counted.memory_kills,
            pids_refusals: tally.pids_refusals + counted.pids_refusals,
            cpu_held_ms: tally.cpu_held_ms + counted.cpu_held_ms,
            ..tally
        }
    }

    /// The text of the first of these files that there is.
    pub fn read(&self, files: [&str; 2]) -> String {
        let open =
            |file| openat(&self.dir, file, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok();
        let file = files.into_iter().find_map(open).map(File::from);
        file.and_then(|file| read_to_string(file).ok()).unwrap_or_default()
    }
}
