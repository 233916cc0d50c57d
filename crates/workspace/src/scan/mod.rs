//! One scanner for the user's directory and for a sandbox's. The host keeps what it last saw in a
//! [`Manifest`](manifest::Manifest), applies ignore rules itself, and stores only what changed.

mod census;
pub(crate) mod manifest;
pub(crate) mod parallel;
pub(crate) mod path;
pub(crate) mod rules;
pub(crate) mod scanner;
pub(crate) mod walk;

use std::io::{self, Read};

use outboard_files::scan::Root;
use outboard_wire::scan::{AreaPath, Changes, Listing};

use crate::{Error, Result};

/// A larger file is left out, with a warning.
pub const MAX_SCANNED_FILE_BYTES: u64 = 16 << 30;
/// A longer path is left out, with a warning. Linux's own calls take none longer.
pub const MAX_PATH_BYTES: usize = 4095;

/// The guest, as the scanner sees it. Nothing it says is trusted.
///
/// [`io::ErrorKind::BrokenPipe`] means that the sandbox is lost.
pub trait Source: Sync {
    fn changes(&self) -> io::Result<Changes>;
    /// One listing for each directory. Also starts watching them.
    fn list(&self, dirs: &[AreaPath]) -> io::Result<Vec<Listing>>;
    fn open(&self, path: &AreaPath) -> io::Result<Box<dyn Read + '_>>;
    fn read_link(&self, path: &AreaPath) -> io::Result<Vec<u8>>;
    /// Whether each call waits for a network, so that many should be under way at once.
    fn is_afar(&self) -> bool {
        false
    }
}

/// A directory on this machine, standing for the workspace.
impl Source for Root {
    fn changes(&self) -> io::Result<Changes> {
        Ok(Changes::Anywhere)
    }

    fn list(&self, dirs: &[AreaPath]) -> io::Result<Vec<Listing>> {
        Ok(self.list_many(&dirs.iter().map(|dir| dir.path.as_slice()).collect::<Vec<_>>()))
    }

    fn open(&self, path: &AreaPath) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.open_file(&path.path)?))
    }

    fn read_link(&self, path: &AreaPath) -> io::Result<Vec<u8>> {
        Root::read_link(self, &path.path)
    }
}

/// A whole file of rules. `None` if it cannot be read or is longer than `limit`.
pub(crate) fn read_whole(source: &dyn Source, file: &[u8], limit: u64) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let opened = source.open(&path::to_area(file));
    match opened.and_then(|reader| reader.take(limit + 1).read_to_end(&mut bytes)) {
        Ok(length) => Ok((length as u64 <= limit).then_some(bytes)),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Err(lost(cause)),
        Err(_) => Ok(None),
    }
}

pub(crate) fn lost(cause: io::Error) -> Error {
    Error::Io { action: "read the sandbox's files".into(), cause }
}
