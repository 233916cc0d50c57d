//! Paths as people type them.

use outboard_core::memory::mounts::{absolute, below};
use outboard_runtime::memories::Place;
use outboard_wire::scan::Area;

use super::Desk;
use crate::Result;
use crate::app::variable;
use crate::exit::Failure;

/// What people leave out: `project/a.md`, `skills/b`, `mnt/skills/b`.
const UNSPOKEN: [&str; 3] = ["/mnt/memory", "/mnt", ""];

impl Desk<'_> {
    /// One place, or the top of each store below a path such as `/mnt/memory`. None is all stores.
    pub(super) fn places(&self, typed: Option<&str>) -> Result<Vec<Place>> {
        let (typed, home) = (typed.unwrap_or("/"), variable("HOME").unwrap_or_default());
        let whole = [absolute(typed, Area::Workspace.mount_point(), &home)];
        let short = UNSPOKEN.map(|start| absolute(&format!("{start}/{typed}"), "/", &home));
        for path in whole.iter().chain(&short) {
            if let Some((mount, path)) = self.mounts.locate(path) {
                return Ok(vec![Place { store: mount.store.clone(), path: path.to_owned() }]);
            }
            let tops = self.mounts.iter().filter(|mount| below(&mount.path, path).is_some());
            let tops: Vec<Place> = tops
                .map(|mount| Place { store: mount.store.clone(), path: String::new() })
                .collect();
            if !tops.is_empty() {
                return Ok(tops);
            }
        }
        let name = typed.rsplit('/').next().unwrap_or_default();
        Err(Failure::usage(format!(
            "{typed} is in no store; begin it with project/, team/, user/ or skills/, as in \
             project/{name}"
        )))
    }

    pub(super) fn file(&self, typed: &str) -> Result<Place> {
        let place = self.places(Some(typed))?.pop();
        place.filter(|place| !place.path.is_empty() && !typed.ends_with('/')).ok_or_else(|| {
            Failure::usage(format!("{typed} is a directory; name a file, as in project/notes.md"))
        })
    }
}
