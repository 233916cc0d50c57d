//! `process.Process`: starting commands, and reaching those that run.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use futures_util::stream;
use outboard_core::text::{headline, quote};
use outboard_core::tool::MAX_COMMAND_BYTES;
use outboard_runtime::hosted::Act;
use outboard_wire::process::{Command, Output, Program, SpawnError};
use outboard_wire::scan::Area;
use outboard_wire::terminal::{Size, Terminal};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::connect::{self, Messages, reply};
use super::input::Input;
use super::running::{About, Limit, Running, stillborn};
use super::{Fault, Result, Visit};

const SHELLS: [&str; 4] = ["bash", "sh", "/bin/bash", "/bin/sh"];
/// The kernel's limit on one argument or variable.
const MAX_WORD_BYTES: usize = (128 << 10) - 1;
const MAX_TAG_BYTES: usize = 256;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pty {
    size: PtySize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PtySize {
    cols: u16,
    rows: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Selector {
    pid: Option<u32>,
    tag: Option<String>,
}

/// Every call on a command that runs. Each reads its own fields.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Order {
    process: Selector,
    pty: Option<Pty>,
    input: Typed,
    signal: Value,
}

/// In base64.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Typed {
    stdin: Option<String>,
    pty: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Streamed {
    start: Option<Order>,
    data: Option<Order>,
}

impl Pty {
    fn size(&self) -> Size {
        Size { rows: self.size.rows, columns: self.size.cols }
    }
}

impl Config {
    fn words(&self) -> impl Iterator<Item = &String> {
        [&self.cmd].into_iter().chain(&self.args)
    }

    fn check(&self) -> Result<()> {
        if self.cmd.is_empty() {
            return Err(Fault::invalid("process.cmd is empty"));
        }
        if let Some(name) = self.envs.keys().find(|name| name.is_empty() || name.contains('=')) {
            let name = headline(name, 100);
            return Err(Fault::invalid(format!("'{name}' cannot be the name of a variable")));
        }
        let variables = self.envs.iter().map(|(name, value)| format!("{name}={value}"));
        let all = Vec::from_iter(self.words().cloned().chain(variables));
        if all.iter().any(|word| word.contains('\0')) {
            return Err(Fault::invalid("a command and its variables cannot hold a NUL"));
        }
        let total: usize = all.iter().map(|word| word.len() + 1).sum();
        if total > MAX_COMMAND_BYTES || all.iter().any(|word| word.len() > MAX_WORD_BYTES) {
            return Err(Fault::invalid(format!(
                "an argument or variable has at most {MAX_WORD_BYTES} bytes, and all together \
                 {MAX_COMMAND_BYTES}; write the text to a file and run that"
            )));
        }
        Ok(())
    }

    /// The text, if it is one for a shell.
    fn script(&self) -> Option<&str> {
        let (text, options) = self.args.split_last()?;
        let takes_text = options == ["-l", "-c"] || options == ["-c"] || options == ["-lc"];
        (takes_text && SHELLS.contains(&self.cmd.as_str())).then_some(text.as_str())
    }

    /// What the rules judge and the log shows: a shell's text, or else the words, quoted.
    fn text(&self) -> String {
        let words = || Vec::from_iter(self.words().map(|word| quote(word))).join(" ");
        self.script().map_or_else(words, str::to_owned)
    }
}

/// The directory and the variables as a shell would set them, so that the rules judge them too.
/// The values may be secrets, and stay out of the log.
fn setting(place: Option<&str>, env: &BTreeMap<String, String>) -> String {
    let is_name = |name: &str| {
        !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let assignments = env.keys().map(|name| match is_name(name) {
        true => format!("{name}=...; "),
        false => format!("{}; ", quote(&format!("{name}=..."))),
    });
    place.map(|place| format!("cd {}; ", quote(place))).into_iter().chain(assignments).collect()
}

/// The home is another name of the workspace.
fn as_rules_name(path: &str, home: &str) -> String {
    let below = path.strip_prefix(home).filter(|rest| rest.is_empty() || rest.starts_with('/'));
    below.map_or(path.to_owned(), |rest| format!("{}{rest}", Area::Workspace.mount_point()))
}

fn keepalive() -> Value {
    json!({ "event": { "keepalive": {} } })
}

pub async fn start(
    visit: &Visit,
    Start { process: config, pty, tag, stdin }: Start,
) -> Result<Response> {
    config.check()?;
    if tag.as_ref().is_some_and(|tag| tag.len() > MAX_TAG_BYTES) {
        return Err(Fault::invalid(format!("a tag has at most {MAX_TAG_BYTES} bytes")));
    }
    let asked = connect::timeout(visit)?;
    let cwd = visit.resolve(config.cwd.as_deref().unwrap_or_default())?;
    let mut env = visit.live.env.clone();
    env.extend(config.envs.clone());
    let terminal = |pty: &Pty| {
        let name = env.get("TERM").map_or("xterm-256color", String::as_str).to_owned();
        Output::Terminal(Terminal { name, size: pty.size(), unset: Vec::new() })
    };
    let output = pty.as_ref().map_or(Output::Stream, terminal);

    let (place, workspace) = (as_rules_name(&cwd, visit.live.home), Area::Workspace.mount_point());
    let act =
        |place: Option<&str>| Act::Command(format!("{}{}", setting(place, &env), config.text()));
    let mut pass = visit.enter(act(Some(place.as_str()).filter(|it| *it != workspace))).await?;
    // The gate takes a command to start where the session's shell does.
    if place == workspace && pass.cwd != workspace {
        pass = visit.enter(act(Some(workspace))).await?;
    }
    let mut words = Vec::from_iter(config.words().map(|word| word.clone().into_bytes()));
    // A login shell would run the home's files, which anyone may write, with the profile's rights.
    if let Some(text) = config.script().filter(|_| pass.has_profile()) {
        words = [config.cmd.as_str(), "-c", text].map(Vec::from).into();
    }
    let command =
        Command { program: Program::Argv(words), cwd: cwd.clone(), timeout: None, output };
    let spawning = async { Ok(pass.guest.spawn_with(command, Vec::from_iter(env)).await?) };
    let process = match visit.while_running(spawning).await? {
        Ok(process) => process,
        Err(SpawnError::NoSuchDirectory) => {
            return Err(Fault::invalid(format!("cwd '{}' does not exist", headline(&cwd, 500))));
        }
        Err(error) => {
            // It has written nothing that could be lost.
            _ = pass.leave(Some(error.exit_code())).await;
            let complaint = format!("{}: {error}\n", config.cmd);
            let events = stream::iter(stillborn(error.exit_code(), &complaint).map(Ok));
            return Ok(connect::respond(visit, None, &keepalive(), events));
        }
    };
    let limits = [(asked, "its timeout"), (pass.timeout, "sandbox.timeout")];
    let limit = limits.into_iter().filter_map(|(time, name)| Some((time?, name))).min();
    let limit = limit.map(|(time, name)| {
        Limit(time, format!("the command was killed after {time:?}, by {name}"))
    });
    let (has_terminal, has_stdin) = (pty.is_some(), stdin.unwrap_or(true));
    let about = About { config: json!(config), tag, has_terminal, has_stdin };
    let events = Running::adopt(&visit.live, pass, process, about, limit)?;
    Ok(connect::respond(visit, None, &keepalive(), events))
}

async fn find(visit: &Visit, Selector { pid, tag }: &Selector) -> Result<Arc<Running>> {
    visit.awake().await?;
    let mut all = visit.live.envd.processes.all().into_iter();
    let (found, name) = match (pid, tag) {
        (Some(pid), None) => (all.find(|it| it.pid == *pid), format!("pid {pid}")),
        (None, Some(wanted)) => {
            (all.find(|it| it.about.tag == *tag), format!("tag {}", headline(wanted, 100)))
        }
        _ => return Err(Fault::invalid("`process` must have a pid or a tag")),
    };
    found.ok_or_else(|| Fault::missing(format!("process with {name} not found")))
}

pub async fn join(visit: &Visit, order: Order) -> Result<Response> {
    let events = find(visit, &order.process).await?.listen()?;
    Ok(connect::respond(visit, connect::timeout(visit)?, &keepalive(), events))
}

pub async fn list(visit: &Visit) -> Result<Response> {
    visit.awake().await?;
    let describe = |running: Arc<Running>| {
        let mut described = json!({ "pid": running.pid, "config": running.about.config });
        running.about.tag.iter().for_each(|tag| described["tag"] = json!(tag));
        described
    };
    let all = visit.live.envd.processes.all().into_iter();
    reply(json!({ "processes": Vec::from_iter(all.map(describe)) }))
}

pub async fn update(visit: &Visit, order: Order) -> Result<Response> {
    let running = find(visit, &order.process).await?;
    let Some(pty) = order.pty else { return reply(json!({})) };
    let resizing = async {
        match running.stdin.lock().await.as_mut().filter(|_| running.about.has_terminal) {
            Some(terminal) => Ok(terminal.resize(pty.size()).await?),
            None => Err(Fault::invalid("the process has no terminal")),
        }
    };
    visit.while_running(resizing).await?;
    reply(json!({}))
}

pub async fn send_input(visit: &Visit, order: Order) -> Result<Response> {
    let running = find(visit, &order.process).await?;
    visit.while_running(feed(&running, order.input)).await?;
    reply(json!({}))
}

pub async fn stream_input(visit: &Visit, input: &mut Input) -> Result<Response> {
    visit.awake().await?;
    let feeding = async {
        let (mut messages, mut chosen) = (Messages::default(), None);
        while let Some(Streamed { start, data }) = messages.next(visit, input).await? {
            if let Some(start) = start {
                chosen = Some(find(visit, &start.process).await?);
            }
            if let Some(data) = data {
                let unchosen = || Fault::invalid("the first message must be `start`");
                feed(chosen.as_ref().ok_or_else(unchosen)?, data.input).await?;
            }
        }
        Ok(())
    };
    visit.while_running(feeding).await?;
    Ok(connect::only(&json!({})))
}

/// Waits while the command does not read.
async fn feed(running: &Running, typed: Typed) -> Result<()> {
    let text = match (typed.stdin, typed.pty, running.about.has_terminal) {
        (Some(text), None, false) | (None, Some(text), true) => text,
        (.., true) => return Err(Fault::invalid("the process has a terminal; send `pty` input")),
        (.., false) => {
            return Err(Fault::invalid("the process has no terminal; send `stdin` input"));
        }
    };
    let text = text.trim_end_matches('=');
    let bytes = STANDARD_NO_PAD.decode(text).or_else(|_| URL_SAFE_NO_PAD.decode(text));
    let bytes = bytes.map_err(|_| Fault::invalid("the input is not base64"))?;
    match running.stdin.lock().await.as_mut() {
        Some(stdin) => Ok(stdin.write(&bytes).await?),
        None => Err(Fault::invalid("its stdin is closed; to send input, start it with stdin on")),
    }
}

pub async fn close(visit: &Visit, order: Order) -> Result<Response> {
    let running = find(visit, &order.process).await?;
    if running.about.has_terminal {
        return Err(Fault::invalid("a terminal's input cannot be closed; send Ctrl-D (0x04)"));
    }
    visit.while_running(async { Ok(running.stdin.lock().await.take()) }).await?;
    reply(json!({}))
}

pub async fn signal(visit: &Visit, order: Order) -> Result<Response> {
    let running = find(visit, &order.process).await?;
    if order.signal == "SIGNAL_SIGKILL" || order.signal == 9 {
        let killing = async {
            running.kill().await;
            Ok(())
        };
        visit.while_running(killing).await?;
    } else if order.signal == "SIGNAL_SIGTERM" || order.signal == 15 {
        running.terminate();
    } else {
        return Err(Fault::invalid("the signal must be SIGNAL_SIGTERM or SIGNAL_SIGKILL"));
    }
    reply(json!({}))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gate_sees_a_shells_text_or_words_that_stay_words() {
        let text = |words: &[&str]| {
            let args = words[1..].iter().map(|word| word.to_string()).collect();
            Config { cmd: words[0].into(), args, ..Config::default() }.text()
        };
        assert_eq!(text(&["/bin/bash", "-l", "-c", "ls | wc"]), "ls | wc");
        assert_eq!(text(&["sh", "-c", "ls"]), "ls");
        assert_eq!(text(&["./bash", "-c", "ls"]), "./bash -c ls");
        assert_eq!(text(&["A=b", "", "it's; x"]), r"'A=b' '' 'it'\''s; x'");
    }
}
