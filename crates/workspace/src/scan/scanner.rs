//! Checkpoints of a running sandbox, each costing what changed since the last.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use outboard_core::Hash;
use outboard_core::blob::BlobWrite;
use outboard_wire::scan::{Changes, Kind, Listing, Stat};

use super::census::Census;
use super::manifest::{Dir, Entry, Item, Manifest, seal};
use super::parallel::{lock, try_each_at};
use super::path::{self, GIT, SESSION, WORKSPACE};
use super::rules::{MAX_RULES_BYTES, Patterns, RepoRules, Rules, Scopes};
use super::walk::{Side, Update, Walk};
use super::{Source, lost, read_whole};
use crate::content::Content;
use crate::repo::index::{MAX_INDEX_BYTES, Tracked};
use crate::tree::MAX_TARGET_BYTES;
use crate::{Error, Result};

/// A file may double and grow by this much more between being listed and being read. Past that
/// it waits for the next checkpoint, so no source can send content without end.
const GROWTH_BYTES: u64 = 1 << 20;
/// The most warnings that one checkpoint spells out.
const MAX_WARNINGS: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    pub tree: Hash,
    /// What could not be stored, and why. Each is given once for a working copy.
    pub warnings: Vec<String>,
}

pub struct Scanner {
    pub manifest: Manifest,
    rules: Rules,
    /// The rules of each repository, by its top, until its git directory changes.
    repos: HashMap<Vec<u8>, Arc<RepoRules>>,
    census: Census,
    /// The last scan failed, and the changes that it had been told of are lost.
    behind: bool,
    warned: HashSet<Hash>,
}

/// Where a scan has to look.
#[derive(Default)]
struct Plan {
    listed: Vec<(Vec<u8>, Listing)>,
    shallow: BTreeSet<Vec<u8>>,
    deep: Vec<Vec<u8>>,
}

impl Scanner {
    pub fn new(manifest: Manifest, rules: Rules) -> Scanner {
        let (repos, warned) = Default::default();
        Scanner { census: Census::of(&manifest), manifest, rules, repos, behind: false, warned }
    }

    pub fn checkpoint(
        &mut self,
        source: &dyn Source,
        full: bool,
        blobs: &dyn BlobWrite,
    ) -> Result<Checkpoint> {
        // If the last checkpoint was never committed, its blobs are gone and all is read again.
        let stored = self.manifest.tree().map_or(Ok(false), |tree| blobs.contains(&tree))?;
        let behind = std::mem::replace(&mut self.behind, true);
        if !stored {
            self.forget_hashes();
        }
        let plan = match source.changes().map_err(lost)? {
            Changes::In(listed) if stored && !full && !behind => {
                let listed = listed.into_iter().map(|(dir, it)| (path::from_area(&dir), it));
                self.plan(listed.collect(), source)?
            }
            _ => {
                self.repos.clear();
                Plan { deep: vec![SESSION.to_vec(), WORKSPACE.to_vec()], ..Plan::default() }
            }
        };
        let mut warnings = Vec::new();
        let (mut tree, twins) = self.scan(plan, source, blobs, &mut warnings)?;
        if !twins.is_empty() {
            let plan = Plan { shallow: twins, ..Plan::default() };
            tree = self.scan(plan, source, blobs, &mut warnings)?.0;
        }
        self.behind = false;
        debug_assert_eq!(self.census.paths(), Census::of(&self.manifest).paths());

        warnings.retain(|warning| self.warned.insert(Hash::of(warning.as_bytes())));
        Ok(Checkpoint { tree, warnings: abridge(warnings) })
    }

    fn forget_hashes(&mut self) {
        for dir in self.manifest.dirs.values_mut().filter(|dir| !dir.ignored) {
            dir.tree = None;
            for entry in &mut dir.entries {
                match entry.item {
                    Item::File(_) => (entry.item, entry.unsure) = (Item::Unread, true),
                    Item::Dir(_) => entry.item = Item::Dir(None),
                    _ => {}
                }
            }
        }
    }

