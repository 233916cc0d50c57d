//! The symlink from the workspace to the project's memory, which no scan may report.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use outboard_files::scan::Root;
use outboard_wire::memory::IN_WORKSPACE;
use outboard_wire::scan::{Area, AreaPath, Listing};

const DIR: &str = ".claude";
const NAME: &str = "memory";

pub struct MemoryLink {
    target: String,
    /// The directory is there only for the link, and is hidden too while it holds nothing else.
    owns_dir: AtomicBool,
}

impl MemoryLink {
    pub fn new(target: String) -> MemoryLink {
        MemoryLink { target, owns_dir: AtomicBool::new(false) }
    }

    pub fn dir() -> AreaPath {
        AreaPath { area: Area::Workspace, path: DIR.into() }
    }

    /// Makes the link if its place is free and there is a use for it. Returns whether it did.
    ///
    /// Until then a project looks as its user left it: generators refuse a directory that is not
    /// empty. `call` is the text of what is about to run.
    pub fn plant(&self, workspace: &Root, call: &[&str]) -> bool {
        let missing = |error: std::io::Error| error.kind() == std::io::ErrorKind::NotFound;
        if !workspace.stat(IN_WORKSPACE.as_bytes()).is_err_and(missing) {
            return false;
        }
        let is_named = |word: &str| call.iter().any(|text| text.contains(word));
        let is_wanted = is_named(DIR) && is_named(NAME)
            || workspace.stat(DIR.as_bytes()).is_ok()
            || fs::read_dir(&self.target).is_ok_and(|mut files| files.next().is_some());
        if !is_wanted {
            return false;
        }
        let top = Path::new(Area::Workspace.mount_point());
        self.owns_dir.fetch_or(fs::create_dir(top.join(DIR)).is_ok(), Ordering::Relaxed);
        std::os::unix::fs::symlink(&self.target, top.join(IN_WORKSPACE)).is_ok()
    }

    pub fn hide(&self, workspace: &Root, dir: &AreaPath, listing: &mut Listing) {
        let (Area::Workspace, Listing::Entries { entries, .. }) = (dir.area, listing) else {
            return;
        };
        let is_alone = || match workspace.list(DIR.as_bytes()) {
            Listing::Entries { entries, .. } => entries.len() == 1,
            _ => false,
        };
        let hidden = match &dir.path[..] {
            [] if self.owns_dir.load(Ordering::Relaxed) && is_alone() => DIR,
            path if path == DIR.as_bytes() => NAME,
            _ => return,
        };
        if workspace.read_link(IN_WORKSPACE.as_bytes()).is_ok_and(|to| to == self.target.as_bytes())
        {
            entries.retain(|entry| entry.name != hidden.as_bytes());
        }
    }
}
