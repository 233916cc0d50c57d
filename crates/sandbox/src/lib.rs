//! Sandbox launchers and the guest's client.
//!
//! A launcher only starts the guest and hands back its byte stream. Everything that happens in a
//! sandbox goes through [`Guest`], which is the same for every launcher and trusts nothing it hears.

mod client;
pub mod doctor;
pub mod executable;
mod launcher;
mod limits;
mod native;
mod seccomp;
mod wasm;

pub use client::{
    Ahead, Client, Connection, Disk, Download, Duplex, Guest, Killer, Listener, Lost, MAX_RELAYED,
    Patience, Picture, Process, ProcessEvent, Stdin, Upload, Watch,
};
pub use launcher::{Gauge, Instance, Launcher};
pub use limits::{Limiter, Limits};
pub use native::{Native, Sandbox, asynchronous};
pub use outboard_plan::limits::{Enforcement, Usage};
pub use outboard_plan::{
    ACCOUNT_HOME, Cause, Environment, Filter, Grants, Image, LaunchError, MemoryDir, Mounts, Root,
    Spec, System, Volume,
};
pub use outboard_wire::launch::Plan;
pub use outboard_wire::process::{Captured, Command, Ending, Exit, Output, Program, SpawnError};
pub use seccomp::{ProfileError, load_profile};
pub use wasm::Wasm;
