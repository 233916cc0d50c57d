//! The [`Service`] of one machine: its own sandboxes, and its own database or a shared one.

mod approvals;
mod attach;
mod audit;
pub mod backup;
mod branches;
mod changes;
mod config_files;
mod database;
mod desktop;
mod environment;
mod exec;
pub mod hosted;
mod images;
mod launcher;
pub mod linked;
mod memories;
mod native_image;
mod owned;
mod replay;
mod session;
mod sources;
mod upkeep;
mod vm;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use outboard_config::{Config, Home};
use outboard_core::{SessionId, history};
use outboard_store::Actor;
use outboard_wire::scan::Area;
use outboard_workspace::{Caches, Copies, CopyOptions};
use tokio::sync::OnceCell;

pub use self::database::offload;
use crate::error::blocking;
use crate::guest::Site;
use crate::ports::{Clock, Store, SystemClock};
use crate::scripts::{Pool, Scripts, Snapshots};
use crate::service::*;
use crate::{Journal, Result};

pub struct Local {
    home: Home,
    store: OnceCell<Arc<dyn Store>>,
    clock: Arc<dyn Clock>,
    workers: Pool,
    fleet: Arc<outboard_kubernetes::Fleet>,
    /// The user of a server that it acts for, if not the person at this machine.
    member: Option<Actor>,
    /// The server whose models, memory and policy it uses, if not this machine's.
    link: Option<linked::Link>,
    abandoned: approvals::Verdicts,
}

impl Local {
    pub fn new(home: Home) -> Local {
        // By this name, workers still start after an upgrade has replaced the file.
        let workers = Pool::new("/proc/self/exe");
        let clock = Arc::new(SystemClock);
        let fleet = outboard_kubernetes::Fleet::new(home.state_dir.join("kubernetes"));
        Local {
            home,
            store: OnceCell::new(),
            clock,
            workers,
            fleet,
            member: None,
            link: None,
            abandoned: Default::default(),
        }
    }

    async fn store(&self) -> Result<&Arc<dyn Store>> {
        let open = || async {
            match &self.link {
                Some(link) => link.open_store().await,
                None => Ok(database::open(&self.home).await? as Arc<dyn Store>),
            }
        };
        self.store.get_or_try_init(open).await
    }

    fn person(&self) -> String {
        self.member.as_ref().map_or_else(person, |member| member.principal.clone())
    }

    fn path(&self, name: &str) -> PathBuf {
        // All that `gc` judges by the list of sessions is kept with that list.
        let link = self.link.as_ref().filter(|_| name != "images" && name != "guest");
        link.map_or(&self.home.state_dir, |link| &link.dir).join(name)
    }

    /// Takes the session, which may be new.
    async fn journal(&self, id: SessionId, observer: Observer) -> Result<Journal> {
        let owner = format!("{} (pid {})", person(), std::process::id());
        let (store, clock) = (Arc::clone(self.store().await?), Arc::clone(&self.clock));
        Journal::open(store, clock, observer, id, &owner).await
    }

    /// Takes a session that must exist.
    async fn take(&self, id: SessionId, observer: Observer) -> Result<Journal> {
        let journal = self.journal(id, observer).await?;
        match journal.is_new() {
            true => Err(outboard_store::Error::NotFound(id.to_string()).into()),
            false => Ok(journal),
        }
    }

    fn config(&self, root: &Path, options: &Options) -> Result<Config> {
        let mut loaded = outboard_config::load(&self.home, root, &options.flags)?;
        if let Some(link) = &self.link {
            loaded.warnings.extend(link.server.narrow(&mut loaded.config));
        }
        loaded.warnings.iter().for_each(|warning| (options.observer)(Update::Warning(warning)));
        Ok(loaded.config)
    }

    fn cause(&self, reason: &str) -> outboard_store::Cause {
        outboard_store::Cause { at: self.clock.now(), by: self.person(), reason: reason.to_owned() }
    }

