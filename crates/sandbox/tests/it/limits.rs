//! Limits, by whatever enforces them for this user on this machine. Every hog here is bounded.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use outboard_plan::limits::Placement;
use outboard_sandbox::{Limiter, Limits, Sandbox};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::fixture::*;

const MIB: u64 = 1 << 20;
/// Set to `v1` or `v2` where the limits must be held by that and by nothing weaker.
const EXPECTED_CGROUP: &str = "OUTBOARD_TEST_CGROUP";

struct Limited {
    sandbox: Sandbox,
    limiter: Limiter,
    fixture: Fixture,
}

struct Ran {
    code: i32,
    output: String,
    remarks: String,
}

impl Limited {
    async fn by(limits: Limits) -> Limited {
        Limited::over(Fixture::new(), limits).await
    }

    async fn over(fixture: Fixture, limits: Limits) -> Limited {
        let limiter = fixture.native().limiter(limits, &fixture.spec.mounts.dir, None).await;
        let limiter = limiter.unwrap().unwrap();
        if let Ok(version) = std::env::var(EXPECTED_CGROUP) {
            // Systemd does not delegate the io controller to users, and no cgroup bounds space.
            let is_due = |key| key != "disk" && (is_root() || key != "disk_throughput");
            for each in limiter.enforcement().iter().filter(|each| is_due(each.key)) {
                assert!(each.by.starts_with(&format!("cgroup {version}")), "{each}");
            }
        }
        let native = fixture.native().within(Some(limiter.clone()));
        Limited { sandbox: native.launch(fixture.spec.clone()).await.unwrap(), limiter, fixture }
    }

    async fn run(&self, text: &str) -> Ran {
        let before = self.limiter.usage().await.unwrap();
        let (code, output) = run(&self.sandbox, text).await;
        let remarks = self.limiter.usage().await.unwrap().remarks(&before, Some(code), &output);
        Ran { code, output, remarks: remarks.join("\n") }
    }

    async fn allows(&self, text: &str) {
        let Ran { code, output, remarks } = self.run(text).await;
        assert!(code == 0 && remarks.is_empty(), "`{text}`: {code} {output} {remarks}");
    }

    async fn trips(&self, text: &str, limit: &str) -> Ran {
        let ran = self.run(text).await;
        let Ran { code, output, remarks } = &ran;
        assert!(remarks.contains(limit), "`{text}`: {code} {output} {remarks}");
        ran
    }

    async fn stops(&self, text: &str, limit: &str) {
        assert_ne!(self.trips(text, limit).await.code, 0, "{text}");
    }

    /// The cgroups that commands are in and the guest is not.
    async fn cgroups(&self) -> Vec<PathBuf> {
        let listed = ok(&self.sandbox, "cat /proc/self/cgroup").await;
        let names = listed.lines().filter_map(|line| line.rsplit('/').next());
        let name = names.into_iter().find(|name| name.starts_with("outboard-"));
        let mut found = Vec::new();
        name.inspect(|name| find(Path::new("/sys/fs/cgroup"), name, &mut found));
        assert_eq!(found.is_empty(), self.limiter.enforcement()[0].no_cgroup.is_some());
        found
    }
}

fn find(dir: &Path, name: &str, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if entry.file_name() == name {
            found.push(entry.path());
        } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            find(&entry.path(), name, found);
        }
    }
}

/// Holds this much memory until `then` ends: dd's one block waits for a reader.
fn hog(mebibytes: u32, then: &str) -> String {
    format!("dd if=/dev/zero bs={mebibytes}M count=1 status=none > >({then})")
}

/// Ends only when the writer is killed.
const FOR_GOOD: &str = "exec sleep 100";
const TAKE: &str = "cat > /dev/null";

fn memory(mebibytes: u64) -> Limits {
    Limits { memory: Some(mebibytes * MIB), ..Limits::default() }
}

fn disk(mebibytes: u64) -> Limits {
    Limits { disk: Some(mebibytes * MIB), ..Limits::default() }
}

#[tokio::test]
async fn with_no_limit_there_is_no_limiter() {
    let fixture = Fixture::new();
    let limiter = fixture.native().limiter(Limits::default(), &fixture.spec.mounts.dir, None).await;
    assert!(limiter.unwrap().is_none());
}

#[tokio::test]
async fn a_limit_that_cannot_be_enforced_is_refused_by_name() {
    let (fixture, none) = (Fixture::new(), Limits::default());
    let dir = fixture.spec.mounts.dir.as_path();
    for (limits, dir, key) in [
        (memory(1), dir, "sandbox.memory"),
        (Limits { cpus: Some(0.001), ..none }, dir, "sandbox.cpus"),
        (Limits { pids: Some(0), ..none }, dir, "sandbox.pids"),
        (disk(10), Path::new("/proc"), "sandbox.disk"),
    ] {
        let error = fixture.native().limiter(limits, dir, None).await.unwrap_err().to_string();
        assert!(error.contains(&format!("{key} cannot be enforced")), "{error}");
    }
}

