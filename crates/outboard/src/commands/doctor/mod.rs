//! `doctor`.

mod verify;

use std::process::Command;

use outboard_config::backend::comparison;
use outboard_config::{Backend, Config, FILE_NAME};
use outboard_runtime::Error;
use outboard_runtime::service::Finding;
use serde_json::{Value, json};

use crate::Result;
use crate::app::{App, variable};
use crate::exit::{Failure, Status};
use crate::term::{self, Line, Style};
use crate::view::session::is_scripted;

#[derive(clap::Args)]
pub struct Args {
    /// If no sandbox can start, apply the fix with one sudo step
    #[arg(long)]
    fix: bool,
    /// Test isolation and recovery from crashes on the configured backend, in a throw-away project
    #[arg(long, conflicts_with = "fix")]
    verify: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Health {
    Good,
    /// Sandboxes work, though something else is missing or weaker than it could be.
    Warning,
    Bad,
}

struct Check {
    name: &'static str,
    health: Health,
    detail: String,
}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        if self.verify {
            return verify::run(app).await;
        }
        let (mut checks, config) = surroundings(app);
        let uses_pods = config.as_ref().is_some_and(|it| it.sandbox.backend == Backend::Kubernetes);
        let mut examined = match app.service.doctor().await {
            // A server in a restricted pod can start no native sandbox, and needs none.
            Err(Error::Launch(_)) if uses_pods => Ok(Vec::new()),
            examined => examined,
        };
        if self.fix
            && let Some((explanation, Some(script))) = fix(&examined)
        {
            term::err(explanation.lines().map(Line::plain));
            run_as_root(&script)?;
            examined = app.service.doctor().await;
        }
        let fix = fix(&examined);
        if let (Ok(findings), Some(config)) = (&mut examined, &config) {
            findings.extend(app.service.examine_vm(config, app.quiet_options()).await);
        }
        match examined {
            Ok(findings) => {
                checks.extend(findings.into_iter().map(|Finding { name, ok, detail }| Check {
                    name,
                    health: if ok { Health::Good } else { Health::Bad },
                    detail,
                }))
            }
            Err(error) => checks.push(Check {
                name: "sandbox",
                health: Health::Bad,
                detail: error.to_string(),
            }),
        }

        let is_well = checks.iter().all(|check| check.health != Health::Bad);
        let mut lines = term::table(checks.iter().flat_map(Check::rows).collect());
        lines.push(Line::default());
        let cells = |row: Vec<&str>| row.into_iter().map(Line::plain).collect();
        lines.extend(term::table(comparison().into_iter().map(cells).collect()));
        if let Some((explanation, script)) = &fix {
            lines.push(Line::default());
            lines.extend(explanation.lines().map(Line::plain));
            if let Some(script) = script {
                lines.push(Line::plain("`outboard doctor --fix` runs this as root:"));
                lines.extend(listing(script));
            }
        }
        let fix = fix
            .map(|(explanation, script)| json!({ "explanation": explanation, "script": script }));
        let checks: Value = checks.iter().map(Check::json).collect();
        app.print(
            &json!({ "type": "doctor", "ok": is_well, "checks": checks, "fix": fix, "backends": backends() }),
            lines,
        )?;
        Ok(if is_well { Status::DONE } else { Status::FAILED })
    }
}

/// For each backend, what it makes of each feature.
fn backends() -> Value {
    let rows = comparison();
    let column = |at: usize| rows[1..].iter().map(|row| (row[0], row[at])).collect::<Value>();
    rows[0].iter().enumerate().skip(1).map(|(at, name)| (*name, column(at))).collect()
}

/// An explanation, and a script if one can do it.
fn fix<T>(examined: &outboard_runtime::Result<T>) -> Option<(String, Option<String>)> {
    match examined {
        Err(Error::Launch(error)) => {
            outboard_runtime::service::fix(error).map(|fix| (fix.explanation, fix.script))
        }
        _ => None,
    }
}

fn listing(script: &str) -> impl Iterator<Item = Line> {
    script.lines().map(|line| Line::of(Style::Cyan, format!("    {line}")))
}

fn run_as_root(script: &str) -> Result<()> {
    term::err([Line::plain("Running this as root:")].into_iter().chain(listing(script)));
    let (program, before): (_, &[_]) = match rustix::process::geteuid().is_root() {
        true => ("sh", &["-c"]),
        false => ("sudo", &["sh", "-c"]),
    };
    let cause =
        match Command::new(program).args(before).arg(script).stdout(std::io::stderr()).status() {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) => format!("the fix ended with {status}"),
            Err(error) => format!("cannot run {program}: {error}"),
        };
    Err(Failure::failed(format!(
        "{cause}; run the lines above as root, and then `outboard doctor`"
    )))
}

/// The version, the directories, the config and the model. Also returns the config, if it loads.
fn surroundings(app: &App) -> (Vec<Check>, Option<Config>) {
    let check = |name, health, detail| Check { name, health, detail };
    let mut checks = vec![
        check("version", Health::Good, format!("outboard {}", env!("CARGO_PKG_VERSION"))),
        check("state", Health::Good, app.home.state_dir.display().to_string()),
    ];
    let load =
        |root: std::path::PathBuf| Ok((outboard_config::load(&app.home, &root, &app.flags)?, root));
    let (loaded, root) = match app.config_root().and_then(load) {
        Ok(found) => found,
        Err(failure) => {
            checks.push(check("config", Health::Bad, failure.message));
            return (checks, None);
        }
    };
    let layers = [app.home.config_dir.join(FILE_NAME), root.join(FILE_NAME)];
    let files = layers.iter().chain(&app.flags.config).filter(|path| path.exists());
    let files: Vec<String> = files.map(|path| path.display().to_string()).collect();
    let none = || "the defaults; `outboard init` writes a first outboard.yaml".to_owned();
    checks.push(check(
        "config",
        Health::Good,
        if files.is_empty() { none() } else { files.join("\n") },
    ));
    checks.extend(
        loaded.warnings.into_iter().map(|warning| check("config", Health::Warning, warning)),
    );
    checks.extend(loaded.config.check_backend().err().map(|why| check("config", Health::Bad, why)));
    checks.push(match outboard_model::connect(loaded.config.model.as_deref(), &variable) {
        Ok(model) if is_scripted(model.name()) => {
            check("model", Health::Good, model.name().to_owned())
        }
        Ok(model) => check("model", Health::Good, format!("{} (not contacted)", model.name())),
        Err(error) => check("model", Health::Warning, error.message),
    });
    (checks, Some(loaded.config))
}

impl Check {
    fn rows(&self) -> Vec<Vec<Line>> {
        let mark = match self.health {
            Health::Good => Line::of(Style::Green, "✓ "),
            Health::Warning => Line::of(Style::Yellow, "! "),
            Health::Bad => Line::of(Style::Red, "✗ "),
        };
        let names = std::iter::once(mark.and(Style::Bold, self.name))
            .chain(std::iter::repeat(Line::default()));
        names
            .zip(self.detail.split('\n'))
            .map(|(name, line)| vec![name, Line::plain(line)])
            .collect()
    }

    fn json(&self) -> Value {
        let status = match self.health {
            Health::Good => "ok",
            Health::Warning => "warning",
            Health::Bad => "failed",
        };
        json!({ "name": self.name, "status": status, "detail": self.detail })
    }
}
