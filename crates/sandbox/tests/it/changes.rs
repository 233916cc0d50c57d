use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use outboard_sandbox::{Guest, Sandbox};
use outboard_wire::message::{MAX_AHEAD, MAX_AHEAD_BYTES};
use outboard_wire::scan::{Area, AreaPath, Changes, DirEntry, Kind, Listing};

use crate::fixture::*;

fn at(path: &str) -> AreaPath {
    AreaPath { area: Area::Workspace, path: path.into() }
}

async fn dirty_after(sandbox: &Sandbox, text: &str) -> Vec<String> {
    ok(sandbox, text).await;
    let Changes::In(dirs) = sandbox.guest().changes().await.unwrap().0 else {
        panic!("events were lost")
    };
    dirs.into_iter().map(|(dir, _)| String::from_utf8(dir.path).unwrap()).collect()
}

/// What a host knows of the workspace, kept up to date as a host would.
#[derive(Debug, Default, PartialEq)]
struct Mirror(BTreeMap<AreaPath, Vec<DirEntry>>);

impl Mirror {
    async fn update(&mut self, guest: &Guest, mut listed: Vec<(AreaPath, Listing)>) {
        let mut known = std::mem::take(&mut self.0);
        for (dir, listing) in listed.drain(..) {
            match listing {
                Listing::Entries { entries, .. } => known.insert(dir, entries),
                _ => known.remove(&dir),
            };
        }
        let mut queue = vec![at("")];
        while let Some(dir) = queue.pop() {
            let mut entries = match known.remove(&dir) {
                Some(entries) => entries,
                None => match guest.list(std::slice::from_ref(&dir)).await.unwrap().remove(0) {
                    Listing::Entries { entries, .. } => entries,
                    other => panic!("{dir:?}: {other:?}"),
                },
            };
            for entry in entries.iter_mut().filter(|entry| entry.stat.kind == Kind::Dir) {
                let slash: &[u8] = if dir.path.is_empty() { b"" } else { b"/" };
                queue.push(AreaPath {
                    area: dir.area,
                    path: [&dir.path, slash, &entry.name].concat(),
                });
                // These change with what is inside, which the parent is not told.
                (entry.stat.mtime, entry.stat.ctime, entry.stat.size) = (0, 0, 0);
            }
            self.0.insert(dir, entries);
        }
    }
}

#[tokio::test]
async fn only_changed_directories_are_listed() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    assert_eq!(sandbox.guest().changes().await.unwrap().0, Changes::Anywhere);
    ok(&sandbox, "mkdir -p a/b c; touch a/b/f c/f").await;
    sandbox.guest().watch(["", "a", "a/b", "c", "gone"].map(at).into()).await.unwrap();
    assert_eq!(dirty_after(&sandbox, "cat a/b/f; ls -R").await, [""; 0]);
    let through_alias = format!("echo > {}/a/b/f", fixture.spec.project.display());
    assert_eq!(dirty_after(&sandbox, &through_alias).await, ["a/b"]);
    assert_eq!(dirty_after(&sandbox, "chmod +x c/f").await, ["c"]);
    assert_eq!(dirty_after(&sandbox, "mv a old; mkdir -p a/b").await, ["", "a", "a/b"]);
    assert_eq!(dirty_after(&sandbox, "touch a/b/new").await, ["a/b"]);
}

#[tokio::test]
async fn following_changes_gives_what_a_full_scan_gives() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let (guest, mut random, mut mirror) =
        (sandbox.guest(), fastrand::Rng::with_seed(7), Mirror::default());
    guest.watch(vec![at("")]).await.unwrap();
    mirror.update(guest, Vec::new()).await;
    // A second sandbox scans, so that its listings renew no watch of the first.
    let witness = fixture.launch().await;
    for _ in 0..60 {
        let mut text = String::new();
        for _ in 0..4 {
            let mut path = || {
                (0..random.usize(1..4))
                    .map(|_| random.choice(["a", "b"]).unwrap())
                    .collect::<Vec<_>>()
                    .join("/")
            };
            let (one, other) = (path(), path());
            text += &match random.u8(..9) {
                0..3 => format!("mkdir -p {one}; echo >> {one}/file;"),
                3 | 4 => format!("mv -T {one} {other};"),
                5 => format!("mv -T {one} swap && {{ mv -T {other} {one}; mv -T swap {other}; }};"),
                6 => format!("rm -r {one}; ln -s {other} {one};"),
                7 => format!("rm -r {one};"),
                _ => format!("echo >> {one}/file;"),
            };
        }
        run(&sandbox, &text).await;
        let Changes::In(listed) = guest.changes().await.unwrap().0 else {
            panic!("events were lost")
        };
        mirror.update(guest, listed).await;
        let mut scanned = Mirror::default();
        scanned.update(witness.guest(), Vec::new()).await;
        assert_eq!(mirror, scanned, "after {text}");
    }
}

