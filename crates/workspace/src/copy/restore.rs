//! A copy of a checkpoint, with the ignored files that go with it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use outboard_core::blob::BlobRead;
use outboard_core::{Hash, SessionId};
use outboard_files::scan::Root;
use outboard_wire::scan::Area;

use super::fill::{Supply, fill, settle};
use super::judge::{Judge, excludes, read_rules};
use super::layer::Layer;
use super::saved::{Records, Saved};
use super::slot::Slot;
use super::survey::{Found, Notes, Survey, share_also};
use super::working::{Brought, WorkingCopy};
use super::{Copies, Progress, disk, ignored, sync};
use crate::scan::manifest::{Dir, Entry, Item, Manifest};
use crate::scan::path::{self, GITIGNORE};
use crate::scan::rules::Scopes;
use crate::scan::scanner::Scanner;
use crate::tree::{self, Tree};
use crate::{Error, Result, repo};

/// A session's saved ignored files, pinned.
struct Kept {
    saved: Saved,
    lower: Option<Layer>,
    files: Option<(Layer, Root)>,
}

impl Copies {
    /// Makes a private copy of the checkpoint `tree`. `root` may be gone. Of `saved_by`, the first
    /// session that has saved ignored files gives them; without one they are the user's.
    pub fn restore(
        &self,
        root: &Path,
        tree: &Hash,
        saved_by: &[SessionId],
        blobs: &dyn BlobRead,
        progress: &(dyn Fn(Progress) + Sync),
    ) -> Result<WorkingCopy> {
        let project = self.project_dir(root);
        let slot = Slot::take(&project.join("slots"), Some(tree))?;
        let held = slot.open()?;
        let mut wanted = unfold(tree, &held, blobs)?;
        let global = self.home.config();
        let rules = self.rules(root, &global);
        let layered = self.layered && disk::can_be_upper(&project);
        let records = Records::new(&project);

        let mut survey =
            root.is_dir().then(|| Survey::of(root, self, &rules, &global)).transpose()?;
        let mut lines = Vec::new();
        let mut kept =
            saved_by.iter().find_map(|session| records.get(*session)).and_then(|saved| {
                let by_agent = saved.boot.is_none();
                let kept = Kept::pin(saved, &records);
                lines.extend((by_agent && kept.is_none()).then(|| LOST.to_owned()));
                kept
            });
        match saved_by.iter().find_map(|session| records.time(*session)) {
            None if self.was_released => lines.push(ELSEWHERE.to_owned()),
            Some(saved) if self.saved_since.is_some_and(|since| saved < since) => {
                lines.push(format!("{ELSEWHERE} {EARLIER}"));
            }
            _ => {}
        }
        if survey.is_none() {
            lines.push(format!(
                "{root:?} is not on this machine, so its git history and its ignored files are not \
                 in the sandbox."
            ));
        }

        let mut open_repo = |top: &[u8]| excludes(&wanted, top, blobs).map(Some);
        let mut judge = Judge { scopes: Scopes::new(&rules, &mut open_repo), tree: &wanted };
        let mut own = kept.as_ref().map(|kept| kept.saved.own.clone()).unwrap_or_default();
        let by_agent = kept.as_ref().is_some_and(|kept| kept.saved.boot.is_none());
        // With no work of the agent's in it, a layer is only worth having as a layer.
        let kept_lower =
            kept.as_mut().and_then(|it| it.lower.take()).filter(|_| layered || by_agent);
        let mut in_lower = kept_lower.as_ref().map(Layer::paths).transpose()?.unwrap_or_default();
        let mut installed = self.installed()?;
        installed.retain(|path| !own.contains(path) && !in_lower.contains(path));
        let mut beside = installed.bring(&mut judge)?;
        let mut lower = None;
        if let Some(survey) = &mut survey {
            let mut found = std::mem::take(&mut survey.ignored);
            found.retain(|it| !own.contains(&it.path) && !installed.covers(&it.path));
            found.retain(|it| !(kept_lower.is_some() && it.fits_a_layer()));
            survey.ignored = judge.select(found, &survey.root)?;
            let mut users = survey.take_ignored(&rules, self.options.ignored_limit);
            let below: Vec<_> = users.extract_if(.., |it| layered && it.fits_a_layer()).collect();
            if !below.is_empty() {
                let (layer, warnings) = records.layers.snapshot(&survey.root, below, progress)?;
                survey.notes.warnings.extend(warnings);
                lower = Some(layer);
            }
            beside.extend(users);
        }
        let saved_files = kept.as_ref().and_then(|kept| Some(&kept.files.as_ref()?.1));
        if let Some(root) = saved_files {
            beside.extend(judge.bring(root, &own)?);
        }
        // A session that had a layer may go on where there can be none.
        let mut unlayered = None;
        match kept_lower {
            Some(layer) if layered => lower = Some(judge.narrow(layer, &records)?),
            Some(layer) => {
                let root = Root::open(&layer.files()).map_err(Error::io("open", layer.files()))?;
                // The user's own are among them, which the limit may keep from another machine.
                let mut found = judge.bring(&root, in_lower.difference(&own))?;
                lines.extend(ignored::trim(&mut found, self.options.ignored_limit));
                in_lower = found.iter().map(|it| it.path.clone()).collect();
                beside.extend(found);
                unlayered = Some((layer, root));
            }
            None => {}
        }
        let has_ignored = lower.is_some() || !beside.is_empty();
        beside.into_iter().for_each(|it| it.graft(&mut wanted));

        // Ignored files may have been built from other sources than these. A file that differs
        // from those is written again, and its new time makes build tools notice.
        let sources = match kept.as_ref().map(|kept| kept.saved.tree) {
            Some(saved) if saved != *tree && has_ignored => {
                Some(unfold(&saved, &held, blobs).unwrap_or_default())
            }
            _ => None,
        };
        let was_source = |dir: &[u8], held: &Entry| {
            let find = |manifest| Manifest::entry(manifest, &path::join(dir, &held.name));
            match (&sources, &survey) {
                _ if !has_ignored => true,
                (Some(sources), _) => find(sources).is_some_and(|it| it.item == held.item),
                (None, Some(user)) if kept.is_none() => {
                    find(&user.manifest).is_some_and(|it| held.is_copy_of(&it.stat))
                }
                (None, _) => true,
            }
        };
        sync::prune(&slot.disk, &held, &mut wanted, |dir, held, wanted| match wanted.item {
            Item::Ignored => held.is_copy_of(&wanted.stat),
            _ => held.says_the_same(wanted) && was_source(dir, held),
        })?;
        sync::make_dirs(&slot.disk, &mut wanted)?;
        let originals = &|path: &[u8]| {
            let is_in = |set: &BTreeSet<Vec<u8>>| path::ancestors(path).any(|it| set.contains(it));
            match &unlayered {
                _ if is_in(&own) => saved_files,
                Some((_, root)) if is_in(&in_lower) => Some(root),
                _ => installed.holder(path).or(survey.as_ref().map(|survey| &survey.root)),
            }
        };
        let supply =
            Supply { originals, stored: Some(blobs), store: None, earlier: None, progress };
        let filled = fill(&slot.disk, &mut wanted, &supply)?;
        sync::finish_dirs(&slot.disk, &held, &mut wanted)?;
        if filled.is_worth_describing() {
            slot.describe(&wanted)?;
        }
        settle();
        if unlayered.is_some() {
            own.extend(in_lower);
        }

        let (repos, mut notes): (_, Notes) =
            survey.map(|survey| (survey.repos, survey.notes)).unwrap_or_default();
        notes.lines.extend(lines);
        notes.warnings.extend(filled.warnings);
        let objects = repos.iter().flat_map(|found| found.repo.object_dirs()).collect();
        let shared = share_also(objects, expected_objects(&wanted, &repos, blobs)?, self)?;
        Ok(WorkingCopy {
            brought: Brought { own, by_agent, ..Brought::new(&wanted, lower, layered) },
            scanner: Scanner::new(wanted, rules),
            shared,
            notes: notes.finish(),
            tree: *tree,
            records,
            slot,
        })
    }
}