    /// Adds to the source's own list the places where a changed git directory changes the rules.
    fn plan(&mut self, listed: Vec<(Vec<u8>, Listing)>, source: &dyn Source) -> Result<Plan> {
        let mut plan = Plan::default();
        for (dir, listing) in &listed {
            let Some(known) = self.manifest.tree_dir(dir) else { continue };
            let (parent, name) = path::split(dir);
            if name == b"info" && path::split(parent).1 == GIT {
                if differs(known, listing, b"exclude") {
                    self.repos.remove(path::split(parent).0);
                    plan.deep.push(path::split(parent).0.to_vec());
                }
            } else if name == GIT && differs(known, listing, b"info") {
                self.repos.remove(parent);
                plan.deep.push(parent.to_vec());
            } else if name == GIT && differs(known, listing, b"index") {
                self.repos.remove(parent);
                let top = [parent, b"/"].concat();
                for (path, entry) in self.manifest.ignored_roots() {
                    let Some(within) = path.strip_prefix(top.as_slice()) else { continue };
                    if repo(&mut self.repos, source, parent)?.tracked.covers(within, entry.is_dir())
                    {
                        plan.shallow.insert(path::split(&path).0.to_vec());
                    }
                }
            }
        }
        Ok(Plan { listed, ..plan })
    }

    /// Returns the new checkpoint, and the directories with other links to the files it read.
    fn scan(
        &mut self,
        plan: Plan,
        source: &dyn Source,
        blobs: &dyn BlobWrite,
        warnings: &mut Vec<String>,
    ) -> Result<(Hash, BTreeSet<Vec<u8>>)> {
        let mut open_repo = |top: &[u8]| repo(&mut self.repos, source, top).map(Some);
        let scopes = Scopes::new(&self.rules, &mut open_repo);
        let mut walk =
            Walk::new(source, Side::Sandbox, &self.manifest, self.census.paths(), scopes);
        plan.shallow.iter().for_each(|dir| walk.visit(dir, false));
        plan.deep.iter().for_each(|dir| walk.visit(dir, true));
        plan.listed.into_iter().for_each(|(dir, listing)| walk.accept(&dir, listing));
        let mut update = walk.run()?;

        let read = self.read(&mut update, source, blobs)?;
        for dir in update.dirs.keys().cloned().collect::<Vec<_>>() {
            for above in path::ancestors(&dir).skip(1) {
                update.dir_mut(above, &self.manifest);
            }
        }
        update.dir_mut(b"", &self.manifest);
        let tree = seal(&mut update.dirs, Some(&self.manifest), blobs)?;

        warnings.append(&mut update.warnings);
        let hidden = update.hidden.iter().filter(|path| self.manifest.entry(path).is_none());
        warnings.extend(hidden.map(|path| {
            format!("{} matches `hide`, so it is in no checkpoint or diff", path::show(path))
        }));
        self.commit(update);
        Ok((tree, self.twins(&read)))
    }

    /// Reads what the walk left unread, and returns how those files looked, by inode.
    fn read(
        &self,
        update: &mut Update,
        source: &dyn Source,
        blobs: &dyn BlobWrite,
    ) -> Result<HashMap<u64, Stat>> {
        let dirs = update.dirs.iter_mut();
        let unread: Vec<_> = dirs
            .flat_map(|(path, dir)| dir.entries.iter_mut().map(move |entry| (path, entry)))
            .filter(|(_, entry)| entry.item == Item::Unread)
            .collect();
        let stats = unread.iter().map(|(_, entry)| (entry.stat.inode, entry.stat)).collect();
        let warnings = Mutex::new(&mut update.warnings);
        try_each_at(source.is_afar(), unread, |(dir, entry)| {
            let path = path::join(dir, &entry.name);
            let before = self.manifest.entry(&path).filter(|before| {
                before.stat.kind == entry.stat.kind
                    && before.in_tree()
                    && before.item != Item::Unread
            });
            entry.outwait_tick();
            let cause = match fetch(source, &path, &entry.stat, blobs) {
                Ok(item) => {
                    entry.item = item;
                    let same = before.filter(|it| it.stat == entry.stat && it.item == entry.item);
                    entry.origin = same.and_then(|before| before.origin);
                    return Ok(());
                }
                Err(Error::Io { cause, .. }) => cause,
                Err(error) => return Err(error),
            };
            (entry.item, entry.unsure) = (Item::Skipped, true);
            match cause.kind() {
                io::ErrorKind::BrokenPipe => return Err(lost(cause)),
                io::ErrorKind::NotFound => {}
                _ => {
                    let outcome = before.map_or("it is left out", |before| {
                        entry.item = before.item.clone();
                        "it is kept as it last was"
                    });
                    let cause: String =
                        cause.to_string().chars().take(200).flat_map(char::escape_debug).collect();
                    let warning = format!("cannot read {} ({cause}): {outcome}", path::show(&path));
                    lock(&warnings).push(warning);
                }
            }
            Ok(())
        })?;
        Ok(stats)
    }

