//! `audit`: the record of what agents did, and of what was done to the record.

mod redact;
mod time;
mod verify;

use std::ops::ControlFlow;

use outboard_core::conversation::Call;
use outboard_policy::net::HostPattern;
use outboard_runtime::audit::{self, Kind, Query};
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::Status;
use crate::term::{self, Line, Style};
use crate::view::{call, json};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the hash chain of a session or of the whole log, and print its head
    Verify(verify::Args),
    /// Mask a secret, read from stdin, in a session and those related to it
    Redact(redact::Args),
}

#[derive(clap::Args, Default, PartialEq)]
struct Filter {
    /// Only this session and its sub-agents
    id: Option<String>,
    /// From this time on: 2026-03-01, 2026-03-01T14:00+01:00, or how long ago, as in 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<i64>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<i64>,
    /// Only this tool's calls and their connections
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tool: Vec<String>,
    /// Only these hosts: example.com, *.example.com or example.com:443
    #[arg(long, value_delimiter = ',')]
    host: Vec<HostPattern>,
    /// session, message, policy, call, result, approval, connection or tombstone
    #[arg(long, value_delimiter = ',', value_parser = kind)]
    kind: Vec<Kind>,
    /// Only what a rule, a limit or a person refused
    #[arg(long)]
    denied: bool,
    /// Only what this person or principal did
    #[arg(long, value_name = "NAME")]
    who: Vec<String>,
}

fn kind(name: &str) -> std::result::Result<Kind, serde_json::Error> {
    serde_json::from_value(name.into())
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        match self.command {
            None => self.filter.list(app).await,
            Some(_) if self.filter != Filter::default() => Err(crate::exit::Failure::usage(
                "`verify` and `redact` take no filters, and their ID comes after them",
            )),
            Some(Command::Verify(args)) => args.run(app).await,
            Some(Command::Redact(args)) => args.run(app).await,
        }
    }
}

impl Filter {
    async fn list(self, app: &App) -> Result {
        let Filter { id, since, until, tool: tools, host: hosts, kind: kinds, denied, who } = self;
        let session = match id {
            Some(prefix) => Some(app.service.resolve_recorded(&prefix).await?),
            None => None,
        };
        let query = Query { session, since, until, tools, hosts, kinds, denied, who };
        let (as_json, mut written) = (app.json, Ok(()));
        let mut print = |line: audit::Line| {
            written = if as_json { term::json(&object(&line)) } else { term::out([row(line)]) };
            match written.is_err() || term::stdout().is_closed() {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        };
        app.service.audit(&query, &mut print).await?;
        written.map(|()| Status::DONE)
    }
}

fn object(line: &audit::Line) -> serde_json::Value {
    let timed = json::object("audit", line.session, json!({ "time": time::show(line.at) }));
    json::joined(timed, json!(line))
}

/// Never cut short, since the end of a command may be what matters.
fn row(line: audit::Line) -> Line {
    let style = match line.action.as_str() {
        "denied" => Style::Red,
        "asked" | "unknown" | "removed" | "redacted" => Style::Yellow,
        _ => Style::Plain,
    };
    let call = line.tool.map(|name| match line.input.filter(|_| line.kind != Kind::Result) {
        Some(input) => format!(
            "{name} {}",
            call::subject(&Call { id: String::new(), name: name.clone(), input })
        ),
        None => name,
    });
    let notes = [
        line.profile.map(|name| format!("profile {name}")),
        line.rule.map(|rule| format!("[{rule}]")),
        line.detail,
    ];
    let spaced = |words: &[Option<String>]| {
        words.iter().flatten().map(|word| format!("  {word}")).collect::<String>()
    };
    let kind = format!("{:?}", line.kind).to_lowercase();
    Line::of(Style::Dim, time::show(line.at))
        .and(Style::Cyan, format!("  {}", line.session.short()))
        .and(Style::Plain, format!("  {}  {kind:<10}  ", line.who))
        .and(style, format!("{:<8}", line.action))
        .and(Style::Bold, spaced(&[line.host, call]))
        .and(Style::Dim, spaced(&notes))
}
