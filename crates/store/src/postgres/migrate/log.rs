//! Copying sessions row for row, so that their chains of hashes stay as they are.

use std::collections::HashSet;

use outboard_core::{EventId, Hash, SessionId};

use crate::audit::{Act, AuditLog, Entry, StoredEvent};
use crate::sql::audit::{REPLACE_BODY, note};
use crate::sql::events::{self, COLUMNS, NewRow, read_row};
use crate::sql::{Db, Engine, Outcome, Row, Scope, params};
use crate::{Error, Result, SqliteStore};

/// What the source's ledger says of removals and redactions. Its seals stand for that log alone.
pub(super) async fn tombstones(source: &SqliteStore) -> Result<Vec<(SessionId, Entry)>> {
    let (mut found, mut from) = (Vec::new(), 0);
    loop {
        let page = source.ledger(from).await?;
        let Some(last) = page.last() else { return Ok(found) };
        from = last.number + 1;
        for row in page {
            let entry: Entry =
                serde_json::from_slice(&row.entry).map_err(|_| Error::DamagedLedger(row.number))?;
            match entry.act {
                Act::Removed(head) => found.push((head.session, entry)),
                Act::Redacted { session, .. } => found.push((session, entry)),
                Act::Sealed(_) => {}
            }
        }
    }
}

const SESSION: &str = "SELECT state, epoch, owner, next_seq, chain, kind, parent, created_at,
                              updated_at, summary
                       FROM sessions WHERE tenant = ?1 AND id = ?2 AND state <> 'new'";

struct Member {
    id: SessionId,
    row: Row,
    events: Vec<StoredEvent>,
}

impl Member {
    fn read(db: &dyn Db, tenant: &str, id: SessionId) -> Outcome<Option<Member>> {
        let Some(row) = db.first(SESSION, &params![tenant, id])? else { return Ok(None) };
        let sql =
            format!("SELECT {COLUMNS} FROM events WHERE tenant = ?1 AND session = ?2 ORDER BY seq");
        let read = |row: Row| read_row(&row, EventId { session: id, seq: row.get(0)? });
        let events = db.query(&sql, &params![tenant, id])?.into_iter().map(read);
        Ok(Some(Member { id, row, events: events.collect::<Outcome<_>>()? }))
    }

    fn is_live(&self) -> bool {
        self.row.get(0).ok() == Some("live")
    }

    /// Whether its log is the start of the other's, or all of it.
    fn leads_to(&self, other: &Member) -> bool {
        let chain =
            |member: &Member| Some(member.events.get(self.events.len().checked_sub(1)?)?.chain);
        chain(self) == chain(other)
    }
}

pub(super) struct Family {
    members: Vec<Member>,
    tombstones: Vec<(SessionId, Entry)>,
    is_running: bool,
}

impl Family {
    pub async fn read(
        source: &SqliteStore,
        ids: Vec<SessionId>,
        ledger: &[(SessionId, Entry)],
    ) -> Result<Family> {
        let tombstones = ledger.iter().filter(|(id, _)| ids.contains(id)).cloned().collect();
        let read = source.snapshot(move |db, scope| {
            let members = ids.iter().map(|id| Member::read(db, &scope.actor().tenant, *id));
            let members = members.filter_map(Outcome::transpose).collect::<Outcome<_>>()?;
            Ok((members, !scope.owned(db, &ids)?.is_empty()))
        });
        let (members, is_running) = read.await?;
        Ok(Family { members, tombstones, is_running })
    }

    /// Whether nothing has been writing to it since the blobs in `reached` were copied.
    pub fn is_settled(&self, reached: &HashSet<Hash>) -> bool {
        let events = self.members.iter().flat_map(|member| &member.events);
        let mut trees = events.filter(|row| row.body.is_some()).filter_map(|row| row.header.tree);
        !self.is_running && trees.all(|tree| reached.contains(&tree))
    }

