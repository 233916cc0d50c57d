//! A session's own log, as a list and as a stream.

use std::sync::Arc;

use futures_util::stream;
use outboard_core::event::{Body, Event};
use outboard_core::history::{Describer, Entry};
use outboard_core::{EventId, SessionId};
use outboard_protocol::sessions::News;
use outboard_runtime::hosted::Member;
use serde_json::{Value, json};

use super::past::{Past, Placed, mentioned};
use super::{PING, WHOLE_LOGS, blocking, frame, timeline};
use crate::call::{Call, Reply};
use crate::work::{self, Follower, Heard};
use crate::{Error, Result, paging};

/// Does `work`, off the async threads, on what led to the session's present and on what rewinds
/// left behind.
async fn with_log<T: Send + 'static>(
    member: &Member,
    id: SessionId,
    work: impl FnOnce(Vec<Event>) -> T + Send + 'static,
) -> Result<T> {
    let _place = WHOLE_LOGS.acquire().await.map_err(Error::internal)?;
    let mut log = member.store().history(id).await?;
    let own = log.iter().filter(|event| event.id.session == id).count() as u64;
    if log.last().is_some_and(|last| last.id.seq + 1 != own) {
        log.retain(|event| event.id.session != id);
        log.extend(member.store().events(id).await?);
    }
    blocking(move || work(log)).await
}

pub async fn list(call: &Call) -> Result<Value> {
    let (limit, id) = (super::limit(call)?, super::subject(call).await?);
    if call.parsed("abandoned")?.unwrap_or(false) {
        return list_all(call, id, limit).await;
    }
    let past = Past::of(call.caller.member.store(), id).await?;
    let _place = WHOLE_LOGS.acquire().await.map_err(Error::internal)?;
    let placed = match paging::place::<String>(call)? {
        None => past.oldest(limit).await?,
        Some(last) => {
            let last = timeline::place(&last).ok_or_else(paging::bad_cursor)?;
            let found = past.around_place(last, (0, limit)).await?;
            let (mut placed, index) = found.ok_or_else(paging::bad_cursor)?;
            placed.split_off(index + 1)
        }
    };
    blocking(move || {
        let position = |it: &Placed| timeline::position(it.place());
        let rest = placed.last().filter(|last| last.entry.event.id != past.head).map(position);
        let mut page = super::page(limit, placed, position);
        if page["next_page"].is_null() {
            page["next_page"] = rest.map(paging::cursor).into();
        }
        page
    })
    .await
}

async fn list_all(call: &Call, id: SessionId, limit: usize) -> Result<Value> {
    let after = paging::place::<EventId>(call)?;
    let page = move |log: Vec<Event>| {
        let found = after.map(|last| log.iter().position(|event| event.id == last));
        let start = found.map_or(Some(0), |at| Some(at? + 1)).ok_or_else(paging::bad_cursor)?;
        let mut describer = Describer::default();
        let entries = (start..log.len()).map(|at| {
            if log[at].parent != describer.head() {
                describer = Describer::at(&log[..at], log[at].parent);
            }
            describer.describe(log[at].clone())
        });
        Ok(super::page(limit, entries, |entry: &Entry| entry.event.id))
    };
    with_log(&call.caller.member, id, page).await?
}

/// An event's id is its `seq`, so a reconnection misses none and repeats none.
pub async fn follow(call: &Call) -> Result<Reply> {
    let last = call
        .header("last-event-id")
        .or(call.query("after"))
        .map(str::trim)
        .filter(|it| !it.is_empty());
    let last = last.map(str::parse::<u32>).transpose();
    let last = last.map_err(|_| {
        Error::invalid("Last-Event-ID, or `after`, must be the id of an event of this stream")
    })?;
    let follower = Follower::new(
        &call.app,
        &call.caller,
        call.record(),
        last.map_or(0, |last| u64::from(last) + 1),
    )?;
    let reader = Reader {
        follower,
        member: Arc::clone(&call.caller.member),
        describer: Describer::default(),
    };
    let log = call.app.settings.log;
    Ok(super::events(stream::unfold(reader, move |mut reader| async move {
        let next = reader
            .next()
            .await
            .inspect_err(|error| log(&format!("a stream of a log has ended: {}", error.message)));
        Some((next.ok()??, reader))
    })))
}

struct Reader {
    follower: Follower,
    member: Arc<Member>,
    describer: Describer,
}

impl Reader {
    async fn next(&mut self) -> Result<Option<String>> {
        let news = match self.follower.next().await? {
            None => return Ok(None),
            Some(Heard::Quiet) => return Ok(Some(PING.to_owned())),
            Some(Heard::Event(event)) => return self.logged(*event).await.map(Some),
            Some(Heard::News(news)) => news,
        };
        Ok(Some(match &*news {
            work::News::Logged(entry) => frame("agent_entry", entry),
            work::News::Asking(session) => frame("news", &News::Asking { session: *session }),
            work::News::Streamed(session, delta) => {
                frame("news", &News::streamed(*session, delta.clone()))
            }
            work::News::Warning(text) => frame("news", &News::Warning { text: text.clone() }),
            work::News::Frozen => frame("sandbox", &json!({ "state": "frozen" })),
            work::News::Thawed => frame("sandbox", &json!({ "state": "thawed" })),
            work::News::Preparing(text) => {
                frame("sandbox", &json!({ "state": "preparing", "text": text }))
            }
            _ => PING.to_owned(),
        }))
    }

    async fn logged(&mut self, event: Event) -> Result<String> {
        let follows = event.parent == self.describer.head();
        if !follows || mentioned(&event.body).is_some_and(|call| !self.describer.knows(call)) {
            let steps = match event.body {
                Body::Forked { step, .. } | Body::Rewound { step } => Some(step),
                _ => follows.then(|| self.describer.steps()),
            };
            self.describer = describer_for(&self.member, &event, steps).await?;
        }
        let seq = event.id.seq;
        Ok(format!("id: {seq}\n{}", frame("entry", &self.describer.describe(event))))
    }
}

/// `steps` were done before the event, if that is known.
async fn describer_for(member: &Member, event: &Event, steps: Option<u64>) -> Result<Describer> {
    let (session, parent) = (event.id.session, event.parent);
    let past = Past::of(member.store(), session).await?;
    let steps = match (steps, parent) {
        (None, Some(parent)) => {
            let found = past.around_seq(parent.seq, (0, 0)).await?;
            found.map(|(placed, index)| placed[index].steps)
        }
        _ => steps,
    };
    match steps {
        Some(steps) => past.describer_for(event, steps).await,
        // A rewind has left it behind, where there are no milestones.
        None => with_log(member, session, move |log| Describer::at(&log, parent)).await,
    }
}
