//! Workers that wait for scripts, and a script under way in one of them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::process::{Process, crashed, too_much_at_once};
use crate::protocol::{MAX_ROUND_BYTES, Request, Response, frame};
use crate::python::Interpreter;
use crate::{Call, End, Limits, Reply, Script, Step};

const MAX_IDLE: usize = 4;
/// The interpreter's own limit comes first, since it can say where the script was.
const GRACE: Duration = Duration::from_secs(2);

/// What a call takes in a log beside its arguments.
const CALL_BYTES: usize = 250;

/// Cloning is cheap, and shares the workers. None is started before a script needs it.
#[derive(Clone)]
pub struct Pool {
    program: Option<Arc<PathBuf>>,
    idle: Arc<Mutex<Vec<Process>>>,
}

enum Worker {
    Process(Box<Process>),
    Inline(Box<Mutex<Interpreter>>),
}

/// Dropping it kills its worker.
pub struct Run {
    pool: Pool,
    worker: Option<Worker>,
    limits: Limits,
    output: String,
    spent: Duration,
    calls: u64,
}

impl Pool {
    /// `program` must hand over to [`worker::main`](crate::worker::main).
    pub fn new(program: impl Into<PathBuf>) -> Pool {
        Pool { program: Some(Arc::new(program.into())), idle: Arc::default() }
    }

    /// For simulations: scripts run on the calling thread, with no confinement, kill timer or
    /// memory limit.
    pub fn unconfined() -> Pool {
        Pool { program: None, idle: Arc::default() }
    }

    pub async fn start(&self, script: Script) -> (Run, Step) {
        let mut run = self.run(script.limits);
        let step = run.step(Request::Start(script)).await;
        (run, step)
    }

    /// The script as it was at [`Run::snapshot`], or `None` if this release cannot read that. The
    /// interpreter believes what a snapshot says, so the caller must know it to be its own.
    pub async fn restore(&self, snapshot: Vec<u8>, limits: Limits) -> Option<Run> {
        let mut run = self.run(limits);
        let response = run.ask(Request::Restore(snapshot, limits)).await;
        let Ok(Response::Restored { printed }) = response else { return None };
        Some(Run { output: printed, spent: Duration::ZERO, ..run })
    }

    fn run(&self, limits: Limits) -> Run {
        let (worker, output, spent, calls) = Default::default();
        Run { pool: self.clone(), worker, limits, output, spent, calls }
    }

    fn take(&self) -> Result<Worker, String> {
        let Some(program) = &self.program else { return Ok(Worker::Inline(Box::default())) };
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let waiting = std::iter::from_fn(idle).find_map(|mut it| it.is_alive().then_some(it));
        let process = waiting.map_or_else(|| Process::spawn(program), Ok);
        let process = process.map_err(|cause| format!("The interpreter cannot start: {cause}."))?;
        Ok(Worker::Process(Box::new(process)))
    }

    fn give_back(&self, worker: Option<Worker>) {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(Worker::Process(process)) = worker.filter(|_| idle.len() < MAX_IDLE) {
            idle.push(*process);
        }
    }
}

impl Run {
    /// One reply for each call that it awaits, in their order.
    pub async fn answer(&mut self, replies: Vec<Reply>) -> Step {
        self.step(Request::Answer(replies)).await
    }

    /// Frees the worker. `None` if the script is too large to be kept.
    pub async fn snapshot(mut self) -> Option<Vec<u8>> {
        let Ok(Response::Snapshot(bytes)) = self.ask(Request::Snapshot).await else { return None };
        self.pool.give_back(self.worker);
        Some(bytes)
    }

    /// What it has printed so far.
    pub fn output(&self) -> &str {
        &self.output
    }

    fn stop(&mut self, why: String) -> Step {
        self.worker = None;
        Step::Ended { output: std::mem::take(&mut self.output), end: End::Stopped(why) }
    }

    async fn step(&mut self, request: Request) -> Step {
        let stepped = self.ask(request).await.and_then(|response| self.check(response));
        stepped.unwrap_or_else(|why| self.stop(why))
    }

    /// A worker keeps to the limits by itself, unless a script has taken it over.
    fn check(&mut self, response: Response) -> Result<Step, String> {
        let (printed, next) = match response {
            Response::Awaits { printed, calls } if !calls.is_empty() => (printed, Ok(calls)),
            Response::Ended { printed, end } => (printed, Err(end)),
            _ => return Err(crashed("it answered out of turn")),
        };
        if (self.output.len() + printed.len()) as u64 > self.limits.output {
            return Err(self.limits.out_of_output());
        }
        self.output.push_str(&printed);
        let calls = match next {
            Ok(calls) => calls,
            Err(End::Stopped(why)) => return Err(why),
            Err(end) => {
                self.pool.give_back(self.worker.take());
                return Ok(Step::Ended { output: std::mem::take(&mut self.output), end });
            }
        };
        self.calls += calls.len() as u64;
        if self.calls > self.limits.calls {
            return Err(self.limits.out_of_calls());
        }
        let size = |call: &Call| match call {
            Call::Named { input, .. } => input.to_string().len() + CALL_BYTES,
            Call::Clock => CALL_BYTES,
        };
        if calls.iter().map(size).sum::<usize>() > MAX_ROUND_BYTES {
            return Err(too_much_at_once());
        }
        Ok(Step::Awaits(calls))
    }

    async fn ask(&mut self, request: Request) -> Result<Response, String> {
        let mut process = match self.worker.take().map_or_else(|| self.pool.take(), Ok)? {
            Worker::Process(process) => process,
            Worker::Inline(mut inline) => {
                let interpreter = inline.get_mut().unwrap_or_else(PoisonError::into_inner);
                let response = interpreter.handle(request);
                self.worker = Some(Worker::Inline(inline));
                return Ok(response);
            }
        };
        let (request, began) = (frame(&request), Instant::now());
        let time_left = self.limits.time.saturating_sub(self.spent).saturating_add(GRACE);
        match tokio::time::timeout(time_left, process.exchange(&request)).await {
            Ok(Ok(response)) => {
                self.spent += began.elapsed();
                self.worker = Some(Worker::Process(process));
                Ok(response)
            }
            Ok(Err(error)) => Err(process.explain(error, &self.limits).await),
            Err(_) => Err(self.limits.out_of_time()),
        }
    }
}