const LOST: &str = "What this session had built or installed among ignored files is no longer \
                    kept. They are as in the user's directory again.";
const ELSEWHERE: &str = "This session last ran on another machine. Whatever it had built or \
                         installed among git-ignored files stayed there.";
const EARLIER: &str = "Those here are from an earlier turn, and may be out of date.";

impl Kept {
    fn pin(saved: Saved, records: &Records) -> Option<Kept> {
        let pin = |name: &Option<String>| match name {
            Some(name) => records.layers.pin(name).map(Some),
            None => Some(None),
        };
        let (lower, files) = (pin(&saved.lower)?, pin(&saved.files)?);
        let files = files.and_then(|layer| Root::open(&layer.files()).ok().map(|it| (layer, it)));
        Some(Kept { saved, lower, files })
    }
}

/// The manifest of a checkpoint. Directories that `known` has are not loaded.
fn unfold(checkpoint: &Hash, known: &Manifest, blobs: &dyn BlobRead) -> Result<Manifest> {
    if known.tree() != Some(*checkpoint) {
        tree::measure(blobs, checkpoint)?;
    }
    let mut manifest = Manifest::default();
    let mut pending = Vec::new();
    for area in Area::ALL {
        let (name, tree) = (tree::area_name(area).as_bytes(), tree::area(blobs, checkpoint, area)?);
        manifest.insert(b"", Entry::planned(name, Item::Dir(Some(tree)), 0o755));
        pending.push((name.to_vec(), tree));
    }
    manifest.dirs.entry(Vec::new()).or_default().tree = Some(*checkpoint);
    while let Some((path, tree)) = pending.pop() {
        let mut dir = Dir { tree: Some(tree), ..Dir::default() };
        if let Some(known) = known.tree_dir(&path).filter(|known| known.tree == Some(tree)) {
            let entries =
                known.entries.iter().filter(|it| it.in_tree() && it.item != Item::Dir(None));
            dir.entries =
                entries.map(|it| Entry::planned(&it.name, it.item.clone(), it.stat.mode)).collect();
            dir.gitignore = known.gitignore.clone();
        } else {
            let nodes = Tree::load(blobs, &tree)?.entries.into_iter();
            dir.entries = nodes.map(|(name, node)| Entry::from_node(&name, node)).collect();
            dir.gitignore = read_rules(dir.get(GITIGNORE), blobs)?;
        }
        for entry in &dir.entries {
            if let Item::Dir(Some(tree)) = entry.item {
                pending.push((path::join(&path, &entry.name), tree));
            }
        }
        manifest.dirs.insert(path, dir);
    }
    Ok(manifest)
}

/// Each repository's objects, and where the checkpoint's git looks for them. That is not their
/// usual place if the checkpoint was made in another checkout.
fn expected_objects(
    tree: &Manifest,
    repos: &[Found],
    blobs: &dyn BlobRead,
) -> Result<Vec<(PathBuf, String)>> {
    let mut expected = Vec::new();
    for Found { top, repo, .. } in repos {
        let list = tree.entry(&path::join(top, b".git/objects/info/alternates"));
        let list = read_rules(list, blobs)?;
        let places = repo::named_mount_points(&list).map(str::to_owned);
        expected.extend(repo.object_dirs().into_iter().cycle().zip(places));
    }
    Ok(expected)
}
