//! The terminal, lent to a sandbox: every key goes to it, and its screen comes through a [`Sieve`].

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll};

use outboard_runtime::attach::Size;
use outboard_runtime::lock;
use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncWrite;

use super::sieve::Sieve;
use super::stdout;

/// Static, so that a signal's thread can take the terminal back on its way out.
static LENT: Mutex<Option<(Termios, Sieve)>> = Mutex::new(None);

/// Dropping it takes the terminal back.
pub struct Lent(());

impl Lent {
    pub fn begin() -> io::Result<Lent> {
        let before = tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        *lent() = Some((before, Sieve::default()));
        let lent = Lent(());
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(lent)
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        take_back();
    }
}

pub fn size() -> Size {
    let size = tcgetwinsize(stdin()).map(|size| Size { rows: size.ws_row, columns: size.ws_col });
    size.unwrap_or_default()
}

/// Does nothing unless the terminal is lent. It fails only for a terminal that is gone.
pub fn take_back() {
    let Some((before, sieve)) = lent().take() else { return };
    let _ = tcsetattr(stdin(), OptionalActions::Now, &before);
    if stdout().is_smart {
        let _ = stdout().write_all(sieve.undo().as_bytes());
    }
}

fn lent() -> MutexGuard<'static, Option<(Termios, Sieve)>> {
    lock(&LENT)
}

/// Shows nothing once the terminal has been taken back.
pub struct Screen;

impl AsyncWrite for Screen {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // The write may block, so the lock is let go first.
        let shown = lent().as_mut().map(|(_, sieve)| sieve.push(bytes)).unwrap_or_default();
        Poll::Ready(stdout().write_all(shown.as_bytes()).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
