//! How the sandbox API reaches a session's sandbox, whatever its owner is doing meanwhile.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use outboard_config::Backend;
use outboard_core::attachment::Act;
use outboard_core::memory::mounts;
use outboard_sandbox::{Command, Guest, Lost, Output, ProcessEvent, Program, Usage};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::guest::{GuestSandbox, Place};
use crate::lock;
use crate::seat::{Admitted, Barred, Errand, Knock};

/// For a command of Outboard's own.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// Good until the session is closed.
#[derive(Clone)]
pub struct Entrance {
    knocks: mpsc::Sender<Knock>,
    sandbox: Arc<GuestSandbox>,
    /// Of the requests that run under a profile.
    beside: Arc<Mutex<Vec<Guest>>>,
    pub has_owners_secrets: bool,
}

/// One request that the gate has let through. Dropping it leaves without waiting.
pub struct Pass {
    /// It may be frozen once the pass is gone.
    pub guest: Guest,
    /// The most that a command may take.
    pub timeout: Option<Duration>,
    /// Globs of files that the request must not reach, through links or by listing.
    pub guarded: Vec<String>,
    /// Where the session's shell starts.
    pub cwd: String,
    ticket: Ticket,
    /// The sandbox that checkpoints are taken of.
    main: Guest,
    usage: Option<Usage>,
    /// Ends a profile's sandbox.
    own: Option<DropGuard>,
}

type Left = Result<Vec<String>, String>;

struct Ticket {
    entrance: Entrance,
    number: Option<u64>,
}

impl Entrance {
    pub(super) fn new(
        knocks: mpsc::Sender<Knock>,
        sandbox: Arc<GuestSandbox>,
        has_owners_secrets: bool,
    ) -> Entrance {
        Entrance { knocks, sandbox, beside: Arc::default(), has_owners_secrets }
    }

    pub async fn enter(&self, by: &str, act: Act) -> Result<Pass, Barred> {
        self.pass(Some((by.to_owned(), act))).await
    }

    pub fn has_sandbox(&self) -> bool {
        self.sandbox.guest().is_ok()
    }

    pub fn has_owners_memory(&self) -> bool {
        self.sandbox.site().mounts.iter().any(|mount| mount.path == mounts::USER)
    }

    /// Makes sure that a sandbox runs.
    pub async fn start(&self) -> Result<(), Barred> {
        self.pass(None).await.map(drop)
    }

    /// Commits all that is in the sandbox now.
    pub async fn save(&self) -> Result<(), Barred> {
        self.knock(|reply| Errand::Save { reply }).await?.map_err(Barred::Failed)
    }

    /// Ends every process at once. What is newer than the last checkpoint is lost.
    pub fn kill(&self, cause: &str) {
        self.sandbox.guest().into_iter().for_each(|guest| drop(guest.lose(Lost(cause.to_owned()))));
    }

    /// Stops every process where it is. False if that cannot be done here.
    pub async fn halt(&self) -> bool {
        // A VM is better saved whole, and a container has processes that are its engine's.
        let backend = self.sandbox.site().config.sandbox.backend;
        let is_ours = backend.is_native() || matches!(backend, Backend::Ssh | Backend::Kubernetes);
        is_ours && self.sandbox.guest().is_ok() && self.signal_all("STOP").await
    }

    pub async fn go_on(&self) -> bool {
        self.signal_all("CONT").await
    }

    /// Runs a shell command of Outboard's own, and returns its output if it succeeded.
    pub async fn ask(&self, script: &str) -> Result<Option<String>, Barred> {
        let pass = self.pass(None).await?;
        Ok(output_of(&pass.guest, script).await)
    }

