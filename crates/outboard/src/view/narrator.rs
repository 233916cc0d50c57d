//! Turns a session's events into lines, alike for a live run and for `show`.

use std::borrow::Cow;

use outboard_core::SessionId;
use outboard_core::attachment::{Attachment, Way};
use outboard_core::conversation::{Block, Call, CallResult, Part, Reply};
use outboard_core::event::{Body, Denial, HostGrant, SandboxChange};
use outboard_core::history::Entry;
use outboard_core::tool::{AGENT, BASH, CODE, EXEC};

use super::call::{self, Fold, under_heading};
use super::session;
use crate::term::units::counted;
use crate::term::{Line, Style, wrap};

/// For one call. `show --full` has them all.
const MAX_REFUSALS_SHOWN: usize = 10;
const MAX_SCRIPT_CALLS_SHOWN: usize = 10;

#[derive(Default)]
pub struct Narrator {
    /// Fold and cut nothing.
    pub full: bool,
    /// Where prose is wrapped, if on a screen.
    pub columns: Option<usize>,
    /// Calls whose heading is out and whose result is not, outermost first.
    announced: Vec<(SessionId, String)>,
    /// A sandbox was lost, and none has replaced it yet.
    bereft: bool,
    /// An announced call has started once more.
    rerun: bool,
    /// Connections refused since the last result. Each is told once, though the result repeats it.
    refused: Vec<Denial>,
    /// The latest call to start is a fetch, whose refusal is its result.
    fetching: bool,
    /// How many of the present script's calls were shown, and how many were not.
    script_calls: (usize, usize),
}

impl Narrator {
    pub fn new(full: bool, columns: Option<usize>) -> Narrator {
        Narrator { full, columns, ..Narrator::default() }
    }

    /// `nested` is for the entries of a sub-agent that is shown within its parent.
    pub fn tell(&mut self, entry: &Entry, nested: bool) -> Vec<Line> {
        if !nested {
            return self.describe(entry);
        }
        let lines = match &entry.event.body {
            // Its task and its report are part of the parent's call.
            Body::Message { .. } | Body::Stopped(_) | Body::Resumed { .. } if !self.full => {
                Vec::new()
            }
            Body::Turn(reply) if !self.full => match reply.calls().next() {
                Some(_) => Fold::OTHER.lines(&reply.text(), |line| Line::plain(line)),
                None => Vec::new(),
            },
            _ => self.describe(entry),
        };
        in_margin(lines)
    }

    /// A paragraph, with a blank line before it.
    pub fn prose(&self, style: Style, prefix: &str, text: &str) -> Vec<Line> {
        let text = text.trim_matches(['\n', '\r']);
        let rows = text.lines().flat_map(|line| match self.columns {
            Some(columns) => wrap(line, columns.saturating_sub(prefix.len() + 1)),
            None => vec![line.to_owned()],
        });
        let rows = rows.map(|row| Line::of(Style::Cyan, prefix).and(style, row));
        (!text.is_empty()).then(Line::default).into_iter().chain(rows).collect()
    }

    /// A script's calls are set in, and of a long run of them only those that went wrong are shown.
    fn describe(&mut self, entry: &Entry) -> Vec<Line> {
        let (Some(_), Some(call)) = (&entry.script, &entry.call) else {
            let ends_script = entry.call.as_ref().is_some_and(|call| call.name == CODE);
            let hidden = if ends_script { std::mem::take(&mut self.script_calls).1 } else { 0 };
            let more = (hidden > 0).then(|| format!("… {} more", counted(hidden, "call")));
            let more = in_margin(more.map(|text| Line::of(Style::Dim, text)).into_iter().collect());
            return [more, self.describe_plainly(entry)].concat();
        };
        let (finished, hidden) = &mut self.script_calls;
        let is_out = self.announced.last().is_some_and(|(_, id)| *id == call.id);
        let is_quiet = !self.full && !is_out && *finished >= MAX_SCRIPT_CALLS_SHOWN;
        match &entry.event.body {
            // Commands may run side by side here, so their headings wait for their results too.
            Body::Started { .. } if call.name != AGENT => return Vec::new(),
            Body::Finished { result, .. } if is_quiet && !result.is_error => {
                *hidden += 1;
                return Vec::new();
            }
            Body::Finished { .. } => *finished += 1,
            _ => {}
        }
        in_margin(self.describe_plainly(entry))
    }

