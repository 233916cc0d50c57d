//! The file tools on files that are held in memory, such as a store's.

use std::collections::BTreeMap;
use std::io::{self, Cursor};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use outboard_wire::file::{Audience, FileCall, FileReply};

use crate::gaps::SharedGaps;
use crate::guard::Guard;
use crate::pattern::{Pattern, States};
use crate::source::{Entries, Kind, Source, Step, Visit, Visitor};
use crate::{Error, Result, paths, tools};

#[derive(Default)]
pub struct Stored {
    home: PathBuf,
    /// Each directory's entries, by its absolute path.
    dirs: BTreeMap<String, BTreeMap<String, Node>>,
    written: OnceLock<Vec<u8>>,
}

enum Node {
    Dir,
    File { content: Arc<[u8]>, modified: SystemTime },
}

impl Stored {
    /// `home` is what `~` stands for.
    pub fn new(home: &str) -> Stored {
        Stored { home: home.into(), ..Stored::default() }
    }

    /// Paths are absolute, with no `.` or `..` and no slash at the end.
    pub fn add_dir(&mut self, path: &str) {
        if !self.dirs.contains_key(path) {
            self.dirs.insert(path.to_owned(), BTreeMap::new());
            self.add(path, Node::Dir);
        }
    }

    pub fn add_file(&mut self, path: &str, content: Arc<[u8]>, modified: SystemTime) {
        self.add(path, Node::File { content, modified });
    }

    /// Like [`perform`](crate::perform). What a Write or an Edit made is returned, not stored.
    pub fn perform(
        self,
        call: &FileCall,
        cwd: &Path,
        guarded: &[String],
        audience: Audience,
        cancelled: &AtomicBool,
    ) -> (FileReply, Option<Vec<u8>>) {
        (tools::perform(&self, call, cwd, guarded, audience, cancelled), self.written.into_inner())
    }

    fn add(&mut self, path: &str, node: Node) {
        if let Some((dir, name)) = path.rsplit_once('/') {
            self.add_dir(dir);
            self.dirs.get_mut(dir).map(|entries| entries.insert(name.to_owned(), node));
        }
    }

    fn entries(&self, dir: &Path) -> Option<&BTreeMap<String, Node>> {
        self.dirs.get(dir.to_str()?.trim_end_matches('/'))
    }

    fn node(&self, path: &Path) -> io::Result<&Node> {
        let node = || self.entries(path.parent()?)?.get(path.file_name()?.to_str()?);
        node().ok_or(io::ErrorKind::NotFound.into())
    }

    /// Returns false once the visitor has had enough.
    fn visit(&self, dir: &Path, visitor: &mut Visitor<Cursor<Arc<[u8]>>>) -> bool {
        self.entries(dir).into_iter().flatten().all(|(name, node)| {
            let path = &dir.join(name);
            let visit = |is_dir, open| Visit { path, real: path, is_dir, open };
            match node {
                Node::File { content, .. } => {
                    let open = || Ok(Cursor::new(Arc::clone(content)));
                    visitor(Visit { path, real: path, is_dir: false, open: Some(&open) })
                        != Step::Quit
                }
                Node::Dir => match visitor(visit(true, None)) {
                    Step::Continue => self.visit(path, visitor),
                    step => step == Step::Skip,
                },
            }
        })
    }
}

impl Source for Stored {
    type File = Cursor<Arc<[u8]>>;

    fn resolve(&self, given: &str, cwd: &Path) -> Result<PathBuf> {
        if given.is_empty() {
            return Err(Error::EmptyPath);
        }
        let path =
            Path::new(given).strip_prefix("~").map_or(cwd.join(given), |it| self.home.join(it));
        let mut plain = PathBuf::new();
        for part in path.components() {
            match part {
                Component::ParentDir => _ = plain.pop(),
                _ => plain.push(part),
            }
        }
        Ok(if given.ends_with('/') { plain.join("") } else { plain })
    }

    fn is_dir(&self, path: &Path) -> io::Result<bool> {
        Ok(self.entries(path).is_some() || matches!(self.node(path)?, Node::Dir))
    }

    fn is_guarded(&self, path: &Path, guard: &Guard) -> bool {
        path.ancestors().any(|path| guard.forbids_real(path))
    }

    fn open(&self, path: &Path) -> Result<(Self::File, u64)> {
        match self.node(path)? {
            Node::File { content, .. } => {
                Ok((Cursor::new(Arc::clone(content)), content.len() as u64))
            }
            Node::Dir => Err(Error::Directory),
        }
    }

    fn replace(&self, path: &Path, content: &[u8]) -> Result<()> {
        if self.entries(path).is_some() || path.to_string_lossy().ends_with('/') {
            return Err(Error::Directory);
        }
        self.written.get_or_init(|| content.to_vec());
        Ok(())
    }

    fn candidates(&self, _: &Pattern, _: &States, dir: &Path) -> io::Result<Entries> {
        let kind = |node: &Node| if matches!(node, Node::Dir) { Kind::Dir } else { Kind::Other };
        let entries = self.entries(dir).into_iter().flatten();
        Ok(entries.map(|(name, node)| (name.into(), kind(node))).collect())
    }

    fn modified(&self, path: &Path) -> Option<SystemTime> {
        match self.node(path).ok()? {
            Node::File { modified, .. } => Some(*modified),
            Node::Dir => None,
        }
    }

    fn walk<'v>(
        &self,
        root: &Path,
        _: &SharedGaps,
        visitor: &dyn Fn() -> Visitor<'v, Self::File>,
    ) -> Result<()> {
        self.visit(root, &mut visitor());
        Ok(())
    }

    fn hint(&self, _: &str, path: &Path, cwd: &Path, guard: &Guard) -> String {
        let near = || {
            let (dir, wanted) = (path.parent()?, path.file_name()?.to_string_lossy());
            let names = self.entries(dir)?.keys().map(Into::into);
            let near = dir.join(paths::nearest(names, &wanted.to_lowercase())?);
            Some(near).filter(|near| !self.is_guarded(near, guard))
        };
        match near() {
            Some(near) => format!(" Did you mean {}?", paths::display(&near, cwd)),
            None => " Look for it with Glob.".into(),
        }
    }
}
