//! Each call goes to where its session is.

use std::io::Write;
use std::path::Path;

use async_trait::async_trait;
use outboard_config::Config;
use outboard_core::SessionId;
use outboard_protocol::sessions::{
    self as protocol, Change, Changes, Fork, Rewind, Rewound, Waiting,
};
use outboard_runtime::hosted::StoreError;
use outboard_runtime::service::*;
use outboard_runtime::{Error, Local, Result};
use outboard_wire::scan::Area;
use reqwest::Method;

use crate::request::{Request, escape};
use crate::session::{self, Followed};
use crate::{Remote, SESSIONS, blocking, read, route};

const MAX_LIMIT: usize = 1000;

/// Ends a method with this machine's answer, if the session is here.
macro_rules! if_here {
    ($remote:ident.$method:ident($id:ident $(, $argument:expr)*)) => {
        if let Some(local) = $remote.holder($id).await? {
            return local.$method($id $(, $argument)*).await;
        }
    };
}

fn row(session: protocol::Session) -> SessionRow {
    let protocol::Session {
        log_id: id,
        created_at,
        updated_at,
        owner: principal,
        summary,
        is_running,
        ..
    } = session;
    SessionRow {
        id,
        created_at,
        updated_at,
        summary,
        principal,
        owner: is_running.then(|| "the server".to_owned()),
    }
}

fn spanning(request: Request, span: Span) -> Request {
    request.with_all("from", span.from).with_all("to", span.to)
}

impl Remote {
    async fn waiting(&self) -> Result<Vec<Approval>> {
        let waiting: Vec<Waiting> =
            self.client.all(Request::get("/v1/outboard/approvals"), None).await?;
        Ok(waiting.into_iter().map(|it| it.approval).collect())
    }
}

#[async_trait]
impl Service for Remote {
    async fn create(&self, dir: &Path, options: Options) -> Result<Box<dyn Session>> {
        if self.is_sandbox_local {
            return self.laptop_for("`run`").await?.create(dir, options).await;
        }
        let session = self.upload(dir, &options).await?;
        Ok(Box::new(Followed::open(self.client.clone(), session, options.observer).await?))
    }

    async fn create_for_tools(
        &self,
        dir: &Path,
        label: &str,
        options: Options,
    ) -> Result<Box<dyn Session>> {
        self.laptop_for("`script`, like `mcp`,").await?.create_for_tools(dir, label, options).await
    }

    async fn open(&self, id: SessionId, options: Options) -> Result<Box<dyn Session>> {
        if_here!(self.open(id, options));
        let Flags { config, model, sandbox, allow_hosts } = &options.flags;
        let given = [
            ("--config", config.is_some()),
            ("--model", model.is_some()),
            ("--sandbox", sandbox.is_some()),
            ("--allow-host", !allow_hosts.is_empty()),
            ("--check", options.check.is_some()),
            ("--local-sandbox", self.is_sandbox_local),
        ];
        if let Some((flag, _)) = given.iter().find(|(_, is_given)| *is_given) {
            return Err(Error::Usage(format!(
                "{flag} does not work on a session that the server runs, which keeps what it began with"
            )));
        }
        Ok(Box::new(
            Followed::open(self.client.clone(), self.find_top(id).await?, options.observer).await?,
        ))
    }

    async fn exec(&self, dir: &Path, exec: Exec, options: Options) -> Result<Executed> {
        self.laptop_for("`exec`").await?.exec(dir, exec, options).await
    }

    async fn resolve(&self, prefix: &str) -> Result<SessionId> {
        let mut matches = Vec::from_iter(self.matching(prefix).await?.iter().map(|it| it.log_id));
        if let Some(local) = self.laptop().await? {
            match local.resolve(prefix).await {
                Err(Error::Store(StoreError::NotFound(_))) => {}
                found => matches.push(found?),
            }
        }
        match matches[..] {
            [] => Err(StoreError::NotFound(prefix.to_owned()).into()),
            [only] => Ok(only),
            _ => Err(StoreError::Ambiguous { matches }.into()),
        }
    }

