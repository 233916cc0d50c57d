//! The sources of functions, as configured. `${NAME}` in their texts is filled in when they start.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use outboard_core::function::Contract;

#[derive(Debug, Clone, PartialEq)]
pub struct ServerConfig {
    pub kind: ServerKind,
    /// Whether the model is offered each function as a tool. `None`: only without code mode.
    pub direct: Option<bool>,
    /// The most that one call may take.
    pub timeout: Duration,
    pub start_timeout: Duration,
}

impl ServerConfig {
    pub fn new(kind: ServerKind) -> ServerConfig {
        let (timeout, start_timeout) = (Duration::from_mins(1), Duration::from_secs(30));
        ServerConfig { kind, direct: None, timeout, start_timeout }
    }

    /// The names in its `${NAME}` and `${NAME:-default}`.
    pub(crate) fn variables(&self) -> BTreeSet<&str> {
        let texts: Vec<&String> = match &self.kind {
            ServerKind::McpProgram(it) => it.command.iter().chain(it.env.values()).collect(),
            ServerKind::McpHttp(web) | ServerKind::Endpoints(web, _) => {
                web.headers.values().chain([&web.url]).collect()
            }
        };
        let opened = texts.into_iter().flat_map(|text| text.split("${").skip(1));
        opened.filter_map(|rest| rest.split(['}', ':']).next()).collect()
    }

    /// Whether the secret leaves from outside any sandbox, for this server.
    pub(crate) fn sends(&self, secret: &str) -> bool {
        let is_sandboxed = matches!(&self.kind, ServerKind::McpProgram(it) if !it.on_host);
        !is_sandboxed && self.variables().contains(secret)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ServerKind {
    McpProgram(ProgramConfig),
    McpHttp(WebConfig),
    Endpoints(WebConfig, Vec<EndpointConfig>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProgramConfig {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// It runs outside any sandbox.
    pub on_host: bool,
    /// Whose rights its sandbox has, if not those of `sandbox`.
    pub profile: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WebConfig {
    pub url: String,
    pub headers: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct EndpointConfig {
    pub contract: Contract,
    pub method: String,
    /// Empty, or from a `/`, with `{argument}` where an argument goes.
    pub path: String,
}
