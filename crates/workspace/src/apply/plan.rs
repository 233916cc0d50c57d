//! The three-way merge: from what a session changed and what is in the directory now, decide what
//! each path becomes. Nothing here writes to the directory.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::mem::discriminant;
use std::path::PathBuf;

use bstr::ByteSlice;
use outboard_core::blob::BlobWrite;
use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

use super::clash::{Clash, Direction};
use crate::beneath::{self, Beneath, Owner, ancestors, join, split};
use crate::content::Content;
use crate::diff::delta::{Delta, Item};
use crate::diff::text::{self, MAX_TEXT_BYTES, Unmergeable};
use crate::{Conflict, Error, Result};

/// Linux takes paths of 4095 bytes, and a temporary name must fit beside each.
const MAX_PATH_BYTES: usize = 4000;

/// Enough to notice that a file was edited between the plan and its execution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    inode: u64,
    size: u64,
    modified: (i64, u32),
}

impl Fingerprint {
    pub fn of(stat: &Stat) -> Fingerprint {
        let modified = (stat.st_mtime, stat.st_mtime_nsec as u32);
        Fingerprint { inode: stat.st_ino, size: stat.st_size as u64, modified }
    }
}

/// A change to make. With an `owner`, the new entry gets that owner and exactly its mode. Without,
/// it is made like any new file: under the umask, for the owner of its directory.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Wish {
    pub delta: Delta,
    pub owner: Option<Owner>,
}

/// A wish whose `old` side is what is in the directory now.
pub struct Change {
    pub wish: Wish,
    pub found: Option<Stat>,
    /// Both sides had edited the file.
    pub merged: bool,
}

/// By path, so a directory comes before what is in it.
pub type Plan = BTreeMap<Vec<u8>, Change>;

/// Merged files are put in `blobs`.
pub fn plan(
    root: &Beneath,
    blobs: &dyn BlobWrite,
    wishes: &[Wish],
    direction: Direction,
) -> Result<Plan> {
    let deleted = wishes.iter().filter(|wish| wish.delta.new.is_none());
    let mut planner = Planner {
        root,
        blobs,
        git_dir: git_dir(root),
        plan: Plan::new(),
        emptied: Vec::new(),
        dissolved: HashSet::new(),
        deleted_lowercase: deleted.map(|wish| wish.delta.path.to_lowercase()).collect(),
        clashes: BTreeMap::new(),
    };
    wishes.iter().try_for_each(|wish| planner.consider(wish))?;
    planner.remove_emptied_directories()?;
    if planner.clashes.is_empty() {
        return Ok(planner.plan);
    }
    let conflict = |(path, clash): (_, Clash)| Conflict { path, reason: clash.explain(direction) };
    Err(Error::Conflicts(planner.clashes.into_iter().map(conflict).collect()))
}

struct Planner<'a> {
    root: &'a Beneath,
    blobs: &'a dyn BlobWrite,
    git_dir: Option<PathBuf>,
    plan: Plan,
    /// Directories that go if everything in them does, outermost first.
    emptied: Vec<Change>,
    /// Paths that the wishes turn from a directory into anything else.
    dissolved: HashSet<&'a [u8]>,
    deleted_lowercase: HashSet<Vec<u8>>,
    clashes: BTreeMap<Vec<u8>, Clash>,
}

enum Outcome {
    Keep,
    Become(Option<Item>),
    Merged(Item),
    Clash(Clash),
}

