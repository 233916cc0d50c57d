//! `Idempotency-Key`: a write runs at most once, and each repeat gets its answer.
//!
//! An answer can hold a new key. So it is sealed under the caller's own, which is not stored.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use outboard_runtime::hosted::{Change, Member, Query, Record};
use serde_json::{Value, json};

use crate::call::{Call, Reply};
use crate::cluster::Claim;
use crate::objects::{Kind, now};
use crate::seal::{Sealer, sha256};
use crate::{Error, Result, lock};

pub const HEADER: &str = "idempotency-key";
const MAX_KEY_CHARS: usize = 255;
const KEPT_MICROSECONDS: i64 = 24 * 3600 * 1_000_000;
/// With each new one, so that old ones go faster than new ones come.
const SWEPT: usize = 8;
/// While another node has the first request.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

type Turn = tokio::sync::Mutex<()>;

/// Those under way in this process.
#[derive(Default)]
pub struct Writes(Mutex<HashMap<String, Weak<Turn>>>);

impl Writes {
    fn turn(&self, id: &str) -> Arc<Turn> {
        let mut writes = lock(&self.0);
        writes.retain(|_, turn| turn.strong_count() > 0);
        let turn = writes.get(id).and_then(Weak::upgrade).unwrap_or_default();
        writes.insert(id.to_owned(), Arc::downgrade(&turn));
        turn
    }
}

pub struct Attempt {
    member: Arc<Member>,
    /// Not yet stored.
    record: Record,
    turn: Arc<Turn>,
    claim: Claim,
    sealer: Sealer,
}

impl Attempt {
    pub fn new(call: &Call, callers_key: &str, target: &str) -> Result<Attempt> {
        let given = call.header(HEADER).filter(|key| (1..=MAX_KEY_CHARS).contains(&key.len()));
        let bad =
            || Error::invalid(format!("Idempotency-Key has 1 to {MAX_KEY_CHARS} ASCII characters"));
        let secret = format!("{callers_key}\n{}", given.ok_or_else(bad)?);
        let digest = |of: &str| sha256(format!("{secret}\n{of}").as_bytes());
        let kept = json!({ "request": digest(&format!("{target}\n{}", content_digest(call))) });
        let record =
            Record { id: digest("id"), kept, ..Kind::Write.record(&call.caller.name, json!({})) };
        let (member, turn) = (Arc::clone(&call.caller.member), call.app.writes.turn(&record.id));
        let claim = call.app.cluster.claim(Kind::Write.name(), &record.id);
        Ok(Attempt { member, record, turn, claim, sealer: Sealer::under(&secret) })
    }

    pub async fn once(self, write: impl Future<Output = Result<Reply>>) -> Result<Reply> {
        let (_turn, records) = (self.turn.lock().await, self.member.records());
        while self.claim.take().await?.is_some() {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        if let Some(earlier) = records.get(Kind::Write.name(), &self.record.id).await? {
            return self.repeat(&earlier);
        }
        records.change(vec![Change::Put(self.record.clone())]).await?;
        let (answered, mut record) = (write.await, Record { revision: 1, ..self.record.clone() });
        let end = match &answered {
            Ok(reply @ (Reply::Json(answer) | Reply::Status(_, answer))) => {
                if let Reply::Status(status, _) = reply {
                    record.kept["status"] = status.as_u16().into();
                }
                record.kept["answer"] = self.sealer.seal("", &record.id, &answer.to_string());
                Change::Put(record)
            }
            // A refusal has done nothing, so the key is free again.
            Err(error) if error.is_usage() => Kind::Write.deletion(&record),
            _ => return answered,
        };
        // The write stands even if this fails. A repeat is then told that its outcome is unknown.
        _ = records.change(vec![end]).await;
        _ = self.sweep().await;
        answered
    }

    fn repeat(&self, earlier: &Record) -> Result<Reply> {
        if earlier.kept["request"] != self.record.kept["request"] {
            let error =
                Error::invalid("this Idempotency-Key was used for another request; send a new one");
            return Err(error.coded("idempotency_key_reused"));
        }
        if earlier.kept["answer"].is_null() {
            let message = "the first request with this Idempotency-Key has no answer, and may have \
                           taken effect; look, and send a new key if it has not";
            return Err(Error::conflict(message).coded("outcome_unknown"));
        }
        let answer = self.sealer.unseal("", &earlier.id, &earlier.kept["answer"])?;
        let status = earlier.kept["status"].as_u64().and_then(|it| u16::try_from(it).ok());
        let status = status.and_then(|it| StatusCode::from_u16(it).ok()).unwrap_or_default();
        let answer = Reply::Status(status, serde_json::from_str::<Value>(&answer)?);
        Ok(Reply::Other(([("idempotent-replayed", "true")], answer).into_response()))
    }

    async fn sweep(&self) -> Result<()> {
        let (records, until) = (self.member.records(), Some(now() - KEPT_MICROSECONDS));
        let old =
            records.list(Query { until, limit: Some(SWEPT), ..Kind::Write.below("") }).await?;
        if !old.is_empty() {
            records.change(old.iter().map(|record| Kind::Write.deletion(record)).collect()).await?;
        }
        Ok(())
    }
}

/// Without the boundaries of a form, which a client picks anew for each try.
fn content_digest(call: &Call) -> String {
    let Ok(boundary) = multer::parse_boundary(call.content_type()) else {
        return sha256(&call.body);
    };
    let boundary = format!("--{boundary}");
    let lines = call.body.split_inclusive(|byte| *byte == b'\n');
    let lines = lines.flat_map(|line| line.strip_prefix(boundary.as_bytes()).unwrap_or(line));
    sha256(&Vec::from_iter(lines.copied()))
}
