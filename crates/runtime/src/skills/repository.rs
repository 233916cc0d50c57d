//! A repository's skills, read from a checkpoint. Links are followed, but none can leave it.

use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use outboard_core::memory::MAX_FILE_BYTES;
use outboard_core::skill::{REPOSITORY_DIR, Source};
use outboard_wire::scan::Area;
use outboard_workspace::tree::{self, Node, Tree};

use super::{Found, MAX_BUNDLED_FILES, MAX_SKILLS, frontmatter, main_file};
use crate::Result;

const MAX_LINKS: u32 = 8;

pub struct Repository<'a> {
    blobs: &'a dyn BlobRead,
    root: Hash,
}

impl<'a> Repository<'a> {
    pub fn at(blobs: &'a dyn BlobRead, checkpoint: &Hash) -> Result<Repository<'a>> {
        Ok(Repository { blobs, root: tree::area(blobs, checkpoint, Area::Workspace)? })
    }

    pub fn all(&self) -> Result<Vec<Found>> {
        let Some((_, Node::Dir { tree, .. })) = self.resolve(REPOSITORY_DIR)? else {
            return Ok(Vec::new());
        };
        let entries = Tree::load(self.blobs, &tree)?.entries;
        let names = entries.keys().filter_map(|name| str::from_utf8(name).ok()).take(MAX_SKILLS);
        names.filter_map(|name| self.find(name).transpose()).collect()
    }

    pub fn find(&self, name: &str) -> Result<Option<Found>> {
        let Some((dir, Node::Dir { tree, .. })) =
            self.resolve(&format!("{REPOSITORY_DIR}/{name}"))?
        else {
            return Ok(None);
        };
        let files = self.files(tree)?;
        let entries = Tree::load(self.blobs, &tree)?.entries;
        let Some(main) = main_file(entries.keys().filter_map(|name| str::from_utf8(name).ok()))
        else {
            return Ok(None);
        };
        let (content, document) = match self.resolve(&format!("{dir}/{main}"))? {
            Some((_, Node::File { content, .. })) if content.size <= MAX_FILE_BYTES as u64 => {
                (Some(content.hash), frontmatter::parse(&content.read(self.blobs)?))
            }
            Some((_, Node::File { .. })) => {
                (None, Err(format!("it is over {MAX_FILE_BYTES} bytes; move parts to other files")))
            }
            _ => (None, Err("it is not a file of the repository".to_owned())),
        };
        let digest = Hash::of(serde_json::json!([dir, tree, content]).to_string().as_bytes());
        Ok(Some(Found {
            name: name.to_owned(),
            dir: format!("{}/{dir}", Area::Workspace.mount_point()),
            main: main.to_owned(),
            source: Source::Repository { digest },
            versions: Vec::new(),
            files,
            document,
        }))
    }

    /// The regular files below a directory, with whether each is executable.
    fn files(&self, top: Hash) -> Result<Vec<(String, bool)>> {
        let mut dirs = std::collections::VecDeque::from([(String::new(), top)]);
        let mut files = Vec::new();
        for _ in 0..MAX_BUNDLED_FILES {
            let Some((prefix, tree)) = dirs.pop_front() else { break };
            for (name, node) in Tree::load(self.blobs, &tree)?.entries {
                let Ok(name) = String::from_utf8(name) else { continue };
                match node {
                    Node::Dir { tree, .. } => dirs.push_back((format!("{prefix}{name}/"), tree)),
                    Node::File { mode, .. } => {
                        files.push((prefix.clone() + &name, mode & 0o100 != 0))
                    }
                    Node::Symlink { .. } => {}
                }
            }
        }
        Ok(files)
    }

    /// The path without links, and what is there.
    fn resolve(&self, path: &str) -> Result<Option<(String, Node)>> {
        let mut ahead: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
        let (mut walked, mut links) = (Vec::<(String, Node)>::new(), 0);
        while let Some(name) = ahead.pop() {
            let dir = match walked.last() {
                None => self.root,
                Some((_, Node::Dir { tree, .. })) => *tree,
                Some(_) => return Ok(None),
            };
            match name.as_str() {
                "" | "." => {}
                ".." if walked.pop().is_some() => {}
                _ => match Tree::load(self.blobs, &dir)?.entries.remove(name.as_bytes()) {
                    Some(Node::Symlink { target })
                        if links < MAX_LINKS && !target.starts_with(b"/") =>
                    {
                        links += 1;
                        ahead.extend(
                            String::from_utf8_lossy(&target).rsplit('/').map(str::to_owned),
                        );
                    }
                    Some(Node::Symlink { .. }) | None => return Ok(None),
                    Some(node) => walked.push((name, node)),
                },
            }
        }
        let path = walked.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join("/");
        Ok(walked.pop().map(|(_, node)| (path, node)))
    }
}
