//! The user's git repositories, read without running git, and the private git directory that
//! stands in for each of them in a sandbox.

mod condition;
pub(crate) mod config;
pub(crate) mod identity;
pub(crate) mod index;
mod refs;

use std::env;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;
use outboard_files::scan::{Root, describe};
use outboard_wire::scan::{Kind, Listing};
use rustix::fs::{Mode, OFlags};

use self::condition::Facts;
use self::config::Config;
use self::index::{Index, MAX_INDEX_BYTES};
use crate::Result;
use crate::scan::path::{self, as_path};
use crate::scan::rules::{MAX_RULES_BYTES, Patterns, RepoRules};

/// Where shared object directories appear in a sandbox, each at its host path below this.
const SHARED_OBJECTS: &str = "/mnt/git";
/// The most object directories that one repository may borrow from.
const MAX_ALTERNATES: usize = 32;
/// The longest path at which a checkpoint may ask for them.
const MAX_MOUNT_POINT_BYTES: usize = 2048;
/// The most that is read of any other file in a git directory.
const MAX_GIT_FILE_BYTES: u64 = 64 << 20;

/// Copied as they are, so that a merge or rebase that has stopped can be finished inside.
const WORKTREE_FILES: [&str; 9] = [
    "CHERRY_PICK_HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "ORIG_HEAD",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "SQUASH_MSG",
    "info/sparse-checkout",
];
const WORKTREE_DIRS: [&str; 3] = ["rebase-apply", "rebase-merge", "sequencer"];
const COMMON_FILES: [&str; 3] = ["info/attributes", "logs/refs/stash", "shallow"];
/// Git takes nothing for a repository without `refs`, and people expect `hooks` to be there.
pub const EMPTY_DIRS: [&str; 3] = ["hooks", "refs/heads", "refs/tags"];

/// Paths below a git directory, with their content.
pub type Files = Vec<(Vec<u8>, Vec<u8>)>;

/// Where the user's own git settings are.
#[derive(Debug, Clone, Default)]
pub struct Home {
    dir: Option<PathBuf>,
    xdg_config: Option<PathBuf>,
    config_override: Option<PathBuf>,
}

impl Home {
    pub fn from_env() -> Home {
        let path = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let (xdg_config, config_override) = (path("XDG_CONFIG_HOME"), path("GIT_CONFIG_GLOBAL"));
        Home { dir: env::home_dir(), xdg_config, config_override }
    }

    pub fn at(dir: PathBuf) -> Home {
        Home { dir: Some(dir), ..Home::default() }
    }

    pub fn config(&self) -> Config {
        let usual = [self.xdg("config"), self.dir.as_ref().map(|dir| dir.join(".gitconfig"))];
        let files = self.config_override.clone().map_or(usual, |file| [Some(file), None]);
        let mut config = Config::default();
        files.iter().flatten().for_each(|file| config.read(file, self.dir.as_deref()));
        config
    }

    /// The text of the excludes file that `config` names, or of the default one.
    pub fn excludes(&self, config: &Config, work_tree: &Path) -> Vec<u8> {
        let named = config.get("core", "excludesfile");
        let named = named.map(|value| config::expand(value, work_tree, self.dir.as_deref()));
        let file = named.or_else(|| self.xdg("ignore"));
        file.and_then(|file| read_file(&file, MAX_RULES_BYTES)).unwrap_or_default()
    }

    fn xdg(&self, name: &str) -> Option<PathBuf> {
        let base = self.xdg_config.clone().or_else(|| Some(self.dir.as_ref()?.join(".config")))?;
        Some(base.join("git").join(name))
    }
}

pub struct Repository {
    /// Holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// Holds objects, references and settings. It differs for a linked worktree.
    pub common_dir: PathBuf,
    pub config: Config,
    /// The global excludes, then the repository's own.
    pub excludes: Vec<u8>,
}

/// The git directory of the work tree at `top`, whose `.git` may be a directory or point to one.
pub fn git_dir(top: &Path) -> Option<PathBuf> {
    let dot_git = top.join(".git");
    let dir = match read_file(&dot_git, MAX_GIT_FILE_BYTES) {
        Some(text) => top.join(as_path(text.strip_prefix(b"gitdir:")?.trim_ascii())),
        None => dot_git,
    };
    dir.join("HEAD").is_file().then(|| dir.canonicalize().ok())?
}

