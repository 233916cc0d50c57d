//! Directories as plain values, and their round trips to disk and to checkpoints.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::{fs, io};

use bstr::{BString, ByteSlice};
use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead};
use outboard_workspace::content::Content;
use outboard_workspace::tree::{Node, Tree};
use outboard_workspace::{Applied, Applier, Error, MemoryBlobs, Result, write_patch};
use tempfile::TempDir;

#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    File(BString, u16),
    Link(BString),
    Dir(Files),
}

pub type Files = BTreeMap<BString, Entry>;

pub fn file(bytes: impl AsRef<[u8]>) -> Entry {
    with_mode(bytes, 0o644)
}

pub fn with_mode(bytes: impl AsRef<[u8]>, mode: u16) -> Entry {
    Entry::File(bytes.as_ref().into(), mode)
}

pub fn link(target: impl AsRef<Path>) -> Entry {
    Entry::Link(target.as_ref().as_os_str().as_bytes().into())
}

/// Paths may have slashes.
pub fn files<'a>(entries: impl IntoIterator<Item = (&'a str, Entry)>) -> Files {
    let mut root = Files::new();
    for (path, entry) in entries {
        let mut names: Vec<BString> = path.split('/').map(BString::from).collect();
        let last = names.pop().unwrap();
        let dir = names.into_iter().fold(&mut root, |dir, name| {
            match dir.entry(name).or_insert(Entry::Dir(Files::new())) {
                Entry::Dir(below) => below,
                _ => panic!("{path} is below a file"),
            }
        });
        dir.insert(last, entry);
    }
    root
}

pub fn texts(entries: &[(&str, &str)]) -> Files {
    files(entries.iter().map(|(path, text)| (*path, file(text))))
}

pub fn noise(size: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn chmod(path: &Path, mode: u16) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode.into())).unwrap();
}

pub fn write(dir: &Path, files: &Files) {
    fs::create_dir_all(dir).unwrap();
    for (name, entry) in files {
        let path = dir.join(OsStr::from_bytes(name));
        match entry {
            Entry::File(bytes, mode) => {
                fs::write(&path, bytes).unwrap();
                chmod(&path, *mode);
            }
            Entry::Link(target) => symlink(OsStr::from_bytes(target), path).unwrap(),
            Entry::Dir(below) => write(&path, below),
        }
    }
}

pub fn read(dir: &Path) -> Files {
    let entry = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.unwrap();
        let (path, about) = (entry.path(), entry.metadata().unwrap());
        let value = if about.is_dir() {
            Entry::Dir(read(&path))
        } else if about.is_symlink() {
            link(fs::read_link(path).unwrap())
        } else {
            with_mode(fs::read(path).unwrap(), about.mode() as u16 & 0o7777)
        };
        (entry.file_name().into_vec().into(), value)
    };
    fs::read_dir(dir).unwrap().map(entry).collect()
}

pub fn store(blobs: &MemoryBlobs, files: &Files) -> Hash {
    let node = |entry: &Entry| match entry {
        Entry::File(bytes, mode) => {
            Node::File { content: Content::store(blobs, bytes.as_slice()).unwrap(), mode: *mode }
        }
        Entry::Link(target) => Node::Symlink { target: target.to_vec() },
        Entry::Dir(below) => Node::Dir { tree: store(blobs, below), mode: 0o755 },
    };
    let entries = files.iter().map(|(name, entry)| (name.to_vec(), node(entry))).collect();
    Tree { entries }.store(blobs).unwrap()
}

pub fn dirs(blobs: &MemoryBlobs, entries: &[(&str, Hash)]) -> Hash {
    let entry = |&(name, tree): &(&str, Hash)| (name.into(), Node::Dir { tree, mode: 0o755 });
    Tree { entries: entries.iter().map(entry).collect() }.store(blobs).unwrap()
}

pub fn checkpoint_of(blobs: &MemoryBlobs, workspace: Hash) -> Hash {
    dirs(blobs, &[("workspace", workspace), ("session", store(blobs, &Files::new()))])
}

/// A user's directory, and a session that began there.
pub struct Scene {
    pub home: TempDir,
    pub root: PathBuf,
    pub blobs: MemoryBlobs,
    pub start: Hash,
}

impl Scene {
    pub fn new(start: &Files) -> Scene {
        static UMASK: Once = Once::new();
        UMASK.call_once(|| _ = rustix::process::umask(0o022.into()));
        let home = TempDir::new().unwrap();
        let root = home.path().canonicalize().unwrap().join("project");
        write(&root, start);
        let blobs = MemoryBlobs::default();
        let start = checkpoint_of(&blobs, store(&blobs, start));
        Scene { home, root, blobs, start }
    }

    pub fn checkpoint(&self, files: &Files) -> Hash {
        checkpoint_of(&self.blobs, store(&self.blobs, files))
    }

    pub fn applier(&self) -> Applier {
        Applier::new(&self.root, self.home.path().join("journal"))
    }

    pub fn apply(&self, end: &Files) -> Result<Applied> {
        self.applier().apply(&self.blobs, &self.start, &self.checkpoint(end))
    }

    pub fn patch(&self, end: &Files) -> BString {
        let mut patch = Vec::new();
        write_patch(&self.blobs, &self.start, &self.checkpoint(end), &mut patch).unwrap();
        patch.into()
    }

    pub fn git_apply(&self, end: &Files) {
        let patch = self.home.path().join("patch");
        fs::write(&patch, self.patch(end)).unwrap();
        git(&self.root, &["apply", "--allow-empty", patch.to_str().unwrap()]);
    }

    pub fn edit(&self, entries: &[(&str, &str)]) {
        write(&self.root, &texts(entries));
    }

    pub fn files(&self) -> Files {
        read(&self.root)
    }
}

/// Each conflict as "path: reason".
pub fn conflicts(result: Result<Applied>) -> Vec<String> {
    match result {
        Err(Error::Conflicts(all)) => {
            all.iter().map(|it| format!("{}: {}", it.path.as_bstr(), it.reason)).collect()
        }
        other => panic!("expected conflicts, got {other:?}"),
    }
}

pub fn git_command(dir: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(dir).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CEILING_DIRECTORIES", dir.parent().unwrap());
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
    git.args(["-c", "maintenance.auto=false"]);
    git
}

pub fn git(dir: &Path, args: &[&str]) -> String {
    let output = git_command(dir).args(args).output().unwrap();
    assert!(output.status.success(), "git {args:?}: {}", output.stderr.as_bstr());
    output.stdout.trim().to_str_lossy().into_owned()
}

/// Calls a function before each read.
pub struct Watched<'a, F>(pub &'a MemoryBlobs, pub F);

impl<F: Fn(&Hash) -> Result<(), BlobError> + Send + Sync> BlobRead for Watched<'_, F> {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        self.1(hash)?;
        self.0.get(hash)
    }

    fn contains(&self, hash: &Hash) -> Result<bool, BlobError> {
        self.0.contains(hash)
    }
}