    fn private_dirs(&self) -> Vec<PathBuf> {
        let mut dirs = vec![self.home.state_dir.clone(), self.home.config_dir.clone()];
        dirs.dedup();
        dirs
    }

    fn copies(&self, config: &Config) -> Copies {
        let (hide, ignored_limit) = (config.sandbox.hide.clone(), config.sandbox.ignored_bytes());
        let options = CopyOptions { hide, ignored_limit, exclude: self.private_dirs() };
        let copies = Copies::new(self.path("copies"), options);
        // The git settings of whoever runs a server are not its users'.
        let copies = match self.member {
            Some(_) => copies.with_home(self.path("roots")),
            None => copies,
        };
        // Only the native launcher mounts overlays.
        if config.sandbox.backend.is_native() { copies } else { copies.without_layers() }
    }

    /// Where the owners of sessions listen for people.
    fn doors(&self) -> PathBuf {
        self.path("sockets")
    }

    fn snapshots(&self) -> Snapshots {
        // Each tenant sweeps its own, by its own sessions.
        let other = self.member.as_ref().filter(|member| member.tenant != Actor::local().tenant);
        let own = self.path("snapshots");
        Snapshots(other.map_or(own.clone(), |it| own.join(format!("of-{}", it.tenant))))
    }

    fn scripts(&self, config: &Config) -> Scripts {
        let (pool, zone) = (self.workers.clone(), config.sandbox.timezone.clone());
        Scripts { pool, snapshots: Some(self.snapshots()), zone }
    }

    fn cache_store(&self) -> Caches {
        Caches::new(
            self.path("caches").join(self.member.clone().unwrap_or_else(Actor::local).tenant),
        )
    }

    fn site(
        &self,
        session: SessionId,
        root: &Path,
        config: &Config,
        options: &Options,
    ) -> Result<Site> {
        Ok(Site {
            disk_baseline: Default::default(),
            environment: Default::default(),
            launcher: launcher::choose(self, config, &options.observer)?,
            native: launcher::native(self),
            config: config.clone(),
            mounts: Default::default(),
            session,
            has_account: false,
            root: root.to_owned(),
            private: self.private_dirs(),
            programs: Vec::new(),
            caches: self.cache_store(),
            observer: Arc::clone(&options.observer),
        })
    }
}

/// Who is at this machine, as `user@host`.
pub(crate) fn person() -> String {
    format!("{}@{}", database::user(), machine())
}

fn machine() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn unobserved() -> Observer {
    Arc::new(|_| ())
}

