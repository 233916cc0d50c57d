//! People in a session's sandbox: who is there, and what the model has yet to hear of them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::text::headline;
use crate::{EventId, tool};

/// How many of them one notice names.
const MAX_NAMED: usize = 10;
const BRIEF_CHARS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// The event that began it.
    pub id: EventId,
    pub by: String,
    pub way: Way,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    /// With no `argv`, the sandbox's own shell.
    Shell {
        argv: Vec<String>,
    },
    Forward {
        ports: Vec<u16>,
    },
    Desktop {
        view_only: bool,
    },
    /// One request of a program's, through the sandbox API.
    Api(Act),
}

/// Paths are absolute.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Command(String),
    Read(String),
    /// Looks at names and sizes, and at no content.
    List(String),
    /// Also makes a directory, or removes.
    Write(String),
    Move(String, String),
    Port(u16),
}

impl Act {
    /// The tool calls that would do the same, by which rules and rates judge it.
    pub fn calls(&self) -> Vec<(&'static str, Value)> {
        let on = |tool, path: &String| (tool, json!({ "file_path": path }));
        match self {
            Act::Command(command) => vec![(tool::BASH, json!({ "command": command }))],
            Act::Read(path) | Act::List(path) => vec![on("Read", path)],
            Act::Write(path) => vec![on("Write", path)],
            // Under its new name, a file could be read.
            Act::Move(from, to) => vec![on("Write", from), on("Write", to), on("Read", from)],
            Act::Port(_) => Vec::new(),
        }
    }

    pub fn headline(&self) -> String {
        let text = match self {
            Act::Command(command) => return headline(command, BRIEF_CHARS),
            Act::Read(path) => format!("read {path}"),
            Act::List(path) => format!("list {path}"),
            Act::Write(path) => format!("write {path}"),
            Act::Move(from, to) => format!("move {from} to {to}"),
            Act::Port(port) => format!("connect to port {port}"),
        };
        headline(&text, BRIEF_CHARS)
    }
}

impl Attachment {
    /// For after its start, whose event alone has the whole of a long command.
    pub fn brief(&self) -> Attachment {
        let way = match &self.way {
            Way::Api(act @ Act::Command(_)) => Way::Api(Act::Command(act.headline())),
            way => way.clone(),
        };
        Attachment { id: self.id, by: self.by.clone(), way }
    }

    /// For a model.
    pub fn sentence(&self, is_present: bool) -> String {
        let now = if is_present { " now" } else { "" };
        format!("The user {} {} in your sandbox{now}.", self.by, self.way.doing(is_present))
    }
}

impl Way {
    /// The command that opens it.
    pub fn name(&self) -> &'static str {
        match self {
            Way::Shell { .. } => "shell",
            Way::Forward { .. } => "forward",
            Way::Desktop { .. } => "desktop",
            Way::Api(_) => "request",
        }
    }

    /// Whether anything can change through it, on either side.
    pub fn has_effects(&self) -> bool {
        !matches!(self, Way::Desktop { view_only: true } | Way::Api(Act::Read(_) | Act::List(_)))
    }

    /// Whether the person works in the sandbox itself, and not through one of its servers.
    pub fn is_hands_on(&self) -> bool {
        self.has_effects() && !matches!(self, Way::Forward { .. } | Way::Api(Act::Port(_)))
    }

    /// What follows a person's name in a sentence.
    pub fn doing(&self, is_present: bool) -> String {
        let (present, past, what) = match self {
            Way::Api(Act::Command(_)) => ("is running", "ran", "a command".to_owned()),
            Way::Api(Act::Read(_) | Act::List(_)) => ("is reading", "read", "files".to_owned()),
            Way::Api(Act::Write(_) | Act::Move(..)) => ("is writing", "wrote", "files".to_owned()),
            way => ("has", "had", way.describe()),
        };
        format!("{} {what}", if is_present { present } else { past })
    }

    pub fn describe(&self) -> String {
        match self {
            Way::Shell { .. } => "a shell".to_owned(),
            Way::Forward { ports } => {
                let ports: Vec<String> = ports.iter().map(u16::to_string).collect();
                format!("a forward to port {}", ports.join(", "))
            }
            Way::Desktop { view_only: true } => "a view of the desktop".to_owned(),
            Way::Desktop { view_only: false } => "control of the desktop".to_owned(),
            Way::Api(Act::Command(_)) => "a command".to_owned(),
            Way::Api(Act::Read(_) | Act::List(_)) => "a look at files".to_owned(),
            Way::Api(Act::Write(_) | Act::Move(..)) => "a write to files".to_owned(),
            Way::Api(Act::Port(port)) => format!("a connection to port {port}"),
        }
    }
}

#[derive(Debug, Default)]
pub struct People {
    seen: BTreeMap<EventId, Attachment>,
    present: BTreeSet<EventId>,
    /// Those who came or went since the model was last told.
    untold: BTreeSet<EventId>,
}

impl People {
    pub fn present(&self) -> impl Iterator<Item = &Attachment> {
        self.present.iter().filter_map(|id| self.seen.get(id))
    }

    pub fn is_present(&self, id: EventId) -> bool {
        self.present.contains(&id)
    }

    pub fn can_act(&self) -> bool {
        self.present().any(|it| it.way.has_effects())
    }

    /// Those whom `other` has never seen.
    pub fn unknown_to<'a>(&'a self, other: &'a People) -> impl Iterator<Item = &'a Attachment> {
        self.seen.values().filter(|it| !other.seen.contains_key(&it.id))
    }

    /// What the model should hear before it is asked again.
    pub fn notice(&self) -> Option<String> {
        let untold = || self.untold.iter().filter_map(|id| self.seen.get(id));
        let sentence = |it: &Attachment| it.sentence(self.is_present(it.id));
        let sentences: BTreeSet<String> = untold().map(sentence).collect();
        let caution = untold().any(|it| it.way.has_effects()).then(|| {
            "Files and processes may have changed, so look again before you rely on what you \
             saw, and do not undo their work."
                .to_owned()
        });
        sentences.into_iter().take(MAX_NAMED).chain(caution).reduce(|a, b| format!("{a} {b}"))
    }

    pub(crate) fn enter(&mut self, attachment: &Attachment) {
        self.seen.insert(attachment.id, attachment.brief());
        self.present.insert(attachment.id);
        self.untold.insert(attachment.id);
    }

    pub(crate) fn leave(&mut self, id: EventId) {
        self.untold.extend(self.present.take(&id));
    }

    /// No attachment outlives the owner that let it in.
    pub(crate) fn leave_all(&mut self) {
        self.untold.append(&mut self.present);
    }

    pub(crate) fn told(&mut self) {
        self.untold.clear();
    }
}
