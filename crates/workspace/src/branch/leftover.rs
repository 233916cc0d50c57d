//! Whether a session's files differ from its last commit.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use bstr::ByteSlice;
use outboard_core::Hash;
use outboard_core::blob::BlobRead;
use outboard_wire::scan::Area;

use super::git::Git;
use crate::content::Content;
use crate::diff::delta::Item;
use crate::diff::ignored::sift;
use crate::diff::patch::git_mode;
use crate::{Error, Result, tree};

/// Looks only at paths that the session or its commits changed, so the user's own uncommitted
/// edits do not count.
pub fn any(
    git: &Git,
    scratch: &Path,
    blobs: &dyn BlobRead,
    (from, to): (&Hash, &Hash),
    (base, tip): (Option<&str>, &str),
) -> Result<bool> {
    let committed = files(git, tip)?;
    let before = base.map(|base| files(git, base)).transpose()?.unwrap_or_default();
    let mut touched: HashMap<Vec<u8>, Option<Item>> = HashMap::new();
    for delta in sift(blobs, from, to)?.changes {
        let now = delta.leaves()[1].cloned();
        touched.insert(delta.path, now);
    }
    let workspace = tree::area(blobs, to, Area::Workspace)?;
    for path in committed.keys().chain(before.keys()).collect::<HashSet<_>>() {
        if committed.get(path) != before.get(path) && !touched.contains_key(path) {
            let now = tree::lookup(blobs, &workspace, path)?.map(Item::from);
            touched.insert(path.clone(), now.filter(|item| !item.is_dir()));
        }
    }

    let (mut ids, mut expected) = (String::new(), Vec::new());
    for (path, now) in &touched {
        let entry = committed.get(path);
        if entry.map(|entry| entry.mode.as_str()) != now.as_ref().map(git_mode) {
            return Ok(true);
        }
        let (Some(entry), Some(now)) = (entry, now) else { continue };
        ids.extend([&entry.id, "\n"]);
        expected.push(match now {
            Item::File { content, .. } => *content,
            Item::Symlink { target } => Content::of(target.as_slice())?,
            Item::Dir { .. } => return Ok(true),
        });
    }

    let (list, contents) = (scratch.join("ids"), scratch.join("contents"));
    fs::write(&list, ids).map_err(Error::io("write", &list))?;
    git.filter(&["cat-file", "--batch=%(objectsize)"], Some(&list), Some(&contents))?;
    let unreadable = || Error::io("read", &contents);
    let mut batch = BufReader::new(File::open(&contents).map_err(unreadable())?);
    for content in expected {
        let mut size = String::new();
        batch.read_line(&mut size).map_err(unreadable())?;
        if size.trim().parse() != Ok(content.size)
            || Content::of(batch.by_ref().take(content.size))? != content
        {
            return Ok(true);
        }
        batch.skip_until(b'\n').map_err(unreadable())?;
    }
    Ok(false)
}

#[derive(PartialEq)]
struct Entry {
    mode: String,
    id: String,
}

/// A commit's files and symlinks.
fn files(git: &Git, commit: &str) -> Result<HashMap<Vec<u8>, Entry>> {
    let listing = git.run(&["ls-tree", "-r", "-z", commit])?;
    let entry = |line: &[u8]| {
        let (about, path) = line.split_once_str("\t")?;
        let (mode, id) = about.to_str().ok()?.split_once(" blob ")?;
        Some((path.to_vec(), Entry { mode: mode.into(), id: id.into() }))
    };
    Ok(listing.split_str("\0").filter_map(entry).collect())
}
