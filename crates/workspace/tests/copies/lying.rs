//! Sources that fail, race or lie.

use std::io::{self, Read};

use outboard_wire::scan::{Area, AreaPath, Changes, DirEntry, Kind, Listing, Stat};
use outboard_workspace::{Checkpoint, Error, Source};

use crate::support::{Session, World};

type Open = fn() -> io::Result<Box<dyn Read>>;

/// Answers for the workspace with `list`, and for every file with `open`.
struct Fake<L> {
    list: L,
    open: Open,
}

impl<L: Fn(&[u8]) -> Listing + Sync> Source for Fake<L> {
    fn changes(&self) -> io::Result<Changes> {
        Ok(Changes::Anywhere)
    }

    fn list(&self, dirs: &[AreaPath]) -> io::Result<Vec<Listing>> {
        let list = |dir: &AreaPath| match dir.area {
            Area::Workspace => (self.list)(&dir.path),
            Area::Session => listing(&[]),
        };
        Ok(dirs.iter().map(list).collect())
    }

    fn open(&self, _: &AreaPath) -> io::Result<Box<dyn Read + '_>> {
        (self.open)()
    }

    fn read_link(&self, _: &AreaPath) -> io::Result<Vec<u8>> {
        Ok(b"nul\0".to_vec())
    }
}

const SOME_TEXT: Open = || Ok(Box::new(b"text".as_slice()));

fn listing(entries: &[(&str, Kind)]) -> Listing {
    let entry = |&(name, kind): &(&str, Kind)| {
        let stat = Stat { kind, mode: 0o755, size: 4, mtime: 5, ctime: 5, inode: 1 };
        DirEntry { name: name.into(), stat }
    };
    Listing::Entries { listed_at: 9, entries: entries.iter().map(entry).collect() }
}

fn scan(
    world: &World,
    session: &mut Session,
    list: impl Fn(&[u8]) -> Listing + Sync,
    open: Open,
) -> Result<Checkpoint, Error> {
    session.copy.checkpoint(&Fake { list, open }, false, &*world.blobs)
}

#[test]
fn a_malformed_listing_is_refused_and_changes_nothing() {
    let world = World::new("echo kept > f");
    let mut session = world.begin();
    let before = session.copy.tree();
    let file = |name| (name, Kind::File);
    for entries in [
        vec![file("..")],
        vec![file("../x")],
        vec![file("/etc")],
        vec![file("")],
        vec![file("b"), file("a")],
        vec![("a", Kind::Dir), file("a")],
        vec![("link", Kind::Symlink)],
    ] {
        let error = scan(&world, &mut session, |_| listing(&entries), SOME_TEXT).unwrap_err();
        assert!(matches!(error, Error::BadName { .. } | Error::BadListing(_)), "{error}");
    }
    assert_eq!(session.checkpoint(false).tree, before);
    let honest = scan(&world, &mut session, |_| listing(&[file("a"), file("b")]), SOME_TEXT);
    assert_eq!(world.paths(honest.unwrap().tree), "a b");
}

#[test]
fn endless_depth_and_endless_content_end() {
    let world = World::new("echo kept > f");
    let mut session = world.begin();
    let endless: Open = || Ok(Box::new(io::repeat(0)));
    let checkpoint =
        scan(&world, &mut session, |_| listing(&[("f", Kind::File)]), endless).unwrap();
    assert_eq!(world.files(checkpoint.tree)["f"], "kept");
    assert!(checkpoint.warnings[0].contains("grows faster than it can be read"));

    let deep = scan(&world, &mut session, |_| listing(&[("d", Kind::Dir)]), SOME_TEXT).unwrap();
    assert!(deep.warnings[0].ends_with("the limit is 256 nested directories"));
    drop(session);
    assert_eq!(world.restore(deep.tree, &[]).sh("find . -type d | wc -l"), "256");
}

#[test]
fn what_cannot_be_read_is_kept_and_what_vanished_is_dropped() {
    let world = World::new("mkdir locked gone; echo 1 > locked/f; echo 2 > gone/f; echo 3 > file");
    let mut session = world.begin();
    let list = |dir: &[u8]| match dir {
        b"" => listing(&[("file", Kind::File), ("gone", Kind::Dir), ("locked", Kind::Dir)]),
        b"gone" => Listing::Gone,
        _ => Listing::Unreadable("Permission denied".into()),
    };
    let denied = scan(&world, &mut session, list, || Err(io::ErrorKind::PermissionDenied.into()));
    let Checkpoint { tree, warnings } = denied.unwrap();
    assert_eq!(world.paths(tree), "file locked/ locked/f");
    assert_eq!(world.files(tree)["file"], "3");
    assert!(warnings.len() == 2 && warnings.iter().all(|it| it.ends_with("kept as it last was")));

    let vanished = scan(&world, &mut session, list, || Err(io::ErrorKind::NotFound.into()));
    assert_eq!(world.paths(vanished.unwrap().tree), "locked/ locked/f");
}

#[test]
fn a_lost_sandbox_is_an_error_and_not_an_unreadable_file() {
    let world = World::new("");
    let lost: Open = || Err(io::ErrorKind::BrokenPipe.into());
    let error = scan(&world, &mut world.begin(), |_| listing(&[("f", Kind::File)]), lost);
    assert!(
        matches!(error, Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe)
    );
}

#[test]
fn a_large_file_written_as_it_was_listed_is_read_once_unless_its_tick_is_long() {
    let other_text: Open = || Ok(Box::new(b"next".as_slice()));
    for (ctime, expected) in [(5, "text"), (1_000_000_000, "next")] {
        let world = World::new("");
        let mut session = world.begin();
        let list = |_: &[u8]| {
            let stat =
                Stat { kind: Kind::File, mode: 0o644, size: 1 << 30, mtime: 5, ctime, inode: 1 };
            Listing::Entries {
                listed_at: ctime,
                entries: vec![DirEntry { name: "f".into(), stat }],
            }
        };
        scan(&world, &mut session, list, SOME_TEXT).unwrap();
        let tree = scan(&world, &mut session, list, other_text).unwrap().tree;
        assert_eq!(world.files(tree)["f"], expected);
    }
}

#[test]
fn a_file_written_as_it_was_listed_is_read_again() {
    let world = World::new("");
    let mut session = world.begin();
    let at = |listed_at| {
        move |_: &[u8]| match listing(&[("f", Kind::File)]) {
            Listing::Entries { entries, .. } => Listing::Entries { listed_at, entries },
            other => other,
        }
    };
    let other_text: Open = || Ok(Box::new(b"next".as_slice()));
    for (listed_at, open, expected) in
        [(5, SOME_TEXT, "text"), (6, other_text, "next"), (7, SOME_TEXT, "next")]
    {
        let tree = scan(&world, &mut session, at(listed_at), open).unwrap().tree;
        assert_eq!(world.files(tree)["f"], expected);
    }
}
