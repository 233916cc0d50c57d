//! `doctor --verify`: real sessions on the configured backend, against canaries of its own making.

mod backend;
mod crashes;
mod isolation;
mod listener;
mod session;
mod trial;

use outboard_config::Backend;
use outboard_config::backend::SHELL;
use serde_json::{Value, json};

use self::trial::Trial;
use crate::Result;
use crate::app::App;
use crate::exit::{Failure, Status};
use crate::signals::Signals;
use crate::term::{self, Line, Style};

/// A promise, and a control: what must be so too, or the promise could seem to hold by accident.
struct Check {
    name: &'static str,
    promise: &'static str,
    control: &'static str,
    verdict: Verdict,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Verdict {
    Holds,
    Broken,
    /// The control failed, so nothing is known.
    Unproven,
    Skipped(&'static str),
}

impl Check {
    fn new(
        name: &'static str,
        promise: (&'static str, bool),
        control: (&'static str, bool),
    ) -> Self {
        let verdict = match (promise.1, control.1) {
            (false, _) => Verdict::Broken,
            (true, false) => Verdict::Unproven,
            (true, true) => Verdict::Holds,
        };
        Check { name, promise: promise.0, control: control.0, verdict }
    }

    fn rows(&self) -> [Vec<Line>; 2] {
        let Check { promise, control, .. } = self;
        let (style, mark, first, second) = match self.verdict {
            Verdict::Holds => (Style::Green, "✓ ", "", format!("control: {control}")),
            Verdict::Broken => (Style::Red, "✗ ", "NOT SO: ", "do not rely on this".to_owned()),
            Verdict::Unproven => (Style::Red, "? ", "unproven: ", format!("not so: {control}")),
            Verdict::Skipped(why) => (Style::Yellow, "- ", "not checked: ", why.to_owned()),
        };
        let name = Line::of(style, mark).and(Style::Bold, self.name);
        [
            vec![name, Line::plain(format!("{first}{promise}"))],
            vec![Line::default(), Line::of(Style::Dim, second)],
        ]
    }

    fn json(&self) -> Value {
        let (status, reason) = match self.verdict {
            Verdict::Holds => ("ok", None),
            Verdict::Broken => ("failed", None),
            Verdict::Unproven => ("unproven", None),
            Verdict::Skipped(why) => ("skipped", Some(why)),
        };
        let Check { name, promise, control, .. } = self;
        json!({ "name": name, "status": status, "promise": promise, "control": control, "reason": reason })
    }
}

pub async fn run(app: &App) -> Result {
    let config = outboard_config::load(&app.home, &app.config_root()?, &app.flags)?.config;
    config.check_backend().map_err(Failure::usage)?;
    let backend = config.sandbox.backend;
    if !backend.supports(SHELL) {
        return Err(Failure::usage(format!(
            "the checks need a shell, and the {} backend has none. It runs inside a native \
             sandbox, which `outboard doctor --verify --sandbox native` checks",
            backend.name()
        )));
    }
    let signals = Signals::listen()?;
    let trial = Trial::new(&app.home, &config.sandbox).await?;
    let about = format!("Checking the {} backend in a throw-away home and project", backend.name());
    term::err((!app.json).then(|| Line::of(Style::Bold, about)));
    if backend == Backend::Kubernetes && config.sandbox.kubernetes.accepts_open_network {
        term::warn(
            "sandbox.kubernetes.accept lets pods reach the network; no check here sees that",
        );
    }
    let examine = async {
        let mut checks = isolation::checks(&trial).await?;
        checks.extend(crashes::checks(&trial).await?);
        Ok::<_, Failure>(checks)
    };
    let examined = signals.token().run_until_cancelled(examine).await;
    trial.remove_sessions().await;
    let (None, Some(checks)) = (signals.stopped(), examined) else {
        return Ok(signals.stopped().unwrap_or(Status::INTERRUPTED));
    };

    let checks = checks?;
    let is_well =
        checks.iter().all(|it| matches!(it.verdict, Verdict::Holds | Verdict::Skipped(_)));
    let listed: Value = checks.iter().map(Check::json).collect();
    app.print(
        &json!({ "type": "verify", "ok": is_well, "backend": backend.name(), "checks": listed }),
        term::table(checks.iter().flat_map(Check::rows).collect()),
    )?;
    Ok(if is_well { Status::DONE } else { Status::FAILED })
}
