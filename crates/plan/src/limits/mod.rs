//! Which limits can be enforced on this machine, and by what.

mod cgroup;
mod counters;
mod report;
mod systemd;

use std::path::Path;

use outboard_wire::limits::Limits;

pub use self::cgroup::Placement;
pub use self::counters::Counters;
pub use self::report::{Enforcement, Usage, enforcement, size, weaker};

/// Below these a shell cannot start, or the kernel cannot count.
const MIN_MEMORY: u64 = 4 << 20;
const MIN_CPUS: f64 = 0.01;
const MIN_DISK: u64 = 64 << 10;

/// Refuses, by name, a limit that nothing here can enforce.
pub fn check(limits: &Limits, dir: &Path) -> Result<(), String> {
    let reports_use = || rustix::fs::statvfs(dir).is_ok_and(|stat| stat.f_blocks > 0);
    let (key, reason) = if limits.memory.is_some_and(|memory| memory < MIN_MEMORY) {
        ("memory", format!("no command could start in less than {}", report::size(MIN_MEMORY)))
    } else if limits.cpus.is_some_and(|cpus| !cpus.is_finite() || cpus < MIN_CPUS) {
        ("cpus", format!("the least that can be enforced is {MIN_CPUS}"))
    } else if limits.pids == Some(0) {
        ("pids", "no command could start with 0".to_owned())
    } else if limits.disk.is_some_and(|disk| disk < MIN_DISK) {
        ("disk", format!("the least that can be enforced is {}", report::size(MIN_DISK)))
    } else if limits.disk.is_some() && !reports_use() {
        ("disk", format!("the file system of {} does not report its use", dir.display()))
    } else if limits.disk_throughput == Some(0) {
        ("disk_throughput", "no command could start with 0".to_owned())
    } else if limits.disk_throughput.is_some() && !Path::new("/proc/self/io").exists() {
        ("disk_throughput", "this kernel lacks CONFIG_TASK_IO_ACCOUNTING".to_owned())
    } else {
        return Ok(());
    };
    Err(format!("sandbox.{key} cannot be enforced: {reason}. Change or remove it in outboard.yaml"))
}