#[tokio::test]
async fn each_limit_says_what_enforces_it() {
    let (pids, cpus, disk_throughput) = (Some(50), Some(1.0), Some(100 * MIB));
    let limited = Limited::by(Limits { pids, cpus, disk_throughput, ..memory(64) }).await;
    for each in limited.limiter.enforcement() {
        println!("{each}");
        assert_eq!(each.by.starts_with("a watchdog"), each.no_cgroup.is_some(), "{each}");
    }
    limited.allows("head -c 64K /dev/zero > file && sync file").await;
}

#[tokio::test]
async fn a_memory_hog_is_killed_and_the_next_command_works() {
    let limited = Limited::by(memory(64)).await;
    limited.allows(&hog(16, TAKE)).await;
    for _ in 0..2 {
        limited.stops(&hog(128, FOR_GOOD), "sandbox.memory: 64m").await;
        limited.allows("ls").await;
    }
}

#[tokio::test]
async fn temporary_files_count_as_memory_but_cannot_take_it_all() {
    let limited = Limited::by(memory(64)).await;
    limited.allows("head -c 30M /dev/zero > /tmp/a").await;
    limited.stops("head -c 30M /dev/zero > ~/b", "48m of the memory limit").await;
    limited.stops(&hog(32, FOR_GOOD), "count as memory").await;
    limited.allows("rm /tmp/a ~/b").await;
    limited.allows(&hog(32, TAKE)).await;
}

#[tokio::test]
async fn a_sandbox_beside_the_first_counts_against_the_same_limit() {
    let limited = Limited::by(memory(64)).await;
    let (native, spec) = (limited.fixture.native(), limited.fixture.spec.clone());
    let native = native.within(Some(limited.limiter.clone()));
    let second = native.launch_beside(&limited.sandbox, spec).await.unwrap();
    ok(&second, "head -c 40M /dev/zero > /tmp/a").await;
    limited.stops(&hog(32, FOR_GOOD), "sandbox.memory").await;
    ok(&second, "rm /tmp/a").await;
    second.stop().await;
    limited.allows(&hog(32, TAKE)).await;
}

#[tokio::test]
async fn a_forking_command_is_killed_and_its_neighbour_is_not() {
    let limited = Limited::by(Limits { pids: Some(20), ..Limits::default() }).await;
    limited.allows("for i in {1..10}; do sleep 0.1 & done; wait").await;
    let neighbour = ok(&limited.sandbox, "sleep 100 & echo $!").await;
    limited.stops("for i in {1..60}; do sleep 100 & done; wait", "sandbox.pids: 20").await;
    eventually(async || run(&limited.sandbox, "ls -d /proc/[0-9]*").await.1.lines().count() <= 4)
        .await;
    limited.allows(&format!("ls | cat && kill {neighbour}")).await;
}

#[tokio::test]
async fn a_fork_bomb_left_in_the_background_is_cleared_away() {
    let limited = Limited::by(Limits { pids: Some(20), ..Limits::default() }).await;
    let before = limited.limiter.usage().await.unwrap();
    let bomb =
        "f() { if (( $1 )); then f $(($1 - 1)) & f $(($1 - 1)) & fi; exec sleep 100; }; f 6 &";
    run(&limited.sandbox, bomb).await;
    eventually(async || !limited.sandbox.guest().busy().await.unwrap()).await;
    assert!(limited.limiter.usage().await.unwrap().trips(&before)[0].contains("sandbox.pids: 20"));
    limited.allows("ls | cat").await;
}

#[tokio::test]
async fn a_busy_command_is_slowed_to_its_share_of_a_cpu() {
    // It spins until it has had 0.3 s of CPU.
    let spin = "while read -ra stat < /proc/$$/stat; (( stat[13] + stat[14] < 30 )); do :; done";
    let cpus = |cpus| Limited::by(Limits { cpus: Some(cpus), ..Limits::default() });
    cpus(2.0).await.allows(spin).await;
    let (limited, began) = (cpus(0.1).await, Instant::now());
    assert_eq!(limited.trips(spin, "sandbox.cpus: 0.1").await.code, 0);
    assert!(began.elapsed() > Duration::from_secs(1));
    ok(&limited.sandbox, "true").await;
}

#[tokio::test]
async fn writes_are_slowed_to_the_disk_throughput() {
    let write = "for i in 1 2 3; do head -c 4M /dev/zero > $i; sleep 0.1; done";
    // /tmp may be in memory, where there is no disk to spare.
    let dirs = [(); 2].map(|()| tempfile::tempdir_in("/var/tmp").unwrap());
    let on_disk = |index: usize, rate| {
        let (mut fixture, dir) = (Fixture::new(), dirs[index].path());
        ["workspace", "session"].iter().for_each(|area| fs::create_dir(dir.join(area)).unwrap());
        fixture.spec.mounts.dir = dir.into();
        Limited::over(fixture, Limits { disk_throughput: Some(rate), ..Limits::default() })
    };
    on_disk(0, 1000 * MIB).await.allows(write).await;
    let (limited, began) = (on_disk(1, 6 * MIB).await, Instant::now());
    assert_eq!(limited.trips(write, "sandbox.disk_throughput: 6m/s").await.code, 0);
    assert!(began.elapsed() > Duration::from_secs(1));
}

