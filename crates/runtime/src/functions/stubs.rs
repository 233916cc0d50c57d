//! The file tools on `/mnt/functions`. The stubs are made from the log, and need no sandbox.

use std::time::SystemTime;

use outboard_core::conversation::CallResult;
use outboard_core::function::{STUBS, stub, stub_path};
use outboard_core::memory::mounts::{absolute, below};
use outboard_core::tool::Tool;
use outboard_core::{State, tool};
use outboard_files::Stored;
use outboard_wire::file::FileCall;

use crate::error::blocking;
use crate::gate::Call;
use crate::{Permit, memory};

/// Whether all that the call can reach lies among the stubs.
pub fn holds(state: &State, call: &Call) -> bool {
    memory::reach(state.terms(), call).is_some_and(|path| below(&path, STUBS).is_some())
}

pub async fn serve(state: &State, permit: Permit) -> CallResult {
    let call = permit.spend();
    if !call.tool.only_reads() {
        return CallResult::error(format!("{STUBS} is read-only: it is made from the contracts."));
    }
    let offered = |name: &str| !state.rules().hides(name);
    let built_in: Vec<_> = tool::contracts().filter(|it| offered(&it.call)).collect();
    let functions = state.functions().iter().filter(|it| offered(&it.call));
    let functions: Vec<_> = functions.cloned().collect();
    let mut stored = Stored::new(&state.terms().home);
    // A Glob with an absolute pattern still wants the directory that it starts in.
    if let Tool::File(FileCall::Glob(input)) = &call.tool {
        let start = absolute(input.path.as_deref().unwrap_or("."), &call.cwd, &state.terms().home);
        if below(&start, STUBS).is_none() {
            stored.add_dir(&start);
        }
    }
    let scope = memory::reach(state.terms(), &call).unwrap_or_default();
    let needs_text = !matches!(call.tool, Tool::File(FileCall::Glob(_)));
    blocking(move || {
        for dir in ["/", "/mnt", STUBS] {
            stored.add_dir(dir);
        }
        for contract in built_in.iter().chain(functions.iter().map(|it| &**it)) {
            let path = stub_path(contract);
            let is_read = needs_text && below(&path, &scope).is_some();
            let text = if is_read { stub(contract).into_bytes() } else { Vec::new() };
            stored.add_file(&path, text.into(), SystemTime::UNIX_EPOCH);
        }
        memory::perform(stored, &call).0
    })
    .await
}
