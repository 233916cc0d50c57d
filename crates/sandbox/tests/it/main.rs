//! The sandbox, on the real kernel.

mod changes;
mod fixture;
mod isolation;
mod lifecycle;
mod lying_guest;
mod processes;
mod toolchains;

use std::os::unix::process::CommandExt;

use fixture::{CACHE, Rerun, is_root};

/// Root and ordinary users get their sandboxes in different ways, so root tests both.
#[test]
fn isolation_holds_for_an_ordinary_user() {
    let rerun = Rerun::new();
    let mut command =
        rerun.command(&[], &["isolation::", "lifecycle::", "changes::", "toolchains::scratch"]);
    if is_root() {
        command.uid(Rerun::UID).gid(Rerun::UID);
    }
    Rerun::passes(command.env(CACHE, rerun.dir()));
}
