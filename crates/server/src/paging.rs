//! `limit`, `page` and the filters that lists share.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use outboard_runtime::hosted::{Query, Record, Records};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::call::Call;
use crate::{Error, Result};

pub const USUAL_LIMIT: usize = 20;
const MAX_LIMIT: usize = 1000;

pub fn limit(call: &Call, usual: usize) -> Result<usize> {
    limit_up_to(call, usual, MAX_LIMIT)
}

pub fn limit_up_to(call: &Call, usual: usize, most: usize) -> Result<usize> {
    match call.parsed("limit")?.unwrap_or(usual) {
        limit if (1..=most).contains(&limit) => Ok(limit),
        _ => Err(Error::invalid(format!("limit must be from 1 to {most}"))),
    }
}

pub fn cursor(place: impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(json!(place).to_string())
}

pub fn bad_cursor() -> Error {
    Error::invalid("page is not a next_page of this list")
}

/// Where the page before ended.
pub fn place<T: DeserializeOwned>(call: &Call) -> Result<Option<T>> {
    let read = |text| serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok();
    let given = call.query("page").filter(|text| !text.is_empty());
    given.map(|text| read(text).ok_or_else(bad_cursor)).transpose()
}

pub fn is_descending(call: &Call, usual: bool) -> Result<bool> {
    Ok(call.choice("order", &["asc", "desc"])?.map_or(usual, |order| order == "desc"))
}

/// The bounds on `created_at`, inclusive and in microseconds.
pub fn period(call: &Call) -> Result<(Option<i64>, Option<i64>)> {
    let bound = |name, shift: i64| {
        call.parsed::<jiff::Timestamp>(name)
            .map(|time| time.map(|time| time.as_microsecond() + shift))
    };
    let since = bound("created_at[gte]", 0)?.max(bound("created_at[gt]", 1)?);
    let until = bound("created_at[lte]", 0)?.into_iter().chain(bound("created_at[lt]", -1)?).min();
    Ok((since, until))
}

/// With the call's filters and place, and newest first unless the call says otherwise.
pub fn query(call: &Call, query: Query) -> Result<Query> {
    let (since, until) = period(call)?;
    let after = query.after.clone().or(place::<(i64, String)>(call)?);
    if after.as_ref().is_some_and(|(_, id)| id.contains('\0')) {
        return Err(bad_cursor());
    }
    Ok(Query {
        with_archived: call.parsed("include_archived")?.unwrap_or(query.with_archived),
        newest_first: is_descending(call, true)?,
        after,
        since,
        until,
        ..query
    })
}

/// One page, and the cursor of the next.
pub async fn records(
    call: &Call,
    records: &dyn Records,
    of: Query,
) -> Result<(Vec<Record>, Option<String>)> {
    let limit = limit(call, USUAL_LIMIT)?;
    let mut found = records.list(Query { limit: Some(limit + 1), ..query(call, of)? }).await?;
    let next = cut(&mut found, limit, |last| cursor((last.created, &last.id)));
    Ok((found, next))
}

/// Keeps `limit` items, and returns the cursor of the last if there were more.
pub fn cut<T>(items: &mut Vec<T>, limit: usize, cursor: impl Fn(&T) -> String) -> Option<String> {
    let has_more = items.len() > limit;
    items.truncate(limit);
    items.last().filter(|_| has_more).map(cursor)
}

/// One page of a list that is all in hand.
pub fn slice(
    call: &Call,
    all: Vec<Value>,
    usual: usize,
    key: impl Fn(&Value) -> &Value,
) -> Result<Value> {
    let start = match place::<Value>(call)?.or_else(|| call.query("after_id").map(Value::from)) {
        Some(last) => all.iter().position(|item| *key(item) == last).ok_or_else(bad_cursor)? + 1,
        None => 0,
    };
    let limit = limit(call, usual)?;
    let mut rest = Vec::from_iter(all.into_iter().skip(start).take(limit + 1));
    let next = cut(&mut rest, limit, |last| cursor(key(last)));
    Ok(page(rest, next))
}

/// In the forms of both generations of the SDKs.
pub fn page(items: impl IntoIterator<Item = Value>, next: Option<String>) -> Value {
    let data = Vec::from_iter(items);
    let [first, last] = [data.first(), data.last()].map(|item| item.map(|item| item["id"].clone()));
    json!({ "data": data, "next_page": next, "has_more": next.is_some(), "first_id": first, "last_id": last })
}