    fn commit(&mut self, update: Update) {
        let Scanner { manifest, census, .. } = self;
        for path in &update.removed {
            manifest.remove_dirs(path).iter().for_each(|dir| census.remove(dir));
        }
        for (path, dir) in update.dirs {
            let has_git = |dir: &Dir| dir.get(GIT).is_some();
            if !has_git(&dir) {
                self.repos.remove(&path);
            }
            census.add(&dir);
            if let Some(old) = manifest.dirs.insert(path, dir) {
                census.remove(&old);
            }
        }
        self.repos.retain(|top, _| manifest.dirs.contains_key(top));
    }

    fn twins(&self, read: &HashMap<u64, Stat>) -> BTreeSet<Vec<u8>> {
        if !read.keys().any(|inode| self.census.is_linked(*inode)) {
            return BTreeSet::new();
        }
        let is_stale = |entry: &Entry| {
            let linked =
                read.get(&entry.stat.inode).filter(|_| matches!(entry.item, Item::File(_)));
            linked.is_some_and(|stat| *stat != entry.stat || entry.unsure)
        };
        let dirs = self.manifest.tree_dirs().filter(|(_, dir)| dir.entries.iter().any(is_stale));
        dirs.map(|(path, _)| path.to_vec()).collect()
    }
}

/// The first few messages, and a count of the rest.
pub fn abridge(mut messages: Vec<String>) -> Vec<String> {
    if let more @ 1.. = messages.len().saturating_sub(MAX_WARNINGS) {
        messages.truncate(MAX_WARNINGS);
        messages.push(format!("and {more} more like these"));
    }
    messages
}

fn differs(known: &Dir, listing: &Listing, name: &[u8]) -> bool {
    let Listing::Entries { entries, .. } = listing else { return true };
    let now = entries.iter().find(|entry| entry.name == name).map(|entry| entry.stat);
    known.get(name).map(|entry| entry.stat) != now || known.get(name).is_some_and(|it| it.unsure)
}

fn repo(
    known: &mut HashMap<Vec<u8>, Arc<RepoRules>>,
    source: &dyn Source,
    top: &[u8],
) -> Result<Arc<RepoRules>> {
    if let Some(rules) = known.get(top) {
        return Ok(rules.clone());
    }
    let read = |name: &[u8], limit| read_whole(source, &[top, b"/.git/", name].concat(), limit);
    let rules = Arc::new(RepoRules {
        tracked: Tracked::load(|name| read(name.as_bytes(), MAX_INDEX_BYTES))?,
        exclude: Patterns::parse(&read(b"info/exclude", MAX_RULES_BYTES)?.unwrap_or_default()),
    });
    known.insert(top.to_vec(), rules.clone());
    Ok(rules)
}

fn fetch(source: &dyn Source, path: &[u8], stat: &Stat, blobs: &dyn BlobWrite) -> Result<Item> {
    let path = path::to_area(path);
    if stat.kind == Kind::Symlink {
        let target = source.read_link(&path).map_err(lost)?;
        if target.is_empty() || target.len() > MAX_TARGET_BYTES || target.contains(&0) {
            return Err(Error::BadListing("a symlink's target is empty, too long or has a NUL"));
        }
        return Ok(Item::Symlink(target));
    }
    let limit = 2 * stat.size + GROWTH_BYTES;
    let content = Content::store(blobs, source.open(&path).map_err(lost)?.take(limit + 1))?;
    if content.size > limit {
        return Err(lost(io::Error::other("it grows faster than it can be read")));
    }
    Ok(Item::File(content))
}
