//! Stdin, stdout and stderr over the link, with back-pressure both ways.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter};

use outboard_wire::frame::WINDOW;
use outboard_wire::message::Reply;
use outboard_wire::process::{Captured, Ending};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::spawn::Spawn;
use super::{Pump, drain, output_pipe, read_ready};
use crate::link::{CHUNK, Channel, Input};

type Wrap = fn(Vec<u8>) -> Reply;

pub struct Stream {
    stdin: Option<PipeWriter>,
    /// Input that the command has not had room for.
    pending: VecDeque<u8>,
    outputs: [(Option<PipeReader>, Wrap); 2],
    buffer: Vec<u8>,
}

impl Stream {
    pub fn attach(command: &mut Spawn) -> io::Result<Stream> {
        let (input, stdin) = io::pipe()?;
        rustix::fs::fcntl_setfl(&stdin, OFlags::NONBLOCK)?;
        let ((stdout, output), (stderr, errors)) = (output_pipe()?, output_pipe()?);
        command.pass(0, input);
        command.pass(1, output);
        command.pass(2, errors);
        Ok(Stream {
            stdin: Some(stdin),
            pending: VecDeque::new(),
            outputs: [(Some(stdout), Reply::Stdout), (Some(stderr), Reply::Stderr)],
            buffer: Vec::with_capacity(CHUNK),
        })
    }

    fn feed(&mut self, channel: &mut Channel) {
        let mut taken = 0;
        loop {
            if self.pending.is_empty() {
                match channel.input() {
                    Input::Bytes(bytes) => {
                        taken += bytes.len();
                        self.pending = bytes.into();
                    }
                    Input::NotYet => return,
                    Input::Ended => return self.stdin = None,
                }
            }
            match self
                .stdin
                .as_ref()
                .map(|stdin| rustix::io::write(stdin, self.pending.as_slices().0))
            {
                Some(Ok(written)) => drop(self.pending.drain(..written)),
                Some(Err(Errno::AGAIN | Errno::INTR)) => return,
                // The command has closed its stdin. The rest is dropped, so that the host never
                // waits for credit that cannot come.
                Some(Err(_)) | None => {
                    self.stdin = None;
                    self.pending.clear();
                }
            }
            // Endless input must not keep us from the output and the clock. More than a window
            // was sent after the bell was last cleared, so it will ring for the rest.
            if taken > WINDOW as usize {
                return;
            }
        }
    }
}

impl Pump for Stream {
    fn interests(&self, channel: &Channel) -> Vec<PollFd<'_>> {
        let stdin = self.stdin.iter().filter(|_| !self.pending.is_empty());
        let outputs =
            self.outputs.iter().flat_map(|(pipe, _)| pipe).filter(|_| channel.has_credit());
        let stdin = stdin.map(|pipe| PollFd::new(pipe, PollFlags::OUT));
        stdin.chain(outputs.map(|pipe| PollFd::new(pipe, PollFlags::IN))).collect()
    }

    fn step(&mut self, channel: &mut Channel) -> Option<Ending> {
        self.feed(channel);
        for (pipe, wrap) in &mut self.outputs {
            if channel.has_credit()
                && !read_ready(pipe, &mut self.buffer).is_empty()
                && channel.send(&wrap(self.buffer.clone())).is_err()
            {
                return Some(Ending::Killed);
            }
        }
        None
    }

    fn finish(mut self: Box<Self>, channel: &mut Channel) -> (Captured, Vec<PipeReader>) {
        for (pipe, wrap) in &mut self.outputs {
            // After a cancellation nobody wants the bytes.
            drain(pipe, &mut self.buffer, |bytes| _ = channel.send(&wrap(bytes.to_vec())));
        }
        (Captured::default(), self.outputs.into_iter().filter_map(|(pipe, _)| pipe).collect())
    }
}
