//! Adds what a session has spent to its owner's month, once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use outboard_core::SessionId;
use outboard_core::event::{Body, Event, Outcome, SessionKind};
use outboard_runtime::hosted::{Change, StoreError};
use outboard_runtime::service::{Delta, Filter, Update};

use super::{SessionKey, parse_id, record_id};
use crate::objects::Kind;
use crate::team::quota::Usage;
use crate::team::{Caller, HOST_USER};
use crate::{App, Error, Result, lock};

const BYTES_PER_TOKEN: usize = 4;

/// A user's sessions take turns, since they all write one record.
#[derive(Default)]
pub struct Accounts(Mutex<HashMap<(String, String), Turn>>);

type Turn = Arc<tokio::sync::Mutex<()>>;

impl Accounts {
    /// `total` is all the tokens in the session's history. After a rewind, that is fewer than before.
    pub async fn charge(&self, owner: &Caller, session: &str, total: u64) -> Result<()> {
        let user = (owner.organization.clone(), owner.name.clone());
        let (turn, records) =
            (Arc::clone(lock(&self.0).entry(user).or_default()), owner.member.records());
        // Read after `total`, so no sub-agent is in both.
        let due = total.saturating_add(of_open_sub_agents(owner, parse_id(session)?).await?);
        loop {
            let Some(mut session) = records.get(Kind::Session.name(), session).await? else {
                return Ok(());
            };
            // `advanced` is paid already, and joins the history when the sub-agents report.
            let [charged, advanced] =
                ["charged", "advanced"].map(|key| session.kept[key].as_u64().unwrap_or_default());
            let paid = if total < charged { due } else { charged.saturating_add(advanced) };
            if charged == total && paid >= due {
                return Ok(());
            }
            session.kept["charged"] = total.into();
            session.kept["advanced"] = (paid.max(due) - total).into();
            let _turn = turn.lock().await;
            let mut usage = Usage::of(records, &owner.name).await?;
            usage.tokens = usage.tokens.saturating_add(due.saturating_sub(paid));
            match records.change(vec![Change::Put(session), usage.change()]).await {
                Err(StoreError::RecordMoved) => {}
                written => return Ok(written?),
            }
        }
    }
}

/// The tokens of those that have surely not reported, and may never.
async fn of_open_sub_agents(owner: &Caller, id: SessionId) -> Result<u64> {
    let below =
        Filter { kinds: vec![SessionKind::SubAgent], parent: Some(id), ..Filter::default() };
    let all = owner.member.store().sessions(&below).await?.into_iter().map(|row| row.summary);
    let open = all.filter(|agent| {
        matches!(agent.outcome, None | Some(Outcome::Waiting { .. } | Outcome::BudgetSpent { .. }))
    });
    Ok(open.map(|agent| agent.usage.total()).sum())
}

/// A provider bills a request that an interrupt cuts short, but never sends its count. This
/// charges an estimate.
pub struct Meter {
    app: Arc<App>,
    key: SessionKey,
    /// Who is asking the model, and how many bytes of the answer have come.
    asking: Mutex<Option<(SessionId, usize)>>,
}

impl Meter {
    pub fn new(app: &Arc<App>, key: &SessionKey) -> Meter {
        Meter { app: Arc::clone(app), key: key.clone(), asking: Mutex::default() }
    }

    pub fn see(&self, update: &Update) {
        let mut asking = lock(&self.asking);
        match (update, &mut *asking) {
            (Update::Asking(id), asking) => *asking = Some((*id, 0)),
            (Update::Streamed(_, Delta::Text(text) | Delta::Thinking(text)), Some((_, bytes))) => {
                *bytes += text.len();
            }
            (Update::Logged(entry), asking) => match entry.event.body {
                Body::Stopped(Outcome::Interrupted) => {
                    if let Some(request) = asking.take() {
                        tokio::spawn(charge_cut(Arc::clone(&self.app), self.key.clone(), request));
                    }
                }
                Body::Turn(_) | Body::Compacted { .. } | Body::Stopped(_) => *asking = None,
                _ => {}
            },
            _ => {}
        }
    }
}

async fn charge_cut(app: Arc<App>, key: SessionKey, (asker, answered): (SessionId, usize)) {
    let charged = async {
        let (tenant, id) = (app.host.member(&key.organization, HOST_USER)?, record_id(key.session));
        let Some(session) = tenant.records().get(Kind::Session.name(), &id).await? else {
            return Ok::<_, Error>(());
        };
        let tokens = prompt_tokens(&tenant.store().history(asker).await?) + estimate(answered);
        match Caller::named(&app, &key.organization, &session.owner).await? {
            Some(owner) => owner.spend(tokens).await,
            None => Ok(()),
        }
    };
    if let Err(error) = charged.await {
        (app.settings.log)(&format!("an interrupted request was not counted: {}", error.message));
    }
}

fn estimate(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// The provider's last count, and an estimate of the text that came after it.
fn prompt_tokens(history: &[Event]) -> u64 {
    history.iter().fold(0, |tokens, event| match &event.body {
        Body::Turn(reply) => reply.usage.total(),
        Body::Compacted { summary, .. } => estimate(summary.len()),
        Body::Context(context) => tokens + estimate(context.system.len()),
        Body::Message { text } | Body::Notice { text } => tokens + estimate(text.len()),
        Body::Finished { result, .. } => tokens + estimate(result.text().len()),
        _ => tokens,
    })
}
