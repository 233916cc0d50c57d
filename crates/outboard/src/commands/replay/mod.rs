//! `replay`.

mod junit;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outboard_runtime::service::{Difference, Recorded, Replay, Replayed};
use serde_json::{Value, json};

use super::export::EXTENSION;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::signals::Signals;
use crate::term::units::counted;
use crate::term::{self, Line, Style, screen};
use crate::{Result, files};

#[derive(clap::Args)]
pub struct Args {
    /// Sessions, exports, or folders of *.outboard files
    #[arg(value_name = "ID|FILE|DIR", required = true)]
    recordings: Vec<PathBuf>,
    /// Run the recorded calls again in a fresh sandbox, and compare results and files
    #[arg(long)]
    execute: bool,
    /// Write a JUnit report
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

struct Case {
    name: String,
    took: Duration,
    replayed: Result<Replayed>,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let mut recordings = Vec::new();
        for given in &self.recordings {
            recordings.extend(find(app, given).await?);
        }
        let (signals, mut cases) = (Signals::listen()?, Vec::new());
        for (name, recording) in recordings {
            let mode = match self.execute {
                true => Replay::Execute { dir: app.given_dir.clone(), interrupt: signals.token() },
                false => Replay::Decisions { dir: app.given_dir.clone() },
            };
            let began = Instant::now();
            screen::activity(Some(&name));
            let replayed = app.service.replay(recording, mode, app.quiet_options()).await;
            screen::clear();
            if let Some(status) = signals.stopped() {
                return Err(Failure {
                    message: format!("interrupted while replaying {name}"),
                    status,
                });
            }
            let case =
                Case { name, took: began.elapsed(), replayed: replayed.map_err(Failure::from) };
            app.print(&case.json(), case.lines())?;
            cases.push(case);
        }

        if let Some(path) = &self.junit {
            path.parent().map(files::make_dir).transpose()?;
            files::write(path, &junit::report(&cases).map_err(Failure::io("write", path))?)?;
        }
        let count = |status| cases.iter().filter(|case| case.status() == status).count();
        let (same, differ, failed) = (count("same"), count("differs"), count("error"));
        if cases.len() > 1 && !app.json {
            let total = counted(cases.len(), "recording");
            term::out([
                Line::default(),
                Line::plain(format!(
                    "{total}: {same} the same, {differ} different, {failed} failed"
                )),
            ])?;
        }
        Ok(if same == cases.len() { Status::DONE } else { Status::FAILED })
    }
}

/// What exists on disk is a file or a folder, and anything else that could be an id is one.
async fn find(app: &App, given: &Path) -> Result<Vec<(String, Recorded)>> {
    let export =
        |path: PathBuf| (term::decode(path.as_os_str().as_encoded_bytes()), Recorded::Export(path));
    if given.is_dir() {
        let mut found = Vec::new();
        exports_below(given, &mut found)?;
        if found.is_empty() {
            let dir = given.display();
            return Err(Failure::usage(format!(
                "{dir} holds no *.{EXTENSION} file; `outboard export ID -o {dir}` adds one"
            )));
        }
        found.sort();
        return Ok(found.into_iter().map(export).collect());
    }
    let could_be_id = |text: &&str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match given.to_str().filter(could_be_id).filter(|_| !given.exists()) {
        Some(prefix) => {
            let id = app.resolve(prefix).await?;
            Ok(vec![(id.short(), Recorded::Session(id))])
        }
        None => Ok(vec![export(given.to_owned())]),
    }
}

/// Links to folders are not followed, so the walk ends.
fn exports_below(dir: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    for entry in dir.read_dir().map_err(Failure::io("list", dir))? {
        let entry = entry.map_err(Failure::io("list", dir))?;
        let path = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            exports_below(&path, found)?;
        } else if path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
        {
            found.push(path);
        }
    }
    Ok(())
}

impl Case {
    fn status(&self) -> &'static str {
        match &self.replayed {
            Ok(Replayed { difference: None, .. }) => "same",
            Ok(_) => "differs",
            Err(_) => "error",
        }
    }

    fn lines(&self) -> Vec<Line> {
        let title = |style, mark, rest: String| {
            Line::of(style, mark).and(Style::Bold, &self.name).and(Style::Plain, rest)
        };
        match &self.replayed {
            Ok(Replayed { difference: None, steps, .. }) => {
                vec![title(Style::Green, "✓ ", format!(": the same, {}", counted(*steps, "step")))]
            }
            Ok(Replayed {
                difference: Some(Difference { step, recorded, now }), session, ..
            }) => {
                let mut lines = vec![title(Style::Red, "✗ ", format!(": differs at step {step}"))];
                let indented = |text: &str| text.replace('\n', "\n              ");
                lines.extend(Line::labelled(Style::Dim, "    recorded: ", &indented(recorded)));
                lines.extend(Line::labelled(Style::Dim, "    now:      ", &indented(now)));
                lines.extend(session.map(|id| {
                    Line::of(
                        Style::Dim,
                        format!("    `outboard show {}` has the new run.", id.short()),
                    )
                }));
                lines
            }
            Err(failure) => {
                let cause = failure.message.lines().map(|line| Line::plain(format!("    {line}")));
                [title(Style::Red, "✗ ", ": cannot be replayed".to_owned())]
                    .into_iter()
                    .chain(cause)
                    .collect()
            }
        }
    }

    fn json(&self) -> Value {
        let replayed = self.replayed.as_ref().ok();
        let difference = replayed.and_then(|it| it.difference.as_ref());
        json!({
            "type": "replay",
            "session_id": replayed.and_then(|it| it.session),
            "name": self.name,
            "status": self.status(),
            "steps": replayed.map(|it| it.steps),
            "difference": difference.map(|it| json!({ "step": it.step, "recorded": it.recorded, "now": it.now })),
            "error": self.replayed.as_ref().err().map(|failure| &failure.message),
        })
    }
}
