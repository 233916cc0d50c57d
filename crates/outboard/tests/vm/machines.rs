//! What a machine is, what it shares with others, and what its QEMU can see.

use std::collections::HashSet;
use std::fs;
use std::time::SystemTime;

use outboard_testkit::oci::{Tar, busybox, root_file_system};

use crate::suite::{has, is};
use crate::support::*;
use crate::{prepared, qemu, world};

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

#[test]
fn it_has_a_kernel_of_its_own_and_no_network_device() {
    let world = world("");
    let run = world.play(&[bash("uname -r"), bash("cat /proc/modules /proc/cpuinfo")]).ok();
    let (theirs, ours) = (run.output(1), world.shell("uname -r").out());
    assert!(theirs.ends_with("-cloud-amd64") && theirs != ours.trim(), "{theirs} on {ours}");
    has(&run, 2, &["virtio_blk", "QEMU TCG"]);
    run.lacks("virtio_net").lacks("booting");
}

#[test]
fn clones_share_no_files_no_random_numbers_and_no_identity() {
    let world = world("");
    let look = "head -c 16 /dev/urandom | md5sum; cd /proc/sys/kernel/random; cat uuid boot_id; \
                ls /workspace/mine /tmp/mine ~/mine 2> /dev/null; touch /workspace/mine /tmp/mine ~/mine; \
                date +%s; echo up; cat";
    let start = || {
        let mut running = world.spawn(&["exec", "--", "sh", "-c", look]);
        running.expect("up\n");
        running
    };
    // The snapshot must be older than the clock's allowance.
    std::thread::sleep(std::time::Duration::from_secs(4));
    let began = now();
    let clones = [start(), start()];
    let said = clones.map(|clone| clone.finish().ok().lacks("booting").lacks("mine").out());
    let numbers: HashSet<_> = said.iter().flat_map(|it| it.lines().take(3)).collect();
    assert_eq!(numbers.len(), 6, "{said:?}");
    for time in said.iter().map(|it| it.lines().nth(3).unwrap().parse().unwrap()) {
        assert!((began - 1..=now() + 1).contains(&time), "{time} is not after {began}");
    }
}

#[test]
fn a_frozen_machine_is_paused_and_its_clock_catches_up() {
    let world = world("");
    let look = turn(&[bash("date +%s; cut -d. -f1 /proc/uptime")]);
    let later = json!({ "delay_ms": 8000, "calls": look["calls"] });
    let script = world.script_of(json!([look, later, { "text": ANSWER }]));
    let run = world.run(&["run", "--json", "--model", &script, "Go."]).ok();
    let read = |step, line| run.output(step).lines().nth(line).unwrap().parse::<i64>().unwrap();
    let (passed, ran) = (read(2, 0) - read(1, 0), read(2, 1) - read(1, 1));
    assert!(passed >= 7 && ran <= passed - 4, "it ran for {ran} s of {passed}");
}

#[test]
fn qemu_sees_none_of_the_users_files_and_has_no_network() {
    let world = world("").file("secret", "").env("CANARY", "canary-in-a-variable");
    let mut running = world.spawn(&["exec", "--", "sh", "-c", "ls; cat"]);
    let own = format!("/proc/{}", qemu(running.expect("secret")));
    let read = |name| fs::read_to_string(format!("{own}/{name}")).unwrap();
    let sees =
        |path: &std::path::Path| fs::exists(format!("{own}/root{}", path.display())).unwrap();
    assert!(sees("/vm/image".as_ref()) && sees("/usr/bin/env".as_ref()));
    let (secret, config) = (world.project().join("secret"), world.state().join("outboard.yaml"));
    for hidden in [secret, config, world.home(), "/etc/shadow".into(), "/dev/kvm".into()] {
        assert!(!sees(&hidden), "{}", hidden.display());
    }
    assert!(!read("environ").contains("canary") && read("net/route").lines().count() <= 1);
    // The sandbox's filters, and QEMU's own on top.
    let field = |status: &str, name| {
        status.lines().find_map(|it| it.strip_prefix(name)).unwrap().trim().to_owned()
    };
    let status = read("status");
    let parent = fs::read_to_string(format!("/proc/{}/status", field(&status, "PPid:"))).unwrap();
    assert!(field(&status, "Seccomp_filters:") > field(&parent, "Seccomp_filters:"));
    assert_eq!(field(&status, "CapBnd:"), "0000000000000000");
    assert!(!field(&status, "Uid:").starts_with('0'));
    running.finish().ok();
}

#[test]
fn layers_hide_and_remove_what_is_below_them() {
    let lower = Tar::default().file("gone", 0o644, "").file("dir/old", 0o644, "");
    let upper = Tar::default().file(".wh.gone", 0o644, "").file("dir/.wh..wh..opq", 0o644, "");
    let image = busybox().with_layer(lower).with_layer(upper.file("dir/new", 0o600, "new\n"));
    let world = world("");
    world
        .run_with_input(
            &["image", "import", "-", "busybox"],
            image.with_env("A=b").oci_archive("busybox"),
        )
        .ok();
    let run = world.play(&[bash("ls /dir /gone 2> /dev/null; cat /dir/new; echo $A")]).ok();
    is(&run, 1, "/dir:\nnew\nnew\nb");
    run.lacks("booting");
}

#[test]
fn the_scratch_disk_is_as_large_as_the_limit() {
    let run = world("disk: 100m").play(&[bash("df -m /workspace | awk 'END { print $(NF - 2) }'")]);
    let free: u64 = run.ok().output(1).parse().unwrap();
    assert!((100..250).contains(&free), "{free} MiB are free");
}

#[test]
fn an_ordinary_user_is_told_what_is_missing_and_then_runs_a_vm() {
    let world = World::ordinary().config(&format!("sandbox: {{ type: vm, {} }}", prepared::KEYS));
    let fix = "Run `outboard vm prepare`";
    world.run(&["exec", "--", "true"]).exits(125).says("QEMU and a kernel are missing").says(fix);
    world.run(&["doctor"]).exits(1).prints("✗ vm tools").prints("✗ vm image").prints(fix);

    prepared::copy_tools(&world);
    let image = fs::read(root_file_system("busybox")).unwrap();
    world.run_with_input(&["image", "import", "-", "busybox"], image).ok();
    let prepared = world.shell("cd ~ && $OUTBOARD vm prepare").ok();
    prepared.says("making a disk").says("booting").lacks("downloading");
    world.run(&["doctor"]).ok().prints("✓ vm tools").prints("emulated; a VM started");
    world.run(&["exec", "--apply", "--", "sh", "-c", "uname -r > made"]).ok().lacks("booting");
    assert!(world.read("made").contains("cloud"));
}

/// Which of the two happens depends on the machine. Emulation never does.
#[test]
fn kvm_is_the_default_and_nothing_stands_in_for_it() {
    let world = world("").config("sandbox: { type: vm, image: busybox }");
    let ran = world.run(&["exec", "--", "cat", "/proc/cpuinfo"]).lacks("TCG");
    match ran.code {
        0 => drop(ran.prints("hypervisor")),
        _ => drop(ran.exits(125).says("KVM does not work here").says("sandbox.accel to emulated")),
    }
    assert_eq!(prepared::files(&world, "runs"), [""; 0].map(std::path::PathBuf::from));
}