#[async_trait]
impl Service for Local {
    async fn create(&self, dir: &Path, options: Options) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::create(self, dir, None, options).await?))
    }

    async fn create_for_tools(
        &self,
        dir: &Path,
        label: &str,
        options: Options,
    ) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::create(self, dir, Some(label), options).await?))
    }

    async fn open(&self, id: SessionId, options: Options) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::open(self, id, options).await?))
    }

    async fn exec(&self, dir: &Path, exec: Exec, options: Options) -> Result<Executed> {
        exec::run(self, dir, exec, options).await
    }

    async fn resolve(&self, prefix: &str) -> Result<SessionId> {
        Ok(self.store().await?.resolve(prefix).await?)
    }

    async fn session(&self, id: SessionId) -> Result<SessionRow> {
        Ok(self.store().await?.session(id).await?)
    }

    async fn sessions(&self, filter: &Filter) -> Result<Vec<SessionRow>> {
        Ok(self.store().await?.sessions(filter).await?)
    }

    async fn transcript(&self, id: SessionId, abandoned: bool) -> Result<Vec<Entry>> {
        let store = self.store().await?;
        let mut events = store.history(id).await?;
        if abandoned {
            events.retain(|event| event.id.session != id);
            events.extend(store.events(id).await?);
        }
        Ok(history::entries(events))
    }

    async fn changes(&self, id: SessionId, span: Span) -> Result<Vec<FileChange>> {
        changes::between(self, id, span, |blobs, from, to| {
            outboard_workspace::changes(blobs, from, to)
        })
        .await
    }

    async fn patch(&self, id: SessionId, span: Span, mut out: Box<dyn Write + Send>) -> Result<()> {
        changes::between(self, id, span, move |blobs, from, to| {
            outboard_workspace::write_patch(blobs, from, to, &mut out)
        })
        .await
    }

    async fn outputs(&self, id: SessionId, dest: &Path) -> Result<Vec<Vec<u8>>> {
        let dest = dest.to_owned();
        changes::between(self, id, Span::default(), move |blobs, _, to| {
            outboard_workspace::extract(blobs, to, Area::Session, b"outputs", &dest)
        })
        .await
    }

    async fn apply(&self, id: SessionId, dir: Option<&Path>) -> Result<Applied> {
        let applier = changes::applier(self, id, dir).await?;
        let shared = changes::applied_by_ancestors(self, id, applier.root()).await?;
        changes::between(self, id, Span::default(), move |blobs, from, to| {
            applier.apply_after(blobs, from, shared.as_ref(), to)
        })
        .await
    }

    async fn undo(&self, id: SessionId, dir: Option<&Path>) -> Result<Applied> {
        let applier = changes::applier(self, id, dir).await?;
        Ok(blocking(move || applier.undo()).await?)
    }

    async fn branch(&self, id: SessionId, dir: Option<&Path>, name: &str) -> Result<Branched> {
        let (applier, name) = (changes::applier(self, id, dir).await?, name.to_owned());
        changes::between(self, id, Span::default(), move |blobs, from, to| {
            applier.branch(blobs, from, to, &name)
        })
        .await
    }

    async fn fork(&self, id: SessionId, step: Option<u64>) -> Result<SessionId> {
        branches::fork(self, id, step.map(branches::Point::Step)).await
    }

    async fn rewind(
        &self,
        id: SessionId,
        step: u64,
        revert_memory: bool,
    ) -> Result<Vec<LeftBehind>> {
        branches::rewind(self, id, branches::Point::Step(step), revert_memory).await
    }

    async fn approvals(&self) -> Result<Vec<Approval>> {
        approvals::waiting(self).await
    }

    async fn answer(&self, id: &str, answer: Answer) -> Result<Approval> {
        approvals::answer(self, id, answer).await
    }

    async fn export(&self, id: SessionId, out: Box<dyn Write + Send>) -> Result<()> {
        replay::export(self, id, None, out).await
    }

    async fn replay(&self, source: Recorded, mode: Replay, options: Options) -> Result<Replayed> {
        replay::replay(self, source, mode, options).await
    }

    async fn remove(&self, id: SessionId) -> Result<()> {
        upkeep::remove(self, id, "removed on request").await
    }

    async fn gc(&self) -> Result<Reclaimed> {
        upkeep::gc(self).await
    }

    async fn migrate(&self) -> Result<Migrated> {
        database::migrate(self).await
    }

    async fn caches(&self) -> Result<Vec<CacheInfo>> {
        let caches = self.cache_store();
        Ok(blocking(move || caches.list()).await?)
    }

    async fn clear_caches(&self, project: Option<&Path>) -> Result<Vec<CacheInfo>> {
        let (caches, project) = (self.cache_store(), project.map(Path::to_owned));
        Ok(blocking(move || caches.clear(project.as_deref())).await?)
    }

    async fn prepare_vm(&self, root: &Path, update: bool, options: Options) -> Result<()> {
        vm::prepare(self, root, update, &options).await
    }

    async fn examine_vm(&self, config: &Config, options: Options) -> Vec<Finding> {
        vm::examine(self, config, options.observer).await
    }

    async fn doctor(&self) -> Result<Vec<Finding>> {
        upkeep::doctor(self).await
    }
}
