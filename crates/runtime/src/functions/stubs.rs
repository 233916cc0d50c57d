//! The file tools on `/mnt/functions`. The stubs are made from the log, and need no sandbox.

use std::time::SystemTime;

use outboard_core::conversation::CallResult;
use outboard_core::function::{STUBS, stub, stub_path};
use outboard_core::memory::mounts::below;
use outboard_core::{State, tool};
use outboard_files::Stored;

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
    blocking(move || {
        for dir in ["/", "/mnt", STUBS] {
            stored.add_dir(dir);
        }
        for contract in built_in.iter().chain(functions.iter().map(|it| &**it)) {
            let text = stub(contract).into_bytes();
            stored.add_file(&stub_path(contract), text.into(), SystemTime::UNIX_EPOCH);
        }
        memory::perform(stored, &call).0
    })
    .await
}