    async fn session(&self, id: SessionId) -> Result<SessionRow> {
        if_here!(self.session(id));
        Ok(row(self.find(id).await?))
    }

    async fn sessions(&self, filter: &Filter) -> Result<Vec<SessionRow>> {
        let with_agents = filter.kinds.is_empty()
            || filter.kinds.contains(&outboard_core::event::SessionKind::SubAgent);
        let request = Request::get(SESSIONS)
            .with("with_agents", with_agents)
            .with_all("prefix", filter.parent);
        let request = request.with("limit", filter.limit.unwrap_or(MAX_LIMIT).clamp(1, MAX_LIMIT));
        let mut rows =
            Vec::from_iter(self.client.all(request, filter.limit).await?.into_iter().map(row));
        rows.retain(|row| filter.kinds.is_empty() || filter.kinds.contains(&row.summary.kind));
        rows.retain(|row| filter.parent.is_none() || row.summary.parent == filter.parent);
        if let Some(local) = self.laptop().await? {
            rows.extend(local.sessions(filter).await?);
        }
        rows.sort_by_key(|row| std::cmp::Reverse((row.created_at, row.id)));
        rows.truncate(filter.limit.unwrap_or(usize::MAX));
        Ok(rows)
    }

    async fn transcript(&self, id: SessionId, abandoned: bool) -> Result<Vec<Entry>> {
        if_here!(self.transcript(id, abandoned));
        session::transcript(&self.client, &self.find(id).await?, abandoned).await
    }

    async fn changes(&self, id: SessionId, span: Span) -> Result<Vec<FileChange>> {
        if_here!(self.changes(id, span));
        let Changes { files } =
            self.client.json(spanning(read(&self.find(id).await?, "changes"), span)).await?;
        let files = files.into_iter().map(|it| {
            let kind = match it.change {
                Change::Added => ChangeKind::Added,
                Change::Modified => ChangeKind::Modified,
                Change::Deleted => ChangeKind::Deleted,
            };
            FileChange {
                path: it.path.into_bytes(),
                kind,
                added: it.added,
                removed: it.removed,
                binary: it.binary,
            }
        });
        Ok(files.collect())
    }

    async fn patch(&self, id: SessionId, span: Span, out: Box<dyn Write + Send>) -> Result<()> {
        if_here!(self.patch(id, span, out));
        self.client.download(spanning(read(&self.find(id).await?, "patch"), span), out).await
    }

    async fn outputs(&self, id: SessionId, dest: &Path) -> Result<Vec<Vec<u8>>> {
        if_here!(self.outputs(id, dest));
        let (session, dest) = (self.find_top(id).await?, dest.to_owned());
        let history = self.history(&session).await?;
        self.between(&session, &history, move |blobs, _, to| {
            outboard_workspace::extract(blobs, to, Area::Session, b"outputs", &dest)
        })
        .await
    }

    async fn apply(&self, id: SessionId, dir: Option<&Path>) -> Result<Applied> {
        if_here!(self.apply(id, dir));
        self.apply_here(id, dir).await
    }

    async fn undo(&self, id: SessionId, dir: Option<&Path>) -> Result<Applied> {
        if_here!(self.undo(id, dir));
        let applier = self.applier(id, dir)?;
        Ok(blocking(move || applier.undo()).await?)
    }

    async fn branch(&self, id: SessionId, dir: Option<&Path>, name: &str) -> Result<Branched> {
        if_here!(self.branch(id, dir, name));
        let (session, applier, name) =
            (self.find_top(id).await?, self.applier(id, dir)?, name.to_owned());
        let history = self.history(&session).await?;
        self.between(&session, &history, move |blobs, from, to| {
            applier.branch(blobs, from, to, &name)
        })
        .await
    }

