//! A plan as small steps on the directory, each of which can be taken back after a crash.
//!
//! New files are written beside their places first, and old ones are renamed aside, not deleted. So
//! taking a step back needs no space, and which temporary names exist says how far it got.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;

use outboard_core::blob::BlobRead;
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use super::plan::{self, Fingerprint, Plan, Wish, alike, is_dir};
use crate::beneath::{self, Beneath, Owner, ancestors, join, split};
use crate::diff::delta::{Delta, Item};
use crate::{Error, Result};

/// Past this many steps, one flush of the file system is cheaper than one for each file.
const FLUSH_EACH_UP_TO: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Step {
    path: Vec<u8>,
    action: Action,
}

#[derive(Serialize, Deserialize)]
enum Action {
    Swap { old: Option<Old>, new: Option<New> },
    MakeDir { mode: u16, owner: Option<Owner> },
    RemoveDir { mode: u16, owner: Owner },
    SetMode { old: u16, new: u16 },
}

#[derive(Serialize, Deserialize)]
struct Old {
    aside: Vec<u8>,
    fingerprint: Fingerprint,
}

#[derive(Serialize, Deserialize)]
struct New {
    staged: Vec<u8>,
    item: Item,
    owner: Option<Owner>,
}

/// Removals from the inside out, then everything else from the outside in.
pub fn steps(plan: &Plan) -> Vec<Step> {
    let token = fastrand::u64(..);
    let (mut removals, mut others) = (Vec::new(), Vec::new());
    for (number, (path, change)) in plan.iter().enumerate() {
        let Wish { delta: Delta { old, new, .. }, owner } = &change.wish;
        let step = |action| Step { path: path.clone(), action };
        let temporary = |role| {
            let name = format!(".outboard-{token:016x}-{number}.{role}");
            join(lasting_dir(plan, path), name.as_bytes())
        };
        if alike(old, new)
            && let (Some(old), Some(new)) = (mode(old), mode(new))
        {
            others.push(step(Action::SetMode { old, new }));
            continue;
        }

        let mut set_aside = None;
        match (old, &change.found) {
            (Some(Item::Dir { mode }), Some(stat)) => {
                removals.push(step(Action::RemoveDir { mode: *mode, owner: Owner::of(stat) }));
            }
            (_, Some(stat)) => {
                set_aside =
                    Some(Old { aside: temporary("old"), fingerprint: Fingerprint::of(stat) });
            }
            (_, None) => {}
        }
        match new {
            Some(Item::Dir { mode }) => {
                others.push(step(Action::MakeDir { mode: *mode, owner: *owner }));
            }
            Some(item) => {
                let new = New { staged: temporary("new"), item: item.clone(), owner: *owner };
                others.push(step(Action::Swap { old: set_aside.take(), new: Some(new) }));
            }
            None => {}
        }
        if set_aside.is_some() {
            removals.push(step(Action::Swap { old: set_aside, new: None }));
        }
    }
    removals.into_iter().rev().chain(others).collect()
}

fn mode(item: &Option<Item>) -> Option<u16> {
    match item {
        Some(Item::File { mode, .. } | Item::Dir { mode }) => Some(*mode),
        _ => None,
    }
}

/// The nearest directory above a path that is there both before and after.
fn lasting_dir<'a>(plan: &Plan, path: &'a [u8]) -> &'a [u8] {
    let lasts = |delta: &Delta| is_dir(&delta.old) && is_dir(&delta.new);
    ancestors(path).find(|dir| plan.get(*dir).is_none_or(|it| lasts(&it.wish.delta))).unwrap_or(b"")
}

/// Writes every new file under its temporary name, durably.
pub fn stage(root: &Beneath, blobs: &dyn BlobRead, steps: &[Step]) -> Result<()> {
    for step in steps {
        let Action::Swap { new: Some(New { staged, item, owner }), .. } = &step.action else {
            continue;
        };
        let failed = || Error::io("write", root.show(&step.path));
        match item {
            Item::File { content, mode } => {
                // A file that replaces a private one must not be readable on the way.
                let first_mode = if owner.is_some() { 0o600 } else { mode & 0o777 | 0o400 };
                let mut file = root.create(staged, first_mode).map_err(failed())?;
                let written = content.write_to(blobs, &mut file);
                written.map_err(Error::at("write", root.show(&step.path)))?;
                adopt(root, staged, *owner, Some(mode & 0o777)).map_err(failed())?;
                if steps.len() <= FLUSH_EACH_UP_TO {
                    file.sync_all().map_err(failed())?;
                }
            }
            Item::Symlink { target } => {
                root.symlink(staged, target).map_err(failed())?;
                adopt(root, staged, *owner, None).map_err(failed())?;
            }
            Item::Dir { .. } => {}
        }
    }
    flush(root, steps)
}

/// See [`Wish`].
fn adopt(root: &Beneath, path: &[u8], owner: Option<Owner>, mode: Option<u16>) -> io::Result<()> {
    let Some(owner) = owner else { return root.inherit_owner(path) };
    root.set_owner(path, owner)?;
    mode.map_or(Ok(()), |mode| root.set_mode(path, mode))
}

