//! Everything known about a session, as a fold over its events.

mod calls;
mod fold;
mod loss;
mod transcript;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use calls::Calls;
pub use calls::{Caller, Consent, OpenCall};
pub use loss::Loss;
use outboard_policy::rate::{Rate, Window};
use outboard_policy::rules::{Permissions, Places, Rules};
use outboard_wire::file::Audience;
use outboard_wire::scan::Area;
use serde_json::json;
use transcript::Transcript;

use crate::approval::Approval;
use crate::attachment::People;
use crate::budget::{Budget, Spent};
use crate::computer::{self, Watch};
use crate::conversation::{Call, CallResult, Message, ToolSpec};
use crate::event::{
    Context, Denial, DenialCode, Event, Origin, Outcome, SessionKind, Setting, Summary, Terms,
};
use crate::function::{Functions, STUBS};
use crate::memory::Sight;
use crate::next::MAX_GATHERED;
use crate::script::Progress;
use crate::skill::Skills;
use crate::text::nearest;
use crate::tool::Tool;
use crate::{EventId, Hash, SessionId, tool};

/// The task fails when `--check` has failed this often since the last message.
const MAX_CHECK_FAILURES: u32 = 5;
/// The task fails when this many answers in a row were cut off.
const MAX_TRUNCATIONS: u32 = 4;
/// The task fails when this many answers in a row held neither text nor a call.
const MAX_SILENCES: u32 = 3;
/// Asks for as long as the sandbox's own timeout allows.
const CHECK_TIMEOUT_MS: u64 = 7_200_000;

#[derive(Default)]
pub struct State {
    head: Option<EventId>,
    origin: Origin,
    forked_from: Vec<SessionId>,
    context: Arc<Context>,
    terms: Terms,
    functions: Functions,
    /// Compiled from the terms when first needed.
    rules: OnceLock<Rules>,

    rates: BTreeMap<String, Window>,
    title: String,
    steps: u64,
    /// Its own, without its sub-agents'.
    turns: u64,
    spent: Spent,
    last_event_at: i64,
    outcome: Option<Outcome>,
    last_receipt: Option<String>,
    is_in_turn: bool,
    /// The turn is for a call of the client's own, and ends with that call.
    is_errand: bool,

    transcript: Transcript,
    calls: Calls,
    /// Said while calls were open. A provider wants their results first.
    held_texts: Vec<String>,
    awaits_model: bool,
    /// Kept through a compaction, word for word.
    last_message: String,
    checklist: String,
    skills: Skills,
    last_answer: String,
    requested_result: Option<CallResult>,
    /// The requested call was the check in the recording that is being replayed.
    replays_check: bool,
    /// Who read its result there.
    replayed_audience: Audience,
    compactions_since_turn: u32,
    /// The window that the latest message has already been cut down to.
    compacted_for: Option<u64>,

    refused: bool,
    truncations: u32,
    silences: u32,
    unchecked: bool,
    check_failures: u32,
    /// Forked or rewound to here, with nothing run since.
    just_branched: bool,

    tree: Option<Hash>,
    cwd: String,
    has_sandbox: bool,
    just_released: bool,
    saved: Option<Hash>,
    untold_loss: Option<Loss>,
    desktop: Watch,
    connections: BTreeMap<u64, String>,
    granted_hosts: BTreeSet<(Option<String>, String)>,
    people: People,
    /// Its owner only lets people in.
    is_visited: bool,
    // Shared, so that a look at memory costs no copy.
    sight: Arc<Sight>,
}

