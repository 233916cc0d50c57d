//! One type for every connection, whatever it is layered on.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// For each direction of a tunnel.
const SPLICE_BUFFER: usize = 128 * 1024;
const PEEK_BUFFER: usize = 4096;

trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Stream {
    /// Looked at, and still to be read.
    peeked: Vec<u8>,
    io: Box<dyn Io>,
}

impl Stream {
    pub fn new(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        Stream { peeked: Vec::new(), io: Box::new(io) }
    }

    pub fn peeked(&self) -> &[u8] {
        &self.peeked
    }

    /// Waits for more bytes and returns them, leaving them to be read: none at the end of the
    /// stream. Cancel-safe.
    pub async fn peek_more(&mut self) -> io::Result<Bytes> {
        let seen = self.peeked.len();
        self.peeked.reserve(PEEK_BUFFER);
        self.io.read_buf(&mut self.peeked).await?;
        Ok(Bytes::copy_from_slice(&self.peeked[seen..]))
    }

    /// Passes bytes both ways until both sides have finished, or one breaks.
    pub async fn splice(mut self, mut other: Stream) {
        let size = SPLICE_BUFFER;
        // Closing both ends is all that a tunnel can say about an error.
        let _ = tokio::io::copy_bidirectional_with_sizes(&mut self, &mut other, size, size).await;
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.peeked.is_empty() {
            let count = self.peeked.len().min(buf.remaining());
            buf.put_slice(self.peeked.drain(..count).as_slice());
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(match ready!(Pin::new(&mut self.io).poll_read(cx, buf)) {
            // Many servers end TLS without close_notify. HTTP's framing still shows a cut body.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        })
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
