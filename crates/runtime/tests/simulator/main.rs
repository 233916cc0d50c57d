//! The real loop and driver under seeded faults: crashes, sandbox deaths, provider faults,
//! interrupts and second owners.
//!
//! `OUTBOARD_SIM_SEEDS=FIRST..END` chooses the runs; `cargo xtask simulate` does 100,000.

mod model;
mod run;
mod sandbox;
mod scripts;
mod store;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;

use world::{Bug, Crashes, World};

fn simulate(seed: u64, crashes: Crashes, bug: Option<Bug>) -> (World, Vec<String>) {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let world = World::new(seed, crashes, bug);
        let broken = run::simulate(&world).await;
        (world, broken)
    })
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("OUTBOARD_SIM_SEEDS") else { return 0..400 };
    let (first, end) = range.split_once("..").expect("OUTBOARD_SIM_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_invariants_hold_under_random_faults() {
    let mut seen: BTreeMap<&str, u64> = BTreeMap::new();
    for seed in seeds() {
        let (world, broken) = simulate(seed, Crashes::AtRandom, None);
        assert!(broken.is_empty(), "seed {seed}: {broken:#?}");
        world.facts().seen.iter().for_each(|(what, count)| *seen.entry(what).or_default() += count);
    }
    println!("{} runs saw {seen:#?}", seeds().count());
    let hard_cases = [
        "fenced owner",
        "unknown outcome",
        "unknown outcome in a script",
        "compaction",
        "withheld result",
        "sub-agent approval",
        "freeze",
        "lost memory lock",
        "memory file in use",
    ];
    for case in hard_cases.iter().filter(|_| seeds().count() >= 400) {
        assert!(seen.contains_key(case), "no run had: {case}");
    }
}

#[test]
fn the_invariants_hold_after_a_crash_at_each_commit_boundary() {
    for seed in 0..6 {
        let boundaries = simulate(seed, Crashes::AtBoundary(u64::MAX), None).0.facts().boundaries;
        assert!(boundaries >= 6);
        for boundary in 0..boundaries {
            let (_, broken) = simulate(seed, Crashes::AtBoundary(boundary), None);
            assert!(broken.is_empty(), "seed {seed}, boundary {boundary}: {broken:#?}");
        }
    }
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..10 {
        let log = || simulate(seed, Crashes::AtRandom, None).0.facts().acknowledged.clone();
        assert_eq!(log(), log());
    }
}

#[test]
fn each_planted_bug_is_caught_by_its_invariant() {
    let bugs = [
        (Bug::AcknowledgesEarly, "an acknowledged event was lost"),
        (Bug::DialsEarly, "an effect was repeated"),
        (Bug::GarblesText, "a request was invalid"),
        (Bug::KeepsDirtyFiles, "the files hold"),
    ];
    for (bug, invariant) in bugs {
        let mut broken = (0..400).flat_map(|seed| simulate(seed, Crashes::AtRandom, Some(bug)).1);
        assert!(broken.any(|problem| problem.starts_with(invariant)), "{bug:?} went unnoticed");
    }
}
