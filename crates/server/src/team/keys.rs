//! Keys. Only a hash of each is stored, with the organisation as its parent.

use std::collections::HashSet;

use outboard_runtime::hosted::{Change, Query, Record};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Caller, FIRST_ORGANIZATION, HOST_USER, organizations};
use crate::call::Call;
use crate::objects::{
    Kind, archived, check_count, check_length, items, joined, now, show, text, time,
};
use crate::routes::{AREAS, Need};
use crate::seal::{hex, random, sha256};
use crate::{App, Error, Result, paging};

/// A fast hash protects only a key that cannot be guessed.
const MIN_GIVEN_CHARS: usize = 16;
const MAX_KEYS_OF_A_USER: usize = 200;
const EVERYTHING: &str = "*:write";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    /// The caller, unless an admin names another.
    user: Option<String>,
    #[serde(default)]
    name: String,
    /// `AREA:read` or `AREA:write`, where `*` is every area. Left out: those of the caller's key.
    scopes: Option<Vec<String>>,
    expires_in_seconds: Option<u32>,
}

fn id(digest: &str) -> String {
    format!("key_{}", &digest[..24])
}

pub fn new_secret() -> String {
    format!("obk_{}", hex(&random::<24>()))
}

/// A key with every scope and no end.
pub fn record(organization: &str, user: &str, name: &str, secret: &str) -> Record {
    let digest = sha256(secret.as_bytes());
    let shown = json!({ "user": user, "made_by": user, "made_with": null, "name": name, "scopes": [EVERYTHING], "expires_at": null });
    Record {
        id: id(&digest),
        parent: organization.to_owned(),
        kept: json!({ "sha256": digest }),
        ..Kind::Key.record(user, shown)
    }
}

pub fn end_at(key: &mut Record, end: Option<i64>) {
    (key.kept["expires"], key.shown["expires_at"]) = (end.into(), end.map(time).into());
}

pub fn expiry(key: &Record) -> Option<i64> {
    key.kept["expires"].as_i64()
}

/// It can do no more than the caller's, and lasts no longer.
pub fn made_by(caller: &Caller, mut key: Record) -> Record {
    key.shown["made_by"] = caller.name.as_str().into();
    if let Some(own) = &caller.key {
        key.shown["made_with"] = own.id.as_str().into();
        key.shown["scopes"] = own.shown["scopes"].clone();
        end_at(&mut key, expiry(own));
    }
    key
}

pub async fn find(app: &App, secret: &str) -> Result<Option<Record>> {
    let digest = sha256(secret.as_bytes());
    let key = app.directory()?.records().get(Kind::Key.name(), &id(&digest)).await?;
    Ok(key.filter(|key| key.kept["sha256"] == digest))
}

pub fn is_valid(key: &Record) -> bool {
    key.archived.is_none() && expiry(key).is_none_or(|end| now() < end)
}

/// Writing includes reading.
pub fn covers(key: &Record, scope: &str) -> bool {
    let (area, verb) = scope.split_once(':').unwrap_or_default();
    let mut held = items(&key.shown["scopes"]).iter().filter_map(|it| text(it).split_once(':'));
    held.any(|held| (held.0 == "*" || held.0 == area) && (held.1 == "write" || held.1 == verb))
}

pub async fn first(app: &App, given: Option<&str>) -> Result<Option<String>> {
    let directory = app.directory()?;
    let any = Query { with_archived: true, limit: Some(1), ..Kind::Key.below(FIRST_ORGANIZATION) };
    if !directory.records().list(any).await?.is_empty() {
        // The variable also holds members' keys to other servers.
        if let Some(given) = given
            && find(app, given).await?.is_none()
        {
            (app.settings.log)(
                "OUTBOARD_API_KEY is ignored: this server has keys; use `outboard token create`",
            );
        }
        return Ok(None);
    }
    let secret = given.map_or_else(new_secret, str::to_owned);
    if secret.len() < MIN_GIVEN_CHARS || !secret.bytes().all(|it| it.is_ascii_graphic()) {
        return Err(Error::invalid(format!(
            "OUTBOARD_API_KEY needs at least {MIN_GIVEN_CHARS} characters, all printable ASCII; unset it to have one made"
        )));
    }
    let key = record(FIRST_ORGANIZATION, organizations::FIRST_ADMIN, "first key", &secret);
    // Of nodes that start together, only one can write this.
    let once = Record { id: "first key".to_owned(), ..Kind::Seal.record(HOST_USER, json!({})) };
    let changes = vec![Change::Put(once), Change::Put(key)];
    match directory.records().change(changes).await.map_err(Error::from) {
        Err(error) if error.has_lost_a_race() => Ok(None),
        written => written.map(|()| given.is_none().then_some(secret)),
    }
}

