//! What a server needs of the runtime: a handle for each user, and sessions whose files and
//! settings come from no directory.

mod begin;
mod brief;
mod client;
mod entrance;
mod files;
mod laptop;
mod own;
mod points;
mod rehearsal;
mod session;
mod visit;
mod warm;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use begin::{Base, Repository, Seed};
pub use brief::{Brief, Gate};
pub use entrance::{Entrance, Pass};
pub use files::Output;
use outboard_config::{Config, Flags, Home, Policy};
pub use outboard_core::attachment::Act;
use outboard_core::{Hash, SessionId};
pub use outboard_sandbox::{ACCOUNT_HOME, Guest};
use outboard_store::Store;
pub use outboard_store::cluster;
pub use outboard_store::records::{Change, Query, Record, Records};
pub use outboard_store::timeline::{MILESTONE_SPACING, Milestone};
pub use outboard_store::{
    Actor, Database, Error as StoreError, MAX_MATCHES, Memory, Stage, memory,
};
pub use own::Own;
pub use session::HostedSession;
use tokio::sync::OnceCell;
pub use warm::Warm;

pub use super::branches::Point;
use super::{Local, database};
use crate::error::blocking;
pub use crate::seat::Barred;
pub use crate::skills::describe as describe_skill;
use crate::{Error, Result, Service, lock};

/// One machine's sandboxes and one database, for every tenant.
pub struct Host {
    local: Local,
    flags: Flags,
    own: Option<Own>,
    database: Arc<dyn Database>,
    /// In place of the database's, for every tenant.
    records: Option<Arc<dyn Records>>,
    members: Mutex<BTreeMap<(String, String), Arc<Member>>>,
}

/// One user's view. It reaches nothing of another tenant's.
pub struct Member {
    local: Local,
    database: Arc<dyn Database>,
    records: Arc<dyn Records>,
    /// An empty directory that stands for the project. Copies and caches are kept apart by it.
    root: PathBuf,
    /// Where the shell starts, if `root` is the project of an [`Own`] server instead.
    subdir: Option<PathBuf>,
    lineages: laptop::Lineages,
}

impl Host {
    pub async fn open(home: Home, flags: Flags, own: Option<Own>) -> Result<Host> {
        let database = database::open(&home).await?;
        Ok(Host {
            local: Local::new(home),
            flags,
            own,
            database,
            records: None,
            members: Mutex::default(),
        })
    }

    /// Before any member is made. The database's own records are then neither read nor written.
    pub fn keep_records_in<R: Records + 'static>(&mut self, make: fn(Arc<dyn Database>) -> R) {
        self.records = Some(Arc::new(make(Arc::clone(&self.database))));
    }

    pub fn home(&self) -> &Home {
        &self.local.home
    }

    /// If several servers can share the database.
    pub fn cluster(&self) -> Option<cluster::Cluster> {
        self.database.cluster()
    }

    /// Who commands on this machine act as.
    pub fn person(&self) -> String {
        self.database.memory().person().to_owned()
    }

    /// The most that a session under these policies may have. They do not bind an [`Own`] server.
    pub fn ceiling(&self, policies: &[Policy]) -> Result<Config> {
        let config = match &self.own {
            Some(own) => own.load(self.home(), &self.flags)?.config,
            None => outboard_config::load_hosted(self.home(), &self.flags, policies)?,
        };
        config.check_backend().map_err(Error::Usage)?;
        Ok(config)
    }

    pub fn member(&self, tenant: &str, principal: &str) -> Result<Arc<Member>> {
        let mut members = lock(&self.members);
        let key = (tenant.to_owned(), principal.to_owned());
        if let Some(member) = members.get(&key) {
            return Ok(Arc::clone(member));
        }
        let colleague = members.range((key.0.clone(), String::new())..).next();
        let colleague = colleague.filter(|(other, _)| other.0 == tenant);
        let actor = Actor { tenant: key.0.clone(), principal: key.1.clone() };
        let database =
            colleague.map_or(&self.database, |(_, it)| &it.database).acting_as(actor.clone())?;
        let local = Local {
            home: self.local.home.clone(),
            store: OnceCell::from(Arc::clone(&database) as Arc<dyn Store>),
            clock: Arc::clone(&self.local.clock),
            workers: self.local.workers.clone(),
            fleet: Arc::clone(&self.local.fleet),
            member: self.own.is_none().then_some(actor),
            link: None,
            abandoned: Default::default(),
        };
        let name = Hash::of(format!("{tenant}\0{principal}").as_bytes()).to_string();
        let (root, subdir) = match self.own.as_ref().and_then(|own| own.project.clone()) {
            Some(project) => (project.root, Some(project.subdir)),
            None => (local.path("roots").join(&name[..32]), None),
        };
        let records =
            self.records.clone().unwrap_or_else(|| Arc::clone(&database) as Arc<dyn Records>);
        let member =
            Arc::new(Member { local, database, records, root, subdir, lineages: Mutex::default() });
        Ok(Arc::clone(members.entry(key).or_insert(member)))
    }
}

impl Member {
    pub fn records(&self) -> &dyn Records {
        &*self.records
    }

    pub fn memory(&self) -> Memory {
        self.database.memory()
    }

    /// For work on stored sessions. Its ways to begin or open one read this machine's files.
    pub fn service(&self) -> &dyn Service {
        &self.local
    }

    pub fn new_id(&self) -> SessionId {
        self.local.clock.new_id()
    }

    pub fn store(&self) -> &Arc<dyn Database> {
        &self.database
    }

    /// The files in `/mnt/session/outputs` at the latest checkpoint, by path.
    pub async fn outputs(&self, id: SessionId) -> Result<Vec<Output>> {
        let (head, _) = self.database.latest(id).await?;
        let (tree, blobs) = (self.database.checkpoint(head).await?, self.database.blobs());
        blocking(move || tree.map_or(Ok(Vec::new()), |tree| files::outputs(&*blobs, &tree))).await
    }

    /// Blocks.
    pub fn read_output(&self, output: &Output, out: &mut dyn Write) -> Result<()> {
        Ok(output.content.write_to(&*self.database.blobs(), out)?)
    }

    /// It has the memory of these stores alone.
    pub async fn export(
        &self,
        id: SessionId,
        stores: &[String],
        out: Box<dyn Write + Send>,
    ) -> Result<()> {
        super::replay::export(&self.local, id, Some(stores), out).await
    }

    pub async fn remove(&self, id: SessionId) -> Result<()> {
        self.make_root()?;
        self.local.remove(id).await
    }

    /// For a session that will never run again: frees what was kept for its next sandbox.
    pub async fn forget_sandbox(&self, id: SessionId) -> Result<()> {
        self.local.vm_store().forget(&id.to_string());
        let copies = self.local.copies(&Config::default());
        Ok(blocking(move || copies.forget(id)).await?)
    }

    fn make_root(&self) -> Result<PathBuf> {
        let made = std::fs::create_dir_all(&self.root).and_then(|()| self.root.canonicalize());
        made.map_err(|error| {
            Error::Failed(format!("cannot create {}: {error}", self.root.display()))
        })
    }
}
