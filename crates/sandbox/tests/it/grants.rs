//! Volumes, the layer over cargo's downloads, and a sandbox beside another.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use outboard_sandbox::{Sandbox, Volume};

use crate::fixture::{Fixture, chmod, is_root, ok, refused, run};

fn add_volume(fixture: &mut Fixture, host: &str, inside: &str, writable: bool) {
    let host = fixture.root.join(host);
    fixture.spec.grants.volumes.push(Volume { host, inside: inside.into(), writable });
}

#[tokio::test]
async fn a_volume_gives_its_owners_access_to_itself_and_nothing_more() {
    let mut fixture = Fixture::new();
    chmod(&fixture.write("data/private", "inside"), 0o600);
    symlink(fixture.write("canary", "outside"), fixture.root.join("data/link")).unwrap();
    add_volume(&mut fixture, "data", "/data", true);
    let sandbox = fixture.launch().await;
    assert_eq!(ok(&sandbox, "cat /data/private; cp /bin/true /data/made").await, "inside");
    refused(&sandbox, "cat /data/link /data/../canary", "No such file").await;

    run(&sandbox, "chmod 700 /data/made; chmod u+s /data/made; chmod g+s /data/made").await;
    let made = fs::metadata(fixture.root.join("data/made")).unwrap();
    assert_eq!(made.uid(), rustix::process::geteuid().as_raw());
    assert_eq!(made.mode() & 0o7777, if is_root() { 0o700 } else { 0o6700 });
}

#[tokio::test]
async fn a_volume_shows_nothing_of_outboards_own() {
    let mut fixture = Fixture::new();
    fixture.write("state/log", "private");
    fixture.write("beside", "shown");
    add_volume(&mut fixture, "", "/all", false);
    let sandbox = fixture.launch().await;
    assert_eq!(ok(&sandbox, "ls -A /all/state; cat /all/beside").await, "shown");
}

#[tokio::test]
async fn a_volume_that_cannot_be_kept_safe_is_refused_with_the_reason() {
    for (host, inside, writable, reason) in [
        ("absent", "/data", false, "cannot be opened"),
        ("state/copy", "/data", false, "Outboard's own directory"),
        ("", "/data", true, "holds Outboard's own"),
        ("home", "/workspace/data", false, "collides with /workspace"),
        ("home", "/mnt", false, "collides with /mnt/session"),
        ("out/link", "/data", false, "a symlink in a writable volume"),
        ("home", "/out/new", false, "among the user's files"),
    ] {
        let mut fixture = Fixture::new();
        fixture.write("out/file", "");
        symlink("../home", fixture.root.join("out/link")).unwrap();
        add_volume(&mut fixture, "out", "/out", true);
        add_volume(&mut fixture, host, inside, writable);
        let error = fixture.native().launch(fixture.spec.clone()).await.err().expect(reason);
        assert!(error.to_string().contains(reason), "{error}");
        assert!(!fixture.root.join("out/new").exists());
    }
}

#[tokio::test]
async fn cargo_can_change_its_downloads_but_not_the_hosts() {
    let fixture = Fixture::new();
    let hosts = fixture.write("home/.cargo/registry/index/crates/.cache/se/rd/serde", "old");
    let change =
        "cd ~/.cargo/registry/index/crates/.cache/se/rd; cat serde; echo new | tee serde serdf";
    for _ in 0..2 {
        assert_eq!(ok(&fixture.launch().await, change).await, "oldnew\n");
    }
    assert_eq!(fs::read_to_string(hosts).unwrap(), "old");
}

#[tokio::test]
async fn a_link_in_place_of_a_shared_mount_lends_nothing() {
    let mut fixture = Fixture::new();
    fixture.write("home/.cargo/registry/hosts", "");
    fixture.write("data/file", "");
    add_volume(&mut fixture, "data", "/data", false);
    let (first, native) = (fixture.launch().await, fixture.native());
    ok(&first, "cd; mv .cargo moved; mkdir -p .cargo/git; ln -s /data .cargo/registry").await;
    assert!(native.launch_beside(&first, fixture.spec.clone()).await.is_err());
    ok(&first, "cd; rm -r .cargo; mv moved .cargo").await;
    assert!(native.launch_beside(&first, fixture.spec.clone()).await.is_ok());
}

#[tokio::test]
async fn a_sandbox_beside_another_shares_its_files_and_nothing_else() {
    for fixture in [Fixture::new(), Fixture::overlay()] {
        fixture.write("home/.cargo/registry/hosts", "");
        let first = fixture.launch().await;
        ok(&first, "echo first | tee a /mnt/session/a ~/.cargo/registry/a /tmp/a").await;
        let second = fixture.native().launch_beside(&first, fixture.spec.clone()).await.unwrap();
        let append = "for file in a /mnt/session/a ~/.cargo/registry/a /tmp/a; do echo second >> $file; done";
        ok(&second, append).await;

        let spaces = async |sandbox: &Sandbox| {
            ok(sandbox, "readlink /proc/self/ns/{pid,net,user,ipc}").await
        };
        let theirs = spaces(&first).await;
        assert!(spaces(&second).await.lines().all(|space| !theirs.contains(space)));
        second.stop().await;
        let seen = ok(&first, "cat a /mnt/session/a ~/.cargo/registry/a /tmp/a").await;
        assert_eq!(seen, "first\nsecond\n".repeat(3) + "first\n");
        first.stop().await;
    }
}
