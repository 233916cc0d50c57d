//! Monty, driven from one request to the next.

mod advice;
mod output;
mod values;

use std::collections::{BTreeSet, VecDeque};

use monty::{Dump, FunctionCall, MontyRun, ResolveFutures, RunProgress, Session, SessionRef};
use monty_types::{
    CompileOptions, ExcType, ExtFunctionResult, MontyException, MontyObject, OsFunctionCall,
    ResourceLimits, ResourceTracker,
};
use output::Output;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::{Request, Response};
use crate::{Call, End, Limits, Reply, Script, clock};

const FILE: &str = "script.py";
/// Raise it when [`Ledger`] changes. Monty's part of a snapshot has a version of its own.
const SNAPSHOT_VERSION: u32 = 1;

type Progress = Result<RunProgress, MontyException>;

#[derive(Default)]
pub struct Interpreter(Option<(Ledger, RunProgress)>);

/// What is known of a script beside Monty's own state. Calls go by Monty's ids.
#[derive(Serialize, Deserialize)]
struct Ledger {
    names: BTreeSet<String>,
    limits: Limits,
    output: Output,
    calls: u64,
    /// Made, and sent out when the script next waits.
    queued: Vec<(u32, Call)>,
    /// Sent out.
    asked: Vec<u32>,
    answered: VecDeque<(u32, Reply)>,
    /// A failed call makes `gather` drop its other tasks, with whatever they had queued.
    has_failures: bool,
}

#[derive(Serialize, Deserialize)]
struct Snapshot<'a> {
    version: u32,
    ledger: Ledger,
    #[serde(with = "serde_bytes")]
    monty: &'a [u8],
}

impl Interpreter {
    pub fn handle(&mut self, request: Request) -> Response {
        match (request, self.0.take()) {
            (Request::Start(script), _) => self.start(script),
            (Request::Answer(replies), Some((mut ledger, waiting))) => {
                let progress = ledger.answer(waiting, replies);
                self.drive(ledger, progress)
            }
            (Request::Snapshot, Some((ledger, waiting))) => {
                snapshot(ledger, waiting).map_or(Response::Refused, Response::Snapshot)
            }
            (Request::Restore(bytes, _), _) => {
                self.0 = restore(&bytes);
                self.0.as_ref().map_or(Response::Refused, |(ledger, _)| Response::Restored {
                    printed: ledger.output.all().to_owned(),
                })
            }
            (Request::Answer(_) | Request::Snapshot, None) => Response::Refused,
        }
    }

    fn start(&mut self, Script { code, names, limits }: Script) -> Response {
        let (calls, queued, asked, answered, has_failures) = Default::default();
        let (names, output) = (names.into_iter().collect(), Output::new(limits.output));
        let mut ledger =
            Ledger { names, limits, output, calls, queued, asked, answered, has_failures };
        let memory = usize::try_from(limits.memory).unwrap_or(usize::MAX);
        let tracker = ResourceTracker::new(
            ResourceLimits::default().max_duration(limits.time).max_memory(memory),
        );
        let progress = MontyRun::new(code, FILE, Vec::new(), CompileOptions::default())
            .and_then(|run| run.start(Vec::new(), tracker, ledger.output.writer()));
        self.drive(ledger, progress)
    }

    /// Runs until only the outside can help.
    fn drive(&mut self, mut ledger: Ledger, mut progress: Progress) -> Response {
        let (waiting, calls) = loop {
            if let Some(why) = ledger.overrun() {
                return ledger.end(End::Stopped(why));
            }
            progress = match progress {
                Err(error) => {
                    let end = advice::judge(&error, &ledger.limits, &ledger.names);
                    return ledger.end(end);
                }
                Ok(RunProgress::Complete(value)) => return ledger.complete(&value),
                Ok(RunProgress::FunctionCall(call)) => ledger.call(call),
                Ok(RunProgress::NameLookup(lookup)) => {
                    let name = ledger.names.get(&lookup.name).cloned();
                    let function = name.map(|name| MontyObject::Function { name, docstring: None });
                    lookup.resume(function, ledger.output.writer())
                }
                Ok(RunProgress::OsCall(call)) => match call.function_call {
                    OsFunctionCall::DateToday | OsFunctionCall::DateTimeNow(_) => {
                        ledger.calls += 1;
                        break (RunProgress::OsCall(call), vec![Call::Clock]);
                    }
                    _ => {
                        let refusal = advice::no_system(call.function_call.name());
                        call.resume(refusal, ledger.output.writer())
                    }
                },
                Ok(RunProgress::ResolveFutures(futures)) if !ledger.answered.is_empty() => {
                    ledger.deliver(futures)
                }
                Ok(RunProgress::ResolveFutures(futures)) => {
                    let calls;
                    (ledger.asked, calls) = ledger.queued.drain(..).unzip();
                    break (RunProgress::ResolveFutures(futures), calls);
                }
            };
        };
        let printed = ledger.output.take_new();
        self.0 = Some((ledger, waiting));
        Response::Awaits { printed, calls }
    }
}

