//! A blob as it is stored: one byte that says how, then its bytes or a zstd frame.

use std::cell::RefCell;

use outboard_core::Hash;
use outboard_core::blob::MAX_BLOB_BYTES;
use zstd::zstd_safe::{self, CCtx, DCtx};

const RAW: u8 = 0;
const ZSTD: u8 = 1;
const LEVEL: i32 = 1;

/// Below this, compressing saves less than the blob's row costs.
const MIN_COMPRESSED_BYTES: usize = 256;

/// The most that `encode` gives.
pub(crate) const MAX_STORED_BYTES: usize = MAX_BLOB_BYTES + 1;

thread_local! {
    // Making a context costs more than compressing a small file.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub(crate) fn encode(bytes: &[u8]) -> Vec<u8> {
    if bytes.len() >= MIN_COMPRESSED_BYTES {
        // With room only for a frame that saves an eighth, zstd fails where it does not pay.
        let mut stored = vec![ZSTD; bytes.len() - bytes.len() / 8];
        let frame = &mut stored[1..];
        if let Ok(length) = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(frame, bytes, LEVEL)) {
            stored.truncate(1 + length);
            stored.shrink_to_fit();
            return stored;
        }
    }
    [&[RAW], bytes].concat()
}

/// `None` unless it gives the bytes that `hash` names.
pub(crate) fn decode(stored: &[u8], hash: &Hash) -> Option<Vec<u8>> {
    let bytes = match stored.split_first()? {
        (&RAW, bytes) => bytes.to_vec(),
        (&ZSTD, frame) => {
            let size = zstd_safe::get_frame_content_size(frame).ok()??;
            let size = usize::try_from(size).ok().filter(|size| *size <= MAX_BLOB_BYTES)?;
            let mut bytes = Vec::with_capacity(size);
            DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&mut bytes, frame)).ok()?;
            bytes
        }
        _ => return None,
    };
    (Hash::of(&bytes) == *hash).then_some(bytes)
}
