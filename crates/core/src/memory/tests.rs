use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// In these texts `|` is a newline.
#[track_caller]
fn check(base: &str, theirs: &str, ours: &str, expected: Option<&str>) {
    let [base, theirs, ours] = [base, theirs, ours].map(|text| text.replace('|', "\n"));
    let merged = merge(base.as_bytes(), theirs.as_bytes(), ours.as_bytes()).ok();
    let merged = merged.map(|bytes| String::from_utf8(bytes).unwrap().replace('\n', "|"));
    assert_eq!(merged.as_deref(), expected);
}

#[test]
fn edits_of_neighbouring_lines_both_succeed() {
    check("a|b|c|", "A|b|c|", "a|B|c|", Some("A|B|c|"));
    check("a|b|c|", "a|c|", "a|b|C|", Some("a|C|"));
    check("a|b|", "A|B|", "a|n|b|", Some("A|n|B|"));
    check("a|b|c|", "c|d|e|", "a|b|C|", Some("C|d|e|"));
}

#[test]
fn appends_and_insertions_at_one_place_are_both_kept() {
    check("a|", "a|t|", "a|o|", Some("a|t|o|"));
    check("a|", "a|x|", "a|x|", Some("a|x|x|"));
    check("", "x|", "x|", Some("x|x|"));
    check("", "t", "o", Some("t|o"));
    check("a|b|", "a|t|b|", "a|o|b|", Some("a|t|o|b|"));
}

#[test]
fn only_a_write_that_deals_with_a_conflict_settles_it() {
    let file = |text: &str| (text != "gone").then(|| File::new(text.replace('|', "\n")));
    for (lost, before, after, expected) in [
        ("a|mine|c|", "a|theirs|c|", "a|both|c|", true),
        ("a|mine|c|", "a|theirs|c|", "a|theirs|mine|c|", true),
        ("a|mine|c|", "a|theirs|c|", "gone", true),
        ("a|mine|c|", "gone", "anew|", true),
        ("gone", "a|theirs|c|", "gone", true),
        ("a|mine|c|", "a|theirs|c|", "a|theirs|c|more|", false),
        ("a|mine|c|", "a|theirs|c|", "A|theirs|C|", false),
        ("a|mine|c|", "a|theirs|c|later|", "a|theirs|c|LATER|", false),
        ("a|mine||c|", "a|theirs|c|", "a|theirs|c||", false),
        ("gone", "a|theirs|c|", "a|theirs|c|more|", false),
    ] {
        let files = ["a|b|c|", lost, before, after].map(file);
        let [base, lost, before, after] = files.each_ref().map(Option::as_ref);
        assert_eq!(settles(base, lost, before, after), expected, "{files:?}");
    }
}

#[test]
fn appends_need_no_final_newline() {
    check("a", "a|t", "a|o", Some("a|t|o"));
    check("a", "a|t|", "a|o|", Some("a|t|o|"));
    check("a", "at|", "ao|", Some("at|o|"));
    check("a", "ax|", "ax|", Some("ax|x|"));
    check("a", "a|t|", "ao|", Some("a|t|o|"));
    check("a|b", "A|b", "a|bo|", Some("A|bo|"));
    check("a\r|b", "a\r|b\r|t", "a\r|b\r|o\r|", Some("a\r|b\r|t\r|o\r|"));
}

#[test]
fn an_append_never_conflicts_with_an_edit_of_the_last_line() {
    check("a|b|", "a|B|", "a|b|o|", Some("a|B|o|"));
    check("a|b", "a|B", "a|b|o", Some("a|B|o"));
    check("a|b", "a|B", "a|bo|", Some("a|B|o|"));
    check("a|b", "a|bt|", "a|B", Some("a|B|t|"));
    check("a|b", "a", "a|b|o|", Some("a|o|"));
}

#[test]
fn two_changes_of_one_line_conflict_even_when_identical() {
    check("n=1|", "n=2|", "n=2|", None);
    check("n=1", "n=10", "n=10", None);
    check("a|b|", "a|", "a|B|", None);
    check("a|b|c|", "B|c|", "a|c|", None);
    check("a|b|c|", "a|c|", "a|c|", Some("a|c|"));
}

