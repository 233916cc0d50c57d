//! The least that stands for a sandbox: a layout mounted in namespaces of its own, and watched.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Read};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use outboard_files::scan::Root;
use outboard_wire::scan::{Area, AreaPath, Changes, Listing};
use outboard_workspace::{Layout, Source};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::support::run;

const MOUNT: &str = r#"set -e
dir=$1 lower=$2; shift 2
mount -t tmpfs tmpfs /mnt; mkdir /mnt/workspace /mnt/session
mount --bind "$dir/session" /mnt/session
if [ -z "$lower" ]; then mount --bind "$dir/workspace" /mnt/workspace
else mount -t overlay overlay /mnt/workspace \
    -o "lowerdir=$lower,upperdir=$dir/workspace,workdir=$dir/work,userxattr,volatile"; fi
while [ $# -gt 0 ]; do mkdir -p "$2"; mount --bind -o ro "$1" "$2"; shift 2; done
echo ready; exec cat"#;

pub struct Sandbox {
    holder: Child,
    inotify: OwnedFd,
    watched: Mutex<HashMap<i32, AreaPath>>,
    /// Every directory listed and every file read, since this was last taken.
    pub asked: Mutex<Vec<String>>,
}

impl Sandbox {
    pub fn start(layout: Layout, watch: &[AreaPath]) -> Sandbox {
        let mut unshare = Command::new("unshare");
        unshare.args(["-Urm", "sh", "-c", MOUNT, "sh"]).arg(&layout.dir);
        unshare.arg(layout.lower.unwrap_or_default());
        for (host, inside) in &layout.shared {
            unshare.arg(host).arg(inside);
        }
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n", "the layout could not be mounted");
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        let sandbox = Sandbox { holder, inotify, watched: <_>::default(), asked: <_>::default() };
        watch.iter().for_each(|dir| sandbox.watch(dir));
        sandbox
    }

    /// Runs a script in the workspace, and returns all that it printed.
    pub fn sh(&self, script: &str) -> String {
        let mut nsenter = Command::new("nsenter");
        nsenter.args([
            "-U",
            "-m",
            "--preserve-credentials",
            "-t",
            &self.holder.id().to_string(),
            "sh",
        ]);
        run(&mut nsenter, &format!("cd /mnt/workspace; {script}"))
    }

    /// Where this process can reach an area.
    pub fn path(&self, area: Area) -> PathBuf {
        let name = if area == Area::Workspace { "workspace" } else { "session" };
        format!("/proc/{}/root/mnt/{name}", self.holder.id()).into()
    }

    fn root(&self, at: &AreaPath) -> Root {
        Root::open(&self.path(at.area)).unwrap()
    }

    fn watch(&self, dir: &AreaPath) {
        let path = self.path(dir.area).join(Path::new(std::ffi::OsStr::from_bytes(&dir.path)));
        let events = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE;
        let events = events | WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::ONLYDIR;
        if let Ok(watch) = inotify::add_watch(&self.inotify, path, events) {
            self.watched.lock().unwrap().insert(watch, dir.clone());
        }
    }

    fn note(&self, verb: &str, at: &AreaPath) {
        self.asked.lock().unwrap().push(format!("{verb} {}", String::from_utf8_lossy(&at.path)));
    }
}

impl Source for Sandbox {
    fn changes(&self) -> io::Result<Changes> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut dirs = BTreeSet::new();
        while let Ok(event) = events.next() {
            dirs.extend(self.watched.lock().unwrap().get(&event.wd()).cloned());
        }
        let listed = |dir: AreaPath| (dir.clone(), self.root(&dir).list(&dir.path));
        Ok(Changes::In(dirs.into_iter().map(listed).collect()))
    }

    fn list(&self, dirs: &[AreaPath]) -> io::Result<Vec<Listing>> {
        let list = |dir: &AreaPath| {
            self.note("list", dir);
            self.watch(dir);
            self.root(dir).list(&dir.path)
        };
        Ok(dirs.iter().map(list).collect())
    }

    fn open(&self, path: &AreaPath) -> io::Result<Box<dyn Read + '_>> {
        self.note("read", path);
        Ok(Box::new(self.root(path).open_file(&path.path)?))
    }

    fn read_link(&self, path: &AreaPath) -> io::Result<Vec<u8>> {
        self.root(path).read_link(&path.path)
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.holder.kill().unwrap();
        self.holder.wait().unwrap();
    }
}
