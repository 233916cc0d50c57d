//! Functions in a replay. None outside the sandbox is ever called again: recorded calls are held
//! against today's contracts, and get their recorded answers.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::Path;
use std::sync::Mutex;

use async_trait::async_trait;
use outboard_core::State;
use outboard_core::conversation::{Call, CallResult};
use outboard_core::event::{Body, Event, SessionKind};
use outboard_core::function::Functions;
use outboard_core::history::entries;
use outboard_core::tool::Tool;
use outboard_store::export::Recording;
use tokio_util::sync::CancellationToken;

use crate::local::{Local, session, sources};
use crate::ports::Functions as _;
use crate::service::{Difference, Options, Update};
use crate::{Error, Permit, Result, lock, ports};

fn pinned(history: &[Event]) -> Option<&Functions> {
    history.iter().rev().find_map(|event| match &event.body {
        Body::Pinned { functions } => Some(functions),
        _ => None,
    })
}

/// Each function call that has ended, the sub-agents' too, with its server.
fn calls(recording: &Recording) -> Vec<(String, Call, CallResult)> {
    let Some(pinned) = pinned(&recording.history) else { return Vec::new() };
    let histories = recording.sub_agents.iter().map(|(_, history)| history);
    let entries =
        [&recording.history].into_iter().chain(histories).flat_map(|it| entries(it.clone()));
    let ended = entries.filter_map(|entry| match (entry.event.body, entry.call) {
        (Body::Finished { result, .. }, Some(call)) => {
            Some((pinned.get(&call.name)?.server.clone(), call, result))
        }
        _ => None,
    });
    ended.collect()
}

/// Asks the servers that the recording called what they offer today.
pub async fn first_breach(
    local: &Local,
    recording: &Recording,
    dir: Option<&Path>,
    options: &Options,
) -> Result<Option<Difference>> {
    let called: BTreeSet<String> =
        calls(recording).into_iter().map(|(server, ..)| server).collect();
    if called.is_empty() {
        return Ok(None);
    }
    // A recording from another machine is replayed in its project's checkout.
    let then = State::fold(&recording.history);
    let recorded = Some(Path::new(&then.origin().root)).filter(|root| root.is_dir());
    let (root, _) =
        session::locate(dir.or(recorded).unwrap_or(Path::new(".")), SessionKind::Replay)?;
    let mut config = local.config(&root, options)?;
    config.servers.retain(|name, _| called.contains(name));
    let mut today = Vec::new();
    for name in called.iter().filter(|name| !config.servers.contains_key(*name)) {
        let text = format!("{name} is not in the config, so its contracts are not compared.");
        (options.observer)(Update::Warning(&text));
        today.extend(then.functions().iter().filter(|it| it.server == *name).cloned());
    }
    let servers = sources::servers(local, &root, &config, options);
    let listed = servers.list().await;
    servers.close().await;
    for (name, contracts) in listed {
        let failed = |cause| Error::Failed(format!("cannot get the contracts of {name}: {cause}"));
        today.extend(contracts.map_err(failed)?.into_iter().map(Into::into));
    }
    let today = Functions::from(today);
    Ok(super::in_any_log(recording, |history| outboard_core::replay::first_breach(history, &today)))
}

/// The recording's answers, by function and arguments, in their order.
pub struct Answers(Mutex<HashMap<(String, String), VecDeque<CallResult>>>);

impl Answers {
    pub fn of(recording: &Recording) -> Answers {
        let mut results = HashMap::<_, VecDeque<_>>::new();
        // A call that ended in a denial is not made again.
        for (_, call, result) in calls(recording).into_iter().filter(|it| it.2.denial.is_none()) {
            results.entry((call.name, call.input.to_string())).or_default().push_back(result);
        }
        Answers(Mutex::new(results))
    }
}

#[async_trait]
impl ports::Functions for Answers {
    async fn call(&self, permit: Permit, _: &CancellationToken) -> CallResult {
        let Tool::Function(call) = permit.spend().tool else {
            unreachable!("the driver brings only function calls here");
        };
        let key = (call.contract.call.clone(), call.arguments.to_string());
        let mut results = lock(&self.0);
        let recorded = results.get_mut(&key).and_then(VecDeque::pop_front);
        recorded.unwrap_or_else(|| CallResult::error("The recording has no such call."))
    }

    fn take_events(&self) -> Vec<Body> {
        Vec::new()
    }

    async fn close(&self) {}
}