    fn describe_plainly(&mut self, entry: &Entry) -> Vec<Line> {
        let aside = |style, text: String| {
            under_heading(Fold::OTHER.unless(self.full).lines(&text, |line| Line::of(style, line)))
        };
        let milestone = |text: String| vec![Line::default(), Line::of(Style::Yellow, text)];
        match (&entry.event.body, &entry.call) {
            (Body::Message { text }, _) => self.prose(Style::Bold, "> ", text),
            (Body::Turn(reply), _) => self.turn(reply),
            (Body::Started { .. }, Some(call)) => self.start(entry, call),
            (Body::Finished { result, .. }, Some(call)) => {
                let mut lines = self.heading_unless_out(entry, call);
                self.announced.pop();
                self.fetching = false;
                let result = self.without_refusals(result);
                lines.extend(call::result(call, &result, entry.step.is_none(), self.full));
                lines
            }
            (Body::ApprovalAsked { rule, .. }, Some(call)) => {
                let waits = aside(Style::Yellow, format!("? held by the rule {rule}"));
                [self.heading_unless_out(entry, call), waits].concat()
            }
            (Body::ApprovalAnswered { approved: true, by, .. }, _) => {
                aside(Style::Green, format!("✓ approved by {by}"))
            }
            (Body::HostAnswered { host, grant, .. }, _) => {
                aside(Style::Dim, host_answer(host, *grant))
            }
            (Body::ConnectionRefused { denial, .. }, _) => self.refusal(denial),
            (Body::Connected { host, .. }, _) if self.full => {
                aside(Style::Dim, format!("connected to {host}"))
            }
            (Body::Sandbox(change), _) => under_heading(self.sandbox(change).into_iter().collect()),
            (Body::Notice { text }, _) => aside(Style::Dim, format!("note: {text}")),
            (Body::Attached { attachment: Attachment { by, way: Way::Api(act), .. }, echo }, _) => {
                let line = format!("→ {by}: {}", act.headline());
                if *echo { Vec::new() } else { aside(Style::Cyan, line) }
            }
            (Body::Detached { attachment: Attachment { way: Way::Api(_), .. }, .. }, _) => {
                Vec::new()
            }
            (Body::TurnedAway { by, act, denial }, _) => aside(
                Style::Cyan,
                format!("→ {by}: {} (refused: {})", act.headline(), denial.reason),
            ),
            (Body::Attached { attachment: Attachment { by, way, .. }, echo: false }, _) => {
                aside(Style::Cyan, format!("→ {by} {} in the sandbox", way.doing(true)))
            }
            (Body::Detached { attachment: Attachment { by, way, .. }, echo: false, .. }, _) => {
                aside(Style::Cyan, format!("← {by} has closed their {}", way.name()))
            }
            (Body::LossNotice { text } | Body::PeopleNotice { text }, _) if self.full => {
                aside(Style::Dim, format!("note: {text}"))
            }
            (Body::Memory(trace), _) if !trace.untold.is_empty() => {
                aside(Style::Yellow, format!("! {}", trace.untold.join(" ")))
            }
            (Body::ImagesDropped { kept }, _) => {
                aside(Style::Dim, format!("all but the last {kept} images left the context"))
            }
            (Body::Withheld { calls, error }, _) => {
                let withheld = counted(calls.len(), "result");
                aside(
                    Style::Yellow,
                    format!("! the provider refused a request, so {withheld} withheld: {error}"),
                )
            }
            (Body::Compacted { summary, history_file, .. }, _) => {
                let mut lines = milestone(format!(
                    "≡ The conversation was compacted. All of it is in {history_file}."
                ));
                lines.extend(self.prose(Style::Dim, "", if self.full { summary } else { "" }));
                lines
            }
            (Body::Forked { from, step }, _) => {
                self.announced.clear();
                milestone(format!("↳ Forked from {} at step {step}.", from.short()))
            }
            (Body::Rewound { step }, _) => {
                self.announced.clear();
                milestone(format!("↶ Rewound to step {step}; later steps were abandoned."))
            }
            (Body::Resumed { owner }, _) if self.full => {
                aside(Style::Dim, format!("resumed by {owner}"))
            }
            (Body::Stopped(outcome), _) => session::stop(outcome),
            _ => Vec::new(),
        }
    }

