//! The person at the terminal: short questions, which can be abandoned at any moment.

use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use async_trait::async_trait;
use outboard_core::event::HostGrant;
use outboard_runtime::service::Person;
use rustix::fs::{Mode, OFlags};
use rustix::termios::{QueueSelector, tcflush, tcgetpgrp};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Mutex;

use super::screen::Hold;
use super::{Line, Style, stderr};
use crate::signals::Signals;

/// The kernel's own limit on a typed line.
const LINE_BYTES: usize = 4096;

pub struct Keyboard {
    tty: AsyncFd<OwnedFd>,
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
        let tty = AsyncFd::with_interest(tty, Interest::READABLE).ok()?;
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
            let mut ready = self.tty.readable().await?;
            let _floor = self.floor.lock().await;
            if let Ok(typed) = ready.try_io(|tty| read_line(tty.get_ref())) {
                return typed;
            }
        }
    }

    async fn read(&self) -> io::Result<Vec<u8>> {
        self.tty.async_io(Interest::READABLE, read_line).await
    }
}

fn read_line(tty: &OwnedFd) -> io::Result<Vec<u8>> {
    let mut line = [0; LINE_BYTES];
    let length = rustix::io::read(tty, &mut line)?;
    Ok(line[..length].to_vec())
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
    async fn allow_host(&self, endpoint: &str) -> Option<HostGrant> {
        let question = Line::of(Style::Yellow, "  ? The sandbox wants to reach ");
        let question =
            question.and(Style::Bold, endpoint).and(Style::Yellow, ", which is not listed.");
        let prompt = Line::plain("    Allow it [o]nce, for this [s]ession, s[a]ve it, or [n]o? ");
        let understand = |typed: &str| match typed.to_lowercase().as_str() {
            "o" | "once" | "y" | "yes" => Some(Some(HostGrant::Once)),
            "s" | "session" => Some(Some(HostGrant::Session)),
            "a" | "save" | "always" => Some(Some(HostGrant::Saved)),
            "n" | "no" => Some(None),
            _ => None,
        };
        self.signals.shield(self.ask(vec![question], prompt, understand)).await??
    }
}
