//! `policy check` and `policy suggest`.

use outboard_runtime::audit::{Objection, Trial, Verdict};
use serde_json::json;

use crate::Result;
use crate::app::App;
use crate::exit::Status;
use crate::term::units::counted;
use crate::term::{self, Line, Style};
use crate::view::{call, json};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Try the config on a call, a host or recorded sessions; exits 1 unless all is allowed
    Check(Check),
    /// Print the narrowest outboard.yaml that would have let a session through
    Suggest { id: String },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Check {
    /// As in 'Bash(git push origin)' or 'Read(.env)'
    call: Option<String>,
    /// HOST or HOST:PORT; the port is 443 without one
    #[arg(long)]
    host: Option<String>,
    /// Show what would have been denied or asked in these sessions
    #[arg(long, value_name = "ID", num_args = 1..)]
    against: Vec<String>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        match self.command {
            Command::Check(Check { call, host, against }) => {
                match call.map(Trial::Call).or(host.map(Trial::Host)) {
                    Some(trial) => judge(app, &trial).await,
                    None => rehearse(app, &against).await,
                }
            }
            Command::Suggest { id } => {
                let session = app.resolve(&id).await?;
                let yaml = app.service.suggest(session).await?;
                let object = json::object("suggestion", session, json!({ "yaml": yaml }));
                app.print(&object, yaml.lines().map(Line::plain))
            }
        }
    }
}

async fn judge(app: &App, trial: &Trial) -> Result {
    let verdict = app.service.judge(&app.dir()?, trial, &app.quiet_options()).await?;
    let line = match &verdict {
        Verdict::Allow { profile: None } => Line::of(Style::Green, "allow"),
        Verdict::Allow { profile: Some(name) } => {
            Line::of(Style::Green, "allow").and(Style::Plain, format!("  under the profile {name}"))
        }
        Verdict::Ask { rule, reason, .. } => stopped(true).and(Style::Plain, because(rule, reason)),
        Verdict::Deny { rule, reason } => stopped(false).and(Style::Plain, because(rule, reason)),
    };
    app.print(
        &json::joined(json!({ "type": "verdict", "session_id": null }), json!(verdict)),
        [line],
    )?;
    Ok(if matches!(verdict, Verdict::Allow { .. }) { Status::DONE } else { Status::FAILED })
}

async fn rehearse(app: &App, prefixes: &[String]) -> Result {
    let (dir, mut sessions, mut count, mut unknown) = (app.dir()?, Vec::new(), 0, 0);
    for prefix in prefixes {
        sessions.push(app.resolve(prefix).await?);
    }
    for &session in &sessions {
        for objection in app.service.rehearse(&dir, session, &app.quiet_options()).await? {
            let Objection { session, step, asks, uncertain, call, host, rule, reason } = &objection;
            let call = call.as_ref().map(|call| format!("{} {}", call.name, call::subject(call)));
            let what = call.as_ref().or(host.as_ref()).map(|what| format!("  {what}"));
            let place = Line::of(Style::Cyan, format!("{} step {step}  ", session.short()));
            let verdict =
                if *uncertain { Line::of(Style::Yellow, "unknown") } else { stopped(*asks) };
            let line = verdict.after(&place).and(Style::Bold, what.unwrap_or_default());
            let object = json::object("objection", *session, json!(objection));
            app.print(&object, [line.and(Style::Dim, because(rule, reason))])?;
            *(if *uncertain { &mut unknown } else { &mut count }) += 1;
        }
    }
    if !app.json {
        let sessions = counted(sessions.len(), "session");
        term::err([Line::plain(match (count, unknown) {
            (0, 0) => format!("This policy lets through all that was done in {sessions}."),
            (0, _) => format!("This policy may have stopped requests in {sessions}."),
            _ => {
                format!("This policy would have stopped {} in {sessions}.", counted(count, "thing"))
            }
        })]);
    }
    Ok(if count + unknown == 0 { Status::DONE } else { Status::FAILED })
}

fn stopped(asks: bool) -> Line {
    if asks { Line::of(Style::Yellow, "ask") } else { Line::of(Style::Red, "deny") }
}

fn because(rule: &str, reason: &str) -> String {
    format!("  [{rule}]  {reason}")
}
