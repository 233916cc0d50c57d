//! A file's bytes: one blob if small, otherwise a list of content-defined chunks, so that an edit
//! to a large file stores little and no file is ever held in memory whole.

use std::collections::HashSet;
use std::io::{self, Read, Write};

use fastcdc::v2020::StreamCDC;
use outboard_core::Hash;
use outboard_core::blob::{BlobError, BlobRead, BlobWrite};
use serde::{Deserialize, Serialize};

use crate::format::{self, Kind};
use crate::{Error, Result};

/// The largest file. Its chunk list fits in one blob even if every chunk is the smallest.
pub const MAX_FILE_BYTES: u64 = 256 << 30;

/// The most that [`Content::read`] puts in memory.
pub const MAX_READ_BYTES: u64 = 1 << 30;

// These four are part of the stored format: changing one changes the hashes of files.
const SINGLE_BLOB_BYTES: u64 = 1 << 20;
const MIN_CHUNK_BYTES: usize = 256 << 10;
const AVERAGE_CHUNK_BYTES: usize = 1 << 20;
const MAX_CHUNK_BYTES: usize = 4 << 20;

/// Equal bytes give equal `Content`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    pub hash: Hash,
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
struct Chunk {
    hash: Hash,
    size: u32,
}

impl Content {
    /// A failure of `reader` comes back as [`Error::Io`], with its cause unchanged.
    pub fn store(blobs: &dyn BlobWrite, mut reader: impl Read) -> Result<Content> {
        let unreadable = |cause| Error::Io { action: "read a file's content".into(), cause };
        let mut head = Vec::with_capacity(8 << 10);
        reader.by_ref().take(SINGLE_BLOB_BYTES + 1).read_to_end(&mut head).map_err(unreadable)?;
        let mut size = head.len() as u64;
        if size <= SINGLE_BLOB_BYTES {
            return Ok(Content { hash: format::put_data(blobs, &head)?, size });
        }

        size = 0;
        let mut chunks = Vec::new();
        let whole = head.as_slice().chain(reader);
        for chunk in StreamCDC::new(whole, MIN_CHUNK_BYTES, AVERAGE_CHUNK_BYTES, MAX_CHUNK_BYTES) {
            let data = chunk.map_err(|error| unreadable(error.into()))?.data;
            size += data.len() as u64;
            check_size(size, MAX_FILE_BYTES)?;
            chunks.push(Chunk { hash: format::put_data(blobs, &data)?, size: data.len() as u32 });
        }
        Ok(Content { hash: format::put(blobs, Kind::Chunks, &chunks)?, size })
    }

    /// What [`Content::store`] would return, without storing anything.
    pub fn of(reader: impl Read) -> Result<Content> {
        Content::store(&HashOnly, reader)
    }

    pub fn write_to(&self, blobs: &dyn BlobRead, out: &mut dyn Write) -> Result<()> {
        self.chunks(blobs)?.iter().try_for_each(|chunk| {
            out.write_all(&format::get_data(blobs, &chunk.hash, chunk.size.into())?).map_err(
                |cause: io::Error| Error::Io { action: "write a file's content".into(), cause },
            )
        })
    }

    pub fn read(&self, blobs: &dyn BlobRead) -> Result<Vec<u8>> {
        if self.size <= SINGLE_BLOB_BYTES {
            return format::get_data(blobs, &self.hash, self.size);
        }
        check_size(self.size, MAX_READ_BYTES)?;
        let mut bytes = Vec::new();
        self.write_to(blobs, &mut bytes)?;
        Ok(bytes)
    }

    /// Adds this file's blobs to `seen`.
    pub(crate) fn reach(&self, blobs: &dyn BlobRead, seen: &mut HashSet<Hash>) -> Result<()> {
        if !seen.contains(&self.hash) {
            seen.extend(self.chunks(blobs)?.iter().map(|chunk| chunk.hash));
            seen.insert(self.hash);
        }
        Ok(())
    }

    fn chunks(&self, blobs: &dyn BlobRead) -> Result<Vec<Chunk>> {
        if self.size <= SINGLE_BLOB_BYTES {
            return Ok(vec![Chunk { hash: self.hash, size: self.size as u32 }]);
        }
        check_size(self.size, MAX_FILE_BYTES)?;
        let chunks: Vec<Chunk> = format::get(blobs, Kind::Chunks, &self.hash)?;
        let total: u64 = chunks.iter().map(|chunk| u64::from(chunk.size)).sum();
        if total != self.size || chunks.len() as u64 > total / MIN_CHUNK_BYTES as u64 + 1 {
            return Err(Kind::Chunks.malformed(&self.hash));
        }
        Ok(chunks)
    }
}

fn check_size(size: u64, limit: u64) -> Result<()> {
    if size > limit {
        return Err(Error::Limit { what: "a file", limit, unit: "bytes" });
    }
    Ok(())
}

struct HashOnly;

impl BlobRead for HashOnly {
    fn get(&self, hash: &Hash) -> Result<Vec<u8>, BlobError> {
        Err(BlobError::Missing(*hash))
    }

    fn contains(&self, _: &Hash) -> Result<bool, BlobError> {
        Ok(false)
    }
}

impl BlobWrite for HashOnly {
    fn put(&self, bytes: &[u8]) -> Result<Hash, BlobError> {
        Ok(Hash::of(bytes))
    }
}