fn make_dir(root: &Beneath, path: &[u8], mode: u16, owner: Option<Owner>) -> io::Result<()> {
    root.make_dir(path, mode & 0o777 | 0o700)?;
    adopt(root, path, owner, Some(mode | 0o700))
}

/// Makes the directories that the steps touch durable.
pub fn flush(root: &Beneath, steps: &[Step]) -> Result<()> {
    let paths = steps.iter().flat_map(|step| step.temporaries().chain([step.path.as_slice()]));
    let mut devices = HashSet::new();
    for dir in paths.map(|path| split(path).0).collect::<BTreeSet<_>>() {
        let flushed = root.open_dir(dir).and_then(|dir| {
            if steps.len() <= FLUSH_EACH_UP_TO {
                dir.sync_all()?;
            } else if devices.insert(dir.metadata()?.dev()) {
                rustix::fs::syncfs(dir)?;
            }
            Ok(())
        });
        // Some shared folders cannot flush a directory.
        let flushed = tolerate(flushed, &[ErrorKind::InvalidInput, ErrorKind::PermissionDenied]);
        flushed.map_err(Error::io("flush", root.show(dir)))?;
    }
    Ok(())
}

pub fn remove_temporaries(root: &Beneath, steps: &[Step]) -> Result<()> {
    for path in steps.iter().flat_map(Step::temporaries) {
        if look(root, path)?.is_some() {
            root.remove(path).map_err(Error::io("remove", root.show(path)))?;
        }
    }
    flush(root, steps)
}

/// Succeeds also if the path is gone, or the error is of one of these kinds.
fn tolerate(result: io::Result<()>, kinds: &[ErrorKind]) -> io::Result<()> {
    result.or_else(|error| {
        let gone = error.kind() == ErrorKind::NotFound || beneath::is_blocked(&error);
        if gone || kinds.contains(&error.kind()) { Ok(()) } else { Err(error) }
    })
}

impl Step {
    fn temporaries(&self) -> impl Iterator<Item = &[u8]> {
        let names = match &self.action {
            Action::Swap { old, new } => {
                [old.as_ref().map(|old| &old.aside), new.as_ref().map(|new| &new.staged)]
            }
            _ => [None, None],
        };
        names.into_iter().flatten().map(Vec::as_slice)
    }

    pub fn take(&self, root: &Beneath) -> Result<()> {
        let path = &self.path;
        let failed = || Error::io("change", root.show(path));
        match &self.action {
            Action::Swap { old, new } => {
                if let Some(Old { aside, fingerprint }) = old {
                    root.rename(path, aside).map_err(failed())?;
                    let moved = root.stat(aside).map_err(failed())?;
                    if moved.as_ref().map(Fingerprint::of) != Some(*fingerprint) {
                        return Err(Error::EditedMeanwhile(root.show(path)));
                    }
                }
                new.as_ref().map_or(Ok(()), |new| root.rename(&new.staged, path))
            }
            Action::MakeDir { mode, owner } => make_dir(root, path, *mode, *owner),
            Action::RemoveDir { .. } => root.remove_dir(path),
            Action::SetMode { new, .. } => root.set_mode(path, *new),
        }
        .map_err(failed())
    }

    /// Right whether the step was taken, half taken, never reached or already taken back.
    pub fn take_back(&self, root: &Beneath) -> Result<()> {
        let path = &self.path;
        let found = look(root, path)?;
        match (&self.action, found) {
            (Action::Swap { old, new }, _) => return self.swap_back(root, old, new, found),
            (Action::MakeDir { .. }, Some(_)) => {
                tolerate(root.remove_dir(path), &[ErrorKind::DirectoryNotEmpty])
            }
            (Action::RemoveDir { mode, owner }, None) => {
                tolerate(make_dir(root, path, *mode, Some(*owner)), &[])
            }
            (Action::SetMode { old, new }, Some(stat)) if stat.st_mode as u16 & 0o7777 == *new => {
                tolerate(root.set_mode(path, *old), &[])
            }
            _ => Ok(()),
        }
        .map_err(Error::io("restore", root.show(path)))
    }

    fn swap_back(
        &self,
        root: &Beneath,
        old: &Option<Old>,
        new: &Option<New>,
        found: Option<Stat>,
    ) -> Result<()> {
        let path = &self.path;
        let failed = || Error::io("restore", root.show(path));
        if let Some(old) = old
            && look(root, &old.aside)?.is_none()
        {
            return Ok(());
        }
        if let (Some(new), Some(stat)) = (new, found)
            && beneath::kind(&stat) != FileType::Directory
            && look(root, &new.staged)?.is_none()
        {
            if !alike(&plan::observe(root, path, &stat)?, &Some(new.item.clone())) {
                return Err(Error::InTheWay(root.show(path)));
            }
            root.rename(path, &new.staged).map_err(failed())?;
        }
        match old.as_ref().map_or(Ok(()), |old| root.rename(&old.aside, path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(Error::InTheWay(root.show(path)))
            }
            result => result.map_err(failed()),
        }
    }
}

fn look(root: &Beneath, path: &[u8]) -> Result<Option<Stat>> {
    match root.stat(path) {
        Err(error) if beneath::is_blocked(&error) => Ok(None),
        Err(error) if error.kind() == ErrorKind::InvalidFilename => Ok(None),
        result => result.map_err(Error::io("examine", root.show(path))),
    }
}