#[tokio::test]
async fn unasked_it_watches_only_what_has_proved_large() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let scan = async || {
        let changes = sandbox.guest().changes().await.unwrap().0;
        sandbox.guest().list(&[at("")]).await.unwrap();
        changes
    };
    ok(&sandbox, "touch $(seq 200)").await;
    for _ in 0..3 {
        assert_eq!(scan().await, Changes::Anywhere);
    }
    ok(&sandbox, "touch $(seq 300)").await;
    let seen = [scan().await, scan().await, scan().await];
    assert_eq!(seen, [Changes::Anywhere, Changes::Anywhere, Changes::In(Vec::new())]);
}

#[tokio::test]
async fn changes_may_be_anywhere_once_watches_run_out() {
    let mut fixture = Fixture::new();
    fixture.set("OUTBOARD_MAX_WATCHES", "2");
    let sandbox = fixture.launch().await;
    ok(&sandbox, "mkdir a b").await;
    sandbox.guest().watch(vec![at(""), at("a")]).await.unwrap();
    assert_eq!(sandbox.guest().changes().await.unwrap().0, Changes::In(Vec::new()));
    for _ in 0..2 {
        sandbox.guest().list(&[at(""), at("a"), at("b")]).await.unwrap();
        assert_eq!(sandbox.guest().changes().await.unwrap().0, Changes::Anywhere);
    }
}

#[tokio::test]
async fn changes_may_be_anywhere_after_an_overflow_or_a_cancelled_call() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let guest = sandbox.guest();
    guest.watch(vec![at("")]).await.unwrap();
    let flood = "perl -e 'open A, q(>a); open B, q(>b); for (0..shift) { syswrite A, 1; syswrite B, 1 }' \
                 $(cat /proc/sys/fs/inotify/max_queued_events)";
    ok(&sandbox, flood).await;
    assert_eq!(guest.changes().await.unwrap().0, Changes::Anywhere);
    assert_eq!(dirty_after(&sandbox, "touch c").await, [""]);

    sandbox.freeze().await.unwrap();
    assert!(tokio::time::timeout(Duration::from_millis(1), guest.changes()).await.is_err());
    sandbox.thaw().await.unwrap();
    assert_eq!(guest.changes().await.unwrap().0, Changes::Anywhere);
}

#[tokio::test]
async fn files_of_mode_000_are_listed_and_fetched_and_keep_their_mode() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    ok(&sandbox, "mkdir -p a/b; seq 200000 > a/b/f; chmod 0 a/b/f a/b a").await;
    let listings = sandbox.guest().list(&[at("a/b")]).await.unwrap();
    assert!(
        matches!(&listings[..], [Listing::Entries { entries, .. }] if entries[0].stat.mode == 0),
        "{listings:?}"
    );
    let (mut download, mut bytes) =
        (sandbox.guest().fetch(&at("a/b/f")).await.unwrap(), Vec::new());
    while let Some(more) = download.next().await.unwrap() {
        bytes.extend(more);
    }
    assert!(
        bytes == (1..=200_000).map(|number| format!("{number}\n")).collect::<String>().as_bytes()
    );
    assert_eq!(
        ok(&sandbox, "for p in a a/b a/b/f; do stat -c %a $p; chmod 700 $p; done").await,
        "0\n0\n0\n"
    );

    assert_eq!(sandbox.guest().fetch(&at("gone")).await.err().unwrap().kind(), ErrorKind::NotFound);
    let guest = sandbox.guest().clone();
    sandbox.stop().await;
    assert_eq!(guest.fetch(&at("a/b/f")).await.err().unwrap().kind(), ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn a_listing_may_span_many_messages() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    ok(&sandbox, "perl -e 'open F, q(>f); link q(f), q(n) x 200 . $_ for 1..6000'").await;
    let session = AreaPath { area: Area::Session, path: Vec::new() };
    let listings = sandbox.guest().list(&[at(""), session, at("")]).await.unwrap();
    let size = |listing| {
        if let Listing::Entries { entries, .. } = listing { entries.len() } else { usize::MAX }
    };
    assert_eq!(listings.into_iter().map(size).collect::<Vec<_>>(), [6001, 0, 6001]);
}

#[tokio::test]
async fn a_few_small_files_that_were_written_come_with_their_listings() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    sandbox.guest().watch(vec![at("")]).await.unwrap();
    let ahead_of = async |text: &str| {
        ok(&sandbox, text).await;
        sandbox.guest().changes().await.unwrap().1
    };
    let large = format!("head -c {} /dev/zero > large", MAX_AHEAD_BYTES + 1);
    let ahead = ahead_of(&format!("echo 1 > a; echo 2 >> a; {large}; echo > gone; rm gone")).await;
    assert_eq!(ahead, [(at("a"), b"1\n2\n".to_vec())].into());
    assert_eq!(ahead_of("ln -s /etc/passwd new; mv new a").await, [].into());
    assert_eq!(ahead_of("touch f{1..20}").await.len(), MAX_AHEAD);
    assert_eq!(ahead_of("cat f1").await, [].into());

    let waiting = "mkfifo p; cat p & echo one > p; wait; echo two > p &
                   until grep -q wait_for_partner /proc/$!/wchan || ((++tries > 100)); do sleep .01; done";
    assert_eq!(ahead_of(waiting).await, [].into());
    assert_eq!(ok(&sandbox, "timeout 60 cat p").await, "two\n");
}