impl State {
    pub fn fold<'a>(history: impl IntoIterator<Item = &'a Event>) -> State {
        let mut state = State::default();
        history.into_iter().for_each(|event| state.apply(event));
        state
    }

    /// Of a session whose past is left out.
    pub(crate) fn midway(summary: &Summary) -> State {
        let origin = Origin { kind: summary.kind, parent: summary.parent, ..Origin::default() };
        State { origin, ..State::default() }
    }

    pub(crate) fn add_steps(&mut self, steps: u64) {
        self.steps += steps;
    }

    pub fn head(&self) -> Option<EventId> {
        self.head
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The sessions that it descends from, oldest first.
    pub fn forked_from(&self) -> &[SessionId] {
        &self.forked_from
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn functions(&self) -> &Functions {
        &self.functions
    }

    /// The script that has started, and has no result yet.
    pub fn script(&self) -> Option<&Progress> {
        self.calls.script.as_ref()
    }

    /// The built-in tools that a model is shown.
    pub fn tools(&self) -> Vec<ToolSpec> {
        let specs = tool::specs(self.origin.kind).into_iter();
        let offered =
            specs.filter(|spec| self.is_on(&spec.name) && !self.rules().hides(&spec.name));
        let fitted = offered.map(|spec| match self.terms.desktop {
            Some(screen) if spec.name == tool::COMPUTER => computer::spec(spec, screen),
            _ => spec,
        });
        fitted.collect()
    }

    fn is_on(&self, tool: &str) -> bool {
        match tool {
            tool::CODE => self.terms.code_mode,
            tool::COMPUTER => self.terms.desktop.is_some(),
            _ => true,
        }
    }

    /// Like [`parse`](Self::parse), but some tools are not for every caller.
    pub fn tool_of(&self, open: &OpenCall) -> Result<Tool, Denial> {
        let refuse = |reason| Err(Denial::new(DenialCode::UnknownTool, reason));
        match (open.call.name.as_str(), open.caller) {
            (tool::CLOCK, Caller::Script) => Ok(Tool::Clock),
            (tool::BASH, _) if self.terms.no_shell => refuse(
                "This sandbox has no shell (sandbox.type: wasm), so Bash cannot run. Use Read, \
                 Write, Edit, Glob and Grep, and any functions.",
            ),
            (tool::CODE, Caller::Script) => refuse("A script cannot run another script."),
            (tool::CODE, Caller::Model) if !self.terms.code_mode => {
                refuse("Code mode is off (`code_mode` in outboard.yaml). Use Bash.")
            }
            (tool::COMPUTER, _) if self.terms.desktop.is_none() => {
                refuse("There is no desktop (`sandbox.desktop` in outboard.yaml).")
            }
            (tool::COMPUTER, Caller::Script) => refuse("A script cannot use the desktop."),
            _ => self.parse(&open.call),
        }
    }

    /// Checks a call against its tool's schema or its function's contract.
    pub fn parse(&self, call: &Call) -> Result<Tool, Denial> {
        if let Some(checked) = self.functions.parse(call) {
            return checked.map(Tool::Function);
        }
        tool::parse(self.origin.kind, call).map_err(|mut denial| {
            denial.allowed.retain(|name| self.is_on(name));
            if denial.code == DenialCode::UnknownTool && !self.functions.is_empty() {
                let near = nearest(&call.name, self.functions.iter().map(|it| it.call.as_str()));
                denial.reason.extend(near.map(|name| format!(" The nearest function is {name}.")));
                denial.reason.push_str(&format!(" Functions are listed under {STUBS}."));
            }
            denial
        })
    }

    pub fn messages(&self) -> &Arc<Vec<Message>> {
        self.transcript.messages()
    }

    /// The messages as they would be with these calls' results withheld.
    pub fn messages_without(&self, calls: &[String]) -> Arc<Vec<Message>> {
        let mut transcript = self.transcript.clone();
        transcript.withhold(calls);
        Arc::clone(transcript.messages())
    }

    pub fn open_calls(&self) -> impl Iterator<Item = &OpenCall> {
        self.calls.iter()
    }

    pub fn steps(&self) -> u64 {
        self.steps
    }

    pub fn turns(&self) -> u64 {
        self.turns
    }

    pub fn spent(&self) -> Spent {
        self.spent
    }

    pub fn remaining_budget(&self) -> Budget {
        self.terms.budget.less(&self.spent)
    }

    pub fn connections(&self) -> &BTreeMap<u64, String> {
        &self.connections
    }

    pub fn people(&self) -> &People {
        &self.people
    }

    pub fn is_visited(&self) -> bool {
        self.is_visited
    }

    /// Unlisted hosts that a person has allowed for this session, each after its profile.
    pub fn granted_hosts(&self) -> &BTreeSet<(Option<String>, String)> {
        &self.granted_hosts
    }

    pub fn waiting_approval(&self) -> Option<&Approval> {
        // Only calls that are about to run are asked about, and those are at the front.
        self.calls.iter().take(MAX_GATHERED).find_map(|open| match &open.consent {
            Consent::Asked { approval, .. } => Some(&**approval),
            _ => None,
        })
    }

    pub fn is_check(&self, open: &OpenCall) -> bool {
        open.caller == Caller::Outboard
            && self.origin.kind == SessionKind::Agent
            && open.call.name == tool::BASH
    }

    pub fn skills(&self) -> &Skills {
        &self.skills
    }

    /// Where and how the call runs, if it runs now.
    pub fn setting(&self, open: &OpenCall) -> Setting {
        let is_check = self.is_check(open) || self.replays_check;
        let cwd = if is_check { self.origin.start_dir() } else { self.cwd.clone() };
        let skills = self.skills.active().filter(|_| !is_check).map(|skill| skill.name.clone());
        let audience =
            if open.caller == Caller::Script { Audience::Script } else { self.replayed_audience };
        Setting { cwd, is_check, skills: skills.collect(), audience }
    }

    /// Compiles permissions for this session's paths.
    pub fn compile(&self, permissions: &Permissions) -> Rules {
        let home = self.terms.home.clone();
        let project = if self.terms.home_is_workspace { &home } else { &self.origin.root }.clone();
        Rules::new(permissions, Places { project, home, twins: self.terms.mounts.twins() })
    }

    pub fn rules(&self) -> &Rules {
        self.rules.get_or_init(|| self.compile(&self.terms.permissions))
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// The id of the latest input that a server took from the session's queue.
    pub fn last_receipt(&self) -> Option<&str> {
        self.last_receipt.as_deref()
    }

    /// Whether such input has set it going, and it has not stopped since.
    pub fn is_in_turn(&self) -> bool {
        self.is_in_turn
    }

    /// No event's effect depends on the messages, so one who asks no model can do without them.
    pub(crate) fn forget_messages(&mut self) {
        self.transcript = Transcript::default();
    }

    /// The text of the model's latest turn.
    pub fn last_answer(&self) -> &str {
        &self.last_answer
    }

    /// How the latest call that no model made has ended.
    pub fn requested_result(&self) -> Option<&CallResult> {
        self.requested_result.as_ref()
    }

    /// The latest checkpoint.
    pub fn tree(&self) -> Option<Hash> {
        self.tree
    }

    /// What it has seen of shared memory.
    pub fn sight(&self) -> &Arc<Sight> {
        &self.sight
    }

    pub fn cwd(&self) -> &str {
        &self.cwd
    }

    /// Whether the log shows a sandbox that has not ended.
    pub fn has_sandbox(&self) -> bool {
        self.has_sandbox
    }

    /// The hash of the last sandbox, if it was saved and the session is still where it was then.
    pub fn saved(&self) -> Option<Hash> {
        self.saved
    }

    /// Whether a sandbox was released, and no call has started since. A sub-agent that stopped
    /// before that has lost nothing, though its own log shows no release.
    pub fn just_released(&self) -> bool {
        self.just_released
    }

    /// Whether a compaction could make the context shorter. Before the model's first turn in it,
    /// that takes a message long enough to be cut.
    pub fn can_compact(&self) -> bool {
        let window = self.context.window;
        self.transcript.has_turns()
            || self.transcript.bytes() as u64 > window && self.compacted_for != Some(window)
    }

    pub fn compactions_since_turn(&self) -> u32 {
        self.compactions_since_turn
    }

    pub fn summary(&self) -> Summary {
        Summary {
            kind: self.origin.kind,
            parent: self.origin.parent,
            root: self.origin.root.clone(),
            title: self.title.clone(),
            model: self.context.model.clone(),
            steps: self.steps,
            usage: self.spent.usage,
            cost: self.spent.cost,
            outcome: self.outcome.clone(),
        }
    }

    /// The same rules, and what is left of the budget.
    pub fn terms_for_sub_agent(&self) -> Terms {
        Terms { check: None, budget: self.remaining_budget(), ..self.terms.clone() }
    }

    /// The recent calls of each tool that has a rate.
    pub fn rates_used(&self) -> &BTreeMap<String, Window> {
        &self.rates
    }

    /// The rate that keeps the tool waiting longest, with its key and the milliseconds to wait.
    pub(crate) fn rate_wait(&self, tool: &str, now: i64) -> Option<(String, Rate, u64)> {
        let waits = self.terms.rates_of(tool).filter_map(|(key, rate)| {
            Some((key.clone(), *rate, self.rates.get(key)?.wait(now.unsigned_abs(), rate)?))
        });
        waits.max_by_key(|(.., wait)| *wait)
    }

    pub(crate) fn is_errand(&self) -> bool {
        self.is_errand
    }

    pub(crate) fn awaits_model(&self) -> bool {
        self.awaits_model
    }

    pub(crate) fn untold_loss(&self) -> Option<&Loss> {
        self.untold_loss.as_ref()
    }

    /// What the model is told of that loss.
    pub fn loss_notice(&self, loss: &Loss) -> String {
        let desktop = match loss {
            Loss::Saved => " The desktop's windows were saved too. Take a screenshot first.",
            _ => " The desktop is a new one, with no windows open. Take a screenshot first.",
        };
        loss.notice() + if self.desktop.is_replaced() { desktop } else { "" }
    }

    pub(crate) fn desktop(&self) -> &Watch {
        &self.desktop
    }

    /// Without a desktop, images are few and were each asked for by name, so they stay.
    pub(crate) fn images_to_keep(&self) -> Option<u64> {
        self.terms.desktop.and_then(|_| self.transcript.images_to_keep(self.context.window))
    }

    pub(crate) fn context_is_full(&self) -> bool {
        self.transcript.has_turns() && self.transcript.is_full(self.context.window)
    }

    /// Why going on without a person is pointless.
    pub(crate) fn dead_end(&self) -> Option<String> {
        if self.refused {
            Some("the model declined to go on; reword the task, or try another model".to_owned())
        } else if self.truncations >= MAX_TRUNCATIONS {
            Some(format!("{MAX_TRUNCATIONS} answers in a row ran into the model's output limit"))
        } else if self.silences >= MAX_SILENCES {
            Some(format!(
                "{MAX_SILENCES} answers in a row were empty. A local server may be dropping tool \
                 calls that it cannot parse: check its tool template, or try another model"
            ))
        } else if self.check_failures >= MAX_CHECK_FAILURES {
            Some(format!("the check still fails after {MAX_CHECK_FAILURES} tries"))
        } else {
            None
        }
    }

    /// The check, if the model has said that it is done and nothing has confirmed it.
    pub(crate) fn due_check(&self) -> Option<Call> {
        let command = self.terms.check.as_ref().filter(|_| self.unchecked)?;
        Some(Call {
            id: format!("check_{}", self.turns),
            name: tool::BASH.to_owned(),
            input: json!({ "command": command, "timeout": CHECK_TIMEOUT_MS }),
        })
    }
}

impl Origin {
    /// Where the shell starts, inside the sandbox.
    pub fn start_dir(&self) -> String {
        match self.subdir.as_str() {
            "" => Area::Workspace.mount_point().to_owned(),
            subdir => format!("{}/{subdir}", Area::Workspace.mount_point()),
        }
    }
}
