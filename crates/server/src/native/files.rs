//! A session's files at any step, what changed between two, and the export.

use std::fs::File;
use std::io::{self, Write};

use outboard_core::blob::BlobRead;
use outboard_core::memory::mounts::{absolute, below};
use outboard_core::{EventId, Hash};
use outboard_protocol::sessions::{Change, ChangedFile, Changes, DirectoryEntry, Item};
use outboard_runtime::service::ChangeKind;
use outboard_wire::scan::Area;
use outboard_workspace::tree::{self, Node, Tree};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::memory::Desk;
use super::past::Past;
use super::{blocking, download, spool, subject};
use crate::call::{Call, Reply};
use crate::objects::Kind;
use crate::{Error, Result, paging, work};

pub const SPAN: &[&str] = &["agent", "from", "to", "since", "against"];
pub const SIZE: &[&str] = &["max_bytes"];
pub const PLACE: &[&str] = &["agent", "step", "path"];

/// The checkpoints to compare. With `against`, the first is of that session.
async fn span(call: &Call) -> Result<(Hash, Hash)> {
    let (store, from) = (call.caller.member.store(), call.parsed("from")?);
    let past = Past::of(store, subject(call).await?).await?;
    let first = match call.query("against") {
        Some(other) => {
            let other = work::log_id(&call.find(Kind::Session, other).await?)?;
            Past::of(store, other).await?.checkpoint(from).await?
        }
        None => past.starting_checkpoint(from).await?,
    };
    let none = || Error::invalid("the session kept no files; `exec` keeps them only with --apply");
    first.zip(past.checkpoint(call.parsed("to")?).await?).ok_or_else(none)
}

