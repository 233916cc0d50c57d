//! Records that last as long as the process. A session's is made from its log whenever it is read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use outboard_core::event::SessionKind;
use outboard_runtime::hosted::{Change, Database, Host, Query, Record, Records, StoreError};
use outboard_runtime::service::{Filter, SessionRow};
use serde_json::json;

use crate::objects::Kind;
use crate::{lock, work};

type Result<T> = std::result::Result<T, StoreError>;

pub struct Passing {
    database: Arc<dyn Database>,
    person: String,
    /// By kind and id.
    others: Mutex<BTreeMap<(String, String), Record>>,
}

impl Passing {
    pub fn new(database: Arc<dyn Database>) -> Passing {
        Passing { database, person: Host::person_in_logs(), others: Mutex::default() }
    }

    fn session(&self, row: SessionRow) -> Record {
        Record {
            kind: Kind::Session.name().to_owned(),
            id: work::record_id(row.id),
            owner: self.person.clone(),
            is_private: true,
            revision: 1,
            created: row.created_at.saturating_mul(1000),
            updated: row.updated_at.saturating_mul(1000),
            shown: json!({}),
            kept: json!({ "native": { "root": row.summary.root } }),
            ..Record::default()
        }
    }

    /// Those that `outboard sessions` lists. The log lists only from its newest on.
    async fn sessions(&self, query: &Query) -> Result<Vec<Record>> {
        let mut limit = query.limit.filter(|_| query.newest_first);
        loop {
            let kinds = vec![SessionKind::Agent, SessionKind::Tools];
            let rows =
                self.database.sessions(&Filter { kinds, limit, ..Filter::default() }).await?;
            let is_all = limit.is_none_or(|limit| rows.len() < limit);
            let found = select(rows.into_iter().map(|row| self.session(row)), query);
            if is_all || Some(found.len()) == query.limit {
                return Ok(found);
            }
            limit = limit.map(|limit| limit.saturating_mul(4));
        }
    }
}

fn select(records: impl Iterator<Item = Record>, query: &Query) -> Vec<Record> {
    let place = |record: &Record| (record.created, record.id.clone());
    let mut found = Vec::from_iter(records.filter(|it| {
        let is_beyond = |last: &(i64, String)| match query.newest_first {
            true => place(it) < *last,
            false => place(it) > *last,
        };
        it.kind == query.kind
            && query.parent.as_ref().is_none_or(|parent| it.parent == *parent)
            && query.owner.as_ref().is_none_or(|owner| it.owner == *owner)
            && (query.with_archived || it.archived.is_none())
            && query.since.is_none_or(|since| it.created >= since)
            && query.until.is_none_or(|until| it.created <= until)
            && query.after.as_ref().is_none_or(is_beyond)
    }));
    found.sort_by_cached_key(place);
    if query.newest_first {
        found.reverse();
    }
    found.truncate(query.limit.unwrap_or(usize::MAX));
    found
}

#[async_trait]
impl Records for Passing {
    async fn get(&self, kind: &str, id: &str) -> Result<Option<Record>> {
        if kind != Kind::Session.name() {
            return Ok(lock(&self.others).get(&(kind.to_owned(), id.to_owned())).cloned());
        }
        let rows = self.database.sessions_among(Vec::from_iter(work::parse_id(id))).await?;
        let row = rows.into_iter().find(|row| row.summary.parent.is_none());
        Ok(row.map(|row| self.session(row)))
    }

    async fn list(&self, query: Query) -> Result<Vec<Record>> {
        if query.kind == Kind::Session.name() {
            return self.sessions(&query).await;
        }
        Ok(select(lock(&self.others).values().cloned(), &query))
    }

    /// Only uploads have one, and none is served.
    async fn content(&self, _: &str, _: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    async fn change(&self, changes: Vec<Change>) -> Result<()> {
        let mut stored = lock(&self.others);
        let mut changed = stored.clone();
        for change in changes {
            let (record, stays) = match change {
                Change::Put(record) => (record, true),
                Change::Delete { record, children } => {
                    changed.retain(|_, it| it.parent != record.id || !children.contains(&it.kind));
                    (record, false)
                }
                Change::Fill { .. } => continue,
            };
            if record.kind == Kind::Session.name() {
                continue;
            }
            let key = (record.kind.clone(), record.id.clone());
            if changed.remove(&key).map_or(0, |old| old.revision) != record.revision {
                return Err(StoreError::RecordMoved);
            }
            if stays {
                changed.insert(key, Record { revision: record.revision + 1, ..record });
            }
        }
        *stored = changed;
        Ok(())
    }
}
