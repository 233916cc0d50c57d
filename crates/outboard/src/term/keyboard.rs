//! The person at the terminal: short questions, which can be abandoned at any moment.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use async_trait::async_trait;
use outboard_core::event::HostGrant;
use outboard_runtime::service::Person;
use rustix::fs::{Mode, OFlags};
use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::Mutex;

use super::screen::Hold;
use super::{Line, Style, stderr};
use crate::signals::Signals;

/// The kernel's own limit on a typed line.
const LINE_BYTES: usize = 4096;

pub struct Keyboard {
    /// Reading a terminal without blocking is no different from reading a pipe.
    tty: Receiver,
    /// Held by a question, so that its answer goes nowhere else.
    floor: Mutex<()>,
    signals: Signals,
}

impl Keyboard {
    /// Somebody is there if stdin and stderr are terminals and this job is in the foreground.
    pub fn find(signals: &Signals) -> Option<Arc<Keyboard>> {
        if !io::stdin().is_terminal() || !stderr().is_terminal {
            return None;
        }
        let path = match tcgetpgrp(io::stdin()) {
            Ok(foreground) if foreground == rustix::process::getpgrp() => "/dev/tty",
            Ok(_) => return None,
            // A terminal that does not control this process.
            Err(_) => "/proc/self/fd/0",
        };
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let tty = rustix::fs::open(path, flags, Mode::empty()).ok()?;
        let tty = Receiver::from_owned_fd_unchecked(tty).ok()?;
        Some(Arc::new(Keyboard { tty, floor: Mutex::new(()), signals: signals.clone() }))
    }

    /// Asks until `understand` accepts an answer. `None` is the end of input.
    pub async fn ask<T>(
        &self,
        question: Vec<Line>,
        prompt: Line,
        understand: impl Fn(&str) -> Option<T>,
    ) -> Option<T> {
        let _floor = self.floor.lock().await;
        let mut open = OpenLine { hold: Hold::take(), answered: false };
        // What was typed before the question appeared is no answer to it.
        let _ = tcflush(&self.tty, QueueSelector::IFlush);
        open.hold.prompt(question.into_iter().chain([prompt.clone()]));
        loop {
            let typed = self.read().await.ok().filter(|typed| !typed.is_empty())?;
            if let Some(answer) = understand(String::from_utf8_lossy(&typed).trim()) {
                open.answered = true;
                return Some(answer);
            }
            open.hold.prompt([prompt.clone()]);
        }
    }

    /// What is typed while no question is open. Empty at the end of input.
    pub async fn typed(&self) -> io::Result<Vec<u8>> {
        loop {
            self.tty.readable().await?;
            let _floor = self.floor.lock().await;
            if let Some(typed) = self.try_read() {
                return typed;
            }
        }
    }

    async fn read(&self) -> io::Result<Vec<u8>> {
        loop {
            self.tty.readable().await?;
            if let Some(typed) = self.try_read() {
                return typed;
            }
        }
    }

    fn try_read(&self) -> Option<io::Result<Vec<u8>>> {
        let mut line = [0; LINE_BYTES];
        match self.tty.try_read(&mut line) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            read => Some(read.map(|length| line[..length].to_vec())),
        }
    }
}

/// Ends the prompt's line if no Enter did.
struct OpenLine {
    hold: Hold,
    answered: bool,
}

impl Drop for OpenLine {
    fn drop(&mut self) {
        if !self.answered {
            self.hold.end_line();
        }
    }
}

#[async_trait]
impl Person for Keyboard {
    async fn allow_host(&self, endpoint: &str, profile: Option<&str>) -> Option<HostGrant> {
        let who = profile.map_or("The sandbox".to_owned(), |name| format!("The profile {name}"));
        let question = Line::of(Style::Yellow, format!("  ? {who} wants to reach "));
        let question =
            question.and(Style::Bold, endpoint).and(Style::Yellow, ", which is not listed.");
        let save = if profile.is_none() { " s[a]ve it," } else { "" };
        let prompt =
            Line::plain(format!("    Allow it [o]nce, for this [s]ession,{save} or [n]o? "));
        let is_offered =
            |grant: &Option<HostGrant>| profile.is_none() || *grant != Some(HostGrant::Saved);
        let answer = |typed: &str| grant(typed).filter(is_offered);
        self.signals.shield(self.ask(vec![question], prompt, answer)).await??
    }
}

fn grant(typed: &str) -> Option<Option<HostGrant>> {
    match typed.to_lowercase().as_str() {
        "o" | "once" | "y" | "yes" => Some(Some(HostGrant::Once)),
        "s" | "session" => Some(Some(HostGrant::Session)),
        "a" | "save" | "always" => Some(Some(HostGrant::Saved)),
        "n" | "no" => Some(None),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_is_granted_no_longer_than_was_said() {
        assert_eq!(grant("Y"), Some(Some(HostGrant::Once)));
        assert_eq!(grant("s"), Some(Some(HostGrant::Session)));
        assert_eq!(grant("save"), Some(Some(HostGrant::Saved)));
        assert_eq!((grant("no"), grant("")), (Some(None), None));
    }
}