/// An event, as `SESSION-SEQ`, from which the span runs to the present.
fn since(call: &Call) -> Result<Option<EventId>> {
    let is_alone = call.query("from").or(call.query("to")).or(call.query("against")).is_none();
    let read = |text: &str| {
        let (session, seq) = text.split_once('-').filter(|_| is_alone)?;
        Some(EventId { session: session.parse().ok()?, seq: seq.parse().ok()? })
    };
    let wrong = || {
        Error::invalid(
            "since is an event's SESSION-SEQ, and goes without from and to, and without against",
        )
    };
    call.query("since").map(|text| read(text).ok_or_else(wrong)).transpose()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub async fn changes(call: &Call) -> Result<Value> {
    let (member, id) = (&call.caller.member, subject(call).await?);
    let changes = match since(call)? {
        Some(event) => member.changes_since(id, event).await?,
        None => {
            let ((from, to), blobs) = (span(call).await?, member.store().blobs());
            let compare = move || outboard_workspace::changes(&*blobs, &from, &to);
            blocking(compare).await?.map_err(outboard_runtime::Error::from)?
        }
    };
    let files = changes.into_iter().map(|it| {
        let change = match it.kind {
            ChangeKind::Added => Change::Added,
            ChangeKind::Modified => Change::Modified,
            ChangeKind::Deleted => Change::Deleted,
        };
        ChangedFile {
            path: text(&it.path),
            change,
            added: it.added,
            removed: it.removed,
            binary: it.binary,
        }
    });
    Ok(json!(Changes { files: files.collect() }))
}

/// Fails once it has had more than `room` bytes, or nobody waits for them.
struct Bounded {
    out: Box<File>,
    room: u64,
    unwanted: CancellationToken,
}

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.room.checked_sub(bytes.len() as u64) {
            Some(room) => self.room = room,
            None => self.unwanted.cancel(),
        }
        if self.unwanted.is_cancelled() {
            return Err(io::Error::other("the rest is not wanted"));
        }
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub async fn patch(call: &Call) -> Result<Reply> {
    let (room, unwanted) =
        (call.parsed("max_bytes")?.unwrap_or(u64::MAX), CancellationToken::new());
    let _while_awaited = unwanted.clone().drop_guard();
    let (file, out) = spool(call)?;
    let mut out = Bounded { out, room, unwanted: unwanted.clone() };
    let (member, id) = (&call.caller.member, subject(call).await?);
    let written = match since(call)? {
        Some(event) => member.patch_since(id, event, Box::new(out)).await,
        None => {
            let ((from, to), blobs) = (span(call).await?, member.store().blobs());
            let write = move || outboard_workspace::write_patch(&*blobs, &from, &to, &mut out);
            blocking(write).await?.map_err(outboard_runtime::Error::from)
        }
    };
    if unwanted.is_cancelled() {
        return Err(Error::too_large(format!("the patch is longer than max_bytes, {room}")));
    }
    written?;
    download(file)
}

/// A session may have had whole stores, so the export has only those that the caller can read.
pub async fn export(call: &Call) -> Result<Reply> {
    let stores = match call.caller.must_have_scope("memory", false) {
        Ok(()) => Desk::new(call).await?.readable().await?,
        Err(_) => Vec::new(),
    };
    let (file, out) = spool(call)?;
    call.caller.member.export(work::log_id(call.record())?, &stores, out).await?;
    download(file)
}

/// What `path` names at `step`. No symlink is followed.
async fn node(call: &Call) -> Result<(String, Node)> {
    let workspace = Area::Workspace.mount_point();
    let path = absolute(call.query("path").unwrap_or_default(), workspace, "/~");
    let found = Area::ALL
        .into_iter()
        .find_map(|area| Some((area, below(&path, area.mount_point())?.to_owned())));
    let (area, rest) =
        found.ok_or_else(|| Error::invalid("path must be in /workspace or /mnt/session"))?;
    let past = Past::of(call.caller.member.store(), subject(call).await?).await?;
    let checkpoint = past.checkpoint(call.parsed("step")?).await?;
    let checkpoint = checkpoint.ok_or_else(|| Error::missing("file", &path))?;
    let blobs = call.caller.member.store().blobs();
    let look = |blobs: &dyn BlobRead, checkpoint: &Hash, area, rest: &str| {
        tree::lookup(blobs, &tree::area(blobs, checkpoint, area)?, rest.as_bytes())
    };
    let node = blocking(move || look(&*blobs, &checkpoint, area, &rest))
        .await?
        .map_err(Error::internal)?;
    let node = node.ok_or_else(|| Error::missing("file", &path))?;
    Ok((path, node))
}

pub async fn list(call: &Call) -> Result<Value> {
    let (limit, after) = (super::limit(call)?, paging::place::<Vec<u8>>(call)?);
    let (path, node) = node(call).await?;
    let Node::Dir { tree, .. } = node else {
        return Err(Error::invalid(format!("{path:?} is no directory")));
    };
    let blobs = call.caller.member.store().blobs();
    let mut entries =
        blocking(move || Tree::load(&*blobs, &tree)).await?.map_err(Error::internal)?.entries;
    entries.retain(|name, _| after.as_ref().is_none_or(|after| name > after));
    let mut entries = Vec::from_iter(entries.into_iter().take(limit + 1));
    let next_page = paging::cut(&mut entries, limit, |(name, _)| paging::cursor(name));
    let data = entries.into_iter().map(|(name, node)| {
        let item = match node {
            Node::File { content, mode } => {
                Item::File { size: content.size, executable: mode & 0o100 != 0 }
            }
            Node::Symlink { target } => Item::Symlink { target: text(&target) },
            Node::Dir { .. } => Item::Directory,
        };
        DirectoryEntry { name: text(&name), item }
    });
    Ok(json!(outboard_protocol::Page { data: data.collect(), next_page }))
}

pub async fn content(call: &Call) -> Result<Reply> {
    let (path, node) = node(call).await?;
    let Node::File { content, .. } = node else {
        return Err(Error::invalid(format!("{path:?} is no regular file")));
    };
    let ((file, mut out), blobs) = (spool(call)?, call.caller.member.store().blobs());
    blocking(move || content.write_to(&*blobs, &mut out)).await?.map_err(Error::internal)?;
    download(file)
}
