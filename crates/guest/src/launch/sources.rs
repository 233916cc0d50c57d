//! The host's files that a plan names, as mounts that are not yet attached anywhere.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use outboard_wire::launch::{Ids, Plan, Stage, What};
use rustix::fs::CWD;
use rustix::mount::{OpenTreeFlags, open_tree};

use super::ids::Idmaps;
use super::{Result, Step};
use crate::sys;

const WRITABLE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
pub const READ_ONLY: u64 = WRITABLE | MOUNT_ATTR_RDONLY;
/// A read-only mount keeps a device's mode and times from changing, and still passes its data.
const DEVICE: u64 = MOUNT_ATTR_NOSUID | MOUNT_ATTR_RDONLY;

pub struct Source {
    pub tree: OwnedFd,
    path: OsString,
    flags: u64,
    /// Whether a stand-in takes the place of its owner.
    lent: bool,
}

pub struct Sources {
    pub dir: Source,
    pub lower: Option<Source>,
    /// One for each of the plan's mounts that names a host path, in the plan's order.
    pub mounts: Vec<Source>,
}

/// A detached copy of the mounts at `path`.
pub fn clone_tree(at: impl AsFd, path: impl AsRef<OsStr>) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(open_tree(at, path.as_ref(), flags)?)
}

impl Sources {
    /// `refused` is the stage to blame if we lack the privilege.
    pub fn open(plan: &Plan, refused: Stage) -> Result<Sources> {
        let open = |path: &OsString, flags, lent| {
            let tree = clone_tree(CWD, path);
            let denied =
                tree.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EPERM));
            let stage = if denied { refused } else { Stage::Other };
            let tree = tree.during(stage, format_args!("open {}", path.display()))?;
            Ok(Source { tree, path: path.clone(), flags, lent })
        };
        let mounts = plan.mounts.iter().filter_map(|mount| match &mount.what {
            What::ReadOnly(path) => Some(open(path, READ_ONLY, false)),
            What::Shared(path) => Some(open(path, READ_ONLY, true)),
            What::Device(path) => Some(open(path, DEVICE, false)),
            _ => None,
        });
        Ok(Sources {
            dir: open(&plan.dir, WRITABLE, true)?,
            lower: plan.lower.as_ref().map(|lower| open(lower, READ_ONLY, true)).transpose()?,
            mounts: mounts.collect::<Result<_>>()?,
        })
    }

    /// Applies each source's flags, and with `idmaps`, lends a stand-in those meant for it.
    pub fn restrict(self, mut idmaps: Option<&mut Idmaps>) -> Result<Sources> {
        for Source { tree, path, flags, lent } in
            [&self.dir].into_iter().chain(&self.lower).chain(&self.mounts)
        {
            let path = path.display();
            match idmaps.as_mut().filter(|_| *lent) {
                None => sys::restrict_tree(tree.as_fd(), *flags, None)
                    .step(format_args!("restrict {path}"))?,
                Some(idmaps) => {
                    let stat = rustix::fs::fstat(tree).step(format_args!("examine {path}"))?;
                    idmaps
                        .for_owner(Ids { uid: stat.st_uid, gid: stat.st_gid })
                        .and_then(|idmap| sys::restrict_tree(tree.as_fd(), *flags, Some(idmap)))
                        .during(Stage::StandIn, format_args!("make an idmapped mount of {path}"))?;
                }
            }
        }
        Ok(self)
    }
}
