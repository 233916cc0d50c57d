//! Lists directories level by level, and sorts their entries into kept, unread and left out.

use std::collections::{BTreeMap, BTreeSet};

use outboard_wire::scan::{DirEntry, Kind, Listing};

use super::manifest::{Dir, Dirs, Entry, Item, Manifest};
use super::path::{self, GIT, GITIGNORE};
use super::rules::{MAX_RULES_BYTES, Scopes, Verdict};
use super::{MAX_PATH_BYTES, MAX_SCANNED_FILE_BYTES, Source, lost, read_whole};
use crate::tree::{self, MAX_DEPTH, MAX_PATHS, MAX_TREE_BYTES};
use crate::{Error, Result};

/// How many directories one request names.
const BATCH: usize = 2048;
/// All the directories' paths together, which are held in memory.
const MAX_DIRECTORY_PATH_BYTES: u64 = 1 << 30;

/// Whose directory is walked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// Git directories and hidden files must stay where they are.
    User,
    /// Git directories are private ones, and a hidden file is the agent's own: merely not stored.
    Sandbox,
}

/// How a manifest has to change. Nothing changes until the whole scan has succeeded.
#[derive(Default)]
pub struct Update {
    pub dirs: Dirs,
    /// Directories that are gone, with all below them.
    pub removed: BTreeSet<Vec<u8>>,
    pub warnings: Vec<String>,
    pub hidden: Vec<Vec<u8>>,
    /// Files that match `hide` and are included, because git tracks them.
    pub exposed: Vec<Vec<u8>>,
}

impl Update {
    pub fn dir_mut(&mut self, path: &[u8], previous: &Manifest) -> &mut Dir {
        let before = || previous.tree_dir(path).cloned().unwrap_or_default();
        self.dirs.entry(path.to_vec()).or_insert_with(before)
    }
}

#[derive(Default)]
struct Visit {
    /// The source has volunteered it.
    listing: Option<Listing>,
    /// Visit everything below too, even if it looks unchanged.
    deep: bool,
}

pub struct Walk<'a> {
    source: &'a dyn Source,
    side: Side,
    previous: &'a Manifest,
    scopes: Scopes<'a>,
    levels: BTreeMap<usize, BTreeMap<Vec<u8>, Visit>>,
    update: Update,
    paths: u64,
    path_bytes: u64,
    unread_bytes: u64,
}

