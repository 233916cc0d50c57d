//! A session as one portable file, written and read as a stream. `docs/storage.md` has the format.

mod blocks;

use std::collections::HashSet;
use std::io::{self, Read, Write};

use outboard_core::blob::{BlobError, BlobRead, BlobWrite, MAX_BLOB_BYTES};
use outboard_core::event::Event;
use outboard_core::memory::{File, MAX_FILE_BYTES, Version};
use outboard_core::{Hash, SessionId};

use self::blocks::{BlockReader, BlockWriter};
use crate::{MAX_EVENT_BYTES, Result, json};

/// The version of the file's layout. Events have their own.
pub const VERSION: u32 = 1;

/// The most JSON that the events of one export may add up to, since they are read into memory.
/// Blobs are streamed, and have no such limit.
pub const MAX_RECORDING_BYTES: usize = 2 << 30;

const SESSION: u8 = b'S';
const EVENT: u8 = b'E';
const BLOB: u8 = b'B';
const MEMORY: u8 = b'M';

/// A memory version's content, and ample room for what describes it.
const MAX_MEMORY_RECORD_BYTES: usize = 2 * MAX_FILE_BYTES;

#[derive(Debug, Clone, PartialEq)]
pub struct Recording {
    pub session: SessionId,
    pub history: Vec<Event>,
    pub sub_agents: Vec<(SessionId, Vec<Event>)>,
    /// The memory versions that a replay needs, for [`Memory::load`](crate::Memory::load).
    pub memory: Vec<Version>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("this is not an Outboard export; `outboard export ID` makes one")]
    NotAnExport,
    #[error(
        "the export is from a newer Outboard ({what} version {found}, and this one knows \
         {known}); upgrade to read it"
    )]
    Newer { what: &'static str, found: u32, known: u32 },
    #[error("the export is truncated: it stops before its end mark; copy or export it again")]
    Truncated,
    #[error("the export was altered: it does not match its checksum; copy or export it again")]
    Altered,
    #[error("the export has trailing bytes after its end mark; copy or export it again")]
    TrailingBytes,
    /// Its checksums hold, but Outboard writes no such thing.
    #[error("the export is malformed ({0}); export it again")]
    Malformed(String),
    #[error("the export's events are over the limit of {MAX_RECORDING_BYTES} bytes")]
    TooLarge,
    #[error("cannot read the export: {0}")]
    Read(io::Error),
    #[error("cannot write the export: {0}")]
    Write(io::Error),
}

/// Writes the recording and the blobs named by `hashes`. Equal inputs give equal files.
pub fn write(
    out: impl Write,
    recording: &Recording,
    blobs: &dyn BlobRead,
    hashes: &HashSet<Hash>,
) -> Result<()> {
    let mut out = BlockWriter::begin(out).map_err(ExportError::Write)?;
    let mut budget = Budget::default();
    let mut record = |tag: u8, payload: &[u8]| -> Result<(), ExportError> {
        budget.spend(tag, payload.len())?;
        let parts = [&[tag][..], &(payload.len() as u32).to_le_bytes(), payload];
        parts.into_iter().try_for_each(|part| out.write(part)).map_err(ExportError::Write)
    };

    let sub_agents = recording.sub_agents.iter().map(|(session, events)| (*session, events));
    for (session, events) in [(recording.session, &recording.history)].into_iter().chain(sub_agents)
    {
        record(SESSION, &session.0.to_le_bytes())?;
        for event in events {
            record(EVENT, json::encode(event.id, event)?.as_bytes())?;
        }
    }
    for version in &recording.memory {
        record(MEMORY, &encode_version(version)?)?;
    }
    let mut hashes: Vec<&Hash> = hashes.iter().collect();
    hashes.sort_unstable();
    for hash in hashes {
        let blob = blobs.get(hash)?;
        if blob.len() > MAX_BLOB_BYTES {
            return Err(BlobError::TooLarge(blob.len()).into());
        }
        record(BLOB, &blob)?;
    }
    Ok(out.finish().map_err(ExportError::Write)?)
}

/// Reads and verifies a whole export, putting its blobs in `blobs` if that is given. After an
/// error some may have been put, so do not commit them.
pub fn read(input: impl Read, blobs: Option<&dyn BlobWrite>) -> Result<Recording> {
    let malformed = |why: &str| ExportError::Malformed(why.to_owned());
    let mut input = BlockReader::begin(input)?;
    let mut budget = Budget::default();
    let mut sessions: Vec<(SessionId, Vec<Event>)> = Vec::new();
    let mut memory = Vec::new();
    while !input.is_at_end()? {
        let head = input.read(5)?;
        let (tag, length) = (head[0], u32::from_le_bytes([head[1], head[2], head[3], head[4]]));
        let length = length as usize;
        budget.spend(tag, length)?;
        match (tag, length) {
            (SESSION, 8) => {
                let id = input.read(8)?;
                let id = u64::from_le_bytes(std::array::from_fn(|index| id[index]));
                sessions.push((SessionId(id), Vec::new()));
            }
            (EVENT, ..=MAX_EVENT_BYTES) => {
                let event = json::decode(&input.read(length)?).map_err(ExportError::Malformed)?;
                let session = sessions.last_mut();
                session.ok_or_else(|| malformed("an event is in no session"))?.1.push(event);
            }
            (MEMORY, ..=MAX_MEMORY_RECORD_BYTES) => {
                memory.push(decode_version(&input.read(length)?)?);
            }
            (BLOB, ..=MAX_BLOB_BYTES) => {
                let blob = input.read(length)?;
                blobs.map(|blobs| blobs.put(&blob)).transpose()?;
            }
            _ => return Err(malformed("a record is too large, or of an unknown kind").into()),
        }
    }
    let mut sessions = sessions.into_iter();
    let (session, history) = sessions.next().ok_or_else(|| malformed("it has no session"))?;
    Ok(Recording { session, history, sub_agents: sessions.collect(), memory })
}

/// One line of JSON with the content left empty, and then the content's own bytes.
fn encode_version(version: &Version) -> Result<Vec<u8>, ExportError> {
    let file = version.file.clone().map(|file| File { content: [].into(), ..file });
    let json = serde_json::to_vec(&Version { file, ..version.clone() });
    let json = json.map_err(|error| ExportError::Write(error.into()))?;
    Ok([&json[..], b"\n", version.content()].concat())
}

fn decode_version(record: &[u8]) -> Result<Version, ExportError> {
    let mut parts = record.splitn(2, |byte| *byte == b'\n');
    let json = parts.next().unwrap_or_default();
    let mut version: Version = json::decode(json).map_err(ExportError::Malformed)?;
    if let Some(file) = &mut version.file {
        file.content = parts.next().unwrap_or_default().into();
    }
    Ok(version)
}

/// Counts what a reader keeps in memory. The writer counts too, and so never makes a file that
/// cannot be read.
#[derive(Default)]
struct Budget(usize);

impl Budget {
    fn spend(&mut self, tag: u8, length: usize) -> Result<(), ExportError> {
        if tag != BLOB {
            self.0 += length.max(size_of::<Event>());
        }
        if self.0 > MAX_RECORDING_BYTES { Err(ExportError::TooLarge) } else { Ok(()) }
    }
}
