//! Restricted Python, whose only way out is a call. Who answers the calls is not known here.
//!
//! A script runs until it needs answers, and says for which calls. Given the same answers, it makes
//! the same calls and prints the same text, so it can be run again in place of a snapshot.

mod clock;
mod pool;
mod process;
mod protocol;
mod python;
pub mod worker;

use std::time::Duration;

pub use clock::clock_reading;
pub use pool::{Pool, Run};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Script {
    pub code: String,
    /// What it can call.
    pub names: Vec<String>,
    pub limits: Limits,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    /// In the interpreter. Waiting for answers does not count.
    pub time: Duration,
    pub memory: u64,
    pub output: u64,
    pub calls: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Call {
    Named {
        name: String,
        /// An object.
        #[serde(with = "protocol::json_text")]
        input: Value,
    },
    /// Its answer is a [`clock_reading`].
    Clock,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Value(#[serde(with = "protocol::json_text")] Value),
    /// Raised as a `PermissionError` with this text.
    Denied(String),
    /// Raised as a `RuntimeError`.
    Failed(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    /// It goes on when each of these has its reply. Never empty.
    Awaits(Vec<Call>),
    Ended {
        /// What it printed, and then the value of its last expression.
        output: String,
        end: End,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    Returned,
    /// With the traceback.
    Raised(String),
    /// By a limit, or by the death of its worker. Another run might get further.
    Stopped(String),
}

impl Limits {
    fn out_of_time(&self) -> String {
        let seconds = self.time.as_secs_f64();
        format!("The script computed for more than {seconds} s (limits.script.time). {HEAVY_WORK}")
    }

    fn out_of_memory(&self) -> String {
        let mebibytes = self.memory >> 20;
        format!("The script needed more than {mebibytes} MiB (limits.script.memory). {HEAVY_WORK}")
    }

    fn out_of_calls(&self) -> String {
        format!("The script made more than {} calls (limits.script.calls).", self.calls)
    }

    fn out_of_output(&self) -> String {
        format!(
            "The script printed more than {} bytes (limits.script.output). Print less, or put it \
             in a file with Write.",
            self.output
        )
    }
}

const HEAVY_WORK: &str = "Do heavy work in the sandbox, with Bash.";