#[test]
fn identical_lines_do_not_confuse_it() {
    check("x|x|x|", "y|x|x|", "x|y|x|", Some("y|y|x|"));
    check("x|x|x|", "x|x|x|x|", "x|x|x|x|", Some("x|x|x|x|x|"));
    check("a|x|", "A|x|x|", "a|y|", Some("A|y|x|"));
    check("x|x|x|", "x|y|x|", "x|y|x|", None);
    // They may have meant different lines, and then one deletion would be lost.
    check("x|x|x|", "x|x|", "x|x|", None);

    let many = |count| "x|".repeat(count);
    let (theirs, ours) = (format!("t|{}", many(99_999)), format!("{}o|x|", many(99_998)));
    check(&many(100_000), &theirs, &ours, Some(&format!("t|{}o|x|", many(99_997))));
}

fn version(number: u64, content: Option<&str>) -> Version {
    Version {
        number,
        store: "team".into(),
        path: "notes.md".into(),
        file: content.map(File::new),
        kind: Kind::Write,
        base: None,
        previous: None,
        source: None,
        author: Author { person: "ada".into(), session: None, step: None, at: 0 },
        closed: None,
    }
}

#[test]
fn the_writer_is_told_what_the_other_side_wrote_and_what_to_do() {
    let (base, head) = (File::new("a\nb\nc\n"), version(7, Some("A\nb\nC\n")));
    let Decision::Conflict { told, .. } =
        decide(Some(&base), Some(&File::new("a\nb\nmine\n")), Some(&head))
    else {
        panic!("no conflict")
    };
    assert_eq!(
        told,
        "was NOT changed: someone has changed the same lines since you read it (version 7, by \
         ada). Your version is kept as a conflict. Read it again, and make your change to the new \
         text. They wrote:\n@ line 3\n-c\n+C"
    );

    let script = File { executable: true, ..base.clone() };
    let Decision::Merge { file, told } = decide(Some(&base), Some(&script), Some(&head)) else {
        panic!("no merge")
    };
    assert_eq!(file, File { executable: true, ..File::new("A\nb\nC\n") });
    assert!(told.contains("+A") && told.contains("+C"), "{told}");
}

#[test]
fn a_deletion_conflicts_with_an_edit_but_not_with_a_deletion() {
    let (base, edit) = (File::new("a\n"), File::new("a\nb\n"));
    let (same, edited, gone) = (version(1, Some("a\n")), version(2, Some("b\n")), version(2, None));
    assert_eq!(decide(Some(&base), None, Some(&same)), Decision::Write);
    assert_eq!(decide(Some(&base), None, Some(&gone)), Decision::Unchanged);
    assert_eq!(decide(None, Some(&edit), Some(&gone)), Decision::Write);
    assert!(matches!(decide(Some(&base), None, Some(&edited)), Decision::Conflict { .. }));
    assert!(matches!(decide(Some(&base), Some(&edit), Some(&gone)), Decision::Conflict { .. }));
}

#[test]
fn blame_follows_lines_and_skips_what_nobody_saw() {
    let mut blame = Blame::default();
    blame.advance(&version(1, Some("a\nb\nc")));
    blame.advance(&Version { kind: Kind::Conflict, ..version(2, Some("z\n")) });
    blame.advance(&version(3, Some("b\nc\nd\n")));
    blame.advance(&version(4, Some("B\nc\nd\n")));
    assert_eq!(blame.lines().collect::<Vec<_>>(), [(4, &b"B"[..]), (1, b"c"), (3, b"d")]);
}

#[test]
fn odd_names_and_binary_files_are_refused() {
    let long = "n".repeat(MAX_NAME_BYTES + 1);
    for path in ["", "/a", "a/", "a//b", "../a", "a/./b", "a\nb", "a\0", "x/.git/config", &long] {
        assert!(check_path(path.as_bytes()).is_err(), "{path:?}");
    }
    assert!(check_path(b"caf\xe9").is_err());
    assert!(check_path("a b/-é.md".as_bytes()).is_ok());
    assert_eq!(check_content(b"\x7fELF\0"), Err(Refusal::Binary));
    assert_eq!(check_content(b"caf\xe9").and(check_content(b"\xff\xfea\0")), Ok(()));
    assert!(matches!(check_content(&vec![b'a'; MAX_FILE_BYTES + 1]), Err(Refusal::TooLarge(_))));
}

