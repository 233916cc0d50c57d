//! A page of a session's past: the newest, one beside another, or the one around a step.

use outboard_core::EventId;
use outboard_protocol::console::Timeline;
use outboard_runtime::hosted::Milestone;
use serde_json::{Value, json};

use super::past::{Past, Placed};
use crate::call::Call;
use crate::{Error, Result, paging};

pub const SELECTORS: &[&str] = &["before", "after", "step", "seq"];
const USUAL_LIMIT: usize = 200;
/// A page also ends with the entry that takes it past this size.
const PAGE_BYTES: usize = 2 << 20;

pub fn position(Milestone { event, steps }: Milestone) -> String {
    format!("{steps}-{}-{}", event.session, event.seq)
}

pub fn place(position: &str) -> Option<Milestone> {
    let (steps, (session, seq)) =
        position.split_once('-').and_then(|(steps, rest)| Some((steps, rest.split_once('-')?)))?;
    let event = EventId { session: session.parse().ok()?, seq: seq.parse().ok()? };
    Some(Milestone { event, steps: steps.parse().ok()? })
}

pub async fn page(call: &Call) -> Result<Value> {
    if SELECTORS.iter().filter_map(|name| call.query(name)).count() > 1 {
        return Err(Error::invalid("give only one of before, after, step and seq"));
    }
    let limit = paging::limit(call, USUAL_LIMIT)?;
    let past = Past::of(call.caller.member.store(), super::subject(call).await?).await?;
    let given = |name| {
        let wrong = || Error::invalid(format!("{name} is not a position that a page gave"));
        call.query(name).map(|text| place(text).ok_or_else(wrong)).transpose()
    };
    let gone = || {
        Error::conflict("that event is not in the session's past; a rewind may have left it behind")
    };
    let margins = (limit / 2, limit / 2);
    // The entries, the index that the page grows from, and whether to older and to newer ones.
    let (placed, origin, ways) = if let Some(place) = given("before")? {
        let (placed, index) = past.around_place(place, (limit, 0)).await?.ok_or_else(gone)?;
        (placed, index, (true, false))
    } else if let Some(place) = given("after")? {
        let (placed, index) = past.around_place(place, (0, limit)).await?.ok_or_else(gone)?;
        (placed, index + 1, (false, true))
    } else if let Some(seq) = call.parsed("seq")? {
        let (placed, index) = past.around_seq(seq, margins).await?.ok_or_else(gone)?;
        (placed, index, (true, true))
    } else {
        match call.parsed("step")? {
            Some(0) => (past.oldest(limit).await?, 0, (false, true)),
            Some(step) => {
                let (placed, index) = past.around_step(step, margins).await?;
                (placed, index, (true, true))
            }
            None => {
                let placed = past.newest(limit).await?;
                let end = placed.len();
                (placed, end, (true, false))
            }
        }
    };
    let placed = cut(placed, origin, ways, limit);
    let before = placed.first().filter(|first| !first.is_first());
    let after = placed.last().filter(|last| last.entry.event.id != past.head);
    let [before, after] = [before, after].map(|end| end.map(|it| position(it.place())));
    let data = placed.into_iter().map(|it| it.entry).collect();
    Ok(json!(Timeline { data, before, after, head: past.head, steps: past.summary.steps }))
}

/// Takes entries on both sides of `origin` in turn, beginning with the one at it.
fn cut(
    mut placed: Vec<Placed>,
    origin: usize,
    (to_older, to_newer): (bool, bool),
    limit: usize,
) -> Vec<Placed> {
    let (mut start, mut end, mut bytes) = (origin, origin, 0);
    while end - start < limit && bytes <= PAGE_BYTES {
        let (has_older, has_newer) = (to_older && start > 0, to_newer && end < placed.len());
        let taken = if has_newer && (!has_older || end - origin <= origin - start) {
            end += 1;
            end - 1
        } else if has_older {
            start -= 1;
            start
        } else {
            break;
        };
        bytes += serde_json::to_vec(&placed[taken].entry).map_or(0, |json| json.len());
    }
    placed.drain(start..end).collect()
}