    /// Gives how many live sessions changed and how many did not, or why nothing was written. Its
    /// transaction must run alone.
    pub fn write(&self, db: &dyn Db, scope: &dyn Scope) -> Outcome<Result<(u64, u64), String>> {
        let tenant = &scope.actor().tenant;
        let mut behind = Vec::new();
        for ours in &self.members {
            match Member::read(db, tenant, ours.id)? {
                None => behind.push((ours, Vec::new())),
                // What was removed there stays removed, and what went on there is newer.
                Some(theirs) if !theirs.is_live() || ours.leads_to(&theirs) => {}
                Some(theirs) if theirs.leads_to(ours) && ours.is_live() => {
                    behind.push((ours, theirs.events));
                }
                Some(theirs) if theirs.leads_to(ours) => {}
                Some(_) => {
                    return Ok(Err(format!(
                        "session {} has gone on both here and in the database; `outboard export` \
                         keeps the one here",
                        ours.id.short()
                    )));
                }
            }
        }
        let ids: Vec<SessionId> = behind.iter().map(|(ours, _)| ours.id).collect();
        if !scope.owned(db, &ids)?.is_empty() {
            return Ok(Err("it, or a session related to it, is running on the database".into()));
        }
        for (ours, theirs) in &behind {
            self.copy(db, scope, ours, theirs)?;
        }
        // Reading a history checks every hash, and that a fork's beginning is there.
        let changed = behind.iter().filter(|(ours, _)| ours.is_live());
        for (ours, _) in changed.clone() {
            events::own(db, tenant, ours.id)?;
            events::history(db, tenant, ours.id)?;
        }
        let changed = changed.count() as u64;
        let live = self.members.iter().filter(|member| member.is_live()).count() as u64;
        Ok(Ok((changed, live - changed)))
    }

    fn copy(
        &self,
        db: &dyn Db,
        scope: &dyn Scope,
        ours: &Member,
        theirs: &[StoredEvent],
    ) -> Outcome<()> {
        let (actor, Member { id, row, events }) = (scope.actor(), ours);
        let text = |column| row.get::<Option<&str>>(column);
        let number = |column| row.get::<Option<i64>>(column);
        db.execute(
            "INSERT INTO sessions (tenant, id, principal, state, epoch, owner, next_seq, chain, kind,
                                   parent, created_at, updated_at, summary)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)
             ON CONFLICT (tenant, id) DO UPDATE
             SET state = ?4, epoch = greatest(sessions.epoch, ?5), next_seq = ?7, chain = ?8,
                 kind = ?9, parent = ?10, created_at = ?11, updated_at = ?12, summary = ?13",
            &params![
                &actor.tenant,
                *id,
                &actor.principal,
                text(0)?,
                number(1)?,
                text(2)?,
                number(3)?,
                row.get::<Hash>(4)?,
                text(5)?,
                text(6)?,
                number(7)?,
                number(8)?,
                text(9)?,
            ],
        )?;

        let bodies: Vec<_> =
            events.iter().map(|row| row.body.as_deref().map(String::from_utf8_lossy)).collect();
        let new = events.iter().zip(&bodies).skip(theirs.len()).map(|(row, body)| NewRow {
            header: row.header.clone(),
            chain: row.chain,
            redacted: row.redacted,
            body: body.as_deref(),
        });
        crate::timeline::forget(db, &actor.tenant, *id)?;
        events::insert(db, &actor.tenant, &new.collect::<Vec<_>>())?;
        // A redaction since the last copy has changed rows that are there already.
        for ((row, body), old) in events.iter().zip(&bodies).zip(theirs) {
            if row.redacted != old.redacted {
                let (seq, body) = (row.header.id.seq, body.as_deref());
                db.execute(REPLACE_BODY, &params![&actor.tenant, *id, seq, body, row.redacted])?;
            }
        }

        for (_, entry) in self.tombstones.iter().filter(|(of, _)| of == id) {
            let json = serde_json::to_string(entry).map_err(std::io::Error::from)?;
            let sql = "SELECT 1 FROM ledger WHERE tenant = ?1 AND entry = ?2";
            if theirs.is_empty() || db.first(sql, &params![&actor.tenant, json])?.is_none() {
                note(db, actor, entry)?;
            }
        }
        Ok(())
    }
}
