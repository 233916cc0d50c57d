//! A hosted session's first checkpoint and first events.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outboard_config::{Config, SandboxConfig};
use outboard_core::conversation::Call;
use outboard_core::event::{Body, Context, Origin, Outcome, SessionKind};
use outboard_core::text::{abridge, quote};
use outboard_core::{Hash, SessionId, tool};
use outboard_policy::net::HostRule;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::session::options;
use super::{Brief, Member, files};
use crate::driver::Driver;
use crate::error::blocking;
use crate::guest::{GuestSandbox, Keeps, Workspace};
use crate::local::{session, sources, unobserved};
use crate::ports::{Functions as _, Stage};
use crate::service::{Observer, Update};
use crate::{Error, Result, Seat, functions, lock, prompt};

const CLONE_TIMEOUT: Duration = Duration::from_mins(8);
const SHOWN_BYTES: usize = 2000;

/// What a session starts with.
#[derive(Default)]
pub struct Seed {
    /// With none, the workspace starts empty.
    pub base: Option<Base>,
    pub repositories: Vec<Repository>,
    /// By absolute path in the sandbox.
    pub files: Vec<(String, Vec<u8>)>,
    /// It needs no model until its first message.
    pub is_bare: bool,
}

/// A checkpoint that a client has uploaded.
pub struct Base {
    pub tree: Hash,
    /// Holds its blobs that are not committed yet.
    pub stage: Stage,
    /// Where the shell starts, below the workspace.
    pub subdir: String,
    /// The project's CLAUDE.md or AGENTS.md.
    pub instructions: Option<String>,
}

pub struct Repository {
    pub url: String,
    /// What lets a sandbox reach it.
    pub hosts: Vec<HostRule>,
    pub path: String,
    pub branch: Option<String>,
    pub commit: Option<String>,
    /// The entry of the config's `secrets` that is its password.
    pub secret: Option<String>,
}

impl Member {
    /// Logs a new session, and leaves it without an owner.
    pub async fn begin(&self, id: SessionId, brief: &Brief, seed: Seed) -> Result<()> {
        let root = self.make_root()?;
        let (model, functions) = match seed.is_bare {
            true => Default::default(),
            false => (
                session::connect(SessionKind::Agent, brief.config.model.as_deref())?,
                self.pin(&root, brief).await?,
            ),
        };
        let mounts = brief.mounts(&root, self.memory().person());
        let terms = brief.terms(model.as_ref().map(|it| it.name()), mounts, &functions)?;

        let Base { mut tree, stage, subdir, instructions } = match seed.base {
            Some(base) => base,
            None => self.usual_base(id, brief).await?,
        };
        for repository in &seed.repositories {
            tree = self.clone_into(tree, &stage, &root, &brief.config, repository).await?;
        }
        let blobs = stage.clone();
        let place = move || {
            seed.files
                .iter()
                .try_fold(tree, |tree, (path, data)| files::place(&blobs, tree, path, Some(data)))
        };
        let tree = blocking(place).await?;

        let origin =
            Origin { root: root.to_string_lossy().into_owned(), subdir, ..Origin::default() };
        let system = prompt::system(&origin, &brief.config) + &brief.system;
        let mut journal = self.local.journal(id, unobserved()).await?;
        self.remember_config(id, brief)?;
        journal.attach(stage);
        journal.record_with(Body::Created(origin), Some(tree));
        journal.record(Body::Terms(Box::new(terms)));
        if model.is_none() {
            // They wait in the log for the model that comes with the first message.
            if instructions.is_some() {
                journal.record(Body::Context(Context { instructions, ..Context::default() }));
            }
            return journal.flush().await;
        }
        session::introduce(
            &mut journal,
            &brief.config,
            model.as_deref(),
            functions,
            (system, instructions),
        )
        .await
    }

    pub(super) async fn empty_base(&self) -> Result<Base> {
        let stage = self.database.stage();
        let blobs = stage.clone();
        let tree = blocking(move || files::empty(&blobs)).await?;
        Ok(Base { tree, stage, subdir: String::new(), instructions: None })
    }

