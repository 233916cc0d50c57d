//! `demo`: a real session on a bundled project, whose sandbox is really killed half-way.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outboard_config::Home;
use outboard_core::event::Body;
use outboard_runtime::lock;
use outboard_runtime::service::{Flags, Observer, Options, Span, Update};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::diff;
use super::run::{Job, Plan, Wishes};
use crate::app::App;
use crate::term::{self, Line, Style};
use crate::{Result, files, view};

macro_rules! bundled {
    ($name:literal) => {
        include_str!(concat!("../../../../examples/demo/", $name))
    };
}

const PROJECT: [(&str, &str); 3] = [
    ("README.md", bundled!("project/README.md")),
    ("seconds.sh", bundled!("project/seconds.sh")),
    ("test.sh", bundled!("project/test.sh")),
];
const SCRIPT: &str = bundled!("script.yaml");
const TASK: &str = "One test fails. Find out why, and fix it.";
const CHECK: &str = "bash test.sh";
/// The description of the call that loses its sandbox. It takes four times the fuse.
const DOOMED: &str = "Run the tests several times";
const FUSE: Duration = Duration::from_millis(300);

#[derive(clap::Args)]
pub struct Args {}

impl Args {
    pub async fn run(self, app: &App) -> Result {
        let dir = app.home.state_dir.join("demo");
        let (project, script) = unpack(&dir, term::stderr().is_terminal && !app.json)?;
        // The user's sessions, so that the commands at the end work, but none of their config.
        let home = Home { config_dir: dir.join("config"), ..app.home.clone() };
        let flags =
            Flags { model: Some(format!("scripted/{}", script.display())), ..Flags::default() };
        let app = &App::local(home, flags, app.json);
        let say = |lines: Vec<Line>| term::err(lines.into_iter().filter(|_| !app.json));

        say(vec![
            Line::of(
                Style::Bold,
                "A scripted model repairs a small project. The tools and the sandbox are real.",
            ),
            Line::default(),
        ]);
        let job = Job::new(app, Wishes { check: Some(CHECK.to_owned()), ..Wishes::default() })?;
        let options = job.options();
        let options =
            Options { observer: saboteur(options.observer.clone(), !app.json), ..options };
        let session = job.unless_stopped(app.service.create(&project, options)).await?;
        let mut ending = job.work(session, Plan::Turn(Some(TASK.to_owned()))).await;
        let status = job.report(&mut ending).await;
        if app.json || !ending.is_done() {
            return Ok(status);
        }

        term::err(term::stdout().is_terminal.then(Line::default));
        diff::print(app, ending.id, Span::default()).await?;
        let id = ending.id.short();
        say(vec![Line::default(), Line::of(Style::Bold, "Look around this session:")]);
        say(view::suggestions([
            (format!("outboard show {id} --full"), "every step, unfolded"),
            (format!("outboard diff {id}"), "the changes as a patch"),
            (format!("outboard fork {id} --at 4"), "a new session, from before the fix"),
        ]));
        say(vec![
            Line::default(),
            Line::of(Style::Bold, "Then, in a repository of yours, with a key or a local model:"),
        ]);
        say(vec![
            Line::of(
                Style::Cyan,
                "  ANTHROPIC_API_KEY=... outboard run \"make the failing test pass\"",
            ),
            Line::of(
                Style::Cyan,
                "  OPENAI_BASE_URL=http://localhost:11434 outboard run --model openai/NAME",
            ),
        ]);
        Ok(status)
    }
}

/// Returns the project's directory and the script's path.
fn unpack(dir: &Path, paced: bool) -> Result<(PathBuf, PathBuf)> {
    let project = dir.join("seconds");
    // An empty repository, so that one around the state directory is not taken for the project.
    for part in [".git/objects", ".git/refs/heads"] {
        files::make_private_dir(&project.join(part))?;
    }
    for (name, text) in PROJECT.into_iter().chain([(".git/HEAD", "ref: refs/heads/main\n")]) {
        files::write(&project.join(name), text.as_bytes())?;
    }
    let script = dir.join("script.yaml");
    let lines = SCRIPT
        .split_inclusive('\n')
        .filter(|line| paced || !line.trim_start().starts_with("delay_ms:"));
    files::write(&script, lines.collect::<String>().as_bytes())?;
    Ok((project, script))
}

/// Watches the session, and sends the first sandbox SIGKILL while the doomed command runs.
fn saboteur(observer: Observer, announce: bool) -> Observer {
    #[derive(Default)]
    struct Aim {
        /// A pidfd, which unlike a pid can never come to mean another process.
        guest: Option<OwnedFd>,
        fired: bool,
    }

    let aim = Mutex::new(Aim::default());
    Arc::new(move |update| {
        let mut aim = lock(&aim);
        match &update {
            Update::Sandbox { pid } if !aim.fired => {
                let pid = i32::try_from(*pid).ok().and_then(Pid::from_raw);
                aim.guest = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
            }
            Update::Logged(entry)
                if matches!(entry.event.body, Body::Started { .. })
                    && entry
                        .call
                        .as_ref()
                        .is_some_and(|call| call.input["description"] == DOOMED) =>
            {
                aim.fired = true;
                aim.guest.take().map(|guest| std::thread::spawn(move || kill(&guest, announce)));
            }
            _ => {}
        }
        observer(update);
    })
}

fn kill(guest: &OwnedFd, announce: bool) {
    std::thread::sleep(FUSE);
    if announce {
        term::err([Line::of(
            Style::Bold,
            "    demo: kill -9 to the sandbox, in the middle of this command",
        )]);
    }
    if let Err(error) = pidfd_send_signal(guest, Signal::KILL) {
        term::warn(&format!("the demo could not kill its sandbox: {error}"));
    }
}