impl Ledger {
    fn call(&mut self, mut call: FunctionCall) -> Progress {
        let name = std::mem::take(&mut call.function_name);
        if !self.names.contains(&name) {
            return call.resume(ExtFunctionResult::NotFound(name), self.output.writer());
        }
        match values::arguments(std::mem::take(&mut call.args), std::mem::take(&mut call.kwargs)) {
            Ok(input) => {
                self.calls += 1;
                self.queued.push((call.call_id, Call::Named { name, input }));
                call.resume_pending(self.output.writer())
            }
            Err(problem) => {
                let message = Some(format!("{name}() {problem}"));
                call.resume(MontyException::new(ExcType::TypeError, message), self.output.writer())
            }
        }
    }

    fn answer(&mut self, waiting: RunProgress, mut replies: Vec<Reply>) -> Progress {
        let RunProgress::OsCall(call) = waiting else {
            self.answered.extend(self.asked.drain(..).zip(replies));
            return Ok(waiting);
        };
        let unreadable = || Reply::Failed("the clock cannot be read".to_owned());
        let result = match replies.pop().unwrap_or_else(unreadable) {
            Reply::Value(Value::String(reading)) => clock::to_python(&reading, &call.function_call)
                .map_or_else(|| values::result(unreadable()), ExtFunctionResult::Return),
            refusal => values::result(refusal),
        };
        call.resume(result, self.output.writer())
    }

    /// Hands over the values at the front, or else one failure: Monty switches tasks for a failure,
    /// and loses one if a second follows before the first is raised.
    fn deliver(&mut self, futures: ResolveFutures) -> Progress {
        let values = self.answered.iter().take_while(|(_, it)| matches!(it, Reply::Value(_)));
        let count = values.count();
        self.has_failures |= count == 0;
        let replies = self.answered.drain(..count.max(1));
        let wanted = replies.filter(|(id, _)| futures.pending_call_ids().contains(id));
        let results: Vec<_> = wanted.map(|(id, reply)| (id, values::result(reply))).collect();
        if results.is_empty() {
            return Ok(RunProgress::ResolveFutures(futures));
        }
        futures.resume(results, self.output.writer())
    }

    /// A script cannot catch these.
    fn overrun(&self) -> Option<String> {
        if self.output.is_overfull() {
            return Some(self.limits.out_of_output());
        }
        (self.calls > self.limits.calls).then(|| self.limits.out_of_calls())
    }

    fn complete(mut self, value: &MontyObject) -> Response {
        if !matches!(value, MontyObject::None) {
            self.output.add_line(&value.to_string());
        }
        let end = match (self.overrun(), self.queued.first()) {
            (Some(why), _) => End::Stopped(why),
            (None, Some((_, Call::Named { name, .. }))) if !self.has_failures => {
                End::Raised(advice::never_awaited(name))
            }
            _ => End::Returned,
        };
        self.end(end)
    }

    fn end(mut self, end: End) -> Response {
        Response::Ended { printed: self.output.take_new(), end }
    }
}

fn snapshot(ledger: Ledger, waiting: RunProgress) -> Option<Vec<u8>> {
    let monty = monty::dump(FILE, None, SessionRef::Running(&waiting)).ok()?;
    drop(waiting);
    postcard::to_stdvec(&Snapshot { version: SNAPSHOT_VERSION, ledger, monty: &monty }).ok()
}

fn restore(bytes: &[u8]) -> Option<(Ledger, RunProgress)> {
    let Snapshot { version, ledger, monty } = postcard::from_bytes(bytes).ok()?;
    match (version == SNAPSHOT_VERSION).then(|| Dump::load(monty))?.ok()?.state {
        Session::Running(waiting) => Some((ledger, *waiting)),
        _ => None,
    }
}
