//! Checking the chains of hashes, and that every missing or changed body has its tombstone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use outboard_core::{EventId, Hash, SessionId};
use serde::{Deserialize, Serialize};

use super::{Act, AuditLog, Cause, Entry, Head, PAGE_ROWS, StoredEvent, Tip, Tombstone, reachable};
use crate::chain::{NO_CHAIN, foreign_parent};
use crate::{Error, Result};

/// The most faults that are named for one session. Its other rows are then left unread.
const MAX_FAULTS: usize = 20;
/// The most heads in one entry of the ledger.
const MAX_SEALED: usize = 256;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    /// Of each intact session.
    pub heads: Vec<Head>,
    /// Of the whole log, if that was verified and its ledger is intact.
    pub log_head: Option<Hash>,
    pub tombstones: Vec<Tombstone>,
    pub faults: Vec<Fault>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub session: Option<SessionId>,
    pub seq: Option<u64>,
    pub problem: String,
}

/// Verifies a session with its sub-agents and those it was forked from, or else the whole log,
/// which it then seals. `kept` is a head that an earlier call gave for the same `session`.
pub async fn verify(
    log: &dyn AuditLog,
    session: Option<SessionId>,
    kept: Option<Hash>,
    cause: Cause,
) -> Result<Verification> {
    loop {
        let mut check = Check { log, kept, found: Verification::default(), saw_kept: false };
        let ledger = check.ledger(session.is_none()).await?;
        let ledger_is_intact = check.found.faults.is_empty();
        check.sessions(session, &ledger).await?;
        // A removal or redaction that went on meanwhile looks like damage.
        if !check.found.faults.is_empty() && has_new_tombstone(log, ledger.length).await? {
            continue;
        }
        if let Some(kept) = kept.filter(|_| !check.saw_kept) {
            let whose = if session.is_some() { "this session" } else { "the whole log" };
            let problem = format!(
                "the chain does not pass through {kept}: it was cut short or rewritten, or that \
                 is no head of {whose}"
            );
            check.found.faults.push(Fault { session, seq: None, problem });
        }
        if session.is_none() && ledger_is_intact {
            check.found.log_head = Some(seal(log, &ledger, &check.found.heads, cause).await?);
        }
        return Ok(check.found);
    }
}

async fn has_new_tombstone(log: &dyn AuditLog, from: u64) -> Result<bool> {
    let page = super::tombstones(log, from).await?;
    Ok(page.is_some_and(|(tombstones, _)| !tombstones.is_empty()))
}

async fn seal(log: &dyn AuditLog, ledger: &Ledger, heads: &[Head], cause: Cause) -> Result<Hash> {
    let is_sealed = |head: &Head| {
        ledger.claims.get(&head.session).is_some_and(|of| of.heads.contains_key(&head.events))
    };
    let moved: Vec<Head> = heads.iter().copied().filter(|head| !is_sealed(head)).collect();
    let mut head = ledger.head;
    for heads in moved.chunks(MAX_SEALED) {
        head = log.note(Entry { cause: cause.clone(), act: Act::Sealed(heads.to_vec()) }).await?;
    }
    Ok(head)
}

struct Ledger {
    length: u64,
    head: Hash,
    claims: BTreeMap<SessionId, Claims>,
    tombstones: Vec<Tombstone>,
}

/// What the ledger says of one session.
#[derive(Default)]
struct Claims {
    /// Chain hashes, by how many events they cover. Two for one place cannot both be true.
    heads: BTreeMap<u64, BTreeSet<Hash>>,
    removed: bool,
    redacted: HashMap<u64, Hash>,
}

impl Ledger {
    fn add(&mut self, act: Act) {
        let (heads, removed) = match act {
            Act::Removed(head) => (vec![head], true),
            Act::Sealed(heads) => (heads, false),
            Act::Redacted { session, bodies } => {
                return self.claims.entry(session).or_default().redacted.extend(bodies);
            }
        };
        for head in heads {
            let claims = self.claims.entry(head.session).or_default();
            claims.heads.entry(head.events).or_default().insert(head.hash);
            claims.removed |= removed;
        }
    }
}

struct Check<'a> {
    log: &'a dyn AuditLog,
    kept: Option<Hash>,
    saw_kept: bool,
    found: Verification,
}

