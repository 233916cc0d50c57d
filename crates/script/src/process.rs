//! One worker process, from outside. Nothing that it says is trusted to be short, or to come at all.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use monty_types::OOM_EXIT_CODE;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::protocol::{MAX_RESPONSE_BYTES, MAX_ROUND_BYTES, Response};
use crate::{Limits, worker};

const MAX_LAST_WORDS: u64 = 600;
/// A worker whose pipes have closed is about to end by itself, with a status that says why.
const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// Killed when dropped.
pub struct Process {
    child: Child,
    requests: ChildStdin,
    responses: BufReader<ChildStdout>,
}

impl Process {
    pub fn spawn(program: &Path) -> io::Result<Process> {
        let mut command = Command::new(program);
        command.arg0("outboard").arg(worker::ARGUMENT).env_clear().current_dir("/");
        // In a group of its own, Ctrl-C at the terminal does not reach it.
        command.process_group(0).kill_on_drop(true);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (requests, responses) = child.stdin.take().zip(child.stdout.take()).expect("piped");
        Ok(Process { child, requests, responses: BufReader::new(responses) })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub async fn exchange(&mut self, request: &[u8]) -> io::Result<Response> {
        self.requests.write_all(request).await?;
        let length = usize::try_from(self.responses.read_u64_le().await?).unwrap_or(usize::MAX);
        if length > MAX_RESPONSE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut message = vec![0; length];
        self.responses.read_exact(&mut message).await?;
        postcard::from_bytes(&message).map_err(|_| io::ErrorKind::InvalidData.into())
    }

    /// Why an exchange failed, for the script's author.
    pub async fn explain(mut self, error: io::Error, limits: &Limits) -> String {
        match error.kind() {
            io::ErrorKind::FileTooLarge => return too_much_at_once(),
            io::ErrorKind::InvalidData => return crashed("it answered nonsense"),
            _ => {}
        }
        let Ok(Ok(status)) = tokio::time::timeout(TIME_TO_DIE, self.child.wait()).await else {
            return crashed(&error.to_string());
        };
        let mut words = Vec::new();
        if let Some(stderr) = self.child.stderr.take() {
            drop(stderr.take(MAX_LAST_WORDS).read_to_end(&mut words).await);
        }
        let words = String::from_utf8_lossy(&words);
        match (status.code(), status.signal(), words.trim()) {
            (Some(OOM_EXIT_CODE), ..) => limits.out_of_memory(),
            (.., words) if words.contains("overflowed its stack") => {
                crashed("an expression or a value is nested too deeply for its stack")
            }
            (_, Some(signal), "") => crashed(&format!("it was killed by signal {signal}")),
            (.., "") => crashed(&status.to_string()),
            (.., words) => crashed(words),
        }
    }
}

pub fn too_much_at_once() -> String {
    let most = MAX_ROUND_BYTES >> 20;
    format!(
        "The script's next calls hold more than {most} MiB at once, so none of them ran. Send less."
    )
}

pub fn crashed(cause: &str) -> String {
    format!(
        "The interpreter crashed: {cause}. Only this script has failed. Write it another way, or \
         run full Python with Bash."
    )
}
