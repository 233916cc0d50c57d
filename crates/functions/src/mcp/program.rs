//! A server that is a program, spoken to on its stdin and stdout.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio_util::sync::CancellationToken;

/// How long a server has to end by itself once its stdin is closed.
pub const STOP_GRACE: Duration = Duration::from_millis(500);
const KEPT_BYTES: usize = 1_500;
/// All that a server on the host gets of Outboard's environment, which holds keys.
const INHERITED: [&str; 8] = ["HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"];

/// Starts the program, anew each time.
#[async_trait]
pub trait Launch: Send + Sync {
    async fn launch(&self) -> Result<Program, String>;
}

pub struct Program {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub last_words: LastWords,
    /// Asks for its end, with all that it started.
    pub stop: CancellationToken,
    /// Fires when nothing of it is left.
    pub ended: CancellationToken,
}

/// The end of a program's stderr, and how it exited.
#[derive(Clone, Default)]
pub struct LastWords(Arc<Mutex<Vec<u8>>>);

impl LastWords {
    pub fn add(&self, bytes: &[u8]) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.extend_from_slice(bytes);
        let surplus = kept.len().saturating_sub(KEPT_BYTES);
        kept.drain(..surplus);
    }

    pub fn text(&self) -> String {
        let kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(&kept).trim().to_owned()
    }
}

/// Runs outside any sandbox, with the user's own rights.
pub struct HostProgram {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub dir: PathBuf,
}

#[async_trait]
impl Launch for HostProgram {
    async fn launch(&self) -> Result<Program, String> {
        let (name, arguments) = self.argv.split_first().ok_or("its command is empty")?;
        let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = tokio::process::Command::new(name);
        command.args(arguments).current_dir(&self.dir).env_clear().envs(inherited).envs(&self.env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // In a group of its own, it does not get the terminal's Ctrl-C, and ends with its children.
        let spawned = command.process_group(0).kill_on_drop(true).spawn();
        let mut child = spawned.map_err(|error| format!("{name}: {error}"))?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let (Some(stdin), Some(stdout), Some(mut stderr), Some(group)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take(), group)
        else {
            unreachable!("a child that was just spawned has its pipes and its id");
        };
        let (last_words, stop, ended) = Default::default();
        let program =
            Program { stdin: Box::new(stdin), stdout: Box::new(stdout), last_words, stop, ended };

        let (words, stop) = (program.last_words.clone(), program.stop.clone());
        let ended = program.ended.clone().drop_guard();
        tokio::spawn(async move {
            let listen = async {
                let mut chunk = [0; 4096];
                while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
                    words.add(&chunk[..length]);
                }
            };
            let (over, patience) = (CancellationToken::new(), async {
                stop.cancelled().await;
                tokio::time::sleep(STOP_GRACE).await;
            });
            let watch = async {
                tokio::select! {
                    _ = child.wait() => {}
                    () = patience => {}
                }
                _ = kill_process_group(group, Signal::KILL);
                let status = child.wait().await;
                // A process that left the group could hold the pipe for ever.
                _ = tokio::time::timeout(STOP_GRACE, over.cancelled()).await;
                status
            };
            let listen = async {
                listen.await;
                over.cancel();
                std::future::pending::<std::convert::Infallible>().await
            };
            let status = tokio::select! {
                status = watch => status,
                never = listen => match never {},
            };
            if let Ok(status) = status {
                words.add(format!("\n({status})").as_bytes());
            }
            drop(ended);
        });
        Ok(program)
    }
}
