//! Shared memory.

use base64::prelude::{BASE64_STANDARD, Engine};
use outboard_core::SessionId;
use outboard_core::memory::{self, Author, Closed, Kind, Mount};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Stores {
    /// The number of the organisation's newest version.
    pub clock: u64,
    /// Each `access` is an agent's, and binds everybody but an admin too.
    pub mounts: Vec<Mount>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MemoryFile")]
pub struct File {
    pub content: String,
    /// `content` is in base 64, as it must be if the bytes are not UTF-8.
    #[serde(default)]
    pub base64: bool,
    #[serde(default)]
    pub executable: bool,
}

impl From<&memory::File> for File {
    fn from(memory::File { content, executable }: &memory::File) -> File {
        let text = str::from_utf8(content).ok();
        let content = text.map_or_else(|| BASE64_STANDARD.encode(content), str::to_owned);
        File { content, base64: text.is_none(), executable: *executable }
    }
}

impl TryFrom<File> for memory::File {
    type Error = String;

    fn try_from(File { content, base64, executable }: File) -> Result<memory::File, String> {
        let bytes = match base64 {
            true => BASE64_STANDARD.decode(content).map_err(|_| "a content is not in base 64")?,
            false => content.into_bytes(),
        };
        Ok(memory::File { content: bytes.into(), executable })
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MemoryVersion")]
pub struct Version {
    pub number: u64,
    pub store: String,
    /// In its store.
    pub path: String,
    /// As agents know it, if its store is among the mounts of the request's `project`.
    pub mounted_at: Option<String>,
    /// Null for a deletion.
    pub file: Option<File>,
    /// The file's size, also where its content is left out.
    #[serde(default)]
    pub bytes: u64,
    pub kind: Kind,
    /// The version that the writer started from.
    pub base: Option<u64>,
    /// The path's newest visible version when this one was committed.
    pub previous: Option<u64>,
    /// The version that it reverts, or the proposal that it accepts.
    pub source: Option<u64>,
    pub author: Author,
    /// How a conflict or a proposal ended.
    pub closed: Option<Closed>,
}

impl Version {
    pub fn new(version: memory::Version, mounts: &memory::Mounts) -> Version {
        let bytes = version.content().len() as u64;
        let memory::Version {
            number,
            store,
            path,
            file,
            kind,
            base,
            previous,
            source,
            author,
            closed,
        } = version;
        let mounted_at = mounts.of_store(&store).map(|mount| mount.show(&path));
        let file = file.as_ref().map(File::from);
        Version {
            number,
            store,
            path,
            mounted_at,
            file,
            bytes,
            kind,
            base,
            previous,
            source,
            author,
            closed,
        }
    }
}

impl TryFrom<Version> for memory::Version {
    type Error = String;

    fn try_from(version: Version) -> Result<memory::Version, String> {
        let Version {
            number, store, path, file, kind, base, previous, source, author, closed, ..
        } = version;
        let file = file.map(File::try_into).transpose()?;
        Ok(memory::Version {
            number,
            store,
            path,
            file,
            kind,
            base,
            previous,
            source,
            author,
            closed,
        })
    }
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MemoryHead")]
pub struct Head {
    /// Null if the path never had a file. It may be a deletion.
    pub version: Option<Version>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Blame {
    pub lines: Vec<BlamedLine>,
    /// The versions that the lines name.
    pub authors: Vec<Authored>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct BlamedLine {
    pub version: u64,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Authored {
    pub version: u64,
    pub author: Author,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Readers {
    pub readers: Vec<Reader>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reader {
    pub person: String,
    pub store: String,
    pub session: SessionId,
    pub step: u64,
    pub at: i64,
    /// It had the whole store as it was at this clock, and did not read the file by itself.
    pub whole_store_at: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MemoryChanges")]
pub struct Changes {
    pub changes: Vec<Change>,
    /// The step of a session on the caller's own machine that makes them.
    pub step: Option<Step>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub session: SessionId,
    pub number: u32,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[schemars(rename = "MemoryChange")]
pub enum Change {
    /// What others have written since `base` is merged, or conflicts.
    Write {
        /// Left out: `path` is an agent's, such as `/mnt/memory/team/MEMORY.md`.
        store: Option<String>,
        path: String,
        base: Option<u64>,
        /// Null deletes the file.
        #[serde(deserialize_with = "Option::deserialize")]
        file: Option<File>,
        /// Has this request's writes to the store wait for a review.
        #[serde(default)]
        propose: bool,
    },
    Revert {
        version: u64,
    },
    Accept {
        version: u64,
    },
    Reject {
        version: u64,
    },
    /// Closes a conflict, and keeps the file as it is.
    Resolve {
        version: u64,
    },
    /// Closes a conflict by making its side the file.
    Take {
        version: u64,
    },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MemoryOutcomes")]
pub struct Outcomes {
    /// One for each change. A refusal does not hold up the others.
    pub outcomes: Vec<Outcome>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "MemoryOutcome")]
pub enum Outcome {
    Unchanged,
    /// `told` says how it differs from what was written.
    Stored {
        version: Box<Version>,
        told: Option<String>,
    },
    Refused {
        reason: String,
    },
}
