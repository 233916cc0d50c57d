//! The [`Service`](outboard_runtime::Service) of a team server, so that each command is written once.
//!
//! A session runs on the server (`upload`, `session`, `apply`), or in this machine's sandbox with
//! the server's model, memory and policy (`laptop`). `service` sends each call to where its session is.

mod apply;
mod audit;
mod blobs;
mod events;
mod http;
mod laptop;
mod memory;
mod refusals;
mod relay;
mod request;
mod service;
mod session;
mod upload;

use std::path::PathBuf;

pub use http::Client;
use outboard_config::Home;
use outboard_core::{Hash, SessionId};
use outboard_protocol::sessions::Session;
use outboard_runtime::hosted::StoreError;
use outboard_runtime::{Error, Local, Result, blocking};
use tokio::sync::OnceCell;

use crate::request::Request;

const SESSIONS: &str = "/v1/outboard/sessions";

pub struct Remote {
    client: Client,
    home: Home,
    /// Whether new work runs in this machine's sandbox.
    is_sandbox_local: bool,
    laptop: OnceCell<Local>,
}

impl Remote {
    /// Does no I/O.
    pub fn new(client: Client, home: Home, is_sandbox_local: bool) -> Remote {
        Remote { client, home, is_sandbox_local, laptop: OnceCell::new() }
    }

    /// What this machine keeps about the server's sessions.
    fn dir(&self) -> PathBuf {
        let name = Hash::of(self.client.url().as_bytes()).to_string();
        self.home.state_dir.join("servers").join(&name[..12])
    }

    fn make_dir(&self, name: &str) -> Result<PathBuf> {
        use std::os::unix::fs::DirBuilderExt;
        let dir = self.dir().join(name);
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir);
        made.map_err(|error| Error::Failed(format!("cannot create {}: {error}", dir.display())))?;
        Ok(dir)
    }

    /// Those on the server whose ids begin so.
    async fn matching(&self, prefix: &str) -> Result<Vec<Session>> {
        self.client.all(Request::get(SESSIONS).with("prefix", prefix), None).await
    }

    async fn find(&self, id: SessionId) -> Result<Session> {
        let found = self.matching(&id.to_string()).await?.pop();
        found.ok_or_else(|| StoreError::NotFound(id.to_string()).into())
    }

    /// The same, for what only a session can do, and no sub-agent.
    async fn find_top(&self, id: SessionId) -> Result<Session> {
        let session = self.find(id).await?;
        match session.summary.parent.map(SessionId::short) {
            Some(parent) => Err(Error::Usage(format!(
                "session {} is a sub-agent; use its parent, {parent}",
                id.short()
            ))),
            None => Ok(session),
        }
    }
}

fn route(session: &Session, rest: &str) -> String {
    format!("{SESSIONS}/{}/{rest}", request::escape(&session.id))
}

/// Of a session or of a sub-agent.
fn read(session: &Session, rest: &str) -> Request {
    Request::get(route(session, rest))
        .with_all("agent", session.summary.parent.map(|_| session.log_id))
}
