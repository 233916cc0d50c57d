//! One memory file: noticing that it has changed, and replacing it under no one's feet.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, PermissionsExt};

use outboard_files::scan::Root;
use outboard_wire::memory::{Content, Finding, MAX_FILE_BYTES};
use outboard_wire::scan::Kind;
use rustix::fs::{AtFlags, FallocateFlags, Mode, OFlags};
use rustix::io::Errno;

use crate::sys::{self, Lease};

/// Enough about a path to tell whether it is still the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Print {
    File {
        length: usize,
        hash: u64,
        executable: bool,
    },
    /// What no store takes.
    Unfit {
        inode: u64,
        size: u64,
    },
}

impl Print {
    pub fn of(Content { bytes, executable }: &Content) -> Print {
        Print::File { length: bytes.len(), hash: hash(bytes), executable: *executable }
    }
}

fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

pub struct Look {
    /// `None` if there is no file.
    pub print: Option<Print>,
    pub finding: Finding,
    has_writer: bool,
}

impl Look {
    /// Whole lines added at the end are the only change that is safe to take from under a writer.
    pub fn is_half_written(&self, known: Option<Print>) -> bool {
        let (true, Finding::Written(Content { bytes, .. })) = (self.has_writer, &self.finding)
        else {
            return false;
        };
        let only_grew = match known {
            Some(Print::File { length, hash: old, .. }) => {
                bytes.get(..length).map(hash) == Some(old)
            }
            _ => true,
        };
        !(only_grew && bytes.ends_with(b"\n"))
    }
}

pub fn look(root: &Root, path: &[u8]) -> Look {
    let plain = |print, finding| Look { print, finding, has_writer: false };
    let stat = match root.stat(path) {
        Ok(stat) if stat.kind != Kind::Dir => stat,
        Err(error) if !is_missing(&error) => {
            return plain(Some(Print::Unfit { inode: 0, size: 0 }), Finding::Unreadable);
        }
        _ => return plain(None, Finding::Removed),
    };
    let unfit = |finding| plain(Some(Print::Unfit { inode: stat.inode, size: stat.size }), finding);
    if stat.kind != Kind::File {
        return unfit(Finding::NotAFile);
    }
    let read = root.open_file(path).and_then(|file| {
        // While it lasts, the lease also keeps a new writer waiting.
        let has_writer = !sys::take_lease(file.as_fd(), Lease::Read);
        Ok((read(&file)?, has_writer))
    });
    match read {
        Ok((content, _)) if content.bytes.len() > MAX_FILE_BYTES => {
            unfit(Finding::TooLarge(stat.size))
        }
        Ok((content, has_writer)) => Look {
            print: Some(Print::of(&content)),
            finding: Finding::Written(content),
            has_writer,
        },
        Err(error) if is_missing(&error) => plain(None, Finding::Removed),
        Err(_) => unfit(Finding::Unreadable),
    }
}

fn is_missing(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

fn read(file: &File) -> io::Result<Content> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(Content { bytes, executable: file.metadata()?.permissions().mode() & 0o100 != 0 })
}

/// Makes `path` hold `new`. Returns false if someone has it open, or it is not as `known` says.
pub fn put(
    root: &Root,
    path: &[u8],
    known: Option<Print>,
    new: Option<&Content>,
) -> io::Result<bool> {
    match (known, new) {
        (None, None) => Ok(true),
        (None, Some(new)) => create(root, path, new),
        (Some(Print::Unfit { .. }), _) if look(root, path).print != known => Ok(false),
        (Some(Print::Unfit { .. }), _) => {
            remove(root, path).and_then(|()| put(root, path, None, new))
        }
        (Some(known), _) => replace(root, path, known, new),
    }
}

fn mode(content: &Content) -> Mode {
    Mode::from_raw_mode(if content.executable { 0o755 } else { 0o644 })
}

fn create(root: &Root, path: &[u8], new: &Content) -> io::Result<bool> {
    // Appending, so that a writer who finds the file in this very moment loses nothing.
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::APPEND;
    let open = || root.open_at(path, flags, mode(new));
    let opened = match open() {
        Err(Errno::NOENT) => make_parents(root, path).and_then(|()| open()),
        // An empty directory is nothing to a store.
        Err(Errno::EXIST) if unlink(root, path, AtFlags::REMOVEDIR).is_ok() => open(),
        opened => opened,
    };
    let mut file = match opened {
        Ok(fd) => File::from(fd),
        Err(Errno::EXIST | Errno::NOTDIR | Errno::LOOP) => return Ok(false),
        Err(errno) => return Err(errno.into()),
    };
    io::Write::write_all(&mut file, &new.bytes).inspect_err(|_| _ = remove(root, path))?;
    Ok(true)
}

/// In place, under a lease that keeps every opener waiting: with a rename, one that had already
/// found the old file would write to a file that has no name.
fn replace(root: &Root, path: &[u8], known: Print, new: Option<&Content>) -> io::Result<bool> {
    let open = || root.open_at(path, OFlags::RDWR | OFlags::NONBLOCK, Mode::empty());
    let opened = match open() {
        Err(Errno::ACCESS) if make_writable(root, path).is_ok() => open(),
        opened => opened,
    };
    let file = match opened {
        Ok(fd) => File::from(fd),
        // It runs, or it is gone, or something else has its name.
        Err(Errno::TXTBSY | Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ISDIR) => {
            return Ok(false);
        }
        Err(errno) => return Err(errno.into()),
    };
    if !sys::take_lease(file.as_fd(), Lease::Write) || Print::of(&read(&file)?) != known {
        return Ok(false);
    }
    let Some(new) = new else { return remove(root, path).map(|()| true) };
    let length = new.bytes.len() as u64;
    // So that a full disk leaves the old content whole.
    match rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, length.max(1)) {
        Ok(()) | Err(Errno::OPNOTSUPP) => {}
        Err(errno) => return Err(errno.into()),
    }
    file.write_all_at(&new.bytes, 0)?;
    file.set_len(length)?;
    rustix::fs::fchmod(&file, mode(new))?;
    Ok(true)
}

fn make_writable(root: &Root, path: &[u8]) -> io::Result<()> {
    let file = root.open_file(path)?;
    file.set_permissions(PermissionsExt::from_mode(file.metadata()?.permissions().mode() | 0o200))
}

/// Also the directories that it leaves empty.
fn remove(root: &Root, path: &[u8]) -> io::Result<()> {
    unlink(root, path, AtFlags::empty())?;
    parents(path).rev().all(|dir| unlink(root, dir, AtFlags::REMOVEDIR).is_ok());
    Ok(())
}

fn unlink(root: &Root, path: &[u8], flags: AtFlags) -> Result<(), Errno> {
    let (dir, name) = split(path);
    rustix::fs::unlinkat(root.open_at(dir, OFlags::PATH, Mode::empty())?, name, flags)
}

fn make_parents(root: &Root, path: &[u8]) -> Result<(), Errno> {
    for (dir, name) in parents(path).map(split) {
        let dir = root.open_at(dir, OFlags::PATH, Mode::empty())?;
        match rustix::fs::mkdirat(dir, name, Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

/// The directories above a path, outermost first, without the top.
pub fn parents(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    (0..path.len()).filter(|at| path[*at] == b'/').map(|at| &path[..at])
}

fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let slash = path.iter().rposition(|byte| *byte == b'/');
    slash.map_or((&[], path), |slash| (&path[..slash], &path[slash + 1..]))
}
