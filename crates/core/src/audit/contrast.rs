//! Where another policy would have decided otherwise than the one that a session had, either way.

use std::collections::{BTreeMap, BTreeSet};

use outboard_policy::net::{Endpoint, HostRule};
use outboard_policy::rules::Verdict;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Logs, Policy, rehearse, walk};
use crate::conversation::Call;
use crate::event::{Body, DenialCode, Terms};
use crate::state::Consent;
use crate::{EventId, SessionId, gate};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Allowed,
    Asked,
    Denied,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Contrast {
    /// The session's, or a sub-agent's.
    pub log_id: SessionId,
    /// The step that was under way.
    pub step: u64,
    /// With neither this nor `host`, a budget would have stopped the session.
    pub call: Option<Call>,
    pub host: Option<String>,
    pub was: Fate,
    pub would: Fate,
    /// It depends on requests, which the log does not have.
    pub uncertain: bool,
    /// What would stand in the way, or else what did.
    pub rule: String,
    pub reason: String,
}

/// Each call and connection is judged as if all before it had gone as recorded.
pub fn contrast(logs: &Logs, session: SessionId, policy: &Policy) -> Vec<Contrast> {
    let mut before = rulings(logs, session, None);
    let mut found = Vec::new();
    for (event, (step, call, verdict)) in rulings(logs, session, Some(&policy.terms)) {
        let Some((.., recorded)) = before.remove(&event) else { continue };
        let ((was, old_ground), (would, ground)) = (fate(recorded), fate(verdict));
        if let Some((rule, reason)) = ground.or(old_ground).filter(|_| was != would) {
            let (log_id, call, host, uncertain) = (event.session, Some(call), None, false);
            found.push(Contrast { log_id, step, call, host, was, would, uncertain, rule, reason });
        }
    }
    // Hosts, rates and budgets.
    let others = rehearse(logs, session, policy).into_iter();
    let others = others.filter(|it| it.call.is_none() || it.rule.starts_with("limits."));
    found.extend(others.map(|it| Contrast {
        log_id: it.session,
        step: it.step,
        call: it.call,
        host: it.host,
        was: Fate::Allowed,
        would: Fate::Denied,
        uncertain: it.uncertain,
        rule: it.rule,
        reason: it.reason,
    }));
    found.extend(opened_hosts(logs, session, policy));
    found.sort_by_key(|it| (it.log_id != session, it.log_id, it.step));
    found
}

fn fate(verdict: Verdict) -> (Fate, Option<(String, String)>) {
    match verdict {
        Verdict::Allow { .. } => (Fate::Allowed, None),
        Verdict::Ask { rule, reason, .. } => (Fate::Asked, Some((rule, reason))),
        Verdict::Deny { rule, reason } => (Fate::Denied, Some((rule, reason))),
    }
}

/// What the rules say of each call, by the event in which the gate first decided on it.
fn rulings(
    logs: &Logs,
    session: SessionId,
    terms: Option<&Terms>,
) -> BTreeMap<EventId, (u64, Call, Verdict)> {
    let mut rulings = BTreeMap::new();
    walk(logs, session, terms, &mut |state, event| {
        let id = match &event.body {
            Body::Started { call, .. } | Body::ApprovalAsked { call, .. } => call,
            Body::Finished { call, result, .. }
                if result.denial.as_ref().is_some_and(|it| it.code == DenialCode::DeniedByRule) =>
            {
                call
            }
            _ => return,
        };
        let open = state.open_calls().find(|open| open.call.id == *id);
        if let Some(open) = open.filter(|it| it.attempts == 0 && it.consent == Consent::NotAsked) {
            let ruling = (state.steps() + 1, open.call.clone(), gate::verdict(state, open));
            rulings.insert(event.id, ruling);
        }
    });
    rulings
}

/// The hosts that were refused for not being listed, and now are. Each is named once a step.
fn opened_hosts(logs: &Logs, session: SessionId, policy: &Policy) -> Vec<Contrast> {
    let (mut found, mut said) = (Vec::new(), BTreeSet::new());
    walk(logs, session, None, &mut |state, event| {
        let Body::ConnectionRefused { host, denial } = &event.body else { return };
        let Ok(to) = host.parse::<Endpoint>() else { return };
        let (log_id, step, network) = (event.id.session, state.steps() + 1, policy.network(None));
        if state.terms().network.judge(&to).is_err()
            && network.judge(&to).is_ok()
            && said.insert((log_id, step, host.clone()))
        {
            let is_whole = |it: &HostRule| it.host.matches(&to) && it.is_unrestricted();
            found.push(Contrast {
                log_id,
                step,
                call: None,
                host: Some(host.clone()),
                was: Fate::Denied,
                would: Fate::Allowed,
                uncertain: !network.allowed_hosts.iter().any(is_whole),
                rule: denial.rule.clone().unwrap_or_default(),
                reason: denial.reason.clone(),
            });
        }
    });
    found
}
