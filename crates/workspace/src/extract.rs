//! Copying part of a checkpoint to a directory of the user's.

use std::io;
use std::path::Path;

use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use outboard_wire::scan::Area;
use rustix::fs::FileType;

use crate::beneath::{self, Beneath, ancestors, join, split};
use crate::diff::delta::{self, Item};
use crate::tree::{self, Node};
use crate::{Error, Result};

/// Copies what is in the directory `path` into `dest`, replacing files of the same names, and
/// returns the paths written, relative to `dest`. If `path` is no directory, it does nothing.
///
/// Git directories are left out. So are symlinks that could lead out of `dest`, since whatever
/// archives or uploads it next may follow them.
pub fn extract(
    blobs: &dyn BlobRead,
    checkpoint: &Hash,
    area: Area,
    path: &[u8],
    dest: &Path,
) -> Result<Vec<Vec<u8>>> {
    let area = tree::area(blobs, checkpoint, area)?;
    let Some(Node::Dir { tree, .. }) = tree::lookup(blobs, &area, path)? else {
        return Ok(Vec::new());
    };
    let deltas = delta::of_trees(blobs, None, Some(tree))?;
    std::fs::create_dir_all(dest).map_err(Error::io("create", dest))?;
    let dest = Beneath::open(dest)?;
    let temporary_name = format!(".outboard-{:016x}", fastrand::u64(..));

    let mut written = Vec::new();
    for (path, item) in deltas.into_iter().filter_map(|delta| Some((delta.path, delta.new?))) {
        let failed = || Error::io("write", dest.show(&path));
        let temporary = join(split(&path).0, temporary_name.as_bytes());
        let staged = match item {
            Item::Dir { mode } => {
                ensure_dir(&dest, &path, mode).map_err(failed())?;
                continue;
            }
            Item::Symlink { target } if !stays_inside(&path, &target) => continue,
            Item::Symlink { target } => dest.symlink(&temporary, &target).map_err(failed()),
            Item::File { content, mode } => (dest.create(&temporary, mode | 0o400))
                .map_err(failed())
                .and_then(|mut file| content.write_to(blobs, &mut file))
                .map_err(Error::at("write", dest.show(&path))),
        };
        let place = || {
            dest.inherit_owner(&temporary)?;
            dest.rename_over(&temporary, &path)
        };
        if let Err(error) = staged.and_then(|()| place().map_err(failed())) {
            let _ = dest.remove(&temporary);
            return Err(error);
        }
        written.push(path);
    }
    Ok(written)
}

fn ensure_dir(dest: &Beneath, path: &[u8], mode: u16) -> io::Result<()> {
    match dest.stat(path)? {
        Some(stat) if beneath::kind(&stat) == FileType::Directory => Ok(()),
        Some(_) => Err(io::Error::other("a file or symlink is in the way of this directory")),
        None => dest.make_dir(path, mode | 0o700).and_then(|()| dest.inherit_owner(path)),
    }
}

/// `..` is allowed only at the start: after a name it could climb from wherever another link leads.
fn stays_inside(link: &[u8], target: &[u8]) -> bool {
    let names = || target.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
    let climbs = names().take_while(|name| *name == b"..").count();
    !target.starts_with(b"/")
        && climbs <= ancestors(link).count()
        && names().skip(climbs).all(|name| name != b"..")
}
