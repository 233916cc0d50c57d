//! The audit trail. An admin reads the organisation's; anybody else, what their own sessions did,
//! or one session that they may see.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use outboard_core::SessionId;
use outboard_protocol::Page;
use outboard_protocol::sessions::Verify;
use outboard_runtime::audit::{Line, Query};
use serde_json::{Value, json};

use super::{PAGE_BYTES, visible};
use crate::call::{Call, parse};
use crate::{Error, Result, paging};

pub const FILTERS: &[&str] =
    &["session", "since", "until", "tool", "host", "kind", "denied", "who", "order"];
/// The first stretch of time that a page of the newest lines looks at. Each next one is longer.
const FIRST_STRETCH_MS: i64 = 60_000;

/// A removed session has no record left, so only an admin can name it.
async fn named(call: &Call, prefix: &str) -> Result<SessionId> {
    let (service, prefix) = (call.caller.member.service(), prefix.trim_start_matches("sesn_"));
    if call.caller.is_admin() {
        return Ok(service.resolve_recorded(prefix).await?);
    }
    let found = match prefix.parse() {
        Ok(id) => visible(call, id).await?,
        Err(_) => None,
    };
    found.map(|(_, row)| row.id).ok_or_else(|| Error::missing("session", prefix))
}

pub async fn list(call: &Call) -> Result<Value> {
    let session = match call.query("session") {
        Some(prefix) => Some(named(call, prefix).await?),
        None => None,
    };
    let lists = json!({ "tools": call.all("tool"), "hosts": call.all("host"), "kinds": call.all("kind"), "who": call.all("who") });
    let (since, until, denied) =
        (call.parsed("since")?, call.parsed("until")?, call.parsed("denied")?.unwrap_or(false));
    let query = Query { session, since, until, denied, ..parse(lists)? };
    let (limit, sees_all) = (super::limit(call)?, session.is_some() || call.caller.is_admin());
    if paging::is_descending(call, false)? {
        return newest(call, query, limit, sees_all).await;
    }

    // A page begins after so many lines from a time on. One session's are not strictly by time.
    let (mut since, mut count) = paging::place::<(Option<i64>, u64)>(call)?.unwrap_or((since, 0));
    let query = Query { since, ..query };
    let (mut to_skip, mut bytes, mut page) = (count, 0, Page { data: Vec::new(), next_page: None });
    let mut take = |line: Line| {
        if !sees_all && line.principal != call.caller.name {
            return ControlFlow::Continue(());
        }
        if to_skip > 0 {
            to_skip -= 1;
            return ControlFlow::Continue(());
        }
        if page.data.len() == limit || bytes > PAGE_BYTES {
            page.next_page = Some(paging::cursor((since, count)));
            return ControlFlow::Break(());
        }
        if session.is_none() && since < Some(line.at) {
            (since, count) = (Some(line.at), 0);
        }
        count += 1;
        bytes += json!(line).to_string().len();
        page.data.push(line);
        ControlFlow::Continue(())
    };
    call.caller.member.service().audit(&query, &mut take).await?;
    Ok(json!(page))
}

/// The trail is read only forwards, so this takes ever earlier stretches of it, and keeps their ends.
async fn newest(call: &Call, query: Query, limit: usize, sees_all: bool) -> Result<Value> {
    // A page begins after so many lines back from a time.
    let first = (query.until.unwrap_or(crate::objects::now() / 1000 + 1), 0);
    let (mut until, mut count) = paging::place::<(i64, u32)>(call)?.unwrap_or(first);
    let (earliest, wanted) = (query.since.unwrap_or(0).max(0), count as usize + limit + 1);
    // One session's lines are read whole in any case.
    let mut length = if query.session.is_some() { i64::MAX } else { FIRST_STRETCH_MS };
    let (mut lines, mut end) = (Vec::new(), until);
    while lines.len() < wanted && end > earliest {
        let (start, mut last) = ((end - length).max(earliest), VecDeque::new());
        let mut take = |line: Line| {
            last.extend((sees_all || line.principal == call.caller.name).then_some(line));
            if last.len() > wanted {
                last.pop_front();
            }
            ControlFlow::Continue(())
        };
        let stretch = Query { since: Some(start), until: Some(end), ..query.clone() };
        call.caller.member.service().audit(&stretch, &mut take).await?;
        lines.extend(last.into_iter().rev());
        (end, length) = (start, length.saturating_mul(4));
    }
    let (mut bytes, mut page) = (0, Page { data: Vec::new(), next_page: None });
    for line in lines.into_iter().skip(count as usize) {
        if page.data.len() == limit || bytes > PAGE_BYTES {
            page.next_page = Some(paging::cursor((until, count)));
            break;
        }
        if query.session.is_none() && line.at + 1 < until {
            (until, count) = (line.at + 1, 0);
        }
        count += 1;
        bytes += json!(line).to_string().len();
        page.data.push(line);
    }
    Ok(json!(page))
}

pub async fn verify(call: &Call) -> Result<Value> {
    let Verify { session, head } = call.json()?;
    Ok(json!(call.caller.member.service().verify(session, head).await?))
}
