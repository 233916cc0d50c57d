//! Should a script take the interpreter over, this is all that it can ask of the kernel: memory,
//! time, random bytes, and its own three pipes.

use std::collections::BTreeMap;
use std::error::Error;
use std::io;

use rustix::process::{Resource, Rlimit, setrlimit};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

const ALLOWED: [libc::c_long; 16] = [
    libc::SYS_brk,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_madvise,
    libc::SYS_futex,
    libc::SYS_sched_yield,
    libc::SYS_clock_gettime,
    libc::SYS_getrandom,
    libc::SYS_ppoll,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Confines every thread of the process.
pub fn apply() -> io::Result<()> {
    // A core file would hold what the script was told.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let applied = filter().and_then(|it| Ok(seccompiler::apply_filter_all_threads(&it)?));
    applied.map_err(|cause| io::Error::other(format!("seccomp cannot confine it ({cause})")))
}

fn filter() -> Result<BpfProgram, Box<dyn Error>> {
    let argument =
        |index, test, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value);
    let on_descriptor = |number| SeccompRule::new(vec![argument(0, Eq, number)?]);
    let no_code = argument(2, MaskedEq(libc::PROT_EXEC as u64), 0)?;
    let no_file = argument(3, MaskedEq(libc::MAP_ANONYMOUS as u64), libc::MAP_ANONYMOUS as u64)?;

    let mut rules: BTreeMap<_, _> = ALLOWED.iter().map(|call| (*call, Vec::new())).collect();
    #[cfg(target_arch = "x86_64")]
    rules.insert(libc::SYS_poll, Vec::new());
    rules.extend([
        (libc::SYS_read, vec![on_descriptor(0)?]),
        (libc::SYS_write, vec![on_descriptor(1)?, on_descriptor(2)?]),
        (libc::SYS_mmap, vec![SeccompRule::new(vec![no_code.clone(), no_file])?]),
        (libc::SYS_mprotect, vec![SeccompRule::new(vec![no_code])?]),
    ]);
    // An error, not a kill: the C library tries to read its tunables in /proc, and does without.
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    let machine = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, refuse, SeccompAction::Allow, machine)?.try_into()?)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::ErrorKind::PermissionDenied;

    /// On one thread, so that the other tests are spared.
    #[test]
    fn the_filter_leaves_memory_and_takes_files_sockets_and_programs() {
        let inherited = File::open("/dev/zero").unwrap();
        let confined = std::thread::spawn(move || {
            seccompiler::apply_filter(&super::filter().unwrap()).unwrap();
            let refusals = [
                File::open("/dev/null").err(),
                std::os::unix::net::UnixStream::pair().err(),
                std::process::Command::new("true").status().err(),
                std::io::Read::read(&mut &inherited, &mut [0]).err(),
            ];
            (refusals.map(|error| error.map(|it| it.kind())), vec![1u8; 64 << 20].len(), inherited)
        });
        let (refusals, allocated, _) = confined.join().unwrap();
        assert_eq!((refusals, allocated), ([Some(PermissionDenied); 4], 64 << 20));
    }
}
