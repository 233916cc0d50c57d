//! The network, end to end: real clients in real sandboxes, and servers on loopback.
//!
//! Needs curl, git, Python with venv, npm, cargo, util-linux and iproute2.

#[path = "../it/support.rs"]
pub mod support;

mod connections;
mod island;
mod packages;
mod questions;
mod secrets;
