//! Keeping and freezing a sandbox.

use std::fs;
use std::path::PathBuf;

use outboard_sandbox::{Mounts, Native, Spec};

use crate::measure::*;
use crate::support::{World, bash, descendants, eventually, json, process_state, turn};

pub fn idle() {
    let world = World::new().file("a.txt", "a\n");
    let calls = [bash("echo b > b.txt"), ("Grep", json!({ "pattern": "a" }))];
    let model = world.script_of(json!([turn(&calls), { "delay_ms": 600_000, "text": "never" }]));
    let running = world.spawn(&["run", "--json", "--model", &model, "Go."]);
    let is_frozen = |pids: &Vec<u32>| pids.iter().any(|pid| process_state(*pid) == Some('T'));
    let pids =
        eventually("a frozen sandbox", || Some(descendants(running.pid())).filter(is_frozen));
    let sum = |field| {
        pids.iter().map(|pid| proc_bytes(&format!("/proc/{pid}/smaps_rollup"), field)).sum()
    };
    size_row("an idle sandbox (PSS of monitor and guest)", sum("Pss:"), Some(2_000_000));
    size_row("of that, what is not shared with other sandboxes", sum("Pss_Anon:"), None);
}

pub fn freeze() {
    let world = World::new();
    ["workspace", "session", "work"]
        .iter()
        .for_each(|name| world.write(format!("{name}/.keep"), ""));
    let lock = std::sync::Arc::new(fs::File::open(world.project()).expect("it exists").into());
    let mounts = Mounts { dir: world.project(), lower: None, shared: Vec::new(), lock };
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let launcher = Native::new(world.state());
    let (env, private, grants) = Default::default();
    let spec =
        Spec { mounts, project: world.project(), env, private, grants, root: Default::default() };
    let sandbox = runtime.block_on(launcher.launch(spec)).expect("it starts");

    let freezer = Freezer::new();
    let ours = || {
        time(|| {
            runtime
                .block_on(async {
                    assert!(!sandbox.guest().busy().await?);
                    sandbox.freeze().await?;
                    sandbox.thaw().await
                })
                .expect("it lives")
        })
    };
    let (ours, theirs) = alternate(500, ours, || time(|| freezer.freeze_and_thaw()));
    row("freeze and thaw", ours, "the raw cgroup freezer", theirs, Some(3.0));
    runtime.block_on(sandbox.stop());
}

/// Five sleeping processes in a cgroup of their own, below ours.
struct Freezer {
    dir: PathBuf,
    sleepers: Vec<std::process::Child>,
}

impl Freezer {
    fn new() -> Freezer {
        let own = fs::read_to_string("/proc/self/cgroup").expect("Linux has cgroups");
        let below = |marker, mount| {
            own.lines().find_map(|line| Some(format!("{mount}{}", line.split_once(marker)?.1)))
        };
        let parent =
            below(":freezer:", "/sys/fs/cgroup/freezer").or_else(|| below("0::", "/sys/fs/cgroup"));
        let dir =
            PathBuf::from(parent.expect("a freezer")).join(format!("bench-{}", std::process::id()));
        fs::create_dir(&dir).expect("making a cgroup needs root");
        let mut freezer = Freezer { dir, sleepers: Vec::new() };
        for _ in 0..5 {
            freezer
                .sleepers
                .push(std::process::Command::new("sleep").arg("600").spawn().expect("sleep runs"));
        }
        freezer
            .sleepers
            .iter()
            .for_each(|sleeper| freezer.write("cgroup.procs", &sleeper.id().to_string()));
        freezer
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.dir.join(file), text).expect("the cgroup is ours");
    }

    fn freeze_and_thaw(&self) {
        let (control, freeze, report, frozen, thaw) = match self.dir.join("freezer.state").exists()
        {
            true => ("freezer.state", "FROZEN", "freezer.state", "FROZEN", "THAWED"),
            false => ("cgroup.freeze", "1", "cgroup.events", "frozen 1", "0"),
        };
        self.write(control, freeze);
        while !fs::read_to_string(self.dir.join(report))
            .expect("the cgroup is ours")
            .contains(frozen)
        {
            std::thread::yield_now();
        }
        self.write(control, thaw);
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        for sleeper in &mut self.sleepers {
            _ = sleeper.kill().and_then(|()| sleeper.wait());
        }
        _ = fs::remove_dir(&self.dir);
    }
}
