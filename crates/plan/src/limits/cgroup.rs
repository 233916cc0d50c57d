//! Makes cgroups for commands: below our own, or on v2 in a scope that systemd delegates to us.

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use outboard_wire::limits::{CPU_PERIOD_MS, Cgroups, Limits};

use super::systemd::Scope;

/// The most that `pids.max` takes.
const MAX_PIDS: u64 = 1 << 22;
/// Where a scope keeps the warden and the guests: v2 allows processes only in leaves.
const UNLIMITED: &str = "outboard";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Controller {
    Memory,
    Cpu,
    Pids,
    Io,
}

#[derive(Debug, Default)]
pub struct Placement {
    pub cgroups: Cgroups,
    /// Why a limit got no cgroup.
    pub missing: Vec<(Controller, String)>,
    scope: Option<Scope>,
}

impl Placement {
    /// Takes what it can get. The warden, whose id names the cgroups, will remove them.
    pub fn new(limits: &Limits, dir: &Path, warden: u32, runtime_dir: Option<PathBuf>) -> Self {
        let wanted = [
            limits.memory.map(|_| Controller::Memory),
            limits.cpus.map(|_| Controller::Cpu),
            limits.pids.map(|_| Controller::Pids),
            limits.disk_throughput.map(|_| Controller::Io),
        ];
        let wanted: Vec<_> = wanted.into_iter().flatten().collect();
        let mut placement = Placement::default();
        if wanted.is_empty() {
            return placement;
        }
        let name = format!("{}{warden}", prefix());
        // Not the warden's: on v1 a dead process is shown at the root, where no sweep looks.
        let own_v1 = |controller: Controller| cgroup_of("self", Some(controller.name(false)));
        let v2 = wanted.iter().all(|each| own_v1(*each).is_none());
        let unified = v2.then(|| placement.unified_parent(&wanted, warden, &name, runtime_dir));
        placement.cgroups.v2 = v2;

        let mut made = Vec::new();
        for controller in wanted {
            let parent = match &unified {
                Some(Ok(parent)) => enable(parent, controller),
                Some(Err(error)) => Err(io::Error::other(error.to_string())),
                None => own_v1(controller)
                    .ok_or_else(|| io::Error::other("its controller is not mounted")),
            };
            let cgroup = parent.and_then(|parent| {
                let cgroup = parent.join(&name);
                if !made.contains(&cgroup) {
                    sweep(&parent, warden);
                    fs::create_dir(&cgroup).map_err(|error| at(&parent, error))?;
                    made.push(cgroup.clone());
                }
                configure(&cgroup, controller, v2, limits, dir).map(|()| cgroup)
            });
            match cgroup {
                Ok(cgroup) => *controller.slot(&mut placement.cgroups) = Some(cgroup.into()),
                Err(error) => placement.missing.push((controller, error.to_string())),
            }
        }
        made.retain(|cgroup| !placement.cgroups.all().iter().any(|used| *used == cgroup));
        made.iter().for_each(|unused| _ = fs::remove_dir(unused));
        placement
    }

    pub fn none(why: String) -> Self {
        let all = [Controller::Memory, Controller::Cpu, Controller::Pids, Controller::Io];
        Placement { missing: all.map(|each| (each, why.clone())).into(), ..Placement::default() }
    }

    /// On v2 a process can move only within a subtree that is ours, so a guest must start its
    /// commands from inside the scope.
    pub fn bring_near(&self, guest: u32) -> io::Result<()> {
        self.scope.iter().try_for_each(|scope| scope.attach(UNLIMITED, guest))
    }