impl<'a> Planner<'a> {
    fn consider(&mut self, wish: &'a Wish) -> Result<()> {
        let Delta { path, old, new } = &wish.delta;
        if ancestors(path).any(|dir| self.clashes.contains_key(dir)) {
            return Ok(());
        }
        if path.len() > MAX_PATH_BYTES {
            return Err(Error::Limit {
                what: "a path",
                limit: MAX_PATH_BYTES as u64,
                unit: "bytes",
            });
        }
        let whole_path = self.root.show(path);
        if self.git_dir.as_ref().is_some_and(|dir| whole_path.starts_with(dir)) {
            return self.clash(path, Clash::GitDirectory);
        }
        if is_dir(old) && !is_dir(new) {
            self.dissolved.insert(path);
        }

        let parent = split(path).0;
        let in_new_dir = self.plan.get(parent).is_some_and(|it| !is_dir(&it.wish.delta.old));
        let mut found = match if in_new_dir { Ok(None) } else { self.root.stat(path) } {
            Ok(found) => found,
            Err(error) if !beneath::is_blocked(&error) => {
                return Err(Error::io("examine", whole_path)(error));
            }
            Err(_) if self.dissolved.contains(parent) => return Ok(()),
            Err(_) => return self.clash(path, Clash::Blocked),
        };
        if old.is_none() && found.is_some() && self.is_respelled(path)? {
            found = None;
        }
        let now = match &found {
            None => None,
            Some(stat) => match self.observe(path, stat)? {
                None => return self.clash(path, Clash::Special),
                item => item,
            },
        };

        let (next, merged) = match self.decide(&wish.delta, &now)? {
            Outcome::Keep => return Ok(()),
            Outcome::Become(next) if next == now => return Ok(()),
            Outcome::Merged(next) if Some(&next) == now.as_ref() => return Ok(()),
            Outcome::Become(next) => (next, false),
            Outcome::Merged(next) => (Some(next), true),
            Outcome::Clash(clash) => return self.clash(path, clash),
        };
        let same_type = now.as_ref().map(discriminant) == next.as_ref().map(discriminant);
        let owner = found.as_ref().filter(|_| same_type).map(Owner::of).or(wish.owner);
        let empties = is_dir(&now) && !is_dir(&next);
        if found.is_none() {
            self.bring_back_directories(path)?;
        }
        let delta = Delta { path: path.clone(), old: now, new: next };
        let change = Change { wish: Wish { delta, owner }, found, merged };
        if empties {
            self.emptied.push(change);
        } else {
            self.plan.insert(path.clone(), change);
        }
        Ok(())
    }

    /// Where letter case is ignored, the new name of a renamed file finds the old one, which goes.
    fn is_respelled(&self, path: &[u8]) -> Result<bool> {
        if !self.deleted_lowercase.contains(&path.to_lowercase()) {
            return Ok(false);
        }
        let (dir, name) = split(path);
        let names = self.root.names(dir).map_err(Error::io("list", self.root.show(dir)))?;
        Ok(!names.iter().any(|listed| listed == name))
    }

    fn clash(&mut self, path: &[u8], clash: Clash) -> Result<()> {
        self.clashes.insert(path.to_vec(), clash);
        Ok(())
    }

    /// `None` for a socket, pipe or device.
    fn observe(&self, path: &[u8], stat: &Stat) -> Result<Option<Item>> {
        observe(self.root, path, stat).map_err(Error::at("read", self.root.show(path)))
    }

    fn decide(&self, Delta { path, old, new }: &Delta, now: &Option<Item>) -> Result<Outcome> {
        use Item::{Dir, File};
        Ok(match (old, new, now) {
            (Some(Dir { mode: old }), Some(Dir { mode: new }), Some(Dir { mode: now })) => {
                Outcome::Become(Some(Dir { mode: merge_modes(*old, *new, *now) }))
            }
            (
                Some(File { content: old, mode: old_mode }),
                Some(File { content: new, mode: new_mode }),
                Some(File { content: now, mode: now_mode }),
            ) => {
                let mode = merge_modes(*old_mode, *new_mode, *now_mode);
                let content = if old == now { *new } else { *now };
                if old != now && old != new && new != now {
                    return self.merge_files(path, old, new, now, mode & 0o777);
                }
                if (content, mode) == (*now, *now_mode) {
                    return Ok(Outcome::Keep);
                }
                // A setuid bit does not pass to what the session wrote.
                Outcome::Become(Some(File { content, mode: mode & 0o777 }))
            }
            _ if alike(new, now) => Outcome::Keep,
            _ if alike(old, now) => Outcome::Become(new.clone()),
            (Some(Dir { .. }), Some(Dir { .. }), None) => Outcome::Keep,
            (_, _, None) if is_dir(old) || is_dir(new) => Outcome::Become(new.clone()),
            (_, _, None) => Outcome::Clash(Clash::DeletedHere),
            (None, _, _) => Outcome::Clash(Clash::Unseen),
            (_, None, _) => Outcome::Clash(Clash::EditedHere),
            _ => Outcome::Clash(Clash::Replaced),
        })
    }

