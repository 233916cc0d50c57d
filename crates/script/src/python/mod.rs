//! Monty, driven from one request to the next.

mod advice;
mod output;
mod prelude;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use monty::{Dump, FunctionCall, MontyRun, ResolveFutures, RunProgress, Session, SessionRef};
use monty_types::{
    CompileOptions, ExcType, ExtFunctionResult, MontyException, MontyObject, NameLookupResult,
    OsFunctionCall, ResourceLimits, ResourceTracker,
};
use output::Output;
use prelude::Prelude;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::{Request, Response};
use crate::{Call, End, Limits, Reply, Script, clock};

const FILE: &str = "script.py";
/// Raise it when [`Ledger`] changes. Monty's part of a snapshot has a version of its own.
const SNAPSHOT_VERSION: u32 = 2;

type Progress = Result<RunProgress, MontyException>;

#[derive(Default)]
pub struct Interpreter(Option<(Ledger, RunProgress)>);

/// What is known of a script beside Monty's own state.
#[derive(Serialize, Deserialize)]
struct Ledger {
    names: BTreeSet<String>,
    limits: Limits,
    prelude: Prelude,
    output: Output,
    calls: Calls,
}

/// Where each call stands, by its number.
#[derive(Default, Serialize, Deserialize)]
struct Calls {
    count: u64,
    /// Not awaited yet.
    made: BTreeMap<u64, Call>,
    /// Sent out when all tasks wait. With the id of its future.
    started: Vec<((u64, u32), Call)>,
    asked: Vec<(u64, u32)>,
    /// Futures to resolve.
    due: Vec<u32>,
    replies: BTreeMap<u64, Reply>,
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
        let (names, output) = (names.into_iter().collect(), Output::new(limits.output));
        let (prelude, code) = Prelude::put_before(&code, &names);
        let mut ledger = Ledger { names, limits, prelude, output, calls: Calls::default() };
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
                    let error = ledger.prelude.hide_in(&error);
                    let end = advice::judge(&error, &ledger.limits, &ledger.names);
                    return ledger.end(end);
                }
                Ok(RunProgress::Complete(value)) => return ledger.complete(&value),
                Ok(RunProgress::FunctionCall(call)) => ledger.call(call),
                Ok(RunProgress::NameLookup(lookup)) => {
                    lookup.resume(NameLookupResult::Undefined, ledger.output.writer())
                }
                Ok(RunProgress::OsCall(call)) => match call.function_call {
                    OsFunctionCall::DateToday | OsFunctionCall::DateTimeNow(_) => {
                        ledger.calls.count += 1;
                        break (RunProgress::OsCall(call), vec![Call::Clock]);
                    }
                    _ => {
                        let refusal = advice::no_system(call.function_call.name());
                        call.resume(refusal, ledger.output.writer())
                    }
                },
                Ok(RunProgress::ResolveFutures(futures)) if !ledger.calls.due.is_empty() => {
                    ledger.deliver(futures)
                }
                Ok(RunProgress::ResolveFutures(futures)) => {
                    let calls;
                    (ledger.calls.asked, calls) = ledger.calls.started.drain(..).unzip();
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
    /// Any name that is called and not defined comes here.
    fn call(&mut self, mut call: FunctionCall) -> Progress {
        use MontyObject::{Dict, Int, String, Tuple};
        let function = std::mem::take(&mut call.function_name);
        let result = match (function.as_str(), std::mem::take(&mut call.args).as_mut_slice()) {
            (prelude::MAKE, [String(name), Tuple(positional), Dict(keywords)])
                if self.names.contains(name) =>
            {
                let keywords = std::mem::replace(keywords, Vec::new().into()).into_iter().collect();
                self.make(name, values::arguments(std::mem::take(positional), keywords))
            }
            (prelude::START, [Int(number)])
                if let Some(made) = self.calls.made.remove(&(*number as u64)) =>
            {
                self.calls.started.push(((*number as u64, call.call_id), made));
                ExtFunctionResult::Future(call.call_id)
            }
            (prelude::TAKE, [Int(number)])
                if let Some(reply) = self.calls.replies.remove(&(*number as u64)) =>
            {
                values::result(reply)
            }
            _ => ExtFunctionResult::NotFound(function),
        };
        call.resume(result, self.output.writer())
    }

    fn make(&mut self, name: &str, input: Result<Value, String>) -> ExtFunctionResult {
        match input {
            Ok(input) => {
                self.calls.count += 1;
                self.calls
                    .made
                    .insert(self.calls.count, Call::Named { name: name.to_owned(), input });
                MontyObject::Int(self.calls.count as i64).into()
            }
            Err(problem) => {
                MontyException::new(ExcType::TypeError, Some(format!("{name}() {problem}"))).into()
            }
        }
    }

    fn answer(&mut self, waiting: RunProgress, mut replies: Vec<Reply>) -> Progress {
        let RunProgress::OsCall(call) = waiting else {
            for ((number, future), reply) in self.calls.asked.drain(..).zip(replies) {
                self.calls.due.push(future);
                self.calls.replies.insert(number, reply);
            }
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

    /// Monty goes on first with the task that waited last. That one is kept back, so that tasks go
    /// on in their order.
    fn deliver(&mut self, futures: ResolveFutures) -> Progress {
        let count = (self.calls.due.len() - 1).max(1);
        let results = self.calls.due.drain(..count).map(|id| (id, MontyObject::None.into()));
        futures.resume(results.collect(), self.output.writer())
    }

    /// A script cannot catch these.
    fn overrun(&self) -> Option<String> {
        if self.output.is_overfull() {
            return Some(self.limits.out_of_output());
        }
        (self.calls.count > self.limits.calls).then(|| self.limits.out_of_calls())
    }

    fn complete(mut self, value: &MontyObject) -> Response {
        if !matches!(value, MontyObject::None) {
            self.output.add_line(&value.to_string());
        }
        let end = match (self.overrun(), self.calls.made.values().next()) {
            (Some(why), _) => End::Stopped(why),
            (None, Some(Call::Named { name, .. })) => End::Raised(advice::never_awaited(name)),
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
