//! The Model Context Protocol: a client of other servers, and Outboard as a server.

mod client;
mod program;
mod server;
mod tools;

use std::time::Duration;

pub use client::{Client, Timeouts, Transport};
pub use program::{HostProgram, LastWords, Launch, Program, STOP_GRACE};
use rmcp::model::Implementation;
pub use server::{Request, serve};

fn identity() -> Implementation {
    Implementation::new("outboard", env!("CARGO_PKG_VERSION"))
}

pub(crate) fn silence(timeout: Duration) -> String {
    format!("no answer came within {} s", timeout.as_secs_f64())
}
