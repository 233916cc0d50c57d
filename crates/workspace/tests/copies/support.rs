use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use outboard_core::{Hash, SessionId};
use outboard_wire::scan::Area;
use outboard_workspace::tree::{self, Node, Tree};
use outboard_workspace::{Checkpoint, Copies, CopyOptions, MemoryBlobs, WorkingCopy};
use tempfile::TempDir;

use crate::sandbox::Sandbox;

pub const ONE: SessionId = SessionId(1);
pub const TWO: SessionId = SessionId(2);
pub const COMMIT: &str = "git init -q -b main; git add -A; git commit -qm first";

/// A project, a home and a state directory, side by side.
pub struct World {
    pub dir: TempDir,
    pub root: PathBuf,
    pub copies: Copies,
    pub blobs: Arc<MemoryBlobs>,
}

pub struct Session {
    pub sandbox: Sandbox,
    pub copy: WorkingCopy,
    blobs: Arc<MemoryBlobs>,
}

impl World {
    /// `script` makes the project.
    pub fn new(script: &str) -> World {
        World::with(CopyOptions::default(), script)
    }

    pub fn with(options: CopyOptions, script: &str) -> World {
        let dir = tempfile::tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        fs::create_dir(top.join("project")).unwrap();
        fs::create_dir(top.join("home")).unwrap();
        let copies = Copies::new(top.join("state"), options).with_home(top.join("home"));
        let world = World { root: top.join("project"), dir, copies, blobs: Arc::default() };
        world.sh(script);
        world
    }

    /// Runs a script as the user. The clock has ticked by the time it returns, as it would have
    /// for a person.
    pub fn sh(&self, script: &str) -> String {
        let script = format!("HOME={}/home; export HOME\n{script}", self.dir.path().display());
        let printed = run(Command::new("sh").current_dir(&self.root), &script);
        tick();
        printed
    }

    pub fn copy(&self) -> WorkingCopy {
        self.copies.begin(&self.root, &*self.blobs, &|_| {}).unwrap()
    }

    pub fn begin(&self) -> Session {
        self.start(self.copy())
    }

    pub fn restore(&self, tree: Hash, saved_by: &[SessionId]) -> Session {
        self.start(self.copies.restore(&self.root, &tree, saved_by, &*self.blobs, &|_| {}).unwrap())
    }

    pub fn start(&self, copy: WorkingCopy) -> Session {
        let sandbox = Sandbox::start(copy.layout(), &copy.directories());
        Session { sandbox, copy, blobs: self.blobs.clone() }
    }

    /// The workspace of a checkpoint without git directories: `path`, `dir/` or `link@`, with
    /// content or target.
    pub fn files(&self, checkpoint: Hash) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        let top = tree::area(&*self.blobs, &checkpoint, Area::Workspace).unwrap();
        let mut pending = vec![(String::new(), top)];
        while let Some((dir, tree)) = pending.pop() {
            for (name, node) in Tree::load(&*self.blobs, &tree).unwrap().entries {
                let path = format!("{dir}{}", name.escape_ascii());
                let (path, bytes) = match node {
                    _ if name == b".git" => continue,
                    Node::File { content, .. } => (path, content.read(&*self.blobs).unwrap()),
                    Node::Symlink { target } => (path + "@", target),
                    Node::Dir { tree, .. } => {
                        pending.push((format!("{path}/"), tree));
                        (path + "/", Vec::new())
                    }
                };
                files.insert(path, String::from_utf8_lossy(&bytes).trim_end().to_owned());
            }
        }
        files
    }

    pub fn paths(&self, checkpoint: Hash) -> String {
        self.files(checkpoint).into_keys().collect::<Vec<_>>().join(" ")
    }

    /// Whether any file of Outboard's holds this text.
    pub fn state_holds(&self, text: &str) -> bool {
        !self.sh(&format!("grep -rslF -D skip '{text}' ../state || true")).is_empty()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        Command::new("chmod").args(["-R", "u+rwX"]).arg(self.dir.path()).output().unwrap();
    }
}

impl Session {
    pub fn sh(&self, script: &str) -> String {
        self.sandbox.sh(script)
    }

    pub fn checkpoint(&mut self, full: bool) -> Checkpoint {
        self.copy.checkpoint(&self.sandbox, full, &*self.blobs).unwrap()
    }

    /// Runs a script and takes an incremental checkpoint.
    pub fn step(&mut self, script: &str) -> Hash {
        self.sh(script);
        self.checkpoint(false).tree
    }

    pub fn release(mut self, session: SessionId) -> Hash {
        tick();
        let tree = self.checkpoint(true).tree;
        drop(self.sandbox);
        self.copy.release(session).unwrap();
        tree
    }

    pub fn in_slot(&self, path: &str) -> PathBuf {
        self.copy.layout().dir.join("workspace").join(path)
    }

    pub fn notes(&self) -> String {
        self.copy.notes().join("\n")
    }
}

/// Adds `script` to a command that ends in `sh`. It must succeed.
pub fn run(sh: &mut Command, script: &str) -> String {
    sh.args(["-ec", &format!("exec 2>&1; umask 022\n{script}")]).stdin(Stdio::null());
    sh.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    for who in ["AUTHOR", "COMMITTER"] {
        sh.env(format!("GIT_{who}_NAME"), "Test").env(format!("GIT_{who}_EMAIL"), "t@example.com");
    }
    let output = sh.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).trim_end().to_owned();
    assert!(output.status.success(), "{script}\n{printed}\n{output:?}");
    printed
}

/// Waits until no file can still be changed without its times moving.
pub fn tick() {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64;
    while outboard_files::scan::now() <= now {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Differs once a file has been written again, even to the same inode.
pub fn identity(path: impl AsRef<Path>) -> (u64, i64, i64) {
    let found = fs::symlink_metadata(path).unwrap();
    (found.ino(), found.ctime(), found.ctime_nsec())
}