    async fn fork(&self, id: SessionId, step: Option<u64>) -> Result<SessionId> {
        if_here!(self.fork(id, step));
        let request =
            Request::post(route(&self.find_top(id).await?, "fork"), &Fork { step, event: None });
        let fork: protocol::Session = self.client.json(request.once()).await?;
        self.root(id).iter().try_for_each(|root| self.remember_root(fork.log_id, root))?;
        Ok(fork.log_id)
    }

    async fn rewind(
        &self,
        id: SessionId,
        step: u64,
        revert_memory: bool,
    ) -> Result<Vec<LeftBehind>> {
        if_here!(self.rewind(id, step, revert_memory));
        let request = Request::post(
            route(&self.find_top(id).await?, "rewind"),
            &Rewind { step: Some(step), event: None, revert_memory },
        );
        let Rewound { memory } = self.client.json(request.once()).await?;
        Ok(memory)
    }

    async fn approvals(&self) -> Result<Vec<Approval>> {
        let mut waiting = self.waiting().await?;
        if let Some(local) = self.laptop().await? {
            waiting.extend(local.approvals().await?);
        }
        Ok(waiting)
    }

    /// The server goes on at once.
    async fn answer(&self, id: &str, answer: Answer) -> Result<Approval> {
        let (prefix, seq) =
            id.split_once('-').map_or((id, None), |(prefix, seq)| (prefix, Some(seq)));
        let asker = self.resolve(prefix).await?;
        if let Some(local) = self.holder(asker).await? {
            return local.answer(id, answer).await;
        }
        let session = self.find(asker).await?;
        let approval = match &session.summary.outcome {
            Some(outboard_core::event::Outcome::Waiting { approval })
                if seq.is_none_or(|seq| seq.parse() == Ok(approval.id.0.seq)) =>
            {
                approval
            }
            _ => {
                return Err(Error::Usage(format!(
                    "no approval waits under {id:?}; `outboard approvals` lists those that do"
                )));
            }
        };
        session::send(&self.client, &session, session::answering(approval.id, answer)).await?;
        Ok(Approval::clone(approval))
    }

    async fn export(&self, id: SessionId, out: Box<dyn Write + Send>) -> Result<()> {
        if_here!(self.export(id, out));
        self.client.download(Request::get(route(&self.find_top(id).await?, "export")), out).await
    }

    async fn replay(&self, source: Recorded, mode: Replay, options: Options) -> Result<Replayed> {
        match source {
            Recorded::Export(_) => Local::new(self.home.clone()).replay(source, mode, options).await,
            Recorded::Session(_) => Err(Error::Usage("`replay ID` does not work against a server; export the session, and replay the file".to_owned())),
        }
    }

    async fn remove(&self, id: SessionId) -> Result<()> {
        if_here!(self.remove(id));
        let target = format!("/v1/sessions/{}", escape(&self.find_top(id).await?.id));
        self.client.json::<serde_json::Value>(Request::new(Method::DELETE, target).once()).await?;
        self.forget(id).await
    }

    async fn gc(&self) -> Result<Reclaimed> {
        self.laptop_for("`gc`").await?.gc().await
    }

    async fn migrate(&self) -> Result<Migrated> {
        Err(Error::Usage(
            "`migrate` does not work against a server; leave out --server and OUTBOARD_URL"
                .to_owned(),
        ))
    }

    async fn caches(&self) -> Result<Vec<CacheInfo>> {
        self.laptop_for("`cache`").await?.caches().await
    }

    async fn clear_caches(&self, project: Option<&Path>) -> Result<Vec<CacheInfo>> {
        self.laptop_for("`cache`").await?.clear_caches(project).await
    }

    async fn prepare_vm(&self, root: &Path, update: bool, options: Options) -> Result<()> {
        self.laptop_for("`vm`").await?.prepare_vm(root, update, options).await
    }

    async fn examine_vm(&self, config: &Config, options: Options) -> Vec<Finding> {
        Local::new(self.home.clone()).examine_vm(config, options).await
    }

    /// It is about this machine, whatever server is named.
    async fn doctor(&self) -> Result<Vec<Finding>> {
        Local::new(self.home.clone()).doctor().await
    }
}
