//! The terminal: results go to stdout and progress to stderr, and both only as [`Line`]s or JSON.

pub mod editor;
mod escape;
pub mod filter;
pub mod keyboard;
mod line;
pub mod raw;
pub mod screen;
mod sieve;
pub mod units;

use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub use escape::{decode, escape, json_line};
pub use line::{Line, Style, table, titles, wrap};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::Result;
use crate::exit::Failure;

/// Where folded lines are cut when there is no screen to measure.
const PIPED_COLUMNS: usize = 200;
const USUAL_COLUMNS: usize = 80;

/// Stdout or stderr, unbuffered, and what it can show.
pub struct Stream {
    fd: BorrowedFd<'static>,
    pub is_terminal: bool,
    /// It can move its cursor.
    pub is_smart: bool,
    colour: bool,
    closed: AtomicBool,
}

pub fn stdout() -> &'static Stream {
    static STDOUT: OnceLock<Stream> = OnceLock::new();
    STDOUT.get_or_init(|| Stream::new(rustix::stdio::stdout()))
}

pub fn stderr() -> &'static Stream {
    static STDERR: OnceLock<Stream> = OnceLock::new();
    STDERR.get_or_init(|| Stream::new(rustix::stdio::stderr()))
}

impl Stream {
    fn new(fd: BorrowedFd<'static>) -> Stream {
        let is_terminal = fd.is_terminal();
        let is_smart = is_terminal && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let colour = is_smart && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
        Stream { fd, is_terminal, is_smart, colour, closed: AtomicBool::new(false) }
    }

    /// The screen's width now, if it is one.
    pub fn columns(&self) -> Option<usize> {
        self.is_terminal.then(|| {
            let columns = rustix::termios::tcgetwinsize(self.fd).map_or(0, |size| size.ws_col);
            if columns == 0 { USUAL_COLUMNS } else { columns.into() }
        })
    }

    /// Whether its reader has gone.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }

    /// Whatever comes of writing to a closed pipe is no failure.
    pub fn unless_closed<E: Into<Failure>>(
        &self,
        written: std::result::Result<(), E>,
    ) -> Result<()> {
        if self.is_closed() { Ok(()) } else { written.map_err(Into::into) }
    }

    fn render(&self, lines: impl IntoIterator<Item = Line>) -> String {
        let (columns, mut text) = (self.columns().unwrap_or(PIPED_COLUMNS), String::new());
        for line in lines {
            line.render(self.colour, columns, &mut text);
            text.push('\n');
        }
        text
    }

    fn send(&self, text: &str) -> Result<()> {
        let written = { self }.write_all(text.as_bytes());
        self.unless_closed(written.map_err(Failure::io("write", "the output".as_ref())))
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.fd, bytes) {
                // Another process that shares the pipe has made it non-blocking.
                Err(Errno::AGAIN) => {
                    poll(&mut [PollFd::new(&self.fd.as_fd(), PollFlags::OUT)], None)?
                }
                written => {
                    self.closed.fetch_or(written == Err(Errno::PIPE), Ordering::Relaxed);
                    return Ok(written?);
                }
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn out(lines: impl IntoIterator<Item = Line>) -> Result<()> {
    stdout().send(&stdout().render(lines))
}

pub fn json(value: &serde_json::Value) -> Result<()> {
    stdout().send(&json_line(value))
}

/// Text of Outboard's own making, as it is.
pub fn verbatim(text: &str) -> Result<()> {
    stdout().send(text)
}

pub fn err(lines: impl IntoIterator<Item = Line>) {
    screen::print(&stderr().render(lines));
}

pub fn warn(text: &str) {
    err(Line::labelled(Style::Yellow, "warning: ", text));
}
