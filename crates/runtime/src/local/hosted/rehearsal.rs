//! Trying other terms on a recorded session.

use outboard_core::audit::{self, Contrast, Policy};
use outboard_core::event::Body;
use outboard_core::history::state_at;
use outboard_core::{SessionId, event::Event};

use super::{Brief, Member};
use crate::Result;
use crate::error::blocking;
use crate::local::audit::policy;

impl Member {
    /// Of what the session and its sub-agents did themselves, and not of what a fork inherited.
    pub async fn contrast(&self, id: SessionId, brief: Brief) -> Result<Vec<Contrast>> {
        let logs = policy::logs(&self.local, id).await?;
        blocking(move || {
            let events = logs.get(&id).map_or(&[][..], Vec::as_slice);
            let state = state_at(events.iter(), events.last().map(|last| last.id));
            let model = Some(state.context().model.as_str()).filter(|name| !name.is_empty());
            let terms = brief.terms(model, state.terms().mounts.clone(), state.functions())?;
            let policy = Policy { terms, ..policy::policy(&brief.config, model)? };
            let is_child = |first: &Event| {
                matches!(&first.body, Body::Created(origin) if origin.parent == Some(id))
            };
            let is_own = |log: SessionId| {
                log == id || logs.get(&log).and_then(|events| events.first()).is_some_and(is_child)
            };
            let mut found = audit::contrast(&logs, id, &policy);
            found.retain(|it| is_own(it.log_id));
            Ok(found)
        })
        .await
    }
}