    fn merge_files(
        &self,
        path: &[u8],
        old: &Content,
        new: &Content,
        now: &Content,
        mode: u16,
    ) -> Result<Outcome> {
        if now.size > MAX_TEXT_BYTES {
            return Ok(Outcome::Clash(Clash::Binary));
        }
        let mut ours = Vec::new();
        (self.root.read(path))
            .and_then(|file| file.take(MAX_TEXT_BYTES).read_to_end(&mut ours))
            .map_err(Error::io("read", self.root.show(path)))?;
        let (Some(base), Some(theirs), false) =
            (text::load(self.blobs, old)?, text::load(self.blobs, new)?, ours.contains(&0))
        else {
            return Ok(Outcome::Clash(Clash::Binary));
        };
        Ok(match text::merge(&base, &ours, &theirs) {
            Ok(merged) => {
                let content = Content::store(self.blobs, merged.as_slice())?;
                Outcome::Merged(Item::File { content, mode })
            }
            Err(Unmergeable::Overlap) => Outcome::Clash(Clash::Overlap),
            Err(Unmergeable::TooManyLines) => Outcome::Clash(Clash::TooManyLines),
        })
    }

    /// A new file may belong in a directory that the user has deleted.
    fn bring_back_directories(&mut self, path: &[u8]) -> Result<()> {
        for dir in ancestors(path) {
            if self.plan.contains_key(dir)
                || self.root.stat(dir).map_err(Error::io("examine", self.root.show(dir)))?.is_some()
            {
                break;
            }
            let delta =
                Delta { path: dir.to_vec(), old: None, new: Some(Item::Dir { mode: 0o777 }) };
            let change = Change { wish: Wish { delta, owner: None }, found: None, merged: false };
            self.plan.insert(dir.to_vec(), change);
        }
        Ok(())
    }

    /// A directory stays for as long as it holds anything that the session never saw.
    fn remove_emptied_directories(&mut self) -> Result<()> {
        while let Some(change) = self.emptied.pop() {
            let Delta { path, new, .. } = &change.wish.delta;
            let names = self.root.names(path).map_err(Error::io("list", self.root.show(path)))?;
            let stays = |name: &Vec<u8>| !self.plan.contains_key(&join(path, name));
            match names.into_iter().find(stays) {
                None => drop(self.plan.insert(path.clone(), change)),
                Some(name) if new.is_some() => self.clash(path, Clash::NotEmpty(name))?,
                Some(_) => {}
            }
        }
        Ok(())
    }
}

/// What is at a path. `None` for a socket, pipe or device.
pub fn observe(root: &Beneath, path: &[u8], stat: &Stat) -> Result<Option<Item>> {
    let mode = (stat.st_mode & 0o7777) as u16;
    let unreadable = || Error::io("read", root.show(path));
    Ok(Some(match beneath::kind(stat) {
        FileType::RegularFile => {
            Item::File { content: Content::of(root.read(path).map_err(unreadable())?)?, mode }
        }
        FileType::Symlink => Item::Symlink { target: root.read_link(path).map_err(unreadable())? },
        FileType::Directory => Item::Dir { mode },
        _ => return Ok(None),
    }))
}

/// Equal but for modes.
pub fn alike(a: &Option<Item>, b: &Option<Item>) -> bool {
    match (a, b) {
        (Some(Item::File { content: a, .. }), Some(Item::File { content: b, .. })) => a == b,
        (Some(Item::Dir { .. }), Some(Item::Dir { .. })) => true,
        _ => a == b,
    }
}

pub fn is_dir(item: &Option<Item>) -> bool {
    item.as_ref().is_some_and(Item::is_dir)
}

/// Changes only the bits that were changed, and opens nothing to a class (group or others) that
/// the user has shut out since.
fn merge_modes(old: u16, new: u16, now: u16) -> u16 {
    let shut_out = [0o070, 0o007].into_iter().filter(|class| old & class != 0 && now & class == 0);
    let changed = (old ^ new) & 0o777 & !shut_out.sum::<u16>();
    now & !changed | new & changed
}

/// The repository's git directory, which has another name if `.git` is a link or a `gitdir:` file.
fn git_dir(root: &Beneath) -> Option<PathBuf> {
    let mut pointer = Vec::new();
    let read = root.read(b".git").and_then(|file| file.take(8 << 10).read_to_end(&mut pointer));
    let dir = match (read, pointer.strip_prefix(b"gitdir:")) {
        (Ok(_), Some(dir)) => dir.trim(),
        _ => b".git",
    };
    // A worktree may lie inside the bare repository that it points to.
    root.show(dir).canonicalize().ok().filter(|dir| !root.path().starts_with(dir))
}