#[tokio::test]
async fn one_huge_file_stops_at_the_quota_and_deleting_it_frees_the_quota() {
    for fixture in [Fixture::new(), Fixture::overlay()] {
        let limited = Limited::over(fixture, disk(8)).await;
        for file in ["/tmp/big", "big", "~/big", "/mnt/session/big"] {
            limited.stops(&format!("head -c 200M /dev/zero > {file}"), "sandbox.disk: 8m").await;
            limited.allows(&format!("[ $(stat -c %s {file}) -le {} ]", 8 * MIB)).await;
            limited.stops("head -c 3M /dev/zero > more; sleep 100", "sandbox.disk: 8m").await;
            limited.allows(&format!("rm more {file} && head -c 6M /dev/zero > a && rm a")).await;
        }
        limited.stops("truncate -s 10G sparse", "sandbox.disk: 8m").await;
    }
}

#[tokio::test]
async fn far_past_the_quota_the_kernel_stops_files_from_growing() {
    let limited = Limited::by(disk(100)).await;
    limited.trips("fallocate -l 90M a; fallocate -l 90M b; sleep 100", "can grow past 1m").await;
    limited.stops("head -c 9M /dev/zero > c", "sandbox.disk: 100m").await;
    limited.allows(&format!("[ $(stat -c %s c) -le {MIB} ] && rm a b")).await;
    limited.allows("head -c 9M /dev/zero > c").await;
}

#[tokio::test]
async fn the_starting_workspace_is_free_and_tmp_shares_the_quota_with_the_rest() {
    let fixture = Fixture::new();
    fs::write(fixture.workspace().join("old"), vec![1; 20 * MIB as usize]).unwrap();
    let limited = Limited::over(fixture, disk(8)).await;
    limited.allows("head -c 5M /dev/zero >> old && ln old link").await;
    limited.stops("head -c 5M /dev/zero > /tmp/a; sleep 100", "sandbox.disk: 8m").await;
    limited.allows("rm /tmp/a").await;
}

#[tokio::test]
async fn small_hidden_and_deleted_files_count_too() {
    let limited = Limited::by(disk(2)).await;
    for fill in [
        "for i in {1..1000}; do : > d/$i; done",
        "chmod 300 d; for i in 1 2 3 4; do head -c 1M /dev/zero > d/$i; done",
        "for i in 1 2 3 4; do exec {fd}> d/$i; rm d/$i; head -c 1M /dev/zero >&$fd; done",
    ] {
        limited.stops(&format!("mkdir d; {fill}; sleep 100"), "sandbox.disk: 2m").await;
        eventually(async || !limited.sandbox.guest().busy().await.unwrap()).await;
        limited.allows("chmod 700 d && rm -r d").await;
    }
    limited.allows("mkdir d && : > d/file && chmod 0 d").await;
    limited.allows("chmod 700 d").await;
}

#[tokio::test]
async fn cgroups_are_gone_once_the_limiter_has_stopped() {
    let limited = Limited::by(Limits { pids: Some(20), ..memory(64) }).await;
    let cgroups = limited.cgroups().await;
    ok(&limited.sandbox, "sleep 100 &").await;
    limited.sandbox.stop().await;
    limited.limiter.stop().await;
    assert!(!cgroups.iter().any(|cgroup| cgroup.exists()), "{cgroups:?}");
}

#[tokio::test]
async fn a_sandbox_dies_with_its_warden_and_the_next_start_sweeps_up() {
    let limited = Limited::by(memory(64)).await;
    let cgroups = limited.cgroups().await;
    kill_process(Pid::from_raw(limited.limiter.pid() as i32).unwrap(), Signal::KILL).unwrap();
    limited.sandbox.guest().lost().await;
    assert!(limited.limiter.usage().await.is_err());
    limited.sandbox.stop().await;
    limited.limiter.stop().await;

    Limited::by(memory(64)).await.allows("true").await;
    eventually(async || !cgroups.iter().any(|cgroup| cgroup.exists())).await;
}

#[tokio::test]
async fn the_cgroup_of_a_warden_that_died_as_it_began_is_swept_up_too() {
    let mut warden = std::process::Command::new("true").spawn().unwrap();
    let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(Pid::from_child(&warden)), unreaped).unwrap();
    let placement = Placement::new(&memory(64), Path::new("/"), warden.id(), None);
    warden.wait().unwrap();

    Limited::by(memory(64)).await.allows("true").await;
    let cgroups = placement.cgroups.all();
    assert!(!cgroups.iter().any(|cgroup| Path::new(cgroup).exists()), "{cgroups:?}");
}
