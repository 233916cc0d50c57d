//! Trying a config on a call, a host or a recorded session.

use std::collections::HashSet;
use std::path::Path;

use outboard_config::Config;
use outboard_core::audit::{self, Logs, Objection, Policy};
use outboard_core::event::{Body, Event, Origin, SessionKind};
use outboard_core::text::nearest;
use outboard_core::{SessionId, tool};
use outboard_policy::net::{Endpoint, NetworkPolicy};
use outboard_policy::rules::{Places, Rules, Subject, Verdict, fetched_endpoint, fetched_path};
use serde_json::{Value, json};

use crate::audit::Trial;
use crate::local::{Local, session};
use crate::service::Options;
use crate::{Error, Result};

const HTTPS_PORT: u16 = 443;

fn load(local: &Local, dir: &Path, options: &Options) -> Result<(Origin, Config)> {
    let (root, origin) = session::locate(dir, SessionKind::Agent)?;
    Ok((origin, local.config(&root, options)?))
}

pub fn policy(config: &Config, model: Option<&str>) -> Result<Policy> {
    let profiles = config.profiles.iter().map(|(name, own)| (name.clone(), own.network.clone()));
    Ok(Policy {
        terms: session::terms(config, model, None)?,
        profiles: profiles.collect(),
        host_rates: config.limits.host_rates.clone(),
    })
}

pub fn judge(local: &Local, dir: &Path, trial: &Trial, options: &Options) -> Result<Verdict> {
    let (origin, config) = load(local, dir, options)?;
    let policy = policy(&config, None)?;
    let (tool, input) = match trial {
        Trial::Call(text) => parse_call(text)?,
        Trial::Host(text) => {
            let to = Endpoint::with_default_port(text, HTTPS_PORT);
            let to = to.map_err(|error| Error::Usage(error.to_string()))?;
            return Ok(
                refusal(&policy, &to, None, None).unwrap_or(Verdict::Allow { profile: None })
            );
        }
    };
    let places =
        Places { project: origin.root.clone(), home: policy.terms.home.clone(), twins: Vec::new() };
    let subject = Subject { tool, input: &input, cwd: &origin.start_dir() };
    let verdict = Rules::new(&config.permissions, places).judge(&subject);
    let refused = match (&verdict, fetched_endpoint(&input).filter(|_| tool == "WebFetch")) {
        (Verdict::Allow { profile } | Verdict::Ask { profile, .. }, Some(to)) => {
            refusal(&policy, &to, fetched_path(&input).as_deref(), profile.as_deref())
        }
        _ => None,
    };
    Ok(refused.unwrap_or(verdict))
}

/// With a `path`, of a GET request for it.
fn refusal(
    policy: &Policy,
    to: &Endpoint,
    path: Option<&str>,
    profile: Option<&str>,
) -> Option<Verdict> {
    let network = policy.network(profile);
    let judge = |network: &NetworkPolicy| match path {
        Some(path) => network.judge_request(to, "GET", path),
        None => network.judge(to),
    };
    let refusal = judge(network).err()?;
    let mut reason = format!("{refusal}.");
    for (name, _) in policy.profiles.iter().filter(|(_, network)| judge(network).is_ok()) {
        reason.push_str(&format!(" The profile {name} allows it."));
    }
    Some(Verdict::Deny { rule: refusal.rule.unwrap_or_default(), reason })
}

fn parse_call(text: &str) -> Result<(&str, Value)> {
    let text = text.trim();
    let (name, argument) = match text.split_once('(') {
        None => (text, ""),
        Some((name, rest)) => {
            let unclosed = || Error::Usage("write a call as in 'Bash(git push origin)'".into());
            (name.trim_end(), rest.strip_suffix(')').ok_or_else(unclosed)?)
        }
    };
    let specs = tool::specs(SessionKind::Agent);
    let names = || specs.iter().map(|spec| spec.name.as_str());
    if !names().any(|known| known == name) && !name.starts_with("mcp__") {
        let hint = nearest(name, names()).map_or_else(
            || format!("the tools are {}", names().collect::<Vec<_>>().join(", ")),
            |near| format!("did you mean {near}?"),
        );
        return Err(Error::Usage(format!("there is no tool {name:?}; {hint}")));
    }
    let input = match (serde_json::from_str(argument), name) {
        (Ok(input @ Value::Object(_)), _) => input,
        _ if argument.is_empty() => json!({}),
        (_, tool::BASH) => json!({ "command": argument }),
        (_, "Read" | "Write" | "Edit") => json!({ "file_path": argument }),
        (_, "Glob" | "Grep") => json!({ "path": argument }),
        (_, "WebFetch") => json!({ "url": argument.trim_start_matches("domain:") }),
        (_, tool::AGENT) => json!({ "subagent_type": argument }),
        (_, "Skill") => json!({ "skill": argument }),
        (_, tool::COMPUTER) => json!({ "action": argument }),
        _ => return Err(Error::Usage(format!("give the input of {name} as a JSON object"))),
    };
    Ok((name, input))
}

pub async fn rehearse(
    local: &Local,
    dir: &Path,
    id: SessionId,
    options: &Options,
) -> Result<Vec<Objection>> {
    let (_, config) = load(local, dir, options)?;
    let model = local.store().await?.session(id).await?.summary.model;
    let policy = policy(&config, Some(model.as_str()).filter(|model| !model.is_empty()))?;
    Ok(audit::rehearse(&logs(local, id).await?, id, &policy))
}

pub async fn logs(local: &Local, id: SessionId) -> Result<Logs> {
    let store = local.store().await?;
    let own = store.events(id).await?;
    // A rewind may have left the line that a fork began on, so that is read from the first event.
    let (mut events, mut parent) = (Vec::new(), own.first().and_then(|event| event.parent));
    let mut seen = HashSet::new();
    while let Some(at) = parent.filter(|at| seen.insert(*at)) {
        let record = outboard_store::audit::record(store.audit(), at).await?;
        let event = record.ok_or_else(|| outboard_store::Error::NotFound(id.to_string()))?.event;
        parent = event.parent;
        events.push(event);
    }
    events.reverse();
    events.extend(own);

    let mut logs = Logs::new();
    for Event { body, .. } in &events {
        if let Body::Started { child: Some(child), .. } = body {
            match store.events(*child).await {
                // It never began, or was removed with the session that this one was forked from.
                Err(outboard_store::Error::NotFound(_)) => {}
                found => drop(logs.insert(*child, found?)),
            }
        }
    }
    logs.insert(id, events);
    Ok(logs)
}
