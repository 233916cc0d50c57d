//! The table of crates in `architecture.md`, against their manifests.

use std::fs;

use crate::assert_none;
use crate::page::{Page, checkout};

/// Those of ours that are built into it. Tests may use any.
fn dependencies(manifest: &str) -> Vec<&str> {
    let sections = manifest.split("\n[").filter(|it| !it.starts_with("dev-dependencies]"));
    let ours = sections.flat_map(str::lines).filter_map(|line| line.strip_prefix("outboard-"));
    ours.filter_map(|line| line.split(['.', ' ']).next()).collect()
}

#[test]
fn every_crate_is_listed_above_all_that_it_depends_on() {
    let page = Page::read("docs/architecture.md");
    let section = page.prose.split("\n## ").find(|it| it.starts_with("Crates\n")).unwrap();
    let order = section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let order = Vec::from_iter(order);

    let dirs = fs::read_dir(checkout().join("crates")).unwrap().flatten();
    let mut present = Vec::from_iter(dirs.map(|dir| dir.file_name().into_string().unwrap()));
    present.retain(|name| name != "testkit");
    present.sort();
    let mut listed = order.clone();
    listed.sort_unstable();
    assert_eq!(present, listed);

    let (mut edges, mut upward) = (0, Vec::new());
    for (place, name) in order.iter().enumerate() {
        let manifest = fs::read_to_string(checkout().join(format!("crates/{name}/Cargo.toml")));
        for other in dependencies(&manifest.unwrap()) {
            edges += 1;
            if !order[place + 1..].contains(&other) {
                upward.push(format!("{name} depends on {other}, which is not below it"));
            }
        }
    }
    assert!(edges >= order.len(), "the manifests were not understood");
    assert_none(upward);
}

#[test]
fn the_loop_and_the_guest_depend_on_no_more_of_ours_than_they_may() {
    let allowed: [(&str, &[&str]); 4] = [
        ("core", &["policy", "wire"]),
        ("policy", &[]),
        ("wire", &[]),
        ("guest", &["files", "plan", "wire"]),
    ];
    for (name, allowed) in allowed {
        let manifest = fs::read_to_string(checkout().join(format!("crates/{name}/Cargo.toml")));
        let manifest = manifest.unwrap();
        assert_eq!(dependencies(&manifest), allowed, "of {name}");
        assert!(!manifest.contains("tokio"), "{name} may not be asynchronous");
    }
}
