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

/// Before Linux 6.4 the auxiliary vector is only in `/proc`, where an undumpable guest cannot read it.
#[test]
fn a_kernel_without_pr_get_auxv_will_do() {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };
    const PR_GET_AUXV: u64 = 0x4155_5856;
    let option = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, PR_GET_AUXV);
    let rules = [(libc::SYS_prctl, vec![SeccompRule::new(vec![option.unwrap()]).unwrap()])];
    let unknown = SeccompAction::Errno(libc::EINVAL as u32);
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new(rules.into(), SeccompAction::Allow, unknown, arch).unwrap();
    let rerun = Rerun::new();
    let mut command = rerun.command(&[], &["processes::a_background_child", "changes::"]);
    // The filter binds this thread and what it starts, and no other test.
    let old_kernel = std::thread::spawn(move || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        Rerun::passes(&mut command);
    });
    old_kernel.join().unwrap();
}
