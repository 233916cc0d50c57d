//! Changing a directory of the user's without ever following a symlink in it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags, Stat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A path's directory and its last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

pub fn join(dir: &[u8], name: &[u8]) -> Vec<u8> {
    if dir.is_empty() { name.to_vec() } else { [dir, b"/", name].concat() }
}

/// The directories above a path, nearest first, without the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.rfind_iter("/").map(|slash| &path[..slash])
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

/// Whether an error says that a directory on the way is a symlink or a file.
pub fn is_blocked(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::LOOP | Errno::NOTDIR))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    user: u32,
    group: u32,
}

impl Owner {
    pub fn of(stat: &Stat) -> Owner {
        Owner { user: stat.st_uid, group: stat.st_gid }
    }
}

/// An open directory. Paths are relative to it, and the kernel refuses any that would leave it.
pub struct Beneath {
    fd: OwnedFd,
    path: PathBuf,
}

impl Beneath {
    pub fn open(path: &Path) -> Result<Beneath> {
        let path = path.canonicalize().map_err(Error::io("open the directory", path))?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = fs::open(&path, flags, Mode::empty());
        Ok(Beneath { fd: fd.map_err(Error::io("open the directory", &path))?, path })
    }

    /// Waits for other holders. The lock is on the directory itself, so it leaves no file behind.
    pub fn lock(&self) -> Result<()> {
        rustix::io::retry_on_intr(|| fs::flock(&self.fd, fs::FlockOperation::LockExclusive))
            .map_err(Error::io("lock", &self.path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The whole path, for messages.
    pub fn show(&self, path: &[u8]) -> PathBuf {
        self.path.join(OsStr::from_bytes(path))
    }

    fn at(&self, path: &[u8], flags: OFlags, mode: u32) -> io::Result<OwnedFd> {
        let path = if path.is_empty() { b"." } else { path };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(fs::openat2(&self.fd, path, flags | OFlags::CLOEXEC, Mode::from(mode), resolve)?)
    }

    fn parent<'a>(&self, path: &'a [u8]) -> io::Result<(OwnedFd, &'a [u8])> {
        let (dir, name) = split(path);
        Ok((self.at(dir, OFlags::PATH | OFlags::DIRECTORY, 0)?, name))
    }

    /// Of the entry itself, even if it is a symlink.
    pub fn stat(&self, path: &[u8]) -> io::Result<Option<Stat>> {
        match self.at(path, OFlags::PATH | OFlags::NOFOLLOW, 0) {
            Ok(fd) => Ok(Some(fs::fstat(fd)?)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn read(&self, path: &[u8]) -> io::Result<File> {
        let fd = self.at(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY, 0)?;
        match kind(&fs::fstat(&fd)?) {
            FileType::RegularFile => Ok(fd.into()),
            _ => Err(io::Error::other("it is not a regular file")),
        }
    }

    pub fn read_link(&self, path: &[u8]) -> io::Result<Vec<u8>> {
        let (dir, name) = self.parent(path)?;
        Ok(fs::readlinkat(dir, name, Vec::new())?.into_bytes())
    }

    pub fn open_dir(&self, path: &[u8]) -> io::Result<File> {
        Ok(self.at(path, OFlags::RDONLY | OFlags::DIRECTORY, 0)?.into())
    }

    pub fn names(&self, path: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.open_dir(path)?)? {
            names.push(entry?.file_name().to_bytes().to_vec());
        }
        names.retain(|name| name != b"." && name != b"..");
        Ok(names)
    }

    /// A file that did not exist. The umask applies.
    pub fn create(&self, path: &[u8], mode: u16) -> io::Result<File> {
        Ok(self.at(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode.into())?.into())
    }

    pub fn symlink(&self, path: &[u8], target: &[u8]) -> io::Result<()> {
        let (dir, name) = self.parent(path)?;
        Ok(fs::symlinkat(target, dir, name)?)
    }

    /// The umask applies.
    pub fn make_dir(&self, path: &[u8], mode: u16) -> io::Result<()> {
        let (dir, name) = self.parent(path)?;
        Ok(fs::mkdirat(dir, name, Mode::from(u32::from(mode)))?)
    }

    pub fn remove_dir(&self, path: &[u8]) -> io::Result<()> {
        let (dir, name) = self.parent(path)?;
        Ok(fs::unlinkat(dir, name, AtFlags::REMOVEDIR)?)
    }

    pub fn remove(&self, path: &[u8]) -> io::Result<()> {
        let (dir, name) = self.parent(path)?;
        Ok(fs::unlinkat(dir, name, AtFlags::empty())?)
    }

    pub fn rename_over(&self, from: &[u8], to: &[u8]) -> io::Result<()> {
        let ((from_dir, from), (to_dir, to)) = (self.parent(from)?, self.parent(to)?);
        Ok(fs::renameat(from_dir, from, to_dir, to)?)
    }

    /// Fails if `to` exists.
    pub fn rename(&self, from: &[u8], to: &[u8]) -> io::Result<()> {
        let ((from_dir, from_name), (to_dir, to_name)) = (self.parent(from)?, self.parent(to)?);
        match fs::renameat_with(from_dir, from_name, to_dir, to_name, RenameFlags::NOREPLACE) {
            // NFS and some shared folders lack the flag.
            Err(Errno::INVAL) if self.stat(to)?.is_none() => self.rename_over(from, to),
            Err(Errno::INVAL) => Err(Errno::EXIST.into()),
            result => Ok(result?),
        }
    }

    pub fn set_mode(&self, path: &[u8], mode: u16) -> io::Result<()> {
        // Before Linux 6.6, only /proc can change a mode through a descriptor that reads nothing.
        let fd = self.at(path, OFlags::PATH, 0)?;
        Ok(fs::chmod(format!("/proc/self/fd/{}", fd.as_raw_fd()), Mode::from(u32::from(mode)))?)
    }

    /// As far as this process may: root sets both, and others a group that they are in.
    pub fn set_owner(&self, path: &[u8], owner: Owner) -> io::Result<()> {
        let (dir, name) = self.parent(path)?;
        let user = rustix::process::geteuid().is_root().then(|| fs::Uid::from_raw(owner.user));
        let group = Some(fs::Gid::from_raw(owner.group));
        match fs::chownat(dir, name, user, group, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::PERM | Errno::INVAL | Errno::NOTSUP) => Ok(()),
            result => Ok(result?),
        }
    }

    /// Run by root, gives a new entry to whoever owns its directory.
    pub fn inherit_owner(&self, path: &[u8]) -> io::Result<()> {
        if !rustix::process::geteuid().is_root() {
            return Ok(());
        }
        self.set_owner(path, Owner::of(&fs::fstat(self.parent(path)?.0)?))
    }
}
