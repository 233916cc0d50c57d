//! How much of the host's disk a directory takes.

use std::collections::HashSet;
use std::ffi::CStr;
use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

use outboard_wire::frame;
use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::process::{WaitOptions, getegid, geteuid, getpid, waitpid};

use crate::sys;

/// The least that an entry counts for: even an empty file takes an inode and a name.
pub const ENTRY_BYTES: u64 = 4096;
/// Each level holds a descriptor. What lies deeper cannot be measured, and so counts as too much.
const MAX_DEPTH: u32 = 900;
/// More than any limit, and far from overflowing.
const TOO_MUCH: u64 = 1 << 60;

#[derive(Default)]
pub struct Footprint {
    pub bytes: u64,
    pub entries: u64,
    pub largest_file: u64,
    /// Files that may be met again.
    seen: HashSet<(u64, u64)>,
}

impl Footprint {
    pub fn of(dir: BorrowedFd) -> Footprint {
        let measured = match Footprint::walk(dir) {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied && !getpid().is_init() =>
            {
                despite_modes(dir)
            }
            measured => measured,
        };
        measured.unwrap_or(Footprint { bytes: TOO_MUCH, ..Footprint::default() })
    }

    pub fn add(&mut self, stat: &Stat) {
        let is_file = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
        self.entries += 1;
        if is_file && stat.st_nlink != 1 && !self.seen.insert((stat.st_dev, stat.st_ino)) {
            return;
        }
        self.bytes += (stat.st_blocks as u64 * 512).max(ENTRY_BYTES);
        self.largest_file = self.largest_file.max(if is_file { stat.st_size as u64 } else { 0 });
    }

    fn walk(dir: BorrowedFd) -> io::Result<Footprint> {
        let mut footprint = Footprint::default();
        // Overlayfs's `work` is left out: files only pass through it.
        for area in [c"workspace", c"session"] {
            footprint.visit(dir, area, 0)?;
        }
        // A container's shared memory, which other sandboxes keep with /tmp.
        match footprint.visit(dir, c"mirror", 0) {
            Ok(()) | Err(Errno::NOENT) => Ok(footprint),
            Err(error) => Err(error.into()),
        }
    }

    fn visit(&mut self, parent: BorrowedFd, name: &CStr, depth: u32) -> rustix::io::Result<()> {
        let stat = rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        self.add(&stat);
        if FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
            return Ok(());
        }
        if depth == MAX_DEPTH {
            return Err(Errno::NAMETOOLONG);
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut dir = Dir::new(rustix::fs::openat(parent, name, flags, Mode::empty())?)?;
        while let Some(entry) = dir.read().transpose()? {
            if [c".", c".."].contains(&entry.file_name()) {
                continue;
            }
            match self.visit(dir.fd()?.as_fd(), entry.file_name(), depth + 1) {
                // It was removed or replaced meanwhile.
                Ok(()) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {}
                // In a pod there is no way in, and the kubelet's own measure is the limit.
                Err(Errno::ACCESS) if getpid().is_init() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// The agent can lock its directories against their owner, who is us. In a user namespace of our
/// own their modes do not matter. Only a child enters it, as it would cost us our rights over the
/// sandboxes.
fn despite_modes(dir: BorrowedFd) -> io::Result<Footprint> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    let (mut reader, mut writer) = io::pipe()?;
    let Some(child) = sys::fork_into(libc::CLONE_NEWUSER)? else {
        let mut measure = || {
            fs::write("/proc/self/setgroups", "deny")?;
            fs::write("/proc/self/uid_map", format!("0 {uid} 1"))?;
            fs::write("/proc/self/gid_map", format!("0 {gid} 1"))?;
            let Footprint { bytes, entries, largest_file, .. } = Footprint::walk(dir)?;
            writer.write_all(&frame::prefixed(&[bytes, entries, largest_file]))
        };
        std::process::exit(measure().map_or(1, |()| 0));
    };
    drop(writer);
    let measured = frame::read::<[u64; 3]>(&mut reader, 64);
    waitpid(Some(child), WaitOptions::empty())?;
    let [bytes, entries, largest_file] = measured?;
    Ok(Footprint { bytes, entries, largest_file, seen: HashSet::new() })
}