    fn turn(&self, reply: &Reply) -> Vec<Line> {
        let thoughts = reply.blocks.iter().filter(|_| self.full).flat_map(|block| match block {
            Block::Thinking { text, .. } => self.prose(Style::Dim, "", text),
            _ => Vec::new(),
        });
        thoughts.chain(self.prose(Style::Plain, "", &reply.text())).collect()
    }

    /// Calls that take time run alone and are announced at once. Others may run side by side, so
    /// their headings wait for their results.
    fn start(&mut self, entry: &Entry, call: &Call) -> Vec<Line> {
        self.fetching = call.name == "WebFetch";
        if ![BASH, EXEC, AGENT, CODE].contains(&call.name.as_str()) {
            return Vec::new();
        }
        let heading = self.heading_unless_out(entry, call);
        self.rerun = self.bereft && heading.is_empty();
        heading
    }

    /// Either way, the call is then the last one announced.
    fn heading_unless_out(&mut self, entry: &Entry, call: &Call) -> Vec<Line> {
        let key = (entry.event.id.session, call.id.clone());
        if let Some(at) = self.announced.iter().position(|announced| *announced == key) {
            self.announced.truncate(at + 1);
            return Vec::new();
        }
        self.announced.push(key);
        call::heading(call, entry.step, self.full)
    }

    fn refusal(&mut self, denial: &Denial) -> Vec<Line> {
        let is_enough = self.fetching
            || self.refused.len() >= MAX_REFUSALS_SHOWN
            || self.refused.contains(denial);
        if !self.full {
            if is_enough {
                return Vec::new();
            }
            self.refused.push(denial.clone());
        }
        under_heading(call::refusal(denial, self.full))
    }

    fn without_refusals<'a>(&mut self, result: &'a CallResult) -> Cow<'a, CallResult> {
        if self.refused.is_empty() {
            return Cow::Borrowed(result);
        }
        let text = self
            .refused
            .drain(..)
            .fold(result.text(), |text, told| text.replace(&told.to_string(), ""));
        Cow::Owned(CallResult { content: vec![Part::Text { text }], ..result.clone() })
    }

    fn sandbox(&mut self, change: &SandboxChange) -> Option<Line> {
        let is_loss = matches!(change, SandboxChange::Died { .. } | SandboxChange::Orphaned);
        let was_bereft = std::mem::replace(&mut self.bereft, is_loss);
        let text = match change {
            SandboxChange::Died { cause } => format!("! the sandbox died: {cause}"),
            SandboxChange::Orphaned => {
                "! the sandbox ended with the process that ran it".to_owned()
            }
            SandboxChange::Started { .. } if was_bereft => match std::mem::take(&mut self.rerun) {
                true => "↻ running it again in a new sandbox, from the last checkpoint".to_owned(),
                false => "↻ a new sandbox goes on from the last checkpoint".to_owned(),
            },
            _ => return None,
        };
        Some(Line::of(Style::Yellow, text))
    }
}

fn in_margin(lines: Vec<Line>) -> Vec<Line> {
    let margin = Line::of(Style::Dim, "    ┆ ");
    lines.into_iter().map(|line| line.after(&margin)).collect()
}

fn host_answer(host: &str, grant: Option<HostGrant>) -> String {
    let answer = match grant {
        Some(HostGrant::Once) => "allowed once",
        Some(HostGrant::Session) => "allowed for this session",
        Some(HostGrant::Saved) => "allowed, and saved in the config",
        None => "not allowed",
    };
    format!("{host}: {answer}")
}
