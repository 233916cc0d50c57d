//! The audit trail as a stream: events and tombstones, merged by time.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::ControlFlow;

use outboard_core::conversation::Call;
use outboard_core::event::{Body, Event};
use outboard_core::{EventId, SessionId};
use outboard_store::audit::{self as log, AuditLog, Reader, Tombstone};

use crate::Result;
use crate::audit::{Kind, Line, Query};

/// How many sessions' open calls are remembered. Those of others are read again when needed.
const MAX_REMEMBERED: usize = 1024;

pub async fn read(
    log: &dyn AuditLog,
    query: &Query,
    take: &mut (dyn FnMut(Line) -> ControlFlow<()> + Send),
) -> Result<()> {
    let sessions = match query.session {
        Some(session) => Some(log::with_sub_agents(log, session).await?),
        None => None,
    };
    let since = query.since.unwrap_or(i64::MIN);
    let mut reader = match &sessions {
        Some(sessions) => Reader::of(log, sessions, since),
        None => Reader::all(log, since),
    };
    let mut offer = |line: Line| query.admits(&line) && take(line).is_break();
    let mut graves = Graves { log, next_page: Some(0), page: VecDeque::new() };
    let mut calls = Calls { log, by_session: HashMap::new() };
    loop {
        // Only the whole log is in strict order of time, so only there can reading end early.
        let is_due = |at| sessions.is_some() || query.until.is_none_or(|until| at < until);
        let record = reader.next().await?.filter(|record| is_due(record.event.at));
        while let Some(stone) = graves.before(record.as_ref().map(|r| r.event.at)).await? {
            if sessions.as_ref().is_none_or(|ids| ids.contains(&stone.session))
                && offer(epitaph(stone))
            {
                return Ok(());
            }
        }
        let Some(record) = record else { return Ok(()) };
        let call = calls.about(&record.event).await?;
        if let Some(line) = Line::of(&record.event, &record.principal, call)
            && offer(Line { redacted: record.redacted, ..line })
        {
            return Ok(());
        }
    }
}

fn epitaph(Tombstone { session, principal, cause, removed, events }: Tombstone) -> Line {
    let action = if removed { "removed" } else { "redacted" };
    let line = Line::new(cause.at, session, &principal, Kind::Tombstone, action);
    Line { who: cause.by, ..line }.saying(format!("{} (events: {events})", cause.reason))
}

struct Graves<'a> {
    log: &'a dyn AuditLog,
    next_page: Option<u64>,
    page: VecDeque<Tombstone>,
}

impl Graves<'_> {
    async fn before(&mut self, at: Option<i64>) -> Result<Option<Tombstone>> {
        while let Some(from) = self.next_page.filter(|_| self.page.is_empty()) {
            let (stones, next) = log::tombstones(self.log, from).await?.unzip();
            (self.page, self.next_page) = (stones.unwrap_or_default().into(), next);
        }
        Ok(self.page.pop_front_if(|stone| at.is_none_or(|at| stone.cause.at < at)))
    }
}

/// Events name a call by its id, and only the turn that made it holds the rest.
struct Calls<'a> {
    log: &'a dyn AuditLog,
    by_session: HashMap<SessionId, Open>,
}

#[derive(Default)]
struct Open {
    calls: HashMap<String, Call>,
    running: Vec<String>,
}

fn made_by(body: &Body) -> Option<HashMap<String, Call>> {
    let keyed = |call: &Call| (call.id.clone(), call.clone());
    match body {
        Body::Turn(reply) => Some(reply.calls().map(keyed).collect()),
        Body::Awaited { calls, .. } => Some(calls.iter().map(keyed).collect()),
        Body::Requested { call, .. } => Some([keyed(call)].into()),
        _ => None,
    }
}

impl Calls<'_> {
    async fn about(&mut self, event: &Event) -> Result<Option<&Call>> {
        if self.by_session.len() > MAX_REMEMBERED {
            self.by_session.clear();
        }
        if matches!(event.body, Body::Stopped(_) | Body::Rewound { .. } | Body::Resumed { .. }) {
            self.by_session.remove(&event.id.session);
            return Ok(None);
        }
        let open = self.by_session.entry(event.id.session).or_default();
        if let Some(calls) = made_by(&event.body) {
            *open = Open { calls, running: Vec::new() };
        }
        let id = match &event.body {
            Body::Started { call, .. } => {
                open.running.retain(|id| id != call);
                open.running.push(call.clone());
                call.clone()
            }
            Body::Finished { call, .. } => {
                open.running.retain(|id| id != call);
                call.clone()
            }
            Body::ApprovalAsked { call, .. } => call.clone(),
            Body::ApprovalAnswered { approval, .. } => {
                match log::record(self.log, approval.0).await?.map(|asked| asked.event.body) {
                    Some(Body::ApprovalAsked { call, .. }) => call,
                    _ => return Ok(None),
                }
            }
            Body::Connected { .. } | Body::ConnectionRefused { .. } | Body::HostAnswered { .. } => {
                let [only] = &open.running[..] else { return Ok(None) };
                only.clone()
            }
            _ => return Ok(None),
        };
        if !open.calls.contains_key(&id) {
            open.calls = look_back(self.log, event.parent, &id).await?;
        }
        Ok(open.calls.get(&id))
    }
}

/// The calls made together with this one, before the place where reading began.
async fn look_back(
    log: &dyn AuditLog,
    mut at: Option<EventId>,
    call: &str,
) -> Result<HashMap<String, Call>> {
    // These rows are not verified, so their parents might form a loop.
    let mut seen = HashSet::new();
    while let Some(id) = at.filter(|id| seen.insert(*id)) {
        let Some(earlier) = log::record(log, id).await?.map(|record| record.event) else { break };
        if let Some(calls) = made_by(&earlier.body).filter(|calls| calls.contains_key(call)) {
            return Ok(calls);
        }
        at = earlier.parent;
    }
    Ok(HashMap::new())
}
