//! A sandbox whose workspace is one list of lines, and which dies at random.
//!
//! Every Bash call appends its own id, there and to a memory file. `send` first has an effect outside, through the proxy.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use outboard_core::Hash;
use outboard_core::blob::{BlobRead, BlobWrite};
use outboard_core::conversation::CallResult;
use outboard_core::tool::Tool;
use outboard_runtime::ports::{
    Checkpoint, Fault, Found, Lost, Occasion, Put, Sandbox, Signal, Skipped, Stage,
};
use outboard_runtime::{Permit, Result};
use outboard_wire::memory::{Content, Finding};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::world::{Bug, World};

pub const STORE: &str = "team";
pub const NOTES: &str = "notes.md";

pub struct Mortal {
    world: World,
    /// `None` while no sandbox lives.
    files: Mutex<Option<Vec<String>>>,
    /// The memory file, and whether it has changed since it was collected.
    notes: Mutex<(Vec<u8>, bool)>,
    is_frozen: Mutex<bool>,
    proxy: mpsc::UnboundedSender<Signal>,
    signals: tokio::sync::Mutex<mpsc::UnboundedReceiver<Signal>>,
}

pub fn lines(blobs: &dyn BlobRead, tree: &Hash) -> Vec<String> {
    String::from_utf8(blobs.get(tree).unwrap()).unwrap().lines().map(str::to_owned).collect()
}

impl Mortal {
    pub fn new(world: World) -> Mortal {
        let (proxy, signals) = mpsc::unbounded_channel();
        Mortal {
            world,
            files: Mutex::default(),
            notes: Mutex::default(),
            is_frozen: Mutex::default(),
            proxy,
            signals: signals.into(),
        }
    }

    fn die(&self) -> Lost {
        if let Some(files) = self.files.lock().unwrap().take() {
            self.world.facts().dirty_files = Some(files);
        }
        Lost("killed".into())
    }

    async fn survive(&self) -> Result<(), Lost> {
        self.world.pass_time(5).await;
        assert!(!*self.is_frozen.lock().unwrap(), "a frozen sandbox was given work");
        let is_dead = self.files.lock().unwrap().is_none();
        if is_dead || self.world.strikes("sandbox death", 20) { Err(self.die()) } else { Ok(()) }
    }

    async fn send(&self, id: &str) -> Result<(), Lost> {
        let (connection, (reply, admitted)) = (self.world.roll(u64::MAX), oneshot::channel());
        let to = "outside.test:443".parse().unwrap();
        self.proxy
            .send(Signal::Connect { connection, to, profile: None, verdict: Ok(()), reply })
            .unwrap();
        if self.world.bug != Some(Bug::DialsEarly) {
            admitted.await.unwrap().unwrap();
        }
        *self.world.facts().effects.entry(id.to_owned()).or_default() += 1;
        self.survive().await?;
        self.proxy.send(Signal::Closed { connection }).unwrap();
        Ok(())
    }
}

#[async_trait]
impl Sandbox for Mortal {
    fn backend(&self) -> &str {
        "simulated"
    }

    async fn start(&self, tree: Option<Hash>, blobs: Arc<dyn BlobRead>) -> Result<Vec<String>> {
        self.world.pass_time(10).await;
        if self.world.strikes("failed start", 30) {
            return Err(outboard_runtime::Error::Failed("no sandbox".into()));
        }
        let dirty = self.world.facts().dirty_files.take();
        let dirty = dirty.filter(|_| self.world.bug == Some(Bug::KeepsDirtyFiles));
        let old = self
            .files
            .lock()
            .unwrap()
            .replace(dirty.unwrap_or_else(|| lines(&*blobs, &tree.unwrap())));
        assert!(old.is_none(), "two sandboxes at once");
        *self.notes.lock().unwrap() = Default::default();
        Ok(Vec::new())
    }

    async fn perform(&self, permit: Permit, _: &CancellationToken) -> Result<CallResult, Lost> {
        let call = permit.spend();
        self.survive().await?;
        let Tool::Bash(bash) = call.tool else { return Ok(CallResult::ok("read")) };
        if bash.command == "send" {
            self.send(&call.id).await?;
        }
        let (notes, _) = self.notes.lock().unwrap().clone();
        *self.notes.lock().unwrap() = ([&notes, call.id.as_bytes(), b"\n"].concat(), true);
        self.files.lock().unwrap().as_mut().unwrap().push(call.id);
        self.survive().await?;
        Ok(CallResult::ok(bash.command.repeat(self.world.roll(400) as usize + 1)))
    }

    async fn save(&self, _: &str, _: &str) -> Result<(), Fault> {
        Ok(self.survive().await?)
    }

    async fn checkpoint(&self, _: bool, blobs: Stage) -> Result<Option<Checkpoint>, Fault> {
        self.survive().await?;
        let text = self.files.lock().unwrap().as_ref().unwrap().join("\n");
        Ok(Some(Checkpoint { tree: blobs.put(text.as_bytes()).unwrap(), warnings: Vec::new() }))
    }

    async fn refresh_memory(&self, puts: Vec<Put>) -> Result<Vec<Skipped>, Lost> {
        self.survive().await?;
        let Some(Put { content: Some(content), .. }) = puts.into_iter().next() else {
            return Ok(Vec::new());
        };
        if self.world.roll(4) == 0 {
            self.world.saw("memory file in use");
            return Ok(vec![Skipped { index: 0, error: None }]);
        }
        *self.notes.lock().unwrap() = (content.bytes, false);
        Ok(Vec::new())
    }

    async fn collect_memory(&self, _: Occasion) -> Result<Vec<Found>, Lost> {
        self.survive().await?;
        let mut notes = self.notes.lock().unwrap();
        let what = Finding::Written(Content { bytes: notes.0.clone(), executable: false });
        let found =
            std::mem::take(&mut notes.1).then_some(Found { store: 0, path: NOTES.into(), what });
        Ok(found.into_iter().collect())
    }

    async fn freeze(&self) -> Result<bool, Lost> {
        self.survive().await?;
        *self.is_frozen.lock().unwrap() = true;
        self.world.saw("freeze");
        Ok(true)
    }

    async fn thaw(&self) -> Result<(), Lost> {
        *self.is_frozen.lock().unwrap() = false;
        self.survive().await
    }

    async fn stop(&self, _: bool) -> Result<()> {
        (*self.files.lock().unwrap(), *self.is_frozen.lock().unwrap()) = (None, false);
        Ok(())
    }

    fn has_background_tasks(&self) -> bool {
        false
    }

    fn take_news(&self) -> Vec<String> {
        (self.world.roll(10) == 0).then(|| "a task has ended".to_owned()).into_iter().collect()
    }

    async fn death(&self) -> Lost {
        self.world.pass_time(100).await;
        if !self.world.strikes("idle sandbox death", 20) {
            std::future::pending::<()>().await;
        }
        self.die()
    }

    async fn signal(&self) -> Signal {
        self.signals.lock().await.recv().await.unwrap()
    }
}
