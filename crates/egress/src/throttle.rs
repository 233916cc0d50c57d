//! One throughput limit, shared by all connections and both directions.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

/// How far transfers may run ahead of the rate, and so also the size of one turn.
const BURST: Duration = Duration::from_millis(50);
const MAX_TURN_BYTES: u64 = 64 * 1024;

pub struct Throttle {
    bytes_per_second: u64,
    /// When everything moved so far will have been paid for.
    paid_until: Mutex<Instant>,
}

impl Throttle {
    pub fn new(bytes_per_second: u64) -> Self {
        Throttle {
            bytes_per_second: bytes_per_second.max(1),
            paid_until: Mutex::new(Instant::now()),
        }
    }

    pub fn limit<S>(self: &Arc<Self>, io: S) -> Throttled<S> {
        Throttled { io, throttle: self.clone(), reading: None, writing: None }
    }

    fn turn_bytes(&self) -> usize {
        let per_burst = self.bytes_per_second as f64 * BURST.as_secs_f64();
        (per_burst as u64).clamp(1, MAX_TURN_BYTES) as usize
    }

    /// Books bytes that have moved, and gives the pause that their connection owes.
    fn charge(&self, bytes: usize) -> Pause {
        let now = Instant::now();
        let cost = Duration::from_secs_f64(bytes as f64 / self.bytes_per_second as f64);
        let mut paid_until = self.paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        *paid_until = now.max(*paid_until) + cost;
        (*paid_until > now + BURST).then(|| Box::pin(sleep_until(*paid_until - BURST)))
    }
}

type Pause = Option<Pin<Box<Sleep>>>;

fn sit_out(pause: &mut Pause, cx: &mut Context<'_>) -> Poll<()> {
    if let Some(sleep) = pause {
        ready!(sleep.as_mut().poll(cx));
        *pause = None;
    }
    Poll::Ready(())
}

pub struct Throttled<S> {
    io: S,
    throttle: Arc<Throttle>,
    reading: Pause,
    writing: Pause,
}

impl<S: AsyncRead + Unpin> AsyncRead for Throttled<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(sit_out(&mut self.reading, cx));
        let most = buf.remaining().min(self.throttle.turn_bytes());
        let mut turn = ReadBuf::new(buf.initialize_unfilled_to(most));
        ready!(Pin::new(&mut self.io).poll_read(cx, &mut turn))?;
        let count = turn.filled().len();
        buf.advance(count);
        self.reading = self.throttle.charge(count);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Throttled<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(sit_out(&mut self.writing, cx));
        let turn = &bytes[..bytes.len().min(self.throttle.turn_bytes())];
        let count = ready!(Pin::new(&mut self.io).poll_write(cx, turn))?;
        self.writing = self.throttle.charge(count);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, copy, repeat, sink};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn downloads_and_uploads_share_one_rate() {
        let throttle = Arc::new(Throttle::new(100_000));
        let started = Instant::now();
        let down = async { copy(&mut throttle.limit(repeat(0).take(600_000)), &mut sink()).await };
        let up = async { copy(&mut repeat(0).take(400_000), &mut throttle.limit(sink())).await };
        assert_eq!(tokio::try_join!(down, up).unwrap(), (600_000, 400_000));
        let virtual_ms = started.elapsed().as_millis();
        assert!((9_800..10_200).contains(&virtual_ms), "{virtual_ms}");
    }
}
