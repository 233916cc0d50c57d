//! What only Outboard has: a session's own log and files, branches, audit, memory by an agent's
//! paths, and what a session on a member's machine needs. `outboard_protocol` has the bodies.

pub mod amendments;
pub mod audit;
pub mod blobs;
mod calls;
pub mod files;
pub mod forks;
pub mod laptop;
pub mod log;
pub mod memory;
mod past;
pub mod rehearsal;
mod search;
pub mod sessions;
pub mod tasks;
pub mod timeline;
pub mod uploads;
pub mod usage;

use std::fs::File;
use std::io::{Read, Seek};

use axum::body::Body;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::IntoResponse;
use futures_util::{Stream, StreamExt, stream};
use outboard_core::SessionId;
use outboard_protocol::Page;
use outboard_runtime::hosted::{Record, StoreError};
use outboard_runtime::service::SessionRow;
pub use search::FILTERS as SEARCH;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::call::{Call, Reply};
use crate::objects::Kind;
use crate::{Error, Result, paging, work};

const BYTES: &str = "application/octet-stream";
const USUAL_LIMIT: usize = 1000;
const MAX_LIMIT: usize = 100_000;
/// A page also ends with the item that takes it past this size.
const PAGE_BYTES: usize = 16 << 20;
const PIECE_BYTES: u64 = 256 << 10;
/// A comment, which shows both sides that a quiet stream still lives.
const PING: &str = ":\n\n";

/// How many whole logs are in memory at once, however many clients ask together.
static WHOLE_LOGS: Semaphore = Semaphore::const_new(2);

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)
}

/// A log's row and the record of its session, if the caller may see that. A sub-agent goes by its
/// parent's.
async fn visible(call: &Call, id: SessionId) -> Result<Option<(Record, SessionRow)>> {
    let row = match call.caller.member.store().session(id).await {
        Err(StoreError::NotFound(_)) => return Ok(None),
        row => row?,
    };
    let top = work::record_id(row.summary.parent.unwrap_or(id));
    let record = call.records().get(Kind::Session.name(), &top).await?;
    Ok(record.filter(|record| call.caller.sees(record)).map(|record| (record, row)))
}

/// The path's session, or the sub-agent of it that `agent` names.
async fn subject(call: &Call) -> Result<SessionId> {
    let Some(agent) = call.parsed::<SessionId>("agent")? else {
        return work::log_id(call.record());
    };
    let found = visible(call, agent).await?.filter(|(record, _)| record.id == call.record().id);
    found.map(|_| agent).ok_or_else(|| Error::missing("sub-agent", &agent.to_string()))
}

fn limit(call: &Call) -> Result<usize> {
    paging::limit_up_to(call, USUAL_LIMIT, MAX_LIMIT)
}

/// As many of the items as fit. `place` says where the page after an item begins.
fn page<T: Serialize, P: Serialize>(
    limit: usize,
    items: impl IntoIterator<Item = T>,
    place: impl Fn(&T) -> P,
) -> Value {
    let (mut items, mut data, mut bytes) = (items.into_iter().peekable(), Vec::new(), 0);
    let mut next_page = None;
    while let Some(item) = items.next() {
        let shown = json!(item);
        bytes += shown.to_string().len();
        data.push(shown);
        if data.len() == limit || bytes > PAGE_BYTES {
            next_page = items.peek().map(|_| paging::cursor(place(&item)));
            break;
        }
    }
    json!(Page { data, next_page })
}

/// A download is made whole first: a failure then has a status, and a slow reader holds no thread.
pub fn spool(call: &Call) -> Result<(File, Box<File>)> {
    let file = tempfile::tempfile_in(&call.app.host.home().state_dir).map_err(Error::internal)?;
    let writer = file.try_clone().map_err(Error::internal)?;
    Ok((file, Box::new(writer)))
}

pub fn download(mut file: File) -> Result<Reply> {
    let length = file.rewind().and_then(|()| file.metadata()).map_err(Error::internal)?.len();
    let read = |file: File| {
        let mut piece = Vec::new();
        (&file)
            .take(PIECE_BYTES)
            .read_to_end(&mut piece)
            .map(|read| (read > 0).then_some((piece, file)))
    };
    let pieces = stream::try_unfold(file, move |file| async move {
        tokio::task::spawn_blocking(move || read(file)).await?
    });
    let headers = [
        (CONTENT_TYPE, BYTES.to_owned()),
        (CONTENT_DISPOSITION, "attachment".to_owned()),
        (CONTENT_LENGTH, length.to_string()),
    ];
    Ok(Reply::Other((headers, Body::from_stream(pieces)).into_response()))
}

fn bytes(body: Vec<u8>) -> Reply {
    Reply::Other(([(CONTENT_TYPE, BYTES)], body).into_response())
}

fn frame(name: &str, data: &impl Serialize) -> String {
    crate::agents::stream::frame(name, &json!(data))
}

fn events(frames: impl Stream<Item = String> + Send + 'static) -> Reply {
    crate::agents::stream::respond(stream::iter([PING.to_owned()]).chain(frames))
}
