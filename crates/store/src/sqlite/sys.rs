//! The system calls that the standard library lacks.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

#[derive(Clone, Copy)]
pub(super) enum Mode {
    Shared,
    Exclusive,
    Unlocked,
}

/// Sets the open file description's lock on one byte. False if another's lock is in the way.
pub(super) fn try_lock(file: &File, byte: i64, mode: Mode) -> io::Result<bool> {
    match fcntl(file, libc::F_OFD_SETLK, byte, mode) {
        Ok(_) => Ok(true),
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => {
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

/// Sleeps until the lock on one byte is this open file description's alone.
pub(super) fn wait_for_lock(file: &File, byte: i64) -> io::Result<()> {
    loop {
        match fcntl(file, libc::F_OFD_SETLKW, byte, Mode::Exclusive) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(drop),
        }
    }
}

/// Whether another open file description has a lock on the byte. Takes none itself.
pub(super) fn is_locked(file: &File, byte: i64) -> io::Result<bool> {
    let found = fcntl(file, libc::F_OFD_GETLK, byte, Mode::Exclusive)?;
    Ok(libc::c_int::from(found.l_type) != libc::F_UNLCK)
}

fn fcntl(file: &File, command: libc::c_int, byte: i64, mode: Mode) -> io::Result<libc::flock> {
    let l_type = match mode {
        Mode::Shared => libc::F_RDLCK,
        Mode::Exclusive => libc::F_WRLCK,
        Mode::Unlocked => libc::F_UNLCK,
    } as libc::c_short;
    let l_whence = libc::SEEK_SET as libc::c_short;
    let mut range = libc::flock { l_type, l_whence, l_start: byte, l_len: 1, l_pid: 0 };
    // SAFETY: all commands used here take a pointer to one `flock`, and keep it only for the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut range) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(range),
    }
}

/// Asks the kernel to begin writing the file from `start` on. Only a hint: the later sync is what
/// counts, and what reports errors.
pub(super) fn start_writeback(file: &File, start: i64) {
    // SAFETY: the call takes no pointers, and `file` keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), start, 0, libc::SYNC_FILE_RANGE_WRITE) };
}
