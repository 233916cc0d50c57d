//! The sessions that share a beginning.

use std::collections::{HashSet, VecDeque};

use outboard_core::EventId;
use outboard_core::event::Body;
use outboard_protocol::Page;
use outboard_protocol::console::Relative;
use outboard_runtime::hosted::StoreError;
use serde_json::{Value, json};

use super::sessions::present;
use super::visible;
use crate::call::Call;
use crate::{Result, work};

/// The nearest, whether or not the caller may see them.
const MAX_RELATIVES: usize = 200;

pub async fn list(call: &Call) -> Result<Value> {
    let (store, own) = (call.caller.member.store(), work::log_id(call.record())?);
    let (mut seen, mut waiting, mut data) = (HashSet::new(), VecDeque::from([own]), Vec::new());
    while let Some(session) = waiting.pop_front().filter(|_| seen.len() < MAX_RELATIVES) {
        if !seen.insert(session) {
            continue;
        }
        let start = EventId { session, seq: 0 };
        let first = match store.stretch(start, 1).await {
            // One that was removed still links its forks, for as long as they keep its events.
            Err(StoreError::NotFound(_)) => store.chain(start, 1).await.unwrap_or_default().pop(),
            events => events?.pop(),
        };
        let (from, step) = match first.as_ref().map(|event| &event.body) {
            Some(Body::Forked { from, step }) => (Some(*from), Some(*step)),
            _ => (None, None),
        };
        waiting.extend(from.into_iter().chain(first.and_then(|it| Some(it.parent?.session))));
        waiting.extend(store.offshoots(session, MAX_RELATIVES as u64).await?);
        if let Some((record, row)) = visible(call, session).await? {
            data.push(Relative { session: present(call, &record, row).await?, from, step });
        }
    }
    data.sort_by_key(|it| (it.session.created_at, it.session.log_id));
    Ok(json!(Page { data, next_page: None }))
}
