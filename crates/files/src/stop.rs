//! Ending long work early.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Says when to give up: once the caller cancels, or a time limit has passed.
#[derive(Debug, Clone, Copy)]
pub struct Stop<'a> {
    cancelled: &'a AtomicBool,
    started: Instant,
    limit: Duration,
}

impl<'a> Stop<'a> {
    pub fn new(cancelled: &'a AtomicBool, limit: Duration) -> Self {
        Stop { cancelled, started: Instant::now(), limit }
    }

    /// The same cancellation, with a new limit that counts from now.
    pub(crate) fn restart(&self, limit: Duration) -> Self {
        Stop::new(self.cancelled, limit)
    }

    pub(crate) fn is_due(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed) || self.started.elapsed() >= self.limit
    }

    pub(crate) fn check(&self) -> io::Result<()> {
        if self.is_due() {
            return Err(io::Error::new(io::ErrorKind::TimedOut, self.reason()));
        }
        Ok(())
    }

    pub(crate) fn reason(&self) -> String {
        format!("Stopped at the time limit of {} seconds", self.limit.as_secs())
    }
}
