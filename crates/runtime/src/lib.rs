//! The driver, the gate's enforcement, tools, sandbox lifecycle and the [`Service`] over them.

pub mod attach;
pub mod audit;
pub mod driver;
mod error;
mod functions;
mod gate;
mod guest;
pub mod images;
mod journal;
mod local;
pub mod memories;
pub mod memory;
pub mod ports;
mod prompt;
pub mod scripts;
mod seat;
pub mod service;
mod skills;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::{Error, Result, blocking};
pub use gate::Permit;
pub use journal::Journal;
pub use local::{Local, backup, hosted, linked, offload};
pub use outboard_egress::hop;
pub use seat::Seat;
pub use service::Service;

/// Ignores poison: a panic is reported where it happened, and must not spread.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
