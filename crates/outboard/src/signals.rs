//! Signals: the first asks the work to stop, and the second exits at once.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use outboard_runtime::lock;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::exit::{Failure, Status};

/// `timeout` signals a process and then its group. Signals this close together count as one.
const ECHO: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub struct Signals(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    work: CancellationToken,
    stopped: Option<(Status, Instant)>,
    /// A question that takes the next Ctrl-C for itself.
    question: Option<CancellationToken>,
}

impl Signals {
    /// Listens on a thread of its own, so that a blocked write cannot make the process deaf.
    pub fn listen() -> Result<Signals> {
        let failed = |error| Failure::failed(format!("cannot listen for signals: {error}"));
        let wanted = [SIGINT, SIGTERM].into_iter().chain((!is_under_nohup()).then_some(SIGHUP));
        let mut incoming = signal_hook::iterator::Signals::new(wanted).map_err(failed)?;
        let signals = Signals::default();
        let listener = signals.clone();
        let listen = move || incoming.forever().for_each(|signal| listener.receive(signal));
        std::thread::Builder::new().spawn(listen).map_err(failed)?;
        Ok(signals)
    }

    /// Fires when the work should stop.
    pub fn token(&self) -> CancellationToken {
        self.state().work.clone()
    }

    /// The exit status, if the work was told to stop.
    pub fn stopped(&self) -> Option<Status> {
        self.state().stopped.map(|(status, _)| status)
    }

    pub fn is_ctrl_c(&self) -> bool {
        self.stopped() == Some(Status::INTERRUPTED)
    }

    pub fn stop(&self, status: Status) {
        let mut state = self.state();
        state.stopped = Some((status, Instant::now()));
        state.work.cancel();
    }

    /// Forgets a Ctrl-C, which ends only a turn of a conversation. False if told to leave.
    pub fn carry_on(&self) -> bool {
        let mut state = self.state();
        if let Some((Status::INTERRUPTED, _)) = state.stopped {
            *state = State::default();
        }
        state.stopped.is_none()
    }

    /// Runs a question that Ctrl-C ends without stopping the work.
    pub async fn shield<T>(&self, question: impl Future<Output = T>) -> Option<T> {
        let token = self.token().child_token();
        self.state().question = Some(token.clone());
        let _over = token.clone().drop_guard();
        token.run_until_cancelled(question).await
    }

    fn receive(&self, signal: i32) {
        let status = if signal == SIGINT { Status::INTERRUPTED } else { Status::TERMINATED };
        let (question, stopped) = {
            let mut state = self.state();
            (state.question.take().filter(|open| !open.is_cancelled()), state.stopped)
        };
        match (question, stopped) {
            (Some(question), _) if signal == SIGINT => question.cancel(),
            (_, Some((_, at))) if at.elapsed() > ECHO => status.exit(),
            _ => self.stop(status),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }
}

fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