impl<'a> Walk<'a> {
    /// `paths` is how many `previous` has. Counting them here would make each step cost as much.
    pub fn new(
        source: &'a dyn Source,
        side: Side,
        previous: &'a Manifest,
        paths: u64,
        scopes: Scopes<'a>,
    ) -> Walk<'a> {
        let (levels, update) = Default::default();
        Walk {
            source,
            side,
            previous,
            scopes,
            levels,
            update,
            paths,
            path_bytes: 0,
            unread_bytes: 0,
        }
    }

    /// Has the directory listed; with `deep`, all below it as well.
    pub fn visit(&mut self, path: &[u8], deep: bool) {
        let visit = self.planned(path);
        visit.listing = None;
        visit.deep |= deep;
    }

    /// Takes a listing that the source made by itself.
    pub fn accept(&mut self, path: &[u8], listing: Listing) {
        if self.previous.tree_dir(path).is_some() {
            self.planned(path).listing = Some(listing);
        } else if self.previous.entry(path).is_some_and(|entry| entry.item == Item::Ignored)
            && self.previous.tree_dir(path::split(path).0).is_some()
        {
            // It may have stopped ignoring itself. Any other stranger is found from its parent.
            self.planned(path::split(path).0);
        }
    }

    pub fn run(mut self) -> Result<Update> {
        while let Some((depth, mut level)) = self.levels.pop_first() {
            let removed = &self.update.removed;
            let replaced =
                |dir: &[u8]| removed.contains(dir) && self.previous.tree_dir(dir).is_some();
            level.retain(|path, _| !path::ancestors(path).any(replaced));
            let mut level = level.into_iter().peekable();
            while level.peek().is_some() {
                self.run_batch(level.by_ref().take(BATCH).collect(), depth)?;
            }
        }
        Ok(self.update)
    }

    fn planned(&mut self, path: &[u8]) -> &mut Visit {
        self.levels.entry(path::depth(path)).or_default().entry(path.to_vec()).or_default()
    }

    fn run_batch(&mut self, batch: Vec<(Vec<u8>, Visit)>, depth: usize) -> Result<()> {
        let unlisted = batch.iter().filter(|(_, visit)| visit.listing.is_none());
        let unlisted: Vec<_> = unlisted.map(|(path, _)| path::to_area(path)).collect();
        let listings = match unlisted.is_empty() {
            true => Vec::new(),
            false => self.source.list(&unlisted).map_err(lost)?,
        };
        let mut listings = listings.into_iter();
        for (path, visit) in batch {
            let listing = visit.listing.or_else(|| listings.next());
            match listing.ok_or(Error::BadListing("a directory is missing from the answer"))? {
                Listing::Entries { listed_at, entries } => {
                    self.enter(path, entries, listed_at, visit.deep, depth)?
                }
                Listing::Gone if depth > 1 => {
                    let (parent, name) = path::split(&path);
                    self.update.dir_mut(parent, self.previous).remove(name);
                    self.update.removed.insert(path);
                }
                Listing::Gone => self.keep_unreadable(&path, "it is gone"),
                Listing::Unreadable(cause) => self.keep_unreadable(&path, &cause),
            }
        }
        match listings.next() {
            Some(_) => {
                Err(Error::BadListing("the answer has more directories than were asked for"))
            }
            None => Ok(()),
        }
    }

    fn keep_unreadable(&mut self, path: &[u8], cause: &str) {
        let outcome = match self.previous.tree_dir(path) {
            Some(_) => "it is kept as it last was",
            None => {
                self.update.removed.insert(path.to_vec());
                "it counts as empty"
            }
        };
        let cause: String = cause.chars().take(200).flat_map(char::escape_debug).collect();
        self.update.warnings.push(format!("cannot list {} ({cause}): {outcome}", path::show(path)));
        self.update.dir_mut(path, self.previous);
    }

    fn enter(
        &mut self,
        path: Vec<u8>,
        listed: Vec<DirEntry>,
        listed_at: i64,
        deep: bool,
        depth: usize,
    ) -> Result<()> {
        check(&listed)?;
        let previous = self.previous;
        let old = previous.tree_dir(&path);
        if let Some(old) = old.filter(|old| is_unchanged(old, &listed)) {
            let mut below = old.entries.iter().filter(|entry| deep && entry.is_dir());
            return below.try_for_each(|it| self.descend(&path::join(&path, &it.name), true));
        }
        self.paths += listed.len() as u64;
        self.paths -= old.map_or(0, |dir| dir.entries.len() as u64);
        within(self.paths, "the workspace", MAX_PATHS, "paths")?;

        let gitignore = self.gitignore(&path, &listed, old)?;
        let has_git = listed.iter().any(|entry| entry.name == GIT);
        let new_rules = |old: &Dir| old.gitignore != gitignore || old.get(GIT).is_some() != has_git;
        let deep = deep || old.is_some_and(new_rules);
        let dirs = |path: &[u8]| self.update.dirs.get(path).or_else(|| previous.tree_dir(path));
        let scope = self.scopes.enter(&path, &gitignore, has_git, &dirs)?;
        if old.is_none() && scope.ignores_itself(&path) {
            self.ignore_after_all(&path);
            return Ok(());
        }

        let mut entries = Vec::with_capacity(listed.len());
        let mut child = [path.as_slice(), b"/"].concat();
        for DirEntry { name, stat } in listed {
            child.truncate(path.len() + 1);
            child.extend_from_slice(&name);
            let before = old.and_then(|dir| dir.get(&name));
            let mut entry = Entry::listed(name, stat, Item::Unread, listed_at);
            // What was in the tree stays in it, so that a new ignore rule is not a deletion.
            let verdict = match before {
                Some(it) if it.in_tree() && it.is_dir() == entry.is_dir() => Verdict::Include,
                _ => scope.verdict(self.scopes.rules, &child, entry.is_dir()),
            };
            entry.item = self.classify(&child, &entry, verdict, depth);
            entries.push(self.compare(&child, entry, before, deep)?);
        }
        let dir = Dir { entries, gitignore, ..Dir::default() };
        for before in old.iter().flat_map(|old| &old.entries).filter(|entry| entry.is_dir()) {
            // An ignored directory that joins the tree is listed afresh, but only if it really does.
            let stays = |now: &Entry| now.is_dir() && now.item != Item::Skipped;
            if !dir.get(&before.name).is_some_and(stays) {
                self.update.removed.insert(path::join(&path, &before.name));
            }
        }
        if old.is_none() {
            self.update.removed.insert(path.clone());
        }
        self.update.dirs.insert(path, dir);
        Ok(())
    }

    fn classify(&mut self, path: &[u8], entry: &Entry, verdict: Verdict, depth: usize) -> Item {
        let past_limit = match verdict {
            _ if entry.stat.kind == Kind::Other => return Item::Skipped,
            _ if self.side == Side::User && entry.name == GIT => return Item::Skipped,
            Verdict::Skip => return Item::Skipped,
            Verdict::Ignored => return Item::Ignored,
            Verdict::Hidden => {
                self.update.hidden.push(path.to_vec());
                return if self.side == Side::User { Item::Skipped } else { Item::Ignored };
            }
            _ if depth >= MAX_DEPTH => format!("{MAX_DEPTH} nested directories"),
            _ if path::in_area(path).len() > MAX_PATH_BYTES => {
                format!("{MAX_PATH_BYTES} bytes for a path")
            }
            _ if entry.is_dir() => return Item::Dir(None),
            _ if entry.stat.size > MAX_SCANNED_FILE_BYTES => {
                format!("{} GiB for a file", MAX_SCANNED_FILE_BYTES >> 30)
            }
            Verdict::Exposed => {
                self.update.exposed.push(path.to_vec());
                return Item::Unread;
            }
            Verdict::Include => return Item::Unread,
        };
        let warning = format!("{} is left out: the limit is {past_limit}", path::show(path));
        self.update.warnings.push(warning);
        Item::Skipped
    }

    /// Keeps what is known about an entry that has not changed.
    fn compare(
        &mut self,
        path: &[u8],
        mut entry: Entry,
        before: Option<&Entry>,
        deep: bool,
    ) -> Result<Entry> {
        let before = before.filter(|before| before.stat.kind == entry.stat.kind);
        let unchanged = before.filter(|it| it.stat == entry.stat && !it.unsure && it.in_tree());
        match (&entry.item, before) {
            (Item::Unread, _) => match unchanged {
                Some(before) => return Ok(before.clone()),
                None => {
                    self.unread_bytes += entry.stat.size;
                    within(self.unread_bytes, "the workspace", MAX_TREE_BYTES, "bytes")?;
                }
            },
            (Item::Dir(_), _) => {
                if let Some(before) = before.filter(|before| before.in_tree()) {
                    entry.item = before.item.clone();
                }
                if deep || unchanged.is_none() {
                    // With another mode it may have been unreadable, and changes below it missed.
                    let deep = deep || before.is_none_or(|it| it.stat.mode != entry.stat.mode);
                    self.descend(path, deep)?;
                }
            }
            // The record of how it was copied in is what later shows whether the agent changed it.
            (Item::Ignored, Some(before)) if before.item == Item::Ignored => {
                return Ok(before.clone());
            }
            (Item::Ignored, _) => entry.unsure = true,
            _ => {}
        }
        Ok(entry)
    }

    fn descend(&mut self, path: &[u8], deep: bool) -> Result<()> {
        self.path_bytes += path.len() as u64;
        let what = "the length of the directories' paths";
        within(self.path_bytes, what, MAX_DIRECTORY_PATH_BYTES, "bytes")?;
        self.visit(path, deep);
        Ok(())
    }

    fn ignore_after_all(&mut self, path: &[u8]) {
        let (parent, name) = path::split(path);
        let before = self.previous.entry(path).filter(|it| it.item == Item::Ignored && it.is_dir());
        if let Some(entry) = self.update.dir_mut(parent, self.previous).get_mut(name) {
            entry.item = Item::Ignored;
            if let Some(before) = before {
                entry.clone_from(before);
            }
        }
    }

    fn gitignore(&self, dir: &[u8], listed: &[DirEntry], old: Option<&Dir>) -> Result<Vec<u8>> {
        let is_rules = |entry: &&DirEntry| entry.name == GITIGNORE && entry.stat.kind == Kind::File;
        let Some(file) = listed.iter().find(is_rules) else { return Ok(Vec::new()) };
        let known = || old.map(|dir| dir.gitignore.clone()).unwrap_or_default();
        let before = old.and_then(|dir| dir.get(GITIGNORE));
        if before.is_some_and(|before| before.stat == file.stat && !before.unsure) {
            return Ok(known());
        }
        let text = read_whole(self.source, &path::join(dir, GITIGNORE), MAX_RULES_BYTES)?;
        Ok(text.unwrap_or_else(known))
    }
}

/// Whether there is nothing to record. No rule can take an entry out of the tree, so new rules
/// above do not matter to a directory that is in it whole.
fn is_unchanged(old: &Dir, listed: &[DirEntry]) -> bool {
    let is_same = |(before, now): (&Entry, &DirEntry)| {
        let is_stored =
            matches!(before.item, Item::File(_) | Item::Symlink(_) | Item::Dir(Some(_)));
        is_stored && !before.unsure && before.stat == now.stat && before.name == now.name
    };
    old.tree.is_some()
        && old.entries.len() == listed.len()
        && old.entries.iter().zip(listed).all(is_same)
}

fn check(entries: &[DirEntry]) -> Result<()> {
    if !entries.is_sorted_by(|a, b| a.name < b.name) {
        return Err(Error::BadListing("names are repeated or out of order"));
    }
    if entries.iter().any(|entry| entry.stat.mode > 0o777) {
        return Err(Error::BadListing("a mode has more than the nine permission bits"));
    }
    entries.iter().try_for_each(|entry| tree::check_name(&entry.name))
}

fn within(count: u64, what: &'static str, limit: u64, unit: &'static str) -> Result<()> {
    if count > limit { Err(Error::Limit { what, limit, unit }) } else { Ok(()) }
}