pub async fn create(call: &Call) -> Result<Value> {
    let (asked, caller): (NewKey, _) = (call.json()?, &call.caller);
    let user = asked.user.unwrap_or_else(|| caller.name.clone());
    if user != caller.name {
        caller.may(Need::Admin, None)?;
    }
    Caller::named(&call.app, &caller.organization, &user)
        .await?
        .ok_or_else(|| Error::missing("user", &user))?;
    check_length("name", &asked.name, 0..=256)?;
    let secret = new_secret();
    let theirs = Query { owner: Some(user.clone()), ..Kind::Key.below(&caller.organization) };
    let theirs = call.app.directory()?.records().list(theirs).await?;
    if theirs.iter().filter(|key| is_valid(key)).count() >= MAX_KEYS_OF_A_USER {
        return Err(Error::conflict(format!("{user} has {MAX_KEYS_OF_A_USER} keys; revoke some")));
    }
    let mut key = made_by(caller, record(&caller.organization, &user, &asked.name, &secret));
    if let Some(scopes) = asked.scopes {
        check_count("scopes", scopes.len(), 2 * AREAS.len())?;
        for scope in &scopes {
            let (area, verb) = scope.split_once(':').unwrap_or_default();
            if !(area == "*" || AREAS.contains(&area)) || !["read", "write"].contains(&verb) {
                return Err(Error::invalid(format!(
                    "a scope is AREA:read or AREA:write, and the areas are *, {}",
                    AREAS.join(", ")
                )));
            }
            caller.must_have_scope(area, verb == "write")?;
        }
        key.shown["scopes"] = scopes.into();
    }
    let own_end = expiry(&key);
    let end = asked
        .expires_in_seconds
        .map(|seconds| now() + i64::from(seconds) * 1_000_000)
        .into_iter()
        .chain(own_end)
        .min();
    end_at(&mut key, end);
    let shown = joined(show(&key), json!({ "key": secret }));
    call.app.directory()?.records().change(vec![Change::Put(key)]).await?;
    Ok(shown)
}

pub async fn list(call: &Call) -> Result<Value> {
    let owner = (!call.caller.is_admin()).then(|| call.caller.name.clone());
    let query = Query { owner, ..Kind::Key.below(&call.caller.organization) };
    let (keys, next) = paging::records(call, call.app.directory()?.records(), query).await?;
    Ok(paging::page(keys.iter().map(show), next))
}

pub async fn revoke(call: &Call) -> Result<Value> {
    let (directory, id) = (call.app.directory()?, call.parameter("key_id"));
    let key = directory.records().get(Kind::Key.name(), id).await?;
    let key = key.filter(|key| key.parent == call.caller.organization && call.caller.owns(key));
    end(call, &key.ok_or_else(|| Error::missing("key", id))?).await
}

pub async fn revoke_own(call: &Call) -> Result<Value> {
    let key = call.caller.again(&call.app).await?.key;
    end(call, &key.ok_or_else(|| Error::invalid("this request has no key"))?).await
}

/// Its descendants stay unless the call asks, since a key is usually replaced with one that it made.
async fn end(call: &Call, key: &Record) -> Result<Value> {
    let (directory, key) = (call.app.directory()?, archived(key));
    let ends_all = call.parsed("descendants")?.unwrap_or(false);
    let all = directory
        .records()
        .list(Query {
            with_archived: true,
            since: Some(key.created),
            ..Kind::Key.below(&key.parent)
        })
        .await?;
    // The list is oldest first, so a key comes after the one that made it.
    let (mut line, mut ended, mut left) = (HashSet::from([&*key.id]), Vec::new(), Vec::new());
    for other in &all {
        if line.contains(text(&other.shown["made_with"]))
            && line.insert(&other.id)
            && is_valid(other)
        {
            match ends_all && call.caller.owns(other) {
                true => ended.push(archived(other)),
                false => left.push(&other.id),
            }
        }
    }
    let shown = joined(show(&key), json!({ "descendants": left }));
    directory
        .records()
        .change(ended.into_iter().chain([key.clone()]).map(Change::Put).collect())
        .await?;
    call.rights_changed().await?;
    Ok(shown)
}