    /// A v2 cgroup that is ours and holds no process, so that its children can have limits.
    fn unified_parent(
        &mut self,
        wanted: &[Controller],
        warden: u32,
        name: &str,
        runtime_dir: Option<PathBuf>,
    ) -> io::Result<PathBuf> {
        let find = || cgroup_of(warden, None);
        let own = find().ok_or_else(|| io::Error::other("no cgroup file system is mounted"))?;
        let top = own.ancestors().take_while(|dir| dir.join("cgroup.procs").exists()).last();
        if !wanted.iter().any(|each| top.is_some_and(|top| offers(top, *each))) {
            return Err(io::Error::other("the kernel offers no controller for it here"));
        }
        if !Path::new("/run/systemd/system").exists() {
            // Only the root cgroup, which has no type, may hold both processes and limited children.
            let crowded = "there is no systemd to ask, and our own cgroup holds processes";
            let is_root = !own.join("cgroup.type").exists();
            return if is_root { Ok(own) } else { Err(io::Error::other(crowded)) };
        }
        let (scope, dir) = Scope::start(name, warden, runtime_dir, find)?;
        fs::create_dir(dir.join(UNLIMITED)).map_err(|error| at(&dir, error))?;
        write(&dir.join(UNLIMITED), "cgroup.procs", warden)?;
        self.scope = Some(scope);
        Ok(dir)
    }
}

impl Controller {
    fn name(self, v2: bool) -> &'static str {
        match self {
            Controller::Memory => "memory",
            Controller::Cpu => "cpu",
            Controller::Pids => "pids",
            Controller::Io if v2 => "io",
            Controller::Io => "blkio",
        }
    }

    fn slot(self, cgroups: &mut Cgroups) -> &mut Option<OsString> {
        match self {
            Controller::Memory => &mut cgroups.memory,
            Controller::Cpu => &mut cgroups.cpu,
            Controller::Pids => &mut cgroups.pids,
            Controller::Io => &mut cgroups.io,
        }
    }
}

fn offers(cgroup: &Path, controller: Controller) -> bool {
    let offered = fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap_or_default();
    offered.split_whitespace().any(|name| name == controller.name(true))
}

fn enable(parent: &Path, controller: Controller) -> io::Result<PathBuf> {
    let name = controller.name(true);
    if !offers(parent, controller) {
        return Err(io::Error::other(format!(
            "the {name} controller is not delegated to this user"
        )));
    }
    write(parent, "cgroup.subtree_control", format!("+{name}")).map(|()| parent.to_owned())
}

fn configure(
    cgroup: &Path,
    controller: Controller,
    v2: bool,
    limits: &Limits,
    dir: &Path,
) -> io::Result<()> {
    let memory = limits.memory.unwrap_or_default();
    let period = CPU_PERIOD_MS * 1000;
    let quota = (limits.cpus.unwrap_or_default() * period as f64).round() as u64;
    let rate = limits.disk_throughput.unwrap_or_default();
    // The file is missing where the kernel does not count swap.
    let swap = |file, bytes: u64| match write(cgroup, file, bytes) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        written => written,
    };
    match (controller, v2) {
        (Controller::Memory, true) => {
            write(cgroup, "memory.max", memory)?;
            swap("memory.swap.max", 0)
        }
        (Controller::Memory, false) => {
            write(cgroup, "memory.limit_in_bytes", memory)?;
            // Inherited, and would leave a command hanging where it should be killed.
            write(cgroup, "memory.oom_control", 0)?;
            write(cgroup, "memory.swappiness", 0)?;
            swap("memory.memsw.limit_in_bytes", memory)
        }
        (Controller::Cpu, true) => write(cgroup, "cpu.max", format!("{quota} {period}")),
        (Controller::Cpu, false) => {
            write(cgroup, "cpu.cfs_period_us", period)?;
            write(cgroup, "cpu.cfs_quota_us", quota)
        }
        (Controller::Pids, _) => write(cgroup, "pids.max", limits.pids.unwrap_or(0).min(MAX_PIDS)),
        (Controller::Io, true) => {
            write(cgroup, "io.max", format!("{} rbps={rate} wbps={rate}", disk_of(dir)?))
        }
        (Controller::Io, false) => {
            let rule = format!("{} {rate}", disk_of(dir)?);
            write(cgroup, "blkio.throttle.read_bps_device", &rule)?;
            write(cgroup, "blkio.throttle.write_bps_device", &rule)
        }
    }
}