    /// No person reads warnings here, so a server that the agent names must answer.
    pub(super) async fn pin(
        &self,
        root: &Path,
        brief: &Brief,
    ) -> Result<outboard_core::function::Functions> {
        let warnings = Arc::new(Mutex::new(String::new()));
        let noted = Arc::clone(&warnings);
        let observer: Observer = Arc::new(move |update| {
            if let Update::Warning(text) = update {
                lock(&noted).extend([" ", text]);
            }
        });
        let servers = sources::servers(&self.local, root, &brief.config, &options(unobserved()));
        let pinned =
            functions::pin(&servers, &brief.config, (&self.local.home, root), &observer).await;
        servers.close().await;
        let mut pinned = pinned?;
        if let Some(name) =
            brief.servers.keys().find(|name| pinned.iter().all(|it| it.server != **name))
        {
            let warnings = lock(&warnings);
            return Err(Error::Usage(format!("the MCP server {name} offers no tools.{warnings}")));
        }
        for contract in &brief.custom_tools {
            let refuse =
                |flaw| Error::Usage(format!("the tool {} cannot be used: {flaw}", contract.name));
            pinned.add(contract.clone()).map_err(refuse)?;
        }
        Ok(pinned)
    }

    /// Git runs in a sandbox of its own, behind the proxy: the repository never meets a program of
    /// the host's, and its token never enters a sandbox.
    async fn clone_into(
        &self,
        tree: Hash,
        stage: &Stage,
        root: &Path,
        of: &Config,
        repository: &Repository,
    ) -> Result<Hash> {
        let mut rights = SandboxConfig {
            timeout: Some(CLONE_TIMEOUT),
            workspace_read_only: false,
            volumes: Vec::new(),
            secrets: repository.secret.iter().cloned().collect(),
            ..of.sandbox.clone()
        };
        rights.network.allowed_hosts.clone_from(&repository.hosts);
        let config = Config {
            sandbox: rights,
            secrets: of.secrets.clone(),
            proxy: of.proxy.clone(),
            ..Config::default()
        };
        let (local, id) = (&self.local, self.new_id());
        let site = local.site(id, root, &config, &options(unobserved()))?;
        let workspace = Workspace::passing_copy(local.copies(&config), Keeps::Checkpoints);
        let seat = Seat::new(Arc::new(GuestSandbox::new(site, workspace)?), CLONE_TIMEOUT, None);

        let mut journal = local.journal(id, unobserved()).await?;
        let (root, label) =
            (root.to_string_lossy().into_owned(), Some(format!("clone {}", repository.url)));
        journal.attach(stage.clone());
        journal.record_with(
            Body::Created(Origin { kind: SessionKind::Tools, root, label, ..Origin::default() }),
            Some(tree),
        );
        journal.record(Body::Terms(Box::new(session::terms(&config, None, None)?)));
        let input =
            json!({ "command": repository.command(), "timeout": CLONE_TIMEOUT.as_millis() as u64 });
        let call = Call { id: "clone".to_owned(), name: tool::BASH.to_owned(), input };
        journal.record(Body::Requested { call, setting: None });
        let mut driver = Driver::new(journal, seat, None);
        let outcome = driver.run_and_close(&CancellationToken::new()).await;
        let state = driver.journal.state();
        let (result, cloned) =
            (state.requested_result().cloned().unwrap_or_default(), state.tree());
        drop(driver);
        // The stage keeps its blobs from being collected until the session that wants them commits.
        let removed = self.database.remove(id, local.cause("the clone has ended")).await;
        match (outcome?, cloned) {
            (Outcome::Done, Some(tree)) if result.exit_code == Some(0) && !result.is_error => {
                Ok(removed.map(|()| tree)?)
            }
            _ => Err(Error::Usage(format!(
                "cannot clone {}: {}",
                repository.url,
                abridge(&result.text(), SHOWN_BYTES)
            ))),
        }
    }
}

impl Repository {
    fn command(&self) -> String {
        let mut command = "GIT_TERMINAL_PROMPT=0 git clone --quiet".to_owned();
        if let Some(secret) = &self.secret {
            let helper = format!(
                "credential.helper=!f() {{ echo username=x-access-token; echo password=${secret}; }}; f"
            );
            command += &format!(" --config {}", quote(&helper));
        }
        command.extend(self.branch.iter().map(|branch| format!(" --branch={}", quote(branch))));
        let path = quote(&self.path);
        command += &format!(" -- {} {path}", quote(&self.url));
        command.extend(
            self.commit
                .iter()
                .map(|it| format!(" && git -C {path} checkout --quiet --detach {}", quote(it))),
        );
        command
    }
}
