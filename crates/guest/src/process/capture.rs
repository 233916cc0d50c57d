//! A command's merged output: its two ends in memory, and the whole in a file when it is long.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, PipeReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use outboard_wire::process::{Captured, Ending, MAX_INLINE, MAX_OUTPUT, MAX_SAVED};
use rustix::event::{PollFd, PollFlags};

use super::spawn::Spawn;
use super::{Pump, drain, output_pipe, read_ready};
use crate::link::{CHUNK, Channel};

pub struct Capture {
    pipe: Option<PipeReader>,
    buffer: Vec<u8>,
    kept: Kept,
}

struct Kept {
    inline: usize,
    path: PathBuf,
    file: Option<File>,
    /// `head` is everything until the output outgrows `inline`, and half of `inline` after.
    captured: Captured,
    tail: VecDeque<u8>,
}

impl Capture {
    pub fn attach(command: &mut Spawn, path: PathBuf, inline: u32) -> io::Result<Capture> {
        let (pipe, writer) = output_pipe()?;
        command.pass(0, File::open("/dev/null")?);
        command.pass(1, writer.try_clone()?);
        command.pass(2, writer);
        let inline = inline.min(MAX_INLINE) as usize;
        let mut kept =
            Kept { inline, path, file: None, captured: Captured::default(), tail: VecDeque::new() };
        if inline == 0 {
            kept.save(&[]);
        }
        Ok(Capture { pipe: Some(pipe), buffer: Vec::with_capacity(CHUNK), kept })
    }
}

impl Pump for Capture {
    fn interests(&self, _: &Channel) -> Vec<PollFd<'_>> {
        self.pipe.iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect()
    }

    fn step(&mut self, _: &mut Channel) -> Option<Ending> {
        self.kept.push(read_ready(&mut self.pipe, &mut self.buffer));
        (self.kept.captured.total > MAX_OUTPUT).then_some(Ending::TooMuchOutput)
    }

    fn finish(mut self: Box<Self>, _: &mut Channel) -> (Captured, Vec<PipeReader>) {
        drain(&mut self.pipe, &mut self.buffer, |bytes| self.kept.push(bytes));
        (
            Captured { tail: self.kept.tail.into(), ..self.kept.captured },
            self.pipe.into_iter().collect(),
        )
    }
}

impl Kept {
    fn push(&mut self, bytes: &[u8]) {
        let before = self.captured.total;
        self.captured.total += bytes.len() as u64;
        if self.captured.total <= self.inline as u64 {
            return self.captured.head.extend(bytes);
        }
        let half = self.inline / 2;
        if before <= self.inline as u64 {
            let all = [&self.captured.head, bytes].concat();
            self.save(&all);
            self.captured.head = all[..half].to_vec();
            self.tail.extend(&all[half..]);
        } else {
            self.save(bytes);
            self.tail.extend(bytes);
        }
        self.tail.drain(..self.tail.len().saturating_sub(self.inline - half));
    }

    /// A failure to save is reported with the exit, and does not disturb the command.
    fn save(&mut self, bytes: &[u8]) {
        if self.captured.save_error.is_none() {
            self.captured.save_error = self.write(bytes).err().map(|error| error.to_string());
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                // Non-blocking, in case a pipe has been put in the file's place.
                let mut options = File::options();
                options.write(true).create(true).truncate(true).custom_flags(libc::O_NONBLOCK);
                self.file.insert(options.open(&self.path)?)
            }
        };
        let mut rest = &bytes[..bytes.len().min((MAX_SAVED - self.captured.saved) as usize)];
        while !rest.is_empty() {
            let written = file.write(rest)?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.captured.saved += written as u64;
            rest = &rest[written..];
        }
        Ok(())
    }
}
