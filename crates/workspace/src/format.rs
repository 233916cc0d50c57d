//! The framing of blobs: `MAGIC`, a kind, a version, and a body.
//!
//! File data is stored bare, unless it begins with `MAGIC` itself. So no file shares a hash with a
//! tree or a chunk list, whatever its bytes, and a set of hashes is enough to say what was visited.

use outboard_core::Hash;
use outboard_core::blob::{BlobRead, BlobWrite};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

const MAGIC: &[u8] = b"\0outboard";
const VERSION: u8 = 1;
const HEADER_BYTES: usize = MAGIC.len() + 2;

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Kind {
    Tree = b'T',
    Chunks = b'C',
    Data = b'D',
}

impl Kind {
    pub fn malformed(self, hash: &Hash) -> Error {
        let expected = match self {
            Kind::Tree => "tree",
            Kind::Chunks => "chunk list",
            Kind::Data => "part of a file",
        };
        Error::Malformed { hash: *hash, expected }
    }

    fn frame(self, body: &[u8]) -> Vec<u8> {
        [MAGIC, &[self as u8, VERSION], body].concat()
    }

    fn body<'a>(self, hash: &Hash, blob: &'a [u8]) -> Result<&'a [u8]> {
        match blob.strip_prefix(MAGIC) {
            Some([kind, VERSION, body @ ..]) if *kind == self as u8 => Ok(body),
            Some([kind, found, ..]) if *kind == self as u8 => {
                Err(Error::Version { what: format!("blob {hash}"), found: *found })
            }
            _ => Err(self.malformed(hash)),
        }
    }
}

pub fn put(blobs: &dyn BlobWrite, kind: Kind, value: &impl Serialize) -> Result<Hash> {
    let body = postcard::to_stdvec(value).expect("trees and chunk lists have known lengths");
    Ok(blobs.put(&kind.frame(&body))?)
}

pub fn get<T: DeserializeOwned>(blobs: &dyn BlobRead, kind: Kind, hash: &Hash) -> Result<T> {
    let blob = blobs.get(hash)?;
    match postcard::take_from_bytes(kind.body(hash, &blob)?) {
        Ok((value, [])) => Ok(value),
        _ => Err(kind.malformed(hash)),
    }
}

pub fn put_data(blobs: &dyn BlobWrite, data: &[u8]) -> Result<Hash> {
    if data.starts_with(MAGIC) {
        return Ok(blobs.put(&Kind::Data.frame(data))?);
    }
    Ok(blobs.put(data)?)
}

pub fn get_data(blobs: &dyn BlobRead, hash: &Hash, size: u64) -> Result<Vec<u8>> {
    let mut blob = blobs.get(hash)?;
    if blob.starts_with(MAGIC) {
        Kind::Data.body(hash, &blob)?;
        blob.drain(..HEADER_BYTES);
    }
    if blob.len() as u64 != size {
        return Err(Kind::Data.malformed(hash));
    }
    Ok(blob)
}
