//! Working in a session that this process owns. `session` begins one, or takes one over.

use std::sync::Arc;

use async_trait::async_trait;
use outboard_core::SessionId;
use outboard_core::conversation::{Call, CallResult};
use outboard_core::event::{Body, Context, Outcome, SessionKind, Summary};
use outboard_core::function::Functions;
use tokio_util::sync::CancellationToken;

use super::approvals;
use crate::attach::{Door, Ear};
use crate::driver::Driver;
use crate::guest::GuestSandbox;
use crate::ports::Sandbox;
use crate::service::{Answer, ApprovalId, Session, Update};
use crate::{Error, Result, skills};

/// The longest message. Anything larger belongs in a file.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub struct LocalSession {
    /// First, so that it is gone before the lease is. A session works without one.
    pub(super) door: std::io::Result<Door>,
    pub(super) driver: Driver,
    pub(super) sandbox: Arc<GuestSandbox>,
}

#[async_trait]
impl Session for LocalSession {
    fn id(&self) -> SessionId {
        self.driver.journal.id()
    }

    fn summary(&self) -> Summary {
        self.driver.journal.state().summary()
    }

    fn last_answer(&self) -> String {
        self.driver.journal.state().last_answer().to_owned()
    }

    async fn turn(
        &mut self,
        message: Option<&str>,
        interrupt: &CancellationToken,
    ) -> Result<Outcome> {
        if let Some(text) = message {
            if self.driver.journal.state().origin().kind == SessionKind::Tools {
                let id = self.id().short();
                return Err(Error::Usage(format!("session {id} has no model to read a message")));
            }
            if text.trim().is_empty() || text.len() > MAX_MESSAGE_BYTES {
                let most = MAX_MESSAGE_BYTES >> 20;
                return Err(Error::Usage(format!(
                    "a message must hold some text, and at most {most} MiB"
                )));
            }
            let skill = skills::typed_call(&mut self.driver.journal, text).await?;
            self.driver.journal.record(Body::Message { text: text.to_owned() });
            skill.into_iter().for_each(|call| {
                self.driver.journal.record(Body::Requested { call, setting: None })
            });
        }
        self.driver.run(interrupt).await
    }

    fn context(&self) -> Arc<Context> {
        Arc::clone(self.driver.journal.state().context())
    }

    fn functions(&self) -> Functions {
        self.driver.journal.state().functions().clone()
    }

    async fn call(
        &mut self,
        name: &str,
        input: serde_json::Value,
        interrupt: &CancellationToken,
    ) -> Result<Outcome> {
        // A caller who goes on to something else has given the script up.
        if self.driver.journal.state().outcome() == Some(&Outcome::Interrupted) {
            self.driver.drop_script();
        }
        let (state, id) = (self.driver.journal.state(), self.id().short());
        if state.origin().kind != SessionKind::Tools {
            return Err(Error::Usage(format!("session {id} has an agent, which makes its calls")));
        }
        if let Some(open) = state.open_calls().next() {
            let name = &open.call.name;
            return Err(Error::Usage(format!("session {id} has yet to finish a call of {name}")));
        }
        let id = format!("call_{}", state.head().map_or(0, |head| head.seq + 1));
        let call = Call { id, name: name.to_owned(), input };
        self.driver.journal.record(Body::Requested { call, setting: None });
        self.driver.run(interrupt).await
    }

    fn last_result(&self) -> Option<CallResult> {
        let state = self.driver.journal.state();
        state.requested_result().filter(|_| state.open_calls().next().is_none()).cloned()
    }

    async fn answer(&mut self, approval: ApprovalId, answer: Answer) -> Result<()> {
        let journal = &mut self.driver.journal;
        match approval.0.session {
            own if own == journal.id() => approvals::record(journal, approval, answer).await?,
            child => {
                approvals::record(&mut journal.open_beside(child).await?, approval, answer).await?
            }
        };
        Ok(())
    }

    fn ear(&self) -> Option<Ear> {
        self.door.as_ref().ok()?.ear()
    }

    async fn wait(&mut self, until: &CancellationToken) -> Result<()> {
        self.driver.wait(until).await
    }

    async fn linger(&mut self, interrupt: &CancellationToken) -> Result<()> {
        if *self.driver.seat().people().borrow() == 0 || interrupt.is_cancelled() {
            return Ok(());
        }
        (self.driver.journal.observer())(Update::Warning(
            "a shell, forward or desktop is still attached, so the sandbox stays until that ends; \
             Ctrl-C ends it now",
        ));
        self.driver.wait_for_people(interrupt).await
    }

    async fn close(mut self: Box<Self>) -> Result<()> {
        let mut seen_out = Ok(());
        if let Ok(mut door) = self.door {
            door.shut();
            if !self.driver.journal.is_broken() {
                seen_out = self.driver.wait_for_people(&CancellationToken::new()).await;
            }
            self.driver.seat().close_to_people();
            door.emptied().await;
        }
        self.driver.close().await.and(seen_out)?;
        // A session that never needed a sandbox still holds the copy that its snapshot made.
        self.sandbox.stop(true).await
    }
}
