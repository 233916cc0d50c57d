use std::collections::HashSet;
use std::io::{self, Read};

use outboard_core::blob::{BlobRead, BlobWrite};
use outboard_workspace::content::Content;
use outboard_workspace::tree::{self, Node, Tree};
use outboard_workspace::{Error, MemoryBlobs, changes};

use crate::support::*;

#[test]
fn content_round_trips_on_both_sides_of_the_chunking_size() {
    let blobs = MemoryBlobs::default();
    for size in [0, 1, 1 << 20, (1 << 20) + 1, 5 << 20] {
        let bytes = noise(size, 1);
        let content = Content::store(&blobs, bytes.as_slice()).unwrap();
        assert!(content.read(&blobs).unwrap() == bytes);
        let (head, tail) = bytes.split_at(size / 3);
        assert_eq!(Content::of(head.chain(tail)).unwrap(), content);
    }
}

#[test]
fn an_insertion_into_a_large_file_stores_one_chunk_and_a_list() {
    let blobs = MemoryBlobs::default();
    let bytes = noise(8 << 20, 2);
    Content::store(&blobs, bytes.as_slice()).unwrap();
    let before = blobs.hashes().len();
    Content::store(&blobs, b"new".chain(bytes.as_slice())).unwrap();
    assert!(before > 4);
    assert_eq!(blobs.hashes().len(), before + 2);
}

#[test]
fn a_readers_error_keeps_its_kind_at_any_offset() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::BrokenPipe.into())
        }
    }
    for offset in [0, 2 << 20] {
        let error = Content::of(vec![0; offset].chain(Broken)).unwrap_err();
        assert!(
            matches!(error, Error::Io { cause, .. } if cause.kind() == io::ErrorKind::BrokenPipe)
        );
    }
}

#[test]
fn a_file_with_the_bytes_of_a_tree_or_chunk_list_hides_nothing_from_reach() {
    let blobs = MemoryBlobs::default();
    let large = noise(2 << 20, 3);
    let list = Content::store(&blobs, large.as_slice()).unwrap().hash;
    let real = store(&blobs, &files([("large", file(large)), ("small", file("x"))]));
    let copies = [("tree", real), ("list", list)];
    let mimic =
        store(&blobs, &files(copies.map(|(name, it)| (name, file(blobs.get(&it).unwrap())))));

    let mut seen = HashSet::new();
    tree::reach(&blobs, &mimic, &mut seen).unwrap();
    tree::reach(&blobs, &real, &mut seen).unwrap();
    assert_eq!(seen, blobs.hashes().into_iter().collect());
    let Some(Node::File { content, .. }) = tree::lookup(&blobs, &mimic, b"tree").unwrap() else {
        panic!("the copy is a file");
    };
    assert_eq!(content.read(&blobs).unwrap(), blobs.get(&real).unwrap());
    tree::verify(&blobs, &[mimic, real]).unwrap();
}

#[test]
fn verify_refuses_a_file_that_lies_about_its_size_or_is_a_tree() {
    let blobs = MemoryBlobs::default();
    let real = store(&blobs, &texts(&[("a", "text")]));
    let lies = [
        Content { hash: real, size: blobs.get(&real).unwrap().len() as u64 },
        Content { size: 5, ..Content::of(&b"text"[..]).unwrap() },
        Content { size: 9 << 20, ..Content::store(&blobs, &*noise(2 << 20, 4)).unwrap() },
    ];
    for content in lies {
        let liar = Tree { entries: [("a".into(), Node::File { content, mode: 0o644 })].into() };
        let verdict = tree::verify(&blobs, &[liar.store(&blobs).unwrap()]);
        assert!(matches!(verdict, Err(Error::Malformed { .. })), "{verdict:?}");
    }
}

#[test]
fn a_damaged_or_newer_tree_is_an_error() {
    let blobs = MemoryBlobs::default();
    let good = blobs.get(&store(&blobs, &files([("a", file("x")), ("b", link("a"))]))).unwrap();
    let load = |bytes: &[u8]| Tree::load(&blobs, &blobs.put(bytes).unwrap());
    assert_eq!(load(&good).unwrap().entries.len(), 2);
    assert!((0..good.len()).all(|end| load(&good[..end]).is_err()));
    assert!(load(&[&good[..], b"x"].concat()).is_err());
    let mut newer = good;
    newer[b"\0outboardT".len()] = 2;
    assert!(matches!(load(&newer), Err(Error::Version { found: 2, .. })));
}

#[test]
fn trees_that_unfold_too_far_are_refused_without_being_unfolded() {
    let scene = Scene::new(&Files::new());
    let blobs = &scene.blobs;
    let nest = |levels, names: &[&str]| {
        (0..levels).fold(store(blobs, &texts(&[("leaf", "x")])), |below, _| {
            dirs(blobs, &names.iter().map(|name| (*name, below)).collect::<Vec<_>>())
        })
    };
    for hostile in [nest(60, &["a", "b"]), nest(tree::MAX_DEPTH, &["a"]), nest(5000, &["a"])] {
        let end = checkpoint_of(blobs, hostile);
        assert!(matches!(tree::measure(blobs, &hostile), Err(Error::Limit { .. })));
        assert!(matches!(changes(blobs, &scene.start, &end), Err(Error::Limit { .. })));
        assert!(matches!(
            scene.applier().apply(blobs, &scene.start, &end),
            Err(Error::Limit { .. })
        ));
        tree::reach(blobs, &end, &mut HashSet::new()).unwrap();
    }
    assert_eq!(scene.files(), Files::new());

    for (fair, count) in [(nest(4, &["a", "b"]), 16), (nest(tree::MAX_DEPTH - 1, &["a"]), 1)] {
        assert_eq!(tree::measure(blobs, &fair).unwrap().bytes, count as u64);
        assert_eq!(changes(blobs, &scene.start, &checkpoint_of(blobs, fair)).unwrap().len(), count);
    }
}
