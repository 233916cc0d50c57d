//! One look at the user's directory: a `stat` of each file, and the rules of each repository.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use outboard_files::scan::Root;
use outboard_wire::scan::Listing;

use super::ignored::{self, Ignored};
use super::{Copies, disk};
use crate::repo::config::Config;
use crate::repo::index::Index;
use crate::repo::{self, Repository};
use crate::scan::manifest::{Item, Manifest};
use crate::scan::path::{self, WORKSPACE, as_path};
use crate::scan::rules::{Rules, Scopes};
use crate::scan::scanner::abridge;
use crate::scan::walk::{Side, Walk};
use crate::{Error, Result};

pub struct Survey {
    pub root: Root,
    /// What belongs in the tree, all of it unread.
    pub manifest: Manifest,
    /// Not explored yet.
    pub ignored: Vec<Ignored>,
    pub repos: Vec<Found>,
    pub notes: Notes,
}

pub struct Found {
    pub top: Vec<u8>,
    pub repo: Repository,
    /// With the time at which it was written.
    pub index: Option<(Index, i64)>,
}

/// What user and model are told about a copy.
#[derive(Default)]
pub struct Notes {
    pub lines: Vec<String>,
    pub warnings: Vec<String>,
    hidden: Vec<Vec<u8>>,
    exposed: Vec<Vec<u8>>,
}

impl Notes {
    pub fn finish(mut self) -> Vec<String> {
        if !self.hidden.is_empty() {
            let names = ignored::name_some(&self.hidden);
            self.lines.push(format!("Hidden from the sandbox, as they may hold secrets: {names}."));
        }
        if !self.exposed.is_empty() {
            let names = ignored::name_some(&self.exposed);
            self.lines.push(format!(
                "Not hidden, because git tracks them: {names}. If they hold secrets, untrack them \
                 with `git rm --cached`."
            ));
        }
        self.lines.extend(abridge(self.warnings));
        self.lines
    }
}

impl Survey {
    pub fn of(dir: &Path, copies: &Copies, rules: &Rules, global: &Config) -> Result<Survey> {
        let root = Root::open(dir).map_err(Error::io("open", dir))?;
        if let Listing::Unreadable(cause) = root.list(b"") {
            return Err(Error::io("list", dir)(io::Error::other(cause)));
        }
        let mut repos = Vec::new();
        let mut open_repo = |top: &[u8]| {
            let work_tree = dir.join(as_path(path::in_area(top)));
            let Some(git_dir) = repo::git_dir(&work_tree) else { return Ok(None) };
            let repo = Repository::open(git_dir, &work_tree, &copies.home, global);
            let index = repo.index();
            let rules = repo.rules(index.as_ref().map(|(index, _)| index))?;
            repos.push(Found { top: top.to_vec(), repo, index });
            Ok(Some(Arc::new(rules)))
        };
        let mut manifest = Manifest::default();
        let mut walk =
            Walk::new(&root, Side::User, &manifest, 0, Scopes::new(rules, &mut open_repo));
        walk.visit(WORKSPACE, true);
        let update = walk.run()?;

        manifest.dirs.extend(update.dirs);
        let mut ignored = Vec::new();
        for (path, dir) in &mut manifest.dirs {
            let left_out = dir.entries.extract_if(.., |entry| !entry.in_tree());
            let left_out = left_out.filter(|entry| entry.item == Item::Ignored);
            ignored.extend(left_out.map(|it| Ignored::new(path::join(path, &it.name), it)));
        }
        let (warnings, hidden, exposed) = (update.warnings, update.hidden, update.exposed);
        let notes = Notes { lines: Vec::new(), warnings, hidden, exposed };
        Ok(Survey { root, manifest, ignored, repos, notes })
    }

    /// Takes the ignored files, listed in full and cut down to `limit` bytes.
    pub fn take_ignored(&mut self, rules: &Rules, limit: u64) -> Vec<Ignored> {
        let mut found = std::mem::take(&mut self.ignored);
        ignored::explore(&self.root, &mut found, limit, |path, is_dir| {
            let hide = rules.hide.matches(path::in_area(path), is_dir);
            self.notes.hidden.extend(hide.then(|| path.to_vec()));
            hide || rules.exclude.iter().any(|excluded| excluded == path)
        });
        self.notes.lines.extend(ignored::trim(&mut found, limit));
        found
    }
}

/// What a sandbox mounts in order to read these object directories.
pub fn share(object_dirs: Vec<PathBuf>, copies: &Copies) -> Result<Vec<(PathBuf, String)>> {
    share_also(object_dirs, Vec::new(), copies)
}

/// The same, and each of `aliases` at the place that it names, if that is free.
pub fn share_also(
    object_dirs: Vec<PathBuf>,
    aliases: Vec<(PathBuf, String)>,
    copies: &Copies,
) -> Result<Vec<(PathBuf, String)>> {
    let mut shared: Vec<(PathBuf, String)> = Vec::new();
    let own = object_dirs.into_iter().map(|dir| (repo::mount_point(&dir), dir, false));
    for (inside, dir, is_alias) in own.chain(aliases.into_iter().map(|(dir, at)| (at, dir, true))) {
        let nests = |known: &str| {
            Path::new(known).starts_with(&inside) || Path::new(&inside).starts_with(known)
        };
        if shared.iter().any(|(_, known)| *known == inside || is_alias && nests(known)) {
            continue;
        }
        // Its own list of alternates has host paths, which git would complain of at every command.
        let cover = dir.join("info/alternates").exists().then(|| format!("{inside}/info"));
        shared.push((dir, inside));
        if let Some(inside) = cover {
            let empty = copies.dir.join("empty");
            disk::create_private(&empty)?;
            shared.push((empty, inside));
        }
    }
    Ok(shared)
}
