//! Response bodies that the proxy has to read: decompressed and masked as they stream by.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use flate2::write::MultiGzDecoder;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::HeaderMap;
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_ENCODING, TRANSFER_ENCODING};

use crate::hop::tokens;
use crate::secret::{Mask, MaskedStream};

/// Compressed bytes inflated in one step. They grow about a thousandfold at most.
const INFLATE_STEP: usize = 4096;

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn unread(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

/// A body without its content coding.
pub struct Decoded {
    body: Incoming,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// Received, and not inflated yet.
    pending: Bytes,
    received: usize,
}

impl Decoded {
    /// Fails on any coding but gzip, which is the only one that the proxy asks for.
    pub fn new(headers: &HeaderMap, body: Incoming) -> io::Result<Self> {
        let mut codings: Vec<String> = tokens(headers, CONTENT_ENCODING)
            .chain(tokens(headers, TRANSFER_ENCODING).filter(|coding| coding != "chunked"))
            .collect();
        // The last two are common mistakes for "no coding".
        codings.retain(|coding| !["identity", "none", "utf-8"].contains(&coding.as_str()));
        let gzip = match codings.join(", ").as_str() {
            "" => None,
            "gzip" | "x-gzip" => Some(MultiGzDecoder::new(Vec::new())),
            other => {
                let message = format!("it is encoded as {other:.40}, which was not asked for");
                return Err(io::Error::other(message));
            }
        };
        Ok(Decoded { body, gzip, pending: Bytes::new(), received: 0 })
    }

    /// Bytes taken from the network so far.
    pub fn received(&self) -> usize {
        self.received
    }

    /// The next piece, which may be empty. Trailers are dropped.
    pub async fn next(&mut self) -> io::Result<Option<Bytes>> {
        if self.pending.is_empty() {
            let Some(frame) = self.body.frame().await else {
                return match self.gzip.take().filter(|_| self.received > 0) {
                    Some(gzip) => Ok(Some(gzip.finish()?.into())),
                    None => Ok(None),
                };
            };
            self.pending = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
            self.received = self.received.saturating_add(self.pending.len());
        }
        let Some(gzip) = &mut self.gzip else {
            return Ok(Some(std::mem::take(&mut self.pending)));
        };
        gzip.write_all(&self.pending.split_to(self.pending.len().min(INFLATE_STEP)))?;
        gzip.flush()?;
        Ok(Some(std::mem::take(gzip.get_mut()).into()))
    }

    pub fn masked(self, mask: Arc<Mask>) -> Body {
        let start = Some((self, MaskedStream::new(mask)));
        let frames = futures_util::stream::try_unfold(start, |state| async {
            let Some((mut body, mut mask)) = state else { return Ok(None) };
            Ok(Some(match body.next().await? {
                Some(bytes) => (Frame::data(mask.push(bytes)), Some((body, mask))),
                None => (Frame::data(mask.finish()), None),
            }))
        });
        StreamBody::new(frames).boxed_unsync()
    }
}
