//! The sandbox, on the real kernel.

mod changes;
mod fixture;
mod grants;
mod isolation;
mod lifecycle;
mod limits;
mod lying_guest;
mod processes;
mod relay;
mod seccomp;
mod toolchains;

use std::os::unix::process::CommandExt;

use fixture::{CACHE, Rerun, is_root};

/// Root and ordinary users get their sandboxes in different ways, so root tests both.
#[test]
fn isolation_holds_for_an_ordinary_user() {
    let rerun = Rerun::new();
    let mut command = rerun.command(
        &[],
        &[
            "isolation::",
            "lifecycle::",
            "limits::",
            "changes::",
            "grants::",
            "relay::",
            "toolchains::scratch",
        ],
    );
    if is_root() {
        command.uid(Rerun::UID).gid(Rerun::UID);
    }
    Rerun::passes(command.env(CACHE, rerun.dir()));
}
