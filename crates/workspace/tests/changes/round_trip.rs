//! Seeded properties, with git as the judge.

use fastrand::Rng;

use crate::support::*;

const CASES: u64 = 60;

/// Few, so that two random trees often meet at a path.
const NAMES: [&[u8]; 8] =
    [b"a", b"a.b", b"with space ", b"caf\xc3\xa9", b"\xff\xfe", b"q\"\\\n\t", b"-x", b"b b"];
const LINES: [&[u8]; 8] =
    [b"one\n", b"two\n", b"\n", b"crlf\r\n", b"cr\r", b"\xe9\n", b"-- a/x\n", b"\\ No newline"];

fn random_files(rng: &mut Rng, depth: u32) -> Files {
    let count = rng.usize(0..7);
    (0..count).map(|_| (NAMES[rng.usize(..8)].into(), random_entry(rng, depth))).collect()
}

fn random_entry(rng: &mut Rng, depth: u32) -> Entry {
    let mode = [0o644, 0o644, 0o755][rng.usize(..3)];
    match rng.u8(..10) {
        0..3 if depth < 2 => Entry::Dir(random_files(rng, depth + 1)),
        3 => Entry::Link(NAMES[rng.usize(..8)].into()),
        4 => with_mode([vec![0], noise(rng.usize(..200), rng.u64(..))].concat(), mode),
        5 => with_mode("", mode),
        _ => with_mode(random_lines(rng, 40), mode),
    }
}

fn random_lines(rng: &mut Rng, most: usize) -> Vec<u8> {
    (0..rng.usize(..most)).flat_map(|_| LINES[rng.usize(..8)]).copied().collect()
}

fn mutate(rng: &mut Rng, files: &Files, depth: u32) -> Files {
    let mut changed = random_files(rng, depth);
    for (name, entry) in files {
        let entry = match (entry, rng.u8(..6)) {
            (_, 0 | 1) => continue,
            (Entry::Dir(below), _) => Entry::Dir(mutate(rng, below, depth + 1)),
            (Entry::File(bytes, mode), 2) => with_mode(bytes, mode ^ 0o111),
            (Entry::File(bytes, mode), 3 | 4) => {
                let mut bytes = bytes.to_vec();
                for _ in 0..2 {
                    let at = rng.usize(..=bytes.len());
                    bytes.splice(at..bytes.len().min(at + 5), random_lines(rng, 3));
                }
                with_mode(bytes, *mode)
            }
            _ => entry.clone(),
        };
        changed.insert(name.clone(), entry);
    }
    changed
}

fn without_empty_dirs(files: &Files) -> Files {
    let keep = |(name, entry): (&bstr::BString, &Entry)| match entry {
        Entry::Dir(below) => Some(without_empty_dirs(below))
            .filter(|below| !below.is_empty())
            .map(|below| (name.clone(), Entry::Dir(below))),
        _ => Some((name.clone(), entry.clone())),
    };
    files.iter().filter_map(keep).collect()
}

fn pairs() -> impl Iterator<Item = (Rng, Files, Files)> {
    (0..CASES).map(|seed| {
        let mut rng = Rng::with_seed(seed);
        let a = random_files(&mut rng, 0);
        let b = mutate(&mut rng, &a, 0);
        (rng, a, b)
    })
}

#[test]
fn git_apply_of_the_patch_turns_one_tree_into_the_other() {
    for (_, a, b) in pairs() {
        let (a, b) = (without_empty_dirs(&a), without_empty_dirs(&b));
        let scene = Scene::new(&a);
        scene.git_apply(&b);
        assert_eq!(scene.files(), b, "{}", scene.patch(&b));
        assert_eq!(scene.apply(&b).unwrap().written, [], "the patch had done it all");
    }
}

#[test]
fn apply_turns_one_tree_into_the_other_and_undo_turns_it_back() {
    for (mut rng, a, b) in pairs() {
        let scene = Scene::new(&a);
        scene.apply(&b).unwrap();
        assert_eq!(scene.files(), b);
        if a != b {
            scene.applier().undo().unwrap();
            assert_eq!(scene.files(), a);
        }
        let c = mutate(&mut rng, &b, 0);
        for next in [&b, &c, &a] {
            scene.apply(next).unwrap();
            assert_eq!(&scene.files(), next);
        }
    }
}

#[test]
fn whatever_the_user_has_edited_a_conflict_or_an_undo_leaves_their_files() {
    let (mut merges, mut refusals) = (0, 0);
    for (mut rng, a, b) in pairs() {
        let mut edited = mutate(&mut rng, &a, 0);
        // Most random edits conflict, so keep few.
        edited.retain(|_, _| rng.u8(..4) == 0);
        let theirs: Files = a.clone().into_iter().chain(edited).collect();
        let mut scene = Scene::new(&theirs);
        scene.start = scene.checkpoint(&a);
        match scene.apply(&b) {
            Ok(_) if scene.files() == theirs => {}
            Ok(_) => {
                merges += 1;
                scene.applier().undo().unwrap();
            }
            refused => refusals += conflicts(refused).len().min(1),
        }
        assert_eq!(scene.files(), theirs);
    }
    assert!(merges > 5 && refusals > 5, "{merges} merges, {refusals} refusals");
}

#[test]
fn text_merges_as_git_merges_it() {
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let mut version = |tag: &str, odds: u8| -> String {
            let line = |n| match rng.u8(..odds) {
                0 if !tag.is_empty() => String::new(),
                1 => format!("{n}{tag}\r\n"),
                2 if !tag.is_empty() => format!("{n}\r\n{tag}{n}\r\n"),
                _ => format!("{n}\r\n"),
            };
            (0..25).map(line).collect()
        };
        let (base, ours, theirs) = (version("", 1), version("user", 35), version("agent", 35));
        let scene = Scene::new(&texts(&[("f", &base)]));
        scene.edit(&[("f", &ours)]);
        let judge = scene.home.path().join("judge");
        write(&judge, &texts(&[("ours", &ours), ("base", &base), ("theirs", &theirs)]));
        let args = ["merge-file", "--diff3", "-p", "ours", "base", "theirs"];
        let verdict = git_command(&judge).args(args).output().unwrap();

        let merged = scene.apply(&texts(&[("f", &theirs)])).is_ok();
        assert_eq!(merged, verdict.status.success(), "{ours:?}\n{theirs:?}");
        let expected = if merged { verdict.stdout } else { ours.into() };
        assert_eq!(scene.files(), files([("f", file(expected))]));
    }
}
