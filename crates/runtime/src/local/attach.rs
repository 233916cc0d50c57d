//! Attaching to a session: through its owner's door, or by becoming its owner.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use outboard_core::SessionId;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Local, machine, person, session};
use crate::attach::{Attach, Attachment, Console, Left, Purpose, Stream, Visit};
use crate::service::{Options, Session, Update};
use crate::{Error, Result};

/// How long an owner on this machine may be starting or ending, and so have no door.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(25);

struct LocalAttachment {
    visit: Visit,
    keeper: Option<Keeper>,
}

/// Looks after a session that was taken only to be attached to.
struct Keeper {
    task: JoinHandle<Result<()>>,
    /// From then on, it keeps the session only while somebody is attached.
    needed: DropGuard,
    /// And from then on, for nobody.
    patient: DropGuard,
}

#[async_trait]
impl Attach for Local {
    async fn attach(
        &self,
        id: SessionId,
        purpose: Purpose,
        options: Options,
    ) -> Result<Box<dyn Attachment>> {
        let (doors, began) = (self.doors(), Instant::now());
        let knock = || Visit::begin(&doors, id, person(), purpose.clone());
        loop {
            let unreachable = match knock().await {
                Ok(visit) => {
                    let visit = visit?;
                    warn_of_unused_flags(&options);
                    return Ok(Box::new(LocalAttachment { visit, keeper: None }));
                }
                Err(error) => error,
            };
            let owner = match session::visit(self, id, options.clone()).await {
                Ok(session) => {
                    let keeper = Keeper::start(Box::new(session));
                    let failure = match knock().await {
                        Ok(Ok(visit)) => {
                            return Ok(Box::new(LocalAttachment { visit, keeper: Some(keeper) }));
                        }
                        Ok(Err(refusal)) => refusal,
                        Err(error) => {
                            Error::Failed(format!("cannot connect in {}: {error}", doors.display()))
                        }
                    };
                    return keeper.end(&CancellationToken::new()).await.and(Err(failure));
                }
                Err(Error::Store(outboard_store::Error::Owned { owner })) => owner,
                Err(error) => return Err(error),
            };
            let is_here = owner.contains(&format!("@{} (", machine()));
            if !is_here
                || unreachable.kind() == ErrorKind::PermissionDenied
                || began.elapsed() > PATIENCE
            {
                return Err(Error::Failed(format!(
                    "the session is in use by {owner}, which cannot be reached ({unreachable}); \
                     attach as the same user on the same machine, or wait for it to end"
                )));
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// Only through the door of an owner. The outer error says that none answered.
pub(super) async fn join(
    local: &Local,
    id: SessionId,
    by: String,
    purpose: Purpose,
) -> std::io::Result<Result<Box<dyn Attachment>>> {
    let visit = Visit::begin(&local.doors(), id, by, purpose).await?;
    Ok(visit.map(|visit| Box::new(LocalAttachment { visit, keeper: None }) as Box<dyn Attachment>))
}

fn warn_of_unused_flags(Options { flags, observer, .. }: &Options) {
    if flags.config.is_some() || flags.sandbox.is_some() || !flags.allow_hosts.is_empty() {
        observer(Update::Warning(
            "another process runs this sandbox, so --config, --sandbox and --allow-host change nothing",
        ));
    }
}

impl Keeper {
    fn start(mut session: Box<dyn Session>) -> Keeper {
        let (unneeded, impatient) = (CancellationToken::new(), CancellationToken::new());
        let (needed, patient) = (unneeded.clone().drop_guard(), impatient.clone().drop_guard());
        let task = tokio::spawn(async move {
            let kept = match session.wait(&unneeded).await {
                Ok(()) => session.linger(&impatient).await,
                failed => failed,
            };
            kept.and(session.close().await)
        });
        Keeper { task, needed, patient }
    }

    async fn end(self, interrupt: &CancellationToken) -> Result<()> {
        let Keeper { mut task, needed, patient } = self;
        drop(needed);
        let ended = match interrupt.run_until_cancelled(&mut task).await {
            Some(ended) => ended,
            None => {
                drop(patient);
                task.await
            }
        };
        ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

#[async_trait]
impl Attachment for LocalAttachment {
    async fn stay(&self, console: Option<Console>, leave: &CancellationToken) -> Result<Left> {
        self.visit.stay(console, leave).await
    }

    async fn connect(&self, port: u16) -> Result<Box<dyn Stream>> {
        Ok(Box::new(self.visit.open(port).await?))
    }

    async fn screen(&self) -> Result<Box<dyn Stream>> {
        self.connect(0).await
    }

    async fn close(self: Box<Self>, interrupt: &CancellationToken) -> Result<()> {
        let LocalAttachment { visit, keeper } = *self;
        drop(visit);
        match keeper {
            Some(keeper) => keeper.end(interrupt).await,
            None => Ok(()),
        }
    }
}
