//! Links, anchors, and the tests that the manual names.

use std::fs;

use crate::assert_none;
use crate::page::Page;

fn broken_links(page: &Page) -> Vec<String> {
    let is_broken = |target: &str| {
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let path = page.resolve(file);
        let anchors = || Page::parse(file, &fs::read_to_string(&path).unwrap()).anchors();
        !path.exists() || (!anchor.is_empty() && !anchors().iter().any(|it| it == anchor))
    };
    let inner = page.links().map(|(_, target)| target).filter(|target| !target.contains("://"));
    inner.filter(|it| is_broken(it)).map(|it| format!("{}: {it} is not there", page.name)).collect()
}

/// The file of each test that a link names, and the text that declares it there: a name in snake
/// case for Rust, or a title for the browser.
fn named_tests(page: &Page) -> impl Iterator<Item = (&str, String)> {
    let is_name = |text: &str| text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    page.links().filter_map(move |(text, file)| match text.trim_matches('`') {
        name if file.ends_with(".rs") && is_name(name) => Some((file, format!("fn {name}("))),
        title if file.ends_with(".spec.ts") => Some((file, format!("test({title:?}"))),
        _ => None,
    })
}

fn missing_tests(page: &Page) -> Vec<String> {
    let missing = named_tests(page).filter(|(file, declaration)| {
        !fs::read_to_string(page.resolve(file)).is_ok_and(|it| it.contains(declaration))
    });
    missing.map(|(file, it)| format!("{}: {file} has no {it}", page.name)).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    assert_none(Page::all().iter().flat_map(broken_links));
    let wrong = Page::parse("docs/x.md", "[a](api.md#a-turn) [b](api.md#no-turn) [c](none.md)");
    assert_eq!(broken_links(&wrong).len(), 2);
}

#[test]
fn the_readme_links_every_page() {
    let readme = Page::read("README.md");
    let is_linked = |page: &Page| readme.links().any(|(_, target)| target == page.name);
    assert_none(Page::all().into_iter().skip(1).filter(|it| !is_linked(it)).map(|it| it.name));
}

#[test]
fn every_guarantee_names_a_test_and_every_named_test_exists() {
    assert_none(Page::all().iter().flat_map(missing_tests));
    let wrong =
        "[`no_such_test`](../crates/core/src/tests.rs) [no such](../console/e2e/text.spec.ts)";
    assert_eq!(missing_tests(&Page::parse("docs/x.md", wrong)).len(), 2);

    let page = Page::read("docs/guarantees.md");
    let rows = page.prose.lines().filter(|line| line.starts_with("| **"));
    let tests = Vec::from_iter(rows.map(|row| (row, named_tests(&Page::parse("", row)).count())));
    assert!(!tests.is_empty());
    assert_none(tests.into_iter().filter(|(_, count)| *count == 0).map(|(row, _)| row.to_owned()));
}
