//! A request that has passed its route's checks, as a handler gets it.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::response::Response;
use outboard_core::text::{abridge, headline};
use outboard_runtime::hosted::{Change, Query, Record, Records};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::objects::{Kind, now, show};
use crate::team::Caller;
use crate::{App, Error, Result};

pub struct Call {
    pub app: Arc<App>,
    pub caller: Caller,
    pub parameters: BTreeMap<String, String>,
    /// The records that the path names, outermost first. The caller may see each.
    pub found: Vec<Record>,
    pub query: Vec<(String, String)>,
    pub headers: axum::http::HeaderMap,
    pub body: Bytes,
    /// The connection, for a handler that answers with 101.
    pub upgrade: Mutex<Option<hyper::upgrade::OnUpgrade>>,
}

pub enum Reply {
    Json(Value),
    /// With another status than 200. Null is no body.
    Status(axum::http::StatusCode, Value),
    Other(Response),
}

impl From<Value> for Reply {
    fn from(value: Value) -> Reply {
        Reply::Json(value)
    }
}

impl Call {
    pub fn records(&self) -> &dyn Records {
        self.caller.member.records()
    }

    /// The innermost record of the path.
    pub fn record(&self) -> &Record {
        self.found.last().expect("the route's path names a record")
    }

    pub fn parameter(&self, name: &str) -> &str {
        &self.parameters[name]
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn content_type(&self) -> &str {
        self.header("content-type").unwrap_or_default()
    }

    pub async fn find(&self, kind: Kind, id: &str) -> Result<Record> {
        let found = self.records().get(kind.name(), id).await?;
        found
            .filter(|record| self.caller.sees(record))
            .ok_or_else(|| Error::missing(kind.name(), id))
    }

    pub fn visible(&self, query: Query) -> Query {
        Query { viewer: (!self.caller.is_admin()).then(|| self.caller.name.clone()), ..query }
    }

    /// Stores a record, and returns it as clients see it.
    pub async fn save(&self, record: Record) -> Result<Value> {
        self.save_with(record, Vec::new()).await
    }

    pub async fn save_with(&self, mut record: Record, others: Vec<Change>) -> Result<Value> {
        if record.revision > 0 {
            record.updated = now();
        }
        let shown = show(&record);
        self.records().change([Change::Put(record)].into_iter().chain(others).collect()).await?;
        Ok(shown)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        let body = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        let body = if body.is_empty() { b"{}" } else { body };
        let value: Value = serde_json::from_slice(body)
            .map_err(|error| Error::invalid(format!("the body is not JSON: {error}")))?;
        if !value.is_object() {
            return Err(Error::invalid("the body must be a JSON object"));
        }
        parse(value)
    }

    pub fn all<'a>(&'a self, name: &str) -> Vec<&'a str> {
        self.query.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.all(name).pop()
    }

    pub fn parsed<T: FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.query(name).map(str::parse::<T>).transpose();
        parsed.map_err(|error| {
            Error::invalid(format!("{name}: {}", headline(&error.to_string(), 200)))
        })
    }

    pub fn choices(&self, name: &str, known: &[&str]) -> Result<Vec<&str>> {
        let given = self.all(name);
        match given.iter().all(|value| known.contains(value)) {
            true => Ok(given),
            false => Err(Error::invalid(format!("{name} must be one of {}", known.join(", ")))),
        }
    }

    pub fn choice(&self, name: &str, known: &[&str]) -> Result<Option<&str>> {
        Ok(self.choices(name, known)?.pop())
    }
}

/// Every request type denies unknown fields, so this is where an unserved one is refused by name.
pub fn parse<T: DeserializeOwned>(value: Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (place, cause) = (headline(&error.path().to_string(), 200), error.inner().to_string());
        let cause = abridge(&cause, 600);
        match cause.strip_prefix("unknown ") {
            Some(what) => {
                Error::unserved(format!("the {} (at {place})", what.replace("variant", "value")))
            }
            None => Error::invalid(format!("{place}: {cause}")),
        }
    })
}
