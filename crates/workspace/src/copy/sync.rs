//! Making a directory match a manifest, by touching only what differs.

use std::collections::HashSet;

use outboard_files::scan::describe;
use outboard_wire::scan::{Listing, Stat};
use rustix::fs::{self, Mode, OFlags};

use super::disk::{self, Disk};
use crate::Result;
use crate::scan::manifest::{Entry, Item, Manifest};
use crate::scan::path;

/// Compares a directory with its manifest, and returns the outermost paths at which they differ.
/// Directories' own `stat`s are brought up to date.
pub fn audit(disk: &Disk, manifest: &mut Manifest) -> Vec<Vec<u8>> {
    let paths: Vec<_> = manifest.dirs.keys().skip(1).map(Vec::as_slice).collect();
    let listings = disk.root.list_many(&paths);
    let known: HashSet<Vec<u8>> = paths.into_iter().map(<[u8]>::to_vec).collect();
    let mut stale = Vec::new();
    for ((path, dir), listing) in manifest.dirs.iter_mut().skip(1).zip(listings) {
        let Listing::Entries { entries: found, .. } = listing else {
            stale.push(path.clone());
            continue;
        };
        let strangers = found.iter().filter(|entry| dir.get(&entry.name).is_none());
        stale.extend(strangers.map(|entry| path::join(path, &entry.name)));
        for entry in &mut dir.entries {
            let found =
                found.binary_search_by(|it| it.name.cmp(&entry.name)).map(|at| found[at].stat);
            let exact = match (found, &entry.item) {
                (Err(_), _) | (_, Item::Skipped | Item::Unread) => false,
                (Ok(stat), _) if entry.is_dir() && stat.kind == entry.stat.kind => {
                    dir.tree = dir.tree.filter(|_| stat.mode == entry.stat.mode);
                    (entry.stat, entry.unsure) = (stat, false);
                    known.contains(&path::join(path, &entry.name))
                }
                (Ok(stat), _) => stat == entry.stat && !entry.unsure,
            };
            if !exact {
                stale.push(path::join(path, &entry.name));
            }
        }
    }
    stale
}

/// Removes these paths from the disk and from the manifest.
pub fn evict(disk: &Disk, manifest: &mut Manifest, paths: &[Vec<u8>]) -> Result<()> {
    for path in paths {
        let (parent, name) = path::split(path);
        // Without its parent, it went with something above it.
        let Some(dir) = manifest.dirs.get_mut(parent).filter(|_| !parent.is_empty()) else {
            continue;
        };
        if dir.remove(name).is_some_and(|entry| entry.in_tree()) {
            dir.tree = None;
        }
        manifest.remove_dirs(path);
        disk.remove(path)?;
    }
    Ok(())
}

/// Removes from the disk, which holds exactly `held`, whatever `wanted` cannot use, and marks the
/// rest as present in `wanted`. `keep` is asked about each file that both have: its directory, how
/// it is held and how it is wanted.
pub fn prune(
    disk: &Disk,
    held: &Manifest,
    wanted: &mut Manifest,
    keep: impl Fn(&[u8], &Entry, &Entry) -> bool,
) -> Result<()> {
    let mut altered = Vec::new();
    for (path, held_dir) in &held.dirs {
        let Some(dir) = wanted.dirs.get_mut(path) else { continue };
        for held in &held_dir.entries {
            match dir.get_mut(&held.name).filter(|entry| entry.stat.kind == held.stat.kind) {
                Some(entry) if entry.is_dir() => {
                    if !is_like(&held.stat, &entry.stat) && !path.is_empty() {
                        altered.push(path::join(path, &held.name));
                    }
                    (entry.present, entry.unsure) = (true, false);
                }
                Some(entry) if entry.in_tree() == held.in_tree() && keep(path, held, entry) => {
                    if entry.item == Item::Unread {
                        entry.item = held.item.clone();
                    }
                    (entry.stat, entry.origin) = (held.stat, held.origin);
                    (entry.present, entry.unsure) = (true, false);
                }
                _ => {
                    disk.remove(&path::join(path, &held.name))?;
                    dir.touched = true;
                }
            }
        }
    }
    for path in altered {
        wanted.dirs.entry(path).or_default().touched = true;
    }
    Ok(())
}

/// Makes the directories that are not present, and opens up those that are to be written in.
pub fn make_dirs(disk: &Disk, wanted: &mut Manifest) -> Result<()> {
    let mut made = HashSet::new();
    for (path, dir) in wanted.dirs.iter_mut().skip(1) {
        let has_news = dir.entries.iter().any(|entry| !entry.present);
        let is_new = made.remove(path);
        dir.touched |= has_news || is_new;
        if has_news && !is_new {
            disk.unlock(path)?;
        }
        for entry in dir.entries.iter_mut().filter(|entry| entry.is_dir() && !entry.present) {
            let child = path::join(path, &entry.name);
            disk.make_dir(&child, 0o700)?;
            entry.present = true;
            made.insert(child);
        }
    }
    Ok(())
}

/// Gives each touched directory its mode and time, from the leaves up, and records how every
/// directory now looks.
pub fn finish_dirs(disk: &Disk, held: &Manifest, wanted: &mut Manifest) -> Result<()> {
    let dirs = wanted.dirs.iter().rev().filter(|(path, _)| path.contains(&b'/'));
    for (path, touched) in dirs.map(|(path, dir)| (path.clone(), dir.touched)).collect::<Vec<_>>() {
        let Some(entry) = wanted.entry_mut(&path) else { continue };
        let finish = |dir| {
            if entry.stat.mtime != 0 {
                fs::futimens(&dir, &disk::modified_at(entry.stat.mtime))?;
            }
            fs::fchmod(&dir, disk::to_mode(entry.stat.mode))?;
            fs::fstat(&dir)
        };
        entry.stat = match held.entry(&path) {
            Some(held) if !touched => held.stat,
            _ => {
                let dir =
                    disk.root.open_at(&path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty());
                describe(&dir.and_then(finish).map_err(disk.error("change", &path))?)
            }
        };
        entry.unsure = false;
    }
    Ok(())
}

/// A directory from a checkpoint asks for no particular time.
fn is_like(held: &Stat, wanted: &Stat) -> bool {
    held.mode == wanted.mode && [0, held.mtime].contains(&wanted.mtime)
}
