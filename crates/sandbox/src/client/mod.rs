//! The client of a guest. Whatever the guest sends or fails to send, the worst that happens is
//! that its own sandbox is [`Lost`].

mod disk;
mod link;
mod listener;
mod memory;
mod process;
mod relay;
mod scan;
mod screen;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use outboard_wire::file::{Audience, FileCall, FileReply};
use outboard_wire::frame::{self, MAX_MESSAGE, MAX_PIECE};
use outboard_wire::message::{Reply, Request};
use outboard_wire::scan::Stat;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, sleep_until, timeout};

pub use self::disk::{Disk, Upload, Watch};
use self::link::{Channel, Link};
pub use self::listener::{Client, Duplex, Listener, MAX_RELAYED};
pub use self::process::{Killer, Process, ProcessEvent, Stdin};
pub use self::relay::Connection;
pub use self::scan::{Ahead, Download};
pub use self::screen::Picture;

/// Why a sandbox is gone: it died, or it broke the protocol and was killed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Lost(pub String);

impl Lost {
    pub(crate) fn ended() -> Lost {
        Lost("the sandbox's first process ended".into())
    }

    fn lie(what: impl std::fmt::Display) -> Lost {
        Lost(format!("the guest broke the protocol: it sent {what}"))
    }

    pub fn silent(limit: Duration) -> Lost {
        Lost(format!("the guest did not answer within {limit:?}"))
    }
}

/// How long a guest may take before it counts as lost.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    /// For what takes no real work: a greeting, a spawn, the next bytes of a file, or an exit
    /// after a timeout or a kill.
    pub quick: Duration,
    /// For a file tool's call or a scan.
    pub slow: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Patience { quick: Duration::from_secs(60), slow: Duration::from_secs(600) }
    }
}

/// Any number of calls may run at once. Dropping a call's future cancels it.
#[derive(Clone)]
pub struct Guest(Arc<Shared>);

struct Shared {
    link: Arc<Link>,
    patience: Patience,
    /// Set while `changes` runs, and so still set if it was cancelled and its answer lost.
    changes_owed: AtomicBool,
    /// The guest has said, with its changes, that there is something in memory to collect.
    memory_touched: AtomicBool,
    /// The ports that lead out of the sandbox.
    exits: OnceLock<Vec<u16>>,
    /// See [`Guest::work_afar`].
    restate: OnceLock<Box<dyn Fn(Stat) -> Stat + Send + Sync>>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.link.lose(Lost("the sandbox was closed".into()));
    }
}

impl Guest {
    /// Waits for the greeting of a guest at the other end of a byte stream. Once connected, `kill`
    /// is called when the link is lost, and must end the sandbox.
    pub async fn connect(
        mut reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
        patience: Patience,
        kill: impl FnOnce() + Send + 'static,
    ) -> Result<Guest, Lost> {
        let hello = timeout(patience.quick, link::read_hello(&mut reader)).await;
        hello.map_err(|_| Lost::silent(patience.quick))??;
        Ok(Guest::rejoin(reader, writer, patience, kill))
    }

    /// Like `connect`, with a guest that an earlier client has left.
    pub fn rejoin(
        reader: impl AsyncRead + Send + Unpin + 'static,
        writer: impl AsyncWrite + Send + Unpin + 'static,
        patience: Patience,
        kill: impl FnOnce() + Send + 'static,
    ) -> Guest {
        let link = Link::start(reader, writer, kill);
        Guest(Arc::new(Shared {
            link,
            patience,
            changes_owed: AtomicBool::new(false),
            memory_touched: AtomicBool::new(false),
            exits: OnceLock::new(),
            restate: OnceLock::new(),
        }))
    }

    /// Ends every call and allows no more, but commands whose output is captured run on. After it,
    /// no byte is on its way in either direction.
    pub async fn leave(&self) -> Result<(), Lost> {
        let left = async {
            // Any request would do. What we sent before it has been read by the time of its answer.
            let last = self.0.link.leave().await?;
            last.sender.send(&frame::encode(&Request::Busy)).await?;
            self.0.link.drained().await;
            self.is_lost().map_or(Ok(()), Err)
        };
        self.within(self.0.patience.quick, left).await
    }

    pub async fn file(&self, call: FileCall, cwd: &str) -> Result<FileReply, Lost> {
        self.guarded_file(call, cwd, Vec::new(), Audience::Model).await
    }

    /// The call does not reach, by links or by searching, what matches one of these absolute globs.
    pub async fn guarded_file(
        &self,
        call: FileCall,
        cwd: &str,
        guarded: Vec<String>,
        audience: Audience,
    ) -> Result<FileReply, Lost> {
        let request = frame::encode(&Request::File { call, cwd: cwd.into(), guarded, audience });
        if request.len() > MAX_MESSAGE {
            let limit = MAX_MESSAGE >> 20;
            return Ok(FileReply::Error(format!(
                "The input is over {limit} MiB. Send it in parts."
            )));
        }
        match self.ask(&request, self.0.patience.slow, MAX_MESSAGE).await? {
            (Reply::File(reply), _) => Ok(reply),
            (_, channel) => Err(channel.wrong_reply()),
        }
    }

    /// Whether any process but the guest runs.
    pub async fn busy(&self) -> Result<bool, Lost> {
        match self.ask_quick(&frame::encode(&Request::Busy)).await? {
            (Reply::Busy(busy), _) => Ok(busy),
            (_, channel) => Err(channel.wrong_reply()),
        }
    }

    /// Resolves when the sandbox is gone.
    pub async fn lost(&self) -> Lost {
        self.0.link.lost().await
    }

    pub fn is_lost(&self) -> Option<Lost> {
        self.0.link.is_lost()
    }

    /// Ends the link, and so the sandbox. Returns the first reason that was given.
    pub fn lose(&self, why: Lost) -> Lost {
        self.0.link.lose(why)
    }

    /// Sends an encoded request. Returns the first reply, and the channel for any more.
    async fn ask(
        &self,
        request: &[u8],
        time: Duration,
        size: usize,
    ) -> Result<(Reply, Channel), Lost> {
        let mut channel = self.0.link.open()?;
        let exchange = async {
            channel.sender.send(request).await?;
            channel.receive(size).await
        };
        Ok((self.within(time, exchange).await?, channel))
    }

    async fn ask_quick(&self, request: &[u8]) -> Result<(Reply, Channel), Lost> {
        self.ask(request, self.0.patience.quick, MAX_PIECE).await
    }

    async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = Result<T, Lost>>,
    ) -> Result<T, Lost> {
        tokio::select! {
            biased;
            result = work => result,
            () = expiry(Instant::now().checked_add(time)) => Err(self.lose(Lost::silent(time))),
        }
    }
}

/// Resolves a moment after `limit`. If it was we who were stopped, by Ctrl-Z for one, the answer
/// is waiting, and that moment is the time to read it.
async fn expiry(limit: Option<Instant>) {
    match limit {
        Some(limit) => sleep_until(limit).await,
        None => std::future::pending().await,
    }
    sleep(Duration::from_millis(200)).await;
}
