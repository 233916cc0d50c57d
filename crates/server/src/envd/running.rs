//! The commands that run in a sandbox. Each outlives the call that started it, and its output goes
//! to whoever listens at that moment.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use axum::body::Bytes;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{Stream, StreamExt, stream};
use outboard_runtime::hosted::Pass;
use outboard_sandbox::{Ending, Exit, Killer, Process, ProcessEvent, Stdin};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::connect::frame;
use super::{Fault, Result};
use crate::lock;
use crate::sandboxes::Live;

const MAX_LISTENERS: usize = 16;
/// How many pieces of output may wait for a listener before the command waits too.
const BACKLOG: usize = 4;
/// How long a listener may hold up the end of a command that was killed.
const LAST_PATIENCE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_secs(1);
const TERMINATED: i32 = 128 + 15;

#[derive(Default)]
pub struct Table(Mutex<BTreeMap<u32, Arc<Running>>>);

impl Table {
    pub fn all(&self) -> Vec<Arc<Running>> {
        lock(&self.0).values().cloned().collect()
    }
}

pub struct Running {
    pub pid: u32,
    pub about: About,
    /// `None` once it is closed.
    pub stdin: tokio::sync::Mutex<Option<Stdin>>,
    killer: Killer,
    killed: CancellationToken,
    terminated: OnceLock<()>,
    exited: CancellationToken,
    /// `None` once there is an `end`.
    listeners: Mutex<Option<Vec<mpsc::Sender<Bytes>>>>,
    end: OnceLock<Result<Bytes>>,
}

pub struct About {
    /// As the caller gave it.
    pub config: Value,
    pub tag: Option<String>,
    pub has_terminal: bool,
    pub has_stdin: bool,
}

/// How long a command may run, and what is said when it has.
pub struct Limit(pub Duration, pub String);

pub fn event(event: Value) -> Bytes {
    frame(&json!({ "event": event }).to_string())
}

/// The events of a command that could not be run, as a shell would tell it.
pub fn stillborn(code: i32, complaint: &str) -> [Bytes; 3] {
    let start = event(json!({ "start": { "pid": 0 } }));
    [start, data("stderr", complaint.as_bytes()), event(json!({ "end": exited(code) }))]
}

