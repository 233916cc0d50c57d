//! `disk`: what commands have added to the workspace and to /tmp, together.
//!
//! No kernel quota is open to an ordinary user, and measuring a large workspace is slow. But the
//! workspace cannot grow by more than its file system does, and that is quick to ask. So it is
//! measured when the file system has grown by as much as was left of the limit.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use outboard_wire::limits::{Charter, LOCK_AFTER, LOCKED_FILE_SIZE, Tally};
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use super::Member;
use super::footprint::{ENTRY_BYTES, Footprint};
use super::processes::{self, Brake};

/// How far commands may go past the limit before they are killed, so that they can clean up.
const GRACE: u64 = 1 << 20;
/// A workspace with no more entries is measured after every call, and without stopping anything.
const SMALL: u64 = 2_000;
/// Others' deletions can hide our growth, so it is also measured this often, and less often by
/// this much for each entry.
const PERIOD: (Duration, Duration) = (Duration::from_millis(100), Duration::from_micros(500));
/// Near the limit, others' writes would have us measure all the time. The file system must grow
/// by this much for each entry.
const NOISE_PER_ENTRY: u64 = 256;

pub struct Disk {
    limit: u64,
    dir: File,
    baseline: u64,
    /// Room for the largest file of the starting workspace to grow by the whole limit.
    max_file: u64,
    /// The limit that we were started with. In a pod, `cap_files` changes our own.
    inherited: Rlimit,
    /// As last measured: bytes past the baseline, entries, and when.
    written: u64,
    entries: u64,
    measured: Instant,
    /// The file system's use at the last look, and the sum of its rises since the measurement.
    level: u64,
    risen: u64,
    /// The limit, or more while commands that went past it have left more.
    ceiling: u64,
    full: bool,
    locked: bool,
}

impl Disk {
    pub fn new(limit: u64, charter: &Charter) -> io::Result<Disk> {
        let dir = File::open(&charter.dir)?;
        let (level, start) = (level(&dir)?, Footprint::of(dir.as_fd()));
        let baseline = charter.baseline.unwrap_or(start.bytes);
        let written = start.bytes.saturating_sub(baseline);
        Ok(Disk {
            limit,
            dir,
            baseline,
            max_file: limit.saturating_add(start.largest_file),
            inherited: getrlimit(Resource::Fsize),
            written,
            entries: start.entries,
            measured: Instant::now(),
            level,
            risen: 0,
            ceiling: limit.max(written),
            full: written >= limit,
            locked: false,
        })
    }

    /// `scratch` is the use of /tmp. `asked` says that a call begins or ends now.
    pub fn enforce(
        &mut self,
        members: &[Member],
        scratch: u64,
        asked: bool,
        brake: &mut Brake,
        tally: &mut Tally,
    ) -> io::Result<()> {
        let level = level(&self.dir)?;
        self.risen += level.saturating_sub(std::mem::replace(&mut self.level, level));
        if self.is_in_doubt(scratch, asked) {
            self.measure(members, brake);
        }

        let used = self.written + scratch;
        if used > self.ceiling.saturating_add(GRACE) {
            let processes = brake.apply(members);
            processes.iter().for_each(processes::Process::kill);
            tally.disk_kills += u64::from(!processes.is_empty());
            tally.disk_fills += 1;
            self.ceiling = used;
        }
        self.ceiling = self.ceiling.min(used).max(self.limit);
        let was_full = std::mem::replace(&mut self.full, used >= self.limit);
        tally.disk_fills += u64::from(self.full && !was_full);
        if self.locked != (used.saturating_sub(self.limit) >= LOCK_AFTER) {
            self.locked = !self.locked;
            // This fails only for a guest that has just died.
            members.iter().for_each(|member| _ = self.cap_files(member));
        }
        (tally.disk_used, tally.baseline) = (used, self.baseline);
        Ok(())
    }

    /// Has the kernel cap each file that a guest, or a command it starts from now on, writes.
    pub fn cap_files(&self, member: &Member) -> io::Result<()> {
        let size = if self.locked { LOCKED_FILE_SIZE } else { self.max_file };
        let Rlimit { current, maximum } = self.inherited;
        let current = Some(current.map_or(size, |ours| ours.min(size)));
        prlimit(Some(member.guest), Resource::Fsize, Rlimit { current, maximum })?;
        Ok(())
    }

    fn is_in_doubt(&self, scratch: u64, asked: bool) -> bool {
        let (known, at_most) = (self.written + scratch, self.written + scratch + self.risen);
        let deadly = self.ceiling.saturating_add(GRACE);
        let period = PERIOD.0 + PERIOD.1 * self.entries.try_into().unwrap_or(u32::MAX);
        known > deadly
            || at_most > deadly && self.risen > self.entries * NOISE_PER_ENTRY
            || asked && (self.entries <= SMALL || self.full || at_most >= self.limit)
            || self.measured.elapsed() > period
    }

    fn measure(&mut self, members: &[Member], brake: &mut Brake) {
        let processes =
            if self.entries <= SMALL { processes::commands(members) } else { brake.apply(members) };
        let mut footprint = Footprint::of(self.dir.as_fd());
        for stat in processes.iter().flat_map(processes::Process::deleted_files) {
            footprint.add(&stat);
        }
        self.written = footprint.bytes.saturating_sub(self.baseline);
        (self.entries, self.measured, self.risen) = (footprint.entries, Instant::now(), 0);
    }
}

/// How much of a file system is in use, by the same measure as a [`Footprint`] or more.
fn level(dir: &File) -> io::Result<u64> {
    let stat = rustix::fs::fstatvfs(dir)?;
    let (blocks, inodes) =
        (stat.f_blocks.saturating_sub(stat.f_bfree), stat.f_files.saturating_sub(stat.f_ffree));
    Ok((blocks * stat.f_frsize).saturating_add(inodes.saturating_mul(ENTRY_BYTES)))
}
