//! An `outboard --json` that the trial started: its lines, its processes, and its end.

use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::Result;
use crate::exit::Failure;

/// Enough to pull an image, or to boot an emulated VM.
const SILENCE: Duration = Duration::from_mins(10);

pub fn bash(command: impl AsRef<str>) -> Value {
    json!({ "tool": "Bash", "input": { "command": command.as_ref() } })
}

/// Killed when it is dropped.
pub struct Running {
    child: Child,
    stdout: Lines<BufReader<ChildStdout>>,
    seen: Printed,
}

#[derive(Default)]
pub struct Printed {
    pub lines: Vec<Value>,
    pub succeeded: bool,
}

impl Running {
    pub fn start(mut command: Command) -> Result<Running> {
        let failed = |cause: &str| Failure::failed(format!("cannot start a trial: {cause}"));
        // With `--json`, errors are on stdout too.
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn().map_err(|it| failed(&it.to_string()))?;
        let stdout = child.stdout.take().ok_or_else(|| failed("it has no output"))?;
        Ok(Running { child, stdout: BufReader::new(stdout).lines(), seen: Printed::default() })
    }

    /// False at the end of its output.
    async fn read_line(&mut self) -> Result<bool> {
        let Ok(line) = timeout(SILENCE, self.stdout.next_line()).await else {
            return Err(Failure::failed("a trial hangs; `outboard exec -- true` may show why"));
        };
        let Ok(Some(line)) = line else { return Ok(false) };
        self.seen.lines.extend(serde_json::from_str::<Value>(&line).ok());
        Ok(true)
    }

    /// Returns once the call of this step has begun.
    pub async fn reach(&mut self, step: u64) -> Result<()> {
        while self.seen.find("tool_call", step).is_null() {
            if !self.read_line().await? {
                return Err(self.seen.failure());
            }
        }
        Ok(())
    }

    /// However it ends.
    pub async fn wait(mut self) -> Result<Printed> {
        while self.read_line().await? {}
        self.seen.succeeded = self.child.wait().await.is_ok_and(|status| status.success());
        Ok(self.seen)
    }

    pub async fn finish(self) -> Result<Printed> {
        let printed = self.wait().await?;
        if printed.succeeded { Ok(printed) } else { Err(printed.failure()) }
    }

    /// As `kill -9` does.
    pub async fn kill(mut self) -> Result<Printed> {
        // It fails only if the process has ended already.
        _ = self.child.start_kill();
        self.wait().await
    }

    /// All that it has started, and that those have.
    pub fn descendants(&self) -> Processes {
        let mut pids = Vec::from_iter(self.child.id().and_then(|pid| Pid::from_raw(pid as i32)));
        let mut next = 0;
        while let Some(&pid) = pids.get(next) {
            pids.extend(children(pid));
            next += 1;
        }
        let open = |pid| pidfd_open(pid, PidfdFlags::empty()).ok();
        Processes(pids.into_iter().skip(1).filter_map(open).collect())
    }
}

fn children(pid: Pid) -> Vec<Pid> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero()));
    let lists = threads.into_iter().flatten().flatten().map(|it| it.path().join("children"));
    let listed = Vec::from_iter(lists.filter_map(|list| std::fs::read_to_string(list).ok()));
    let words = listed.iter().flat_map(|list| list.split_whitespace());
    words.filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

/// Pidfds, which unlike pids can never come to mean other processes.
pub struct Processes(Vec<OwnedFd>);

impl Processes {
    pub fn alive(&self) -> usize {
        let is_alive = |process: &&OwnedFd| {
            let mut ended = [PollFd::new(*process, PollFlags::IN)];
            poll(&mut ended, Some(&Timespec::default())) == Ok(0)
        };
        self.0.iter().filter(is_alive).count()
    }

    pub fn kill(&self) {
        for process in &self.0 {
            // One that has ended needs none.
            _ = pidfd_send_signal(process, Signal::KILL);
        }
    }

    pub async fn end_within(&self, time: Duration) -> bool {
        let all_end = async {
            while self.alive() > 0 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(time, all_end).await.is_ok()
    }
}

impl Printed {
    pub fn id(&self) -> &str {
        self.lines.first().and_then(|line| line["session_id"].as_str()).unwrap_or_default()
    }

    /// The last line of this type about a step, or null.
    pub fn find(&self, kind: &str, step: u64) -> &Value {
        let is_it = |line: &&Value| line["type"] == kind && line["step"] == step;
        self.lines.iter().rfind(is_it).unwrap_or(&Value::Null)
    }

    pub fn output(&self, step: u64) -> &str {
        self.find("tool_result", step)["output"].as_str().unwrap_or_default()
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.lines.iter().any(|line| line.to_string().contains(text))
    }

    fn failure(&self) -> Failure {
        let last = self.lines.last().unwrap_or(&Value::Null);
        let cause = last["error"].as_str().or(last["message"].as_str());
        Failure::failed(format!("a trial failed: {}", cause.unwrap_or("it ended with no message")))
    }
}
