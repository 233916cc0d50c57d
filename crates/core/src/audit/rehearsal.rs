//! What another policy would have stopped, among the things that a session did.

use std::collections::{BTreeMap, BTreeSet};

use outboard_policy::net::{Endpoint, HostPattern, NetworkPolicy};
use outboard_policy::rate::{Rate, Window};
use outboard_policy::rules::Verdict;
use serde::{Deserialize, Serialize};

use super::{Logs, Rights, walk};
use crate::conversation::Call;
use crate::event::{Body, Event, Terms};
use crate::{OpenCall, SessionId, State, gate};

/// All that a config says about what may happen.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub terms: Terms,
    pub profiles: BTreeMap<String, NetworkPolicy>,
    pub host_rates: Vec<(HostPattern, Rate)>,
}

impl Policy {
    pub fn network(&self, profile: Option<&str>) -> &NetworkPolicy {
        profile.and_then(|name| self.profiles.get(name)).unwrap_or(&self.terms.network)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Objection {
    #[serde(rename = "session_id")]
    pub session: SessionId,
    /// The step that was under way.
    pub step: u64,
    /// A person would have been asked. Otherwise it would have been denied.
    pub asks: bool,
    /// It depends on requests, which the log does not have.
    pub uncertain: bool,
    pub call: Option<Call>,
    pub host: Option<String>,
    pub rule: String,
    pub reason: String,
}

/// Each call and connection is judged as if all before it had gone as recorded. What was refused
/// at the time is left out, since it never happened.
pub fn rehearse(logs: &Logs, session: SessionId, policy: &Policy) -> Vec<Objection> {
    let mut rehearsal = Rehearsal {
        policy,
        rights: Rights::default(),
        tool_windows: BTreeMap::new(),
        host_windows: vec![Window::default(); policy.host_rates.len()],
        recorded: BTreeMap::new(),
        recorded_rights: Rights::default(),
        said: BTreeSet::new(),
        objections: Vec::new(),
    };
    walk(logs, session, Some(&policy.terms), &mut |state, event| rehearsal.see(state, event));
    rehearsal.objections
}

struct Rehearsal<'a> {
    policy: &'a Policy,
    rights: Rights,
    tool_windows: BTreeMap<String, Window>,
    host_windows: Vec<Window>,
    /// The hosts that each session's main sandbox had at the time.
    recorded: BTreeMap<SessionId, NetworkPolicy>,
    /// The profiles that calls had at the time. Their hosts are not in the log.
    recorded_rights: Rights,
    /// A budget is named once, and a host once for each rule and step.
    said: BTreeSet<String>,
    objections: Vec<Objection>,
}

/// A rule, and why it stands in the way.
type Ground = (String, String);

impl Rehearsal<'_> {
    fn see(&mut self, state: &State, event: &Event) {
        let (session, step) = (event.id.session, state.steps() + 1);
        let denial = |(rule, reason): Ground| Objection {
            session,
            step,
            asks: false,
            uncertain: false,
            call: None,
            host: None,
            rule,
            reason,
        };
        let left = state.remaining_budget();
        let spent = match &event.body {
            Body::Turn(_) | Body::Compacted { .. } => left.exhausted(),
            Body::Started { .. } => (left.time_ms == Some(0)).then_some("limits.time"),
            _ => None,
        };
        if let Some(key) = spent.filter(|key| self.said.insert((*key).to_owned())) {
            let reason = "This budget would have been spent, and the session stopped.";
            self.objections.push(denial((key.to_owned(), reason.to_owned())));
        }
        match &event.body {
            Body::Terms(terms) => drop(self.recorded.insert(session, terms.network.clone())),
            Body::Started { call, profile, .. } => {
                let open = state.open_calls().find(|open| open.call.id == *call);
                open.iter().for_each(|it| self.recorded_rights.start(&it.call, profile.clone()));
                if let Some(open) = open.filter(|open| open.attempts == 0)
                    && let Some((asks, ground)) = self.call(state, open, event)
                {
                    let call = Some(open.call.clone());
                    self.objections.push(Objection { asks, call, ..denial(ground) });
                }
            }
            Body::Connected { host, .. } => {
                let refused = self.connection(state, host, event.at.unsigned_abs());
                let uncertain = refused.is_none();
                if let Some(ground) = refused.or_else(|| self.narrowed(state, session, host))
                    && self.said.insert(format!("{session} {step} {host} {}", ground.0))
                {
                    let host = Some(host.clone());
                    self.objections.push(Objection { host, uncertain, ..denial(ground) });
                }
            }
            _ => {}
        }
    }

    /// Whether it would only have been asked about, and on what ground.
    fn call(&mut self, state: &State, open: &OpenCall, event: &Event) -> Option<(bool, Ground)> {
        let (profile, asked) = match gate::verdict(state, open) {
            Verdict::Allow { profile } => (profile, None),
            Verdict::Ask { rule, reason, profile } => (profile, Some((true, (rule, reason)))),
            Verdict::Deny { rule, reason } => return Some((false, (rule, reason))),
        };
        self.rights.start(&open.call, profile);
        let (name, at) = (&open.call.name, event.at.unsigned_abs());
        for (name, rate) in self.policy.terms.rates_of(name) {
            let window = self.tool_windows.entry(name.clone()).or_default();
            if window.wait(at, rate).is_some() {
                return Some((false, over_rate(name, rate)));
            }
            window.record(at, rate);
        }
        asked
    }

    /// Whether method and path rules may allow less at this host than they did at the time.
    fn narrowed(&self, state: &State, session: SessionId, host: &str) -> Option<Ground> {
        let to: Endpoint = host.parse().ok()?;
        let rules = |network: &NetworkPolicy| network.request_rules(&to, to.host.is_private());
        let unknown = NetworkPolicy::default();
        let was_plain = self.recorded_rights.candidates(state).iter().all(Option::is_none);
        let then = rules(self.recorded.get(&session).filter(|_| was_plain).unwrap_or(&unknown));
        let mut now = self.rights.candidates(state).into_iter().map(|it| self.policy.network(it));
        let reason = "Method or path rules apply here, and the log has no requests to try them on.";
        now.any(|network| !rules(network).cover(&then))
            .then(|| ("allowed_hosts".to_owned(), reason.to_owned()))
    }

    fn connection(&mut self, state: &State, host: &str, at: u64) -> Option<Ground> {
        let Ok(to) = host.parse::<Endpoint>() else {
            return Some(("allowed_hosts".to_owned(), "It is no host and port.".to_owned()));
        };
        let candidates = self.rights.candidates(state).into_iter();
        let verdicts = candidates.map(|profile| self.policy.network(profile).judge(&to));
        if let Some(Err(refusal)) =
            verdicts.reduce(|first, next| if next.is_ok() { next } else { first })
        {
            return Some((refusal.rule.clone().unwrap_or_default(), format!("{refusal}.")));
        }
        let rates = self.policy.host_rates.iter().zip(&mut self.host_windows);
        let rates: Vec<_> = rates.filter(|((hosts, _), _)| hosts.matches(&to)).collect();
        let full = rates.iter().find(|((_, rate), window)| window.wait(at, rate).is_some());
        if let Some(((hosts, rate), _)) = full {
            return Some(over_rate(&hosts.to_string(), rate));
        }
        rates.into_iter().for_each(|((_, rate), window)| window.record(at, rate));
        None
    }
}

fn over_rate(name: &str, rate: &Rate) -> Ground {
    (format!("limits.rate.{name}"), format!("{name} is limited to {rate}."))
}