impl Check<'_> {
    fn fault(&mut self, session: Option<SessionId>, seq: Option<u64>, problem: impl Into<String>) {
        self.found.faults.push(Fault { session, seq, problem: problem.into() });
    }

    async fn ledger(&mut self, has_kept: bool) -> Result<Ledger> {
        let mut ledger =
            Ledger { length: 0, head: NO_CHAIN, claims: BTreeMap::new(), tombstones: Vec::new() };
        // Every log was once empty.
        self.saw_kept = has_kept && self.kept == Some(NO_CHAIN);
        loop {
            let page = self.log.ledger(ledger.length).await?;
            if page.is_empty() {
                return Ok(ledger);
            }
            for row in page {
                let is_linked = row.hash(self.log.tenant(), &ledger.head) == row.stored_chain();
                if row.number != ledger.length {
                    self.fault(None, None, format!("ledger entry {} is missing", ledger.length));
                } else if let Some(entry) = row.parse().filter(|_| is_linked) {
                    self.saw_kept |= has_kept && self.kept == Some(row.stored_chain());
                    ledger.tombstones.extend(Tombstone::of(&row.principal, &entry));
                    ledger.add(entry.act);
                } else {
                    self.fault(None, None, format!("ledger entry {} was changed", row.number));
                }
                (ledger.length, ledger.head) = (row.number + 1, row.stored_chain());
            }
        }
    }

    async fn sessions(&mut self, only: Option<SessionId>, ledger: &Ledger) -> Result<()> {
        let tips = self.log.tips().await?.into_iter().map(|tip| (tip.session, tip));
        let tips: BTreeMap<SessionId, Tip> = tips.collect();
        let is_known =
            |id| self.kept.is_some() || tips.contains_key(&id) || ledger.claims.contains_key(&id);
        let chosen = match only {
            None => tips.keys().chain(ledger.claims.keys()).copied().collect(),
            Some(id) if !is_known(id) => {
                return Err(Error::no_session(id));
            }
            Some(id) => {
                let sub_agents = tips.values().filter_map(|tip| Some((tip.parent?, tip.session)));
                let sources = tips.values().filter_map(|tip| Some((tip.session, tip.forked_from?)));
                reachable([id], sub_agents.chain(sources))
            }
        };
        let none = Claims::default();
        for &id in &chosen {
            let claims = ledger.claims.get(&id).unwrap_or(&none);
            match tips.get(&id) {
                Some(tip) => self.session(tip, claims, only == Some(id)).await?,
                None => self.fault(Some(id), None, "it was deleted outright"),
            }
        }
        let theirs = ledger.tombstones.iter().filter(|stone| chosen.contains(&stone.session));
        self.found.tombstones = theirs.cloned().collect();
        Ok(())
    }

    async fn session(&mut self, tip: &Tip, claims: &Claims, has_kept: bool) -> Result<()> {
        let (session, earlier_faults) = (tip.session, self.found.faults.len());
        if tip.head.is_none() {
            self.fault(Some(session), None, "it was taken out of the index of sessions");
        } else if tip.removed && !claims.removed {
            self.fault(Some(session), None, "it is marked as removed, and has no tombstone");
        }
        // `previous` is unknown after a gap or an unreadable row.
        let (mut length, mut previous, mut follows_blank) = (0, Some(NO_CHAIN), false);
        let mut beyond_tip = None;
        loop {
            let page = self.log.rows(EventId { session, seq: length }, PAGE_ROWS).await?;
            if page.is_empty() {
                break;
            }
            for row in page {
                if self.found.faults.len() - earlier_faults >= MAX_FAULTS {
                    return Ok(());
                }
                let seq = row.as_ref().map_or_else(|bad| bad.id.seq, |row| row.header.id.seq);
                if seq != length {
                    self.fault(Some(session), Some(length), "it is missing");
                    previous = None;
                }
                length = seq + 1;
                let problem = match &row {
                    Ok(row) => self.problem(row, previous, follows_blank, tip, claims).await?,
                    Err(_) => Some("it was changed, and cannot be read"),
                };
                if let Some(problem) = problem {
                    self.fault(Some(session), Some(seq), problem);
                }
                follows_blank = claims.removed && row.as_ref().is_ok_and(|row| row.body.is_none());
                previous = row.ok().map(|row| row.chain);
                self.saw_kept |= has_kept && previous == self.kept;
                if tip.head.is_some_and(|head| head.events < length) {
                    beyond_tip.get_or_insert(seq);
                }
            }
        }
        let sealed = claims.heads.keys().next_back().copied();
        if Some(length) < sealed.max(tip.head.map(|head| head.events)) {
            self.fault(Some(session), Some(length), "it is missing, with all that followed it");
        }
        if let Some(seq) = beyond_tip
            && !self.has_grown_to(session, length).await?
        {
            self.fault(Some(session), Some(seq), "it was inserted after the session's last event");
        }
        if let Some(hash) = previous.filter(|_| self.found.faults.len() == earlier_faults) {
            self.found.heads.push(Head { session, events: length, hash });
        }
        Ok(())
    }

    /// A running session may have committed since the index was read.
    async fn has_grown_to(&self, session: SessionId, length: u64) -> Result<bool> {
        let mut heads = self.log.tips().await?.into_iter().filter_map(|tip| tip.head);
        Ok(heads.any(|head| head.session == session && head.events >= length))
    }

    async fn problem(
        &self,
        row: &StoredEvent,
        previous: Option<Hash>,
        follows_blank: bool,
        tip: &Tip,
        claims: &Claims,
    ) -> Result<Option<&'static str>> {
        let (header, count) = (&row.header, row.header.id.seq + 1);
        if previous.is_some_and(|last| header.chain(self.log.tenant(), &last) != row.chain) {
            return Ok(Some("it breaks the chain: it was changed, moved or inserted"));
        }
        let indexed = tip.head.filter(|head| head.events == count).map(|head| head.hash);
        let sealed = claims.heads.get(&count).into_iter().flatten().copied();
        if sealed.chain(indexed).any(|hash| hash != row.chain) {
            return Ok(Some("the chain up to here was rewritten"));
        }
        let redacted = claims.redacted.get(&header.id.seq).copied();
        match &row.body {
            None if !claims.removed => return Ok(Some("its body is gone, with no tombstone")),
            Some(body) if Hash::of(body) != redacted.unwrap_or(header.digest) => {
                return Ok(Some("its body was replaced, with no tombstone"));
            }
            Some(_) if row.redacted != redacted => return Ok(Some("its digest was changed")),
            Some(_) if follows_blank => return Ok(Some("the body before it is gone too early")),
            _ => {}
        }
        let Some(parent) = foreign_parent(header.id, header.parent) else { return Ok(None) };
        let source = self.log.rows(parent, 1).await?.pop().and_then(Result::ok);
        let is_bound = source.is_some_and(|source| {
            Some(source.chain) == header.parent_chain
                && (source.body.is_some() || row.body.is_none())
        });
        Ok((!is_bound).then_some("the event that it branches from is gone, or was rewritten"))
    }
}
