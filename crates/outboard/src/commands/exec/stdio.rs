//! Outboard's own streams, as the command in the sandbox gets them.
//!
//! Input is sent ahead, and nothing says whether the command reads it. So input that is all there
//! already, a file or a finished pipe, is copied without being taken: in `while read …; done <
//! list`, the loop keeps its lines.

use std::io::{self, Cursor, IsTerminal, Write};
use std::os::fd::BorrowedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use outboard_runtime::service::Stdio;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::pipe::{PipeFlags, SpliceFlags};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::term::filter::Filter;
use crate::term::keyboard::Keyboard;
use crate::term::{self, Stream};

const STDIN: BorrowedFd<'static> = rustix::stdio::stdin();
const TYPED_BYTES: usize = 4096;

type Input = Box<dyn AsyncRead + Send + Unpin>;

pub fn connect(no_stdin: bool, keyboard: Option<Arc<Keyboard>>) -> Stdio {
    let stdin: Input = match keyboard {
        _ if no_stdin => Box::new(tokio::io::empty()),
        Some(keyboard) => typed(keyboard),
        // Reading would stop a job that is in the background.
        None if is_in_background() => Box::new(tokio::io::empty()),
        None => Box::new(Redirected(None)),
    };
    Stdio {
        stdin,
        stdout: output(term::stdout(), tokio::io::stdout()),
        stderr: output(term::stderr(), tokio::io::stderr()),
    }
}

fn is_in_background() -> bool {
    let is_another = |foreground| foreground != rustix::process::getpgrp();
    STDIN.is_terminal() && rustix::termios::tcgetpgrp(STDIN).is_ok_and(is_another)
}

fn typed(keyboard: Arc<Keyboard>) -> Input {
    let (mut to_command, input) = tokio::io::duplex(TYPED_BYTES);
    tokio::spawn(async move {
        while let Ok(line) = keyboard.typed().await
            && !line.is_empty()
            && to_command.write_all(&line).await.is_ok()
        {}
    });
    Box::new(input)
}

/// Looks at stdin only once the command runs, by when a pipe's writer has usually finished.
struct Redirected(Option<Input>);

impl AsyncRead for Redirected {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let input = self
            .0
            .get_or_insert_with(|| borrowed().unwrap_or_else(|| Box::new(tokio::io::stdin())));
        Pin::new(input).poll_read(cx, buf)
    }
}

fn borrowed() -> Option<Input> {
    match FileType::from_raw_mode(rustix::fs::fstat(STDIN).ok()?.st_mode) {
        FileType::RegularFile => Some(Box::new(FileAt(rustix::fs::tell(STDIN).ok()?))),
        FileType::Fifo => Some(Box::new(Cursor::new(finished_pipe()?))),
        _ => None,
    }
}

fn finished_pipe() -> Option<Vec<u8>> {
    let mut stdin = [PollFd::from_borrowed_fd(STDIN, PollFlags::IN)];
    poll(&mut stdin, Some(&Timespec::default())).ok()?;
    stdin[0].revents().contains(PollFlags::HUP).then_some(())?;
    let mut bytes = vec![0; usize::try_from(rustix::io::ioctl_fionread(STDIN).ok()?).ok()?];
    let (reader, writer) =
        rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
    rustix::pipe::tee(STDIN, writer, bytes.len(), SpliceFlags::NONBLOCK).ok()?;
    let copied = rustix::io::read(reader, &mut bytes[..]).ok()?;
    (copied == bytes.len()).then_some(bytes)
}

/// Reads from this offset, and leaves the file's own where it is.
struct FileAt(u64);

impl AsyncRead for FileAt {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let length = rustix::io::pread(STDIN, buf.initialize_unfilled(), self.0)?;
        buf.advance(length);
        self.0 += length as u64;
        Poll::Ready(Ok(()))
    }
}

fn output(
    stream: &'static Stream,
    raw: impl AsyncWrite + Send + Unpin + 'static,
) -> Box<dyn AsyncWrite + Send + Unpin> {
    match stream.is_terminal {
        true => Box::new(Filtered { stream, filter: Filter::default() }),
        false => Box::new(raw),
    }
}

struct Filtered {
    stream: &'static Stream,
    filter: Filter,
}

impl AsyncWrite for Filtered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let shown = self.filter.push(bytes);
        Poll::Ready(self.stream.write_all(shown.as_bytes()).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

impl Drop for Filtered {
    fn drop(&mut self) {
        let _ = self.stream.write_all(self.filter.finish().as_bytes());
    }
}