fn data(name: &str, bytes: &[u8]) -> Bytes {
    frame(&format!(r#"{{"event":{{"data":{{"{name}":"{}"}}}}}}"#, STANDARD.encode(bytes)))
}

fn exited(code: i32) -> Value {
    let mut end =
        json!({ "exitCode": code, "exited": true, "status": format!("exit status {code}") });
    if code != 0 {
        end["error"] = end["status"].clone();
    }
    end
}

fn signalled(name: &str) -> Value {
    let status = format!("signal: {name}");
    json!({ "exitCode": -1, "exited": false, "status": status, "error": status })
}

impl Running {
    /// Returns all of its events.
    pub fn adopt(
        live: &Arc<Live>,
        pass: Pass,
        mut process: Process,
        about: About,
        limit: Option<Limit>,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let stdin = process.stdin().filter(|_| about.has_stdin || about.has_terminal);
        let running = Arc::new(Running {
            pid: process.pid(),
            about,
            stdin: stdin.into(),
            killer: process.killer(),
            killed: CancellationToken::new(),
            terminated: OnceLock::new(),
            exited: CancellationToken::new(),
            listeners: Mutex::new(Some(Vec::new())),
            end: OnceLock::new(),
        });
        let events = running.listen()?;
        lock(&live.envd.processes.0).insert(running.pid, Arc::clone(&running));
        tokio::spawn(running.attend(Arc::clone(live), pass, process, limit));
        Ok(events)
    }

    /// Its start, and its events from now on.
    pub fn listen(self: &Arc<Self>) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        if let Some(listeners) = lock(&self.listeners).as_mut() {
            listeners.retain(|listener| !listener.is_closed());
            if listeners.len() >= MAX_LISTENERS {
                return Err(Fault::busy(format!("{MAX_LISTENERS} clients are connected to it")));
            }
            listeners.push(sender);
        }
        let rest = stream::unfold(Some((receiver, Arc::clone(self))), |open| async move {
            let (mut receiver, running) = open?;
            match receiver.recv().await {
                Some(frame) => Some((Ok(frame), Some((receiver, running)))),
                None => Some((running.end.get()?.clone(), None)),
            }
        });
        Ok(stream::iter([Ok(event(json!({ "start": { "pid": self.pid } })))]).chain(rest))
    }

    /// Returns once it is dead, with all that it started.
    pub async fn kill(&self) {
        self.killer.kill();
        self.killed.cancel();
        self.exited.cancelled().await;
    }

    pub fn terminate(&self) {
        self.terminated.get_or_init(|| ());
        self.killer.terminate();
    }

    async fn attend(
        self: Arc<Self>,
        live: Arc<Live>,
        pass: Pass,
        process: Process,
        limit: Option<Limit>,
    ) {
        let mut overran = None;
        let timing = async {
            if let Some(Limit(time, verdict)) = limit {
                run_for(&live, time).await;
                overran = Some(verdict);
                self.kill().await;
            }
            std::future::pending().await
        };
        let exit = tokio::select! {
            exit = self.pump(process) => exit,
            never = timing => never,
        };
        // A new life of the sandbox may have given its number to another.
        lock(&live.envd.processes.0).retain(|_, other| !Arc::ptr_eq(other, &self));
        self.exited.cancel();
        let end = match exit {
            Ok(Exit { code, ending, .. }) => match pass.leave(Some(code)).await {
                // E2B's SDKs ignore remarks, and would take the work for done.
                Err(why) if code == 0 && matches!(ending, Ending::Exited) => {
                    Err(Fault::not_kept(&why))
                }
                left => {
                    let remarks = json!(left.unwrap_or_else(|why| vec![why]));
                    self.ending(code, ending, overran, remarks)
                }
            },
            Err(fault) => Err(fault),
        };
        self.end.get_or_init(|| end);
        lock(&self.listeners).take();
    }

    fn ending(
        &self,
        code: i32,
        ending: Ending,
        overran: Option<String>,
        remarks: Value,
    ) -> Result<Bytes> {
        let mut end = match (ending, overran) {
            (Ending::Exited, _) if code == TERMINATED && self.terminated.get().is_some() => {
                signalled("terminated")
            }
            (Ending::Exited, _) => exited(code),
            (_, Some(verdict)) => return Err(Fault::late(verdict).with("remarks", remarks)),
            (_, None) => signalled("killed"),
        };
        end["remarks"] = remarks;
        Ok(event(json!({ "end": end })))
    }

    async fn pump(&self, mut process: Process) -> Result<Exit> {
        let mut is_patient = true;
        loop {
            let (name, bytes) = match process.next().await? {
                ProcessEvent::Stdout(bytes) if self.about.has_terminal => ("pty", bytes),
                ProcessEvent::Stdout(bytes) => ("stdout", bytes),
                ProcessEvent::Stderr(bytes) => ("stderr", bytes),
                ProcessEvent::Exit(exit) => return Ok(exit),
            };
            let mut listeners = lock(&self.listeners).clone().unwrap_or_default();
            listeners.retain(|listener| !listener.is_closed());
            let mut frame = None;
            for listener in listeners {
                let frame = frame.get_or_insert_with(|| data(name, &bytes)).clone();
                let patience = async move {
                    if is_patient {
                        self.killed.cancelled().await;
                        sleep(LAST_PATIENCE).await;
                    }
                };
                tokio::select! {
                    biased;
                    _ = listener.send(frame) => {}
                    () = patience => is_patient = false,
                }
            }
        }
    }
}

/// A pause does not count. The guest's own clock would count it.
async fn run_for(live: &Live, mut left: Duration) {
    while !left.is_zero() {
        let step = left.min(TICK);
        sleep(step).await;
        if live.is_running() {
            left -= step;
        } else {
            sleep(TICK - step).await;
        }
    }
}