/// What a side does at one line: how many lines it inserts before it, and then whether it keeps
/// (0), replaces (1) or deletes (2) it.
fn edits() -> impl Strategy<Value = (usize, u8)> {
    (prop_oneof![4 => Just(0), 1 => 1..3usize], prop_oneof![4 => Just(0), 1 => 1..3u8])
}

fn edited(name: &str, edits: impl Iterator<Item = (usize, u8)>, appended: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, (inserted, fate)) in edits.enumerate() {
        lines.extend((0..inserted).map(|n| format!("{name} inserts {index}.{n}\n")));
        match fate {
            0 => lines.push(format!("base {index}\n")),
            1 => lines.push(format!("{name} replaces {index}\n")),
            _ => {}
        }
    }
    lines.extend((0..appended).map(|n| format!("{name} appends {n}\n")));
    lines
}

fn merged(base: &[String], theirs: &[String], ours: &[String]) -> Option<Vec<String>> {
    let bytes = |lines: &[String]| lines.concat().into_bytes();
    let text = String::from_utf8(merge(&bytes(base), &bytes(theirs), &bytes(ours)).ok()?).unwrap();
    Some(text.split_inclusive('\n').map(str::to_owned).collect())
}

fn repetitive() -> impl Strategy<Value = Vec<String>> {
    vec((0..3u8).prop_map(|n| format!("{n}\n")), 0..10)
}

proptest! {
    #![proptest_config(Config {
        cases: 1000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn only_changes_to_one_line_conflict_and_each_side_keeps_its_order(
        plan in vec((edits(), edits()), 0..10), appended in (0..3usize, 0..3usize),
    ) {
        let base = edited("", plan.iter().map(|_| (0, 0)), 0);
        let theirs = edited("t", plan.iter().map(|line| line.0), appended.0);
        let ours = edited("o", plan.iter().map(|line| line.1), appended.1);
        let fates = || plan.iter().map(|(theirs, ours)| (theirs.1, ours.1));
        let Some(merged) = merged(&base, &theirs, &ours) else {
            prop_assert!(fates().any(|(theirs, ours)| theirs != 0 && ours != 0));
            return Ok(());
        };
        prop_assert!(!fates().any(|fates| matches!(fates, (1, 1) | (1, 2) | (2, 1))));
        for (side, other) in [(&theirs, &ours), (&ours, &theirs)] {
            let survives = |line: &&String| !base.contains(line) || other.contains(line);
            let found = merged.iter().filter(|line| side.contains(line));
            prop_assert!(found.eq(side.iter().filter(survives)));
        }
        prop_assert!(merged.iter().all(|line| theirs.contains(line) || ours.contains(line)));
    }

    #[test]
    fn an_append_survives_any_other_change(
        base in repetitive(), other in repetitive(), tail in repetitive(),
    ) {
        let appended = [base.clone(), tail.clone()].concat();
        prop_assert_eq!(merged(&base, &other, &appended), Some([other.clone(), tail].concat()));
        let length = merged(&base, &appended, &other).map(|lines| lines.len());
        prop_assert_eq!(length, Some(other.len() + appended.len() - base.len()));
    }

    #[test]
    fn replacements_among_identical_lines_stay_in_place(owners in vec(0..4u8, 1..30)) {
        let by = |sides: &[u8]| -> Vec<String> {
            let line = |owner| if sides.contains(owner) { "done\n" } else { "todo\n" };
            owners.iter().map(line).map(str::to_owned).collect()
        };
        prop_assert_eq!(merged(&by(&[]), &by(&[0]), &by(&[1])), Some(by(&[0, 1])));
        if owners.contains(&0) {
            prop_assert_eq!(merged(&by(&[]), &by(&[0, 1]), &by(&[0, 2])), None);
        }
    }

    #[test]
    fn any_bytes_merge_or_conflict_alike_from_both_sides(
        texts in [(); 3].map(|()| vec(prop::sample::select(&b"ab\n\n\r\xe9"[..]), 0..12)),
    ) {
        let [base, one, other] = &texts;
        let merged = merge(base, one, other);
        prop_assert_eq!(merged.is_ok(), merge(base, other, one).is_ok());
        let is_known = |byte: &u8| b"\r\n".contains(byte) || texts.concat().contains(byte);
        prop_assert!(merged.unwrap_or_default().iter().all(is_known));
    }
}
