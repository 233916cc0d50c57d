//! Running calls: through the gate, into the sandbox, and into the log with their checkpoint.

use futures_util::future::join_all;
use outboard_core::OpenCall;
use outboard_core::conversation::CallResult;
use outboard_core::event::{Body, Denial, DenialCode, Outcome};
use outboard_core::tool::Tool;
use tokio_util::sync::CancellationToken;

use super::{Driver, Flow, GO_ON};
use crate::functions::stubs;
use crate::memory::{self, Ending};
use crate::ports::{Fault, Lost, Occasion};
use crate::{Permit, Result, gate};

impl Driver {
    /// A call whose sandbox dies stays open, so the loop brings it to the gate again.
    pub(super) async fn run_calls(
        &mut self,
        calls: Vec<OpenCall>,
        interrupt: &CancellationToken,
    ) -> Result<Flow> {
        memory::look(&mut self.journal).await?;
        crate::skills::review_grants(&mut self.journal).await?;
        let mut permits = gate::admit(&mut self.journal, calls).await?;
        if let Some(permit) = permits.pop_if(|it| matches!(it.call().tool, Tool::Skill(_))) {
            return crate::skills::load(&mut self.journal, permit).await.map(|()| GO_ON);
        }
        if let Some(permit) = permits.pop_if(|permit| permit.call().child.is_some()) {
            return self.run_sub_agent(permit, interrupt).await;
        }
        let mut ended = Vec::new();
        let mut others = Vec::new();
        let order: Vec<String> = permits.iter().map(|permit| permit.call().id.clone()).collect();
        for permit in permits {
            let (id, only_reads) = (permit.call().id.clone(), permit.call().tool.only_reads());
            match memory::scope(self.journal.state().terms(), permit.call()) {
                None if stubs::holds(self.journal.state(), permit.call()) => {
                    let result = stubs::serve(self.journal.state(), permit).await;
                    ended.push((id, Ok(result), self.journal.memory().trace()));
                }
                None => others.push(permit),
                Some(scope) if only_reads => {
                    let (result, trace) =
                        memory::read(&self.journal, &mut self.seat.mirror, permit, &scope).await?;
                    ended.push((id, Ok(result), trace));
                }
                // A call that writes is alone.
                Some(scope) => {
                    return memory::write(&mut self.journal, permit, &scope).await.map(|()| GO_ON);
                }
            }
        }
        let mut tools = others.iter().map(|permit| &permit.call().tool);
        let may_write = tools.any(|tool| tool.needs_sandbox() && !tool.only_reads());
        let (performed, nothing) =
            (self.perform(others, interrupt).await?, self.journal.memory().trace());
        ended.extend(performed.into_iter().map(|(id, result)| (id, result, nothing.clone())));
        ended.sort_by_key(|(id, ..)| order.iter().position(|it| it == id));

        let mut lost = None;
        for (id, result, trace) in ended {
            match result {
                Ok(result) if may_write => self.finish_with_checkpoint(id, result).await?,
                Ok(result) => {
                    Ending::Call { id, result, tree: None }.record(
                        &mut self.journal,
                        trace,
                        Vec::new(),
                    );
                }
                Err(cause) => lost = Some(cause),
            }
        }
        if let Some(lost) = lost {
            self.seat.bury(&mut self.journal, lost).await?;
        }
        Ok(GO_ON)
    }

    async fn perform(
        &mut self,
        permits: Vec<Permit>,
        interrupt: &CancellationToken,
    ) -> Result<Vec<(String, Result<CallResult, Lost>)>> {
        if permits.is_empty() {
            return Ok(Vec::new());
        }
        let mut on_memory = Vec::new();
        if permits.iter().any(|permit| permit.call().tool.needs_sandbox()) {
            self.seat.wake(&mut self.journal).await?;
            match self.seat.refresh_memory(&self.journal).await? {
                Ok(remarks) => on_memory = remarks,
                Err(lost) => {
                    return Ok(permits
                        .into_iter()
                        .map(|it| (it.spend().id, Err(lost.clone())))
                        .collect());
                }
            }
        }
        let (sandbox, functions) = (self.seat.sandbox(), self.functions.clone());
        let running = permits.into_iter().map(|permit| async {
            let call = permit.call();
            let (id, runs_commands) = (call.id.clone(), call.tool.runs_commands());
            let result = match &call.tool {
                Tool::TodoWrite(todos) => Ok(CallResult::ok(todos.checklist())),
                Tool::Function(_) => Ok(match &functions {
                    Some(functions) => functions.call(permit, interrupt).await,
                    None => CallResult::error("Not run: nothing answers functions here."),
                }),
                _ => sandbox.perform(permit, interrupt).await,
            };
            (id, runs_commands, result)
        });
        let earlier = self.seat.connections().cross_border().into_iter();
        let mut earlier =
            earlier.map(|denial| format!("Before this call, in the background:\n{denial}"));
        let ended = self.seat.attend(&mut self.journal, join_all(running)).await?;
        self.record_server_events();
        let refused = self.seat.connections().cross_border();
        let with_refusals =
            |(id, runs_commands, result): (String, bool, Result<CallResult, Lost>)| {
                let refused = if runs_commands { refused.as_slice() } else { &[] };
                let remarks = refused.iter().map(Denial::to_string).chain(&mut earlier);
                let remarks = remarks.chain(on_memory.drain(..));
                (id, result.map(|result| result.with_remarks(remarks)))
            };
        Ok(ended.into_iter().map(with_refusals).collect())
    }

    async fn finish_with_checkpoint(&mut self, call: String, result: CallResult) -> Result<()> {
        let (result, tree) = match self.seat.checkpoint(&mut self.journal, false).await {
            Ok((tree, warnings)) => (result.with_remarks(warnings), tree),
            Err(Fault::Lost(lost)) => return self.seat.bury(&mut self.journal, lost).await,
            Err(Fault::Failed(error)) => return Err(error),
            Err(Fault::Refused(cause)) => {
                let remark = format!("This call's file changes were undone, because {cause}");
                self.seat.bury(&mut self.journal, Lost(cause)).await?;
                (CallResult { is_error: true, cwd: None, ..result }.with_remarks([remark]), None)
            }
        };
        let result =
            result.with_remarks(crate::skills::check_repository(&self.journal, &call, tree).await?);
        let ending = Ending::Call { id: call, result, tree };
        match self.seat.collect_memory(&mut self.journal, Occasion::Checkpoint, ending).await? {
            Ok(_) => Ok(()),
            Err(lost) => self.seat.bury(&mut self.journal, lost).await,
        }
    }

    /// Gives every call that an interrupt has overtaken its one result. A call that was cut short
    /// earlier stays open: whether it may run again is the gate's to say, on resume.
    pub(super) fn drop_open_calls(&mut self) -> Flow {
        let state = self.journal.state();
        if state.open_calls().all(|open| open.attempts == 0) {
            let calls: Vec<String> = state.open_calls().map(|open| open.call.id.clone()).collect();
            for call in calls {
                let denial = Denial::new(DenialCode::Interrupted, "Not run: the user interrupted.");
                self.journal.record(Body::Finished { call, result: denial.into(), spent: None });
            }
        }
        Flow::Break(Outcome::Interrupted)
    }
}
