use std::fs;
use std::sync::Mutex;

use outboard_workspace::{Copies, CopyOptions, Progress};

use crate::support::{COMMIT, ONE, TWO, World, identity};

const LISTING: &str =
    "find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %T@\n' | sort; grep -r . * | sort";

#[test]
fn the_next_session_reuses_the_copy_and_writes_only_what_differs() {
    for released in [true, false] {
        let world = World::new(&format!(
            "mkdir -p d/e ro; for f in same mine users d/e/f ro/f; do echo $f > $f; done
             chmod 555 ro; {COMMIT}"
        ));
        let mut session = world.begin();
        let (dir, untouched) = (session.copy.layout().dir, identity(session.in_slot("same")));
        session.step("echo x > mine; rm -r d; echo x > d; mkdir new; git commit -qam agent");
        session.sh("echo unseen > new/f; mkfifo pipe; chmod 700 ro; touch ro/g; chmod 555 ro");
        if released {
            session.release(ONE);
        } else {
            drop(session);
        }
        world.sh("echo edited > users; echo added > added");

        let session = world.begin();
        assert_eq!(session.copy.layout().dir, dir);
        assert_eq!(identity(session.in_slot("same")), untouched);
        assert_eq!(session.sh(LISTING), world.sh(LISTING));
        assert_eq!(session.sh("git log --format=%s; git status -s"), "first\n M users\n?? added");
    }
}

#[test]
fn sessions_at_the_same_time_have_copies_of_their_own() {
    let world = World::new("echo user > f");
    let (first, second) = (world.begin(), world.begin());
    first.sh("echo first > f");
    assert_eq!([second.sh("cat f"), world.sh("cat f")], ["user", "user"]);
    second.sh("echo second > f");
    let dir = second.copy.layout().dir;
    first.release(ONE);
    let tree = second.release(TWO);
    assert_eq!(world.restore(tree, &[TWO]).copy.layout().dir, dir, "the one that holds it already");
}

#[test]
fn a_dead_owners_copy_is_waited_for() {
    let world = World::new("touch f");
    let dying = world.copy().layout();
    let dir = dying.dir.clone();
    let monitor = std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(30));
        drop(dying);
    });
    assert_eq!(world.copy().layout().dir, dir);
    monitor.join().unwrap();
}

#[test]
fn nothing_that_a_sandbox_leaves_leads_out_or_blocks_the_next() {
    for released in [true, false] {
        let world = World::new(
            "mkdir -p d deps/x ../outside; echo deps > .gitignore; echo user > d/f; touch deps/x/f
             echo canary > ../outside/f; chmod 500 ../outside",
        );
        let outside = world.root.with_file_name("outside");
        let before = (identity(&outside), identity(outside.join("f")));
        let session = world.begin();
        session.sh(&format!(
            "rm -r d deps/x; for link in d deps/x e; do ln -s {} $link; done
             mkdir -p locked/in deps/locked/in; touch locked/in/f deps/locked/in/f
             (mkdir deep; cd deep; for i in 1 2 3; do p=$(printf 'x/%.0s' $(seq 100)); mkdir -p $p; cd $p; done)
             chmod 0 locked/in locked deps/locked/in deps/locked .",
            outside.display()
        ));
        if released {
            session.release(ONE);
        } else {
            drop(session);
        }
        assert_eq!(world.begin().sh(LISTING), world.sh(LISTING));
        assert_eq!((identity(&outside), identity(outside.join("f"))), before);
        assert!(!world.state_holds("canary"));
    }
}

#[test]
fn a_copy_is_not_trusted_after_a_reboot_or_with_a_damaged_manifest() {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let reboot = |bytes: Vec<u8>| bstr::ByteSlice::replace(&bytes[..], boot.trim(), "0".repeat(36));
    let truncate = |bytes: Vec<u8>| bytes[..bytes.len() / 2].to_vec();
    for alter in [&reboot as &dyn Fn(Vec<u8>) -> Vec<u8>, &truncate] {
        let world = World::new("echo user > f");
        let session = world.begin();
        let dir = session.copy.layout().dir;
        session.release(ONE);
        fs::write(dir.join("workspace/f"), "").unwrap();
        fs::write(dir.join("manifest"), alter(fs::read(dir.join("manifest")).unwrap())).unwrap();
        assert_eq!(world.begin().sh("cat f"), "user");
    }
}

#[test]
fn a_checkpoint_is_restored_where_the_project_is_gone() {
    let world = World::new("echo user > f");
    let tree = world.copy().tree();
    let elsewhere = Copies::new(world.dir.path().join("other"), CopyOptions::default());
    let copy = elsewhere.restore("/no/such/dir".as_ref(), &tree, &[], &*world.blobs, &|_| {});
    let session = world.start(copy.unwrap());
    assert_eq!(session.sh("cat f"), "user");
    assert!(session.notes().contains("not on this machine"));
}

#[test]
fn outboards_own_directories_are_never_copied() {
    let world = World::new("mkdir data; touch f data/log.db");
    let options = CopyOptions { exclude: vec![world.root.join("data")], ..CopyOptions::default() };
    let copy =
        Copies::new(world.root.join("state"), options).begin(&world.root, &*world.blobs, &|_| {});
    assert_eq!(world.start(copy.unwrap()).sh("ls -A"), "f");
}

#[test]
fn progress_ends_at_the_total() {
    let world = World::new("echo 1 > a; echo 123 > b");
    let last = Mutex::new(None);
    world.copies.begin(&world.root, &*world.blobs, &|it| *last.lock().unwrap() = Some(it)).unwrap();
    let total = Progress { files: 2, bytes: 6, total_files: 2, total_bytes: 6 };
    assert_eq!(*last.lock().unwrap(), Some(total));
}

#[test]
fn a_full_disk_is_named_and_leaves_a_usable_state() {
    let world = World::new("echo deps > .gitignore; mkdir deps; echo small > f");
    // A small file system, in the namespace of a sandbox that is only there to hold it.
    let holder = world.begin();
    holder.sh("mkdir /mnt/session/small; mount -t tmpfs -o size=256k tmpfs /mnt/session/small");
    let small = holder.sandbox.path(outboard_wire::scan::Area::Session).join("small");
    let copies = Copies::new(small, CopyOptions::default());
    for big in ["big", "deps/big"] {
        world.sh(&format!("head -c 1000000 /dev/urandom > {big}"));
        let error = copies.begin(&world.root, &*world.blobs, &|_| {}).err().unwrap().to_string();
        assert!(
            error.starts_with("no room for the working copy") && error.contains(big),
            "{error}"
        );
        world.sh(&format!("rm {big}"));
        let copy = copies.begin(&world.root, &*world.blobs, &|_| {}).unwrap();
        assert_eq!(world.paths(copy.tree()), ".gitignore f");
    }
}