    async fn signal_all(&self, signal: &str) -> bool {
        // -1 is everyone but the shell and its namespace's first process, which must be the guest.
        // With nobody else there, `kill` fails.
        let script = format!(r#"[ "$PPID" = 1 ] && {{ kill -s {signal} -- -1; true; }}"#);
        let mut is_done = matches!(self.ask(&script).await, Ok(Some(_)));
        for guest in self.others(None) {
            is_done &= output_of(&guest, &script).await.is_some() || guest.is_lost().is_some();
        }
        is_done
    }

    fn others(&self, new: Option<Guest>) -> Vec<Guest> {
        let mut beside = lock(&self.beside);
        beside.retain(|guest| guest.is_lost().is_none());
        beside.extend(new);
        beside.clone()
    }

    async fn pass(&self, request: Option<(String, Act)>) -> Result<Pass, Barred> {
        let is_command = matches!(request, Some((_, Act::Command(_))));
        let Admitted { number, clearance, cwd } =
            self.knock(|reply| Errand::Enter { request, reply }).await??;
        let ticket = Ticket { entrance: self.clone(), number: Some(number) };
        let died = |Lost(cause)| Barred::Failed(format!("the sandbox died ({cause}); try again"));
        let (profile, main) = (clearance.profile.as_deref(), self.sandbox.guest().map_err(died)?);
        let place = self.sandbox.place(profile).await.map_err(died)?;
        let place = place.map_err(|failed| Barred::Failed(failed.text()))?;
        let (guest, timeout) = (place.guest().clone(), self.sandbox.site().rights(profile).timeout);
        let own = matches!(place, Place::Own(_)).then(|| self.tie(place, main.clone()));
        let usage = if is_command { self.sandbox.usage().await } else { None };
        Ok(Pass { guest, timeout, guarded: clearance.guarded, cwd, ticket, main, usage, own })
    }

    /// A profile's sandbox ends with its request, or with the main one.
    fn tie(&self, place: Place, main: Guest) -> DropGuard {
        self.others(Some(place.guest().clone()));
        let over = CancellationToken::new();
        let guard = over.clone().drop_guard();
        tokio::spawn(async move {
            over.run_until_cancelled(main.lost()).await;
            place.leave().await;
        });
        guard
    }

    async fn knock<T>(
        &self,
        errand: impl FnOnce(oneshot::Sender<T>) -> Errand,
    ) -> Result<T, Barred> {
        let (reply, answer) = oneshot::channel();
        self.knocks.send(Knock::Client(errand(reply))).await.map_err(|_| Barred::NotRunning)?;
        answer.await.map_err(|_| Barred::NotRunning)
    }
}

async fn output_of(guest: &Guest, script: &str) -> Option<String> {
    let program = Program::Argv(["/bin/sh", "-c", script].map(Vec::from).into());
    let command =
        Command { program, cwd: "/".to_owned(), timeout: Some(PATIENCE), output: Output::Stream };
    let (mut process, mut output) = (guest.spawn(command).await.ok()?.ok()?, Vec::new());
    while output.len() <= MAX_ANSWER_BYTES {
        match process.next().await.ok()? {
            ProcessEvent::Stdout(bytes) => output.extend(bytes),
            ProcessEvent::Stderr(_) => {}
            ProcessEvent::Exit(exit) => {
                return (exit.code == 0).then(|| String::from_utf8_lossy(&output).into_owned());
            }
        }
    }
    None
}

impl Pass {
    /// Whether `guest` is that of a profile, with its rights.
    pub fn has_profile(&self) -> bool {
        self.own.is_some()
    }

    /// Returns once what the request wrote is durable, with remarks on limits that it met, hosts
    /// that it was refused and files that were not kept. The error says why it may not be.
    pub async fn leave(self, exit_code: Option<i32>) -> Result<Vec<String>, String> {
        let Pass { mut ticket, main, usage, own, .. } = self;
        let mut remarks = Vec::new();
        if let Some(start) = usage
            && let Some(end) = ticket.entrance.sandbox.usage().await
        {
            remarks = end.remarks(&start, exit_code, "");
        }
        drop(own);
        let left = match ticket.give_back(exit_code) {
            Some(left) => left.await.ok().flatten(),
            None => None,
        };
        let why = match (left, main.is_lost()) {
            (Some(Ok(more)), None) => return Ok([remarks, more].concat()),
            (Some(Err(why)), _) => why,
            (_, Some(Lost(cause))) => {
                format!("what was written may be lost, since the sandbox ended: {cause}")
            }
            (None, None) => "what was written could not be saved; try again".to_owned(),
        };
        remarks.push(why);
        Err(remarks.join("\n"))
    }
}

impl Ticket {
    /// On a task of its own, since the seat must hear of it even if the caller gives up.
    fn give_back(
        &mut self,
        exit_code: Option<i32>,
    ) -> Option<tokio::task::JoinHandle<Option<Left>>> {
        let (number, entrance) = (self.number.take()?, self.entrance.clone());
        Some(tokio::runtime::Handle::try_current().ok()?.spawn(async move {
            entrance.knock(|reply| Errand::Leave { number, exit_code, reply }).await.ok()
        }))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.give_back(None);
    }
}