/// `major:minor` of the whole disk under `dir`. Partitions cannot be throttled.
fn disk_of(dir: &Path) -> io::Result<String> {
    let device = fs::metadata(dir)?.dev();
    let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
    let block = PathBuf::from(format!("/sys/dev/block/{major}:{minor}"));
    let file = if block.join("partition").exists() { "../dev" } else { "dev" };
    let number = fs::read_to_string(block.join(file));
    let unknown = |_| io::Error::other("the workspace is not on a block device of its own");
    Ok(number.map_err(unknown)?.trim().to_owned())
}

fn write(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let path = cgroup.join(file);
    let file = File::options().write(true).open(&path);
    file.and_then(|mut file| file.write_all(value.to_string().as_bytes())).map_err(|e| at(&path, e))
}

fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {}", path.display(), error.kind()))
}

/// Process ids mean something only within their namespace, so names hold both.
fn prefix() -> String {
    format!("outboard-{}-", fs::metadata("/proc/self/ns/pid").map_or(0, |found| found.ino()))
}

/// Removes the cgroups of wardens that were killed, one of which may have had the new one's id.
fn sweep(parent: &Path, new_warden: u32) {
    let prefix = prefix();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| name.strip_prefix(&prefix)?.parse::<u32>().ok());
        if owner
            .is_some_and(|pid| pid == new_warden || !Path::new(&format!("/proc/{pid}")).exists())
        {
            // Another start may be sweeping too.
            let _ = fs::remove_dir(entry.path());
        }
    }
}

/// A process's cgroup in a v1 controller's hierarchy or, with none, in the unified one.
fn cgroup_of(pid: impl Display, controller: Option<&str>) -> Option<PathBuf> {
    let read = |path: &str| Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned());
    locate(&read(&format!("/proc/{pid}/cgroup"))?, &read("/proc/self/mountinfo")?, controller)
}

fn locate(cgroups: &str, mounts: &str, controller: Option<&str>) -> Option<PathBuf> {
    let lists = |list: &str| list.split(',').any(|name| name == controller.unwrap_or(""));
    let path = cgroups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    mounts.lines().rev().find_map(|line| {
        // "id parent device root point ... - type source options"
        let (mount, kind) = line.split_once(" - ")?;
        let (mount, kind): (Vec<_>, Vec<_>) =
            (mount.split(' ').collect(), kind.split(' ').collect());
        let fits = match kind[..] {
            ["cgroup", _, options] => controller.is_some() && lists(options),
            ["cgroup2", ..] => controller.is_none(),
            _ => false,
        };
        let below = path.strip_prefix(mount.get(3)?).ok().filter(|_| fits)?;
        Some(Path::new(mount.get(4)?).components().chain(below.components()).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroup_is_found_on_shared_mounts_and_in_containers() {
        let cgroups =
            "5:cpuset:/\n4:memory:/docker/abc/job\n3:cpu,cpuacct:/a\n0::/user.slice/x.scope\n";
        let mounts = "1 0 0:1 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                      2 0 0:2 /docker/abc /cg/memory rw shared:4 - cgroup cgroup rw,memory\n\
                      3 0 0:3 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                      4 0 0:4 / /cg/unified rw - cgroup2 cgroup2 rw,nsdelegate\n";
        let find = |controller| locate(cgroups, mounts, controller);
        assert_eq!(find(Some("memory")), Some("/cg/memory/job".into()));
        assert_eq!(find(Some("cpu")), Some("/cg/cpu,cpuacct/a".into()));
        assert_eq!(find(None), Some("/cg/unified/user.slice/x.scope".into()));
        assert_eq!(find(Some("pids")), None);
    }
}