impl Repository {
    /// `global` is [`Home::config`], which is read once for all of a project's repositories.
    pub fn open(git_dir: PathBuf, top: &Path, home: &Home, global: &Config) -> Repository {
        let common = read_file(&git_dir.join("commondir"), MAX_GIT_FILE_BYTES);
        let common =
            common.and_then(|it| git_dir.join(as_path(it.trim_ascii())).canonicalize().ok());
        let common_dir = common.unwrap_or_else(|| git_dir.clone());
        let mut config = global.clone();
        config.read(&common_dir.join("config"), home.dir.as_deref());
        if config.get("extensions", "worktreeconfig").is_some() {
            config.read(&git_dir.join("config.worktree"), home.dir.as_deref());
        }
        let head = read_file(&git_dir.join("HEAD"), MAX_GIT_FILE_BYTES).unwrap_or_default();
        let remote_urls = config.all("remote", "url").map(<[u8]>::to_vec).collect();
        let facts = Facts { git_dir: &git_dir, head: &head, remote_urls };
        config.include_where_met(&facts, home.dir.as_deref());
        let own = read_file(&common_dir.join("info/exclude"), MAX_RULES_BYTES).unwrap_or_default();
        let own = own.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&own);
        let excludes = [&home.excludes(&config, top), b"\n".as_slice(), own].concat();
        Repository { git_dir, common_dir, config, excludes }
    }

    /// A file of this work tree's git directory.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        read_file(&self.git_dir.join(name), MAX_INDEX_BYTES)
    }

    /// The index, and when it was written.
    pub fn index(&self) -> Option<(Index, i64)> {
        // The time first: if git replaces the index in between, fewer entries count as clean.
        let written_at = describe(&rustix::fs::stat(self.git_dir.join("index")).ok()?).mtime;
        Some((Index::parse(self.read("index")?)?, written_at))
    }

    pub fn rules(&self, index: Option<&Index>) -> Result<RepoRules> {
        let tracked = index.map(|index| index.tracked(|name| Ok(self.read(name)))).transpose()?;
        Ok(RepoRules {
            tracked: tracked.unwrap_or_default(),
            exclude: Patterns::parse(&self.excludes),
        })
    }

    /// Everything in a private git directory but its index and [`EMPTY_DIRS`].
    pub fn private_files(&self, index: Option<&Index>) -> Result<Files> {
        let mut files = refs::pack(self)?;
        let mut add = |name: &str, content| files.push((name.into(), content));
        add("config", self.config.clean(&[]));
        add("info/exclude", self.excludes.clone());
        add("objects/info/alternates", alternates_file(&self.object_dirs()));
        let shared_index = index.and_then(Index::shared_file);
        let own = WORKTREE_FILES.into_iter().chain(shared_index.as_deref());
        let own = own.map(|name| (name, &self.git_dir));
        for (name, dir) in own.chain(COMMON_FILES.map(|name| (name, &self.common_dir))) {
            if let Some(content) = read_file(&dir.join(name), MAX_INDEX_BYTES) {
                add(name, content);
            }
        }
        files.extend(WORKTREE_DIRS.iter().flat_map(|name| files_below(&self.git_dir, name)));
        Ok(files)
    }

    pub fn object_dirs(&self) -> Vec<PathBuf> {
        object_dirs(self.common_dir.join("objects"))
    }
}

/// `own`, then all that it borrows from.
pub fn object_dirs(own: PathBuf) -> Vec<PathBuf> {
    let mut dirs = Vec::new();
    let mut pending = vec![own];
    while let Some(named) = pending.pop().filter(|_| dirs.len() <= MAX_ALTERNATES) {
        let Ok(dir) = named.canonicalize() else { continue };
        // An unpacked archive can name any directory here. Only object stores are shared.
        let is_store = dir.ends_with("objects") || dir.join("pack").is_dir();
        if !is_store || !dir.is_dir() || dirs.contains(&dir) {
            continue;
        }
        let text = read_file(&dir.join("info/alternates"), MAX_RULES_BYTES).unwrap_or_default();
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with(b"#"));
        pending.extend(lines.map(|line| dir.join(as_path(line))));
        dirs.push(dir);
    }
    dirs
}

/// Where a sandbox finds a shared object directory. It follows from the host's path alone, so a
/// checkpoint made today finds its objects whenever it is restored.
pub fn mount_point(objects: &Path) -> String {
    let names = objects.components().filter_map(|part| match part {
        Component::Normal(name) => Some(name.as_bytes().escape_ascii().to_string()),
        _ => None,
    });
    names.fold(SHARED_OBJECTS.to_owned(), |path, name| format!("{path}/{name}"))
}

/// The mount points in a checkpoint's list of alternates, which an agent may have rewritten.
pub fn named_mount_points(alternates: &[u8]) -> impl Iterator<Item = &str> {
    let is_name = |name: &str| {
        !["", ".", ".."].contains(&name)
            && name.len() <= 255
            && !name.contains(|c: char| c.is_control())
    };
    let lines = alternates.lines().take(MAX_ALTERNATES).flat_map(str::from_utf8);
    lines.filter(move |line| {
        let below = line.strip_prefix(SHARED_OBJECTS).and_then(|rest| rest.strip_prefix('/'));
        line.len() <= MAX_MOUNT_POINT_BYTES && below.is_some_and(|it| it.split('/').all(is_name))
    })
}

pub fn alternates_file(object_dirs: &[PathBuf]) -> Vec<u8> {
    object_dirs.iter().flat_map(|dir| (mount_point(dir) + "\n").into_bytes()).collect()
}

/// `None` for anything but a readable regular file of at most `limit` bytes. Never blocks.
pub fn read_file(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    read_opened(rustix::fs::open(path, flags, Mode::empty()).ok()?.into(), limit)
}

fn read_opened(mut file: File, limit: u64) -> Option<Vec<u8>> {
    file.metadata().ok().filter(|it| it.is_file() && it.len() <= limit)?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The regular files below `dir/name`, named from `dir`.
fn files_below(dir: &Path, name: &str) -> Files {
    let Ok(root) = Root::open(&dir.join(name)) else { return Files::new() };
    let (mut files, mut pending) = (Files::new(), vec![Vec::new()]);
    while let Some(below) = pending.pop() {
        let Listing::Entries { entries, .. } = root.list(&below) else { continue };
        for entry in entries {
            let path = path::join(&below, &entry.name);
            if entry.stat.kind == Kind::Dir {
                pending.push(path);
            } else if let Ok(file) = root.open_file(&path) {
                let content = read_opened(file, MAX_GIT_FILE_BYTES);
                files.extend(content.map(|it| (path::join(name.as_bytes(), &path), it)));
            }
        }
    }
    files
}
