//! `cargo xtask TASK`: what takes too long, or needs too much, for `cargo test`.

mod cgroup_v2;
mod e2b;
mod fuzz;
mod package;
mod shell;
mod soak;

use std::process::ExitCode;

use anyhow::Result;
use shell::{cargo, release_test, run};

/// A name, what it does, and the task, which gets the remaining arguments.
type Task = (&'static str, &'static str, fn(&[String]) -> Result<()>);

const TASKS: &[Task] = &[
    ("package", "[--binary FILE] [--out DIR] builds and tries the release", package::task),
    ("deploy", "[DIR] tries the image, Compose, systemd and Helm on a release", package::deploy),
    ("bench", "[NAME…] measures the release build beside its peers", bench),
    ("cluster", "[BINARY] three nodes and 200 sessions, under every kind of fault", cluster),
    ("kills", "[COUNT] kills Outboard and its sandbox at random, 500 times by default", kills),
    (
        "memory-load",
        "[sqlite|postgres|directory] [BINARY] 50 sessions make 10,000 writes",
        memory_load,
    ),
    (
        "real-projects",
        "mends a Python, a Node and a Rust package from the registries",
        real_projects,
    ),
    ("e2b", "[python|javascript] [WORD] runs E2B's own sandbox tests, and counts", e2b::task),
    ("cgroup-v2", "tests the limits on cgroup v2, in a QEMU guest", cgroup_v2::task),
    ("soak", "[MINUTES [BINARY]] an hour of sessions and faults on a server, as root", soak::task),
    ("fuzz", "[TARGET…] [SECONDS] fuzzes the parsers, each for a minute by default", fuzz::task),
    ("simulate", "[RUNS] runs the simulator, 100,000 times by default", simulate),
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let Some((_, _, task)) =
        TASKS.iter().find(|(name, ..)| arguments.first().is_some_and(|first| first == name))
    else {
        eprintln!("usage: cargo xtask TASK");
        TASKS.iter().for_each(|(name, about, _)| eprintln!("  {name:<12} {about}"));
        return ExitCode::from(2);
    };
    match task(&arguments[1..]) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn bench(names: &[String]) -> Result<()> {
    run(std::process::Command::new(shell::checkout().join(".ci/bench")).args(names))
}

fn cluster(arguments: &[String]) -> Result<()> {
    let mut test = release_test("cluster", arguments.first())?;
    test.envs([("OUTBOARD_CLUSTER_SESSIONS", "200"), ("OUTBOARD_CLUSTER_LEASE", "10")]);
    run(test.args(["proof::", "--", "--nocapture"]))
}

fn kills(arguments: &[String]) -> Result<()> {
    let mut test =
        cargo(&["test", "-p", "outboard", "--test", "it", "random_kills", "--", "--nocapture"]);
    run(test.env("OUTBOARD_KILLS", arguments.first().map_or("500", String::as_str)))
}

fn memory_load(arguments: &[String]) -> Result<()> {
    let home =
        arguments.first().filter(|it| ["sqlite", "postgres", "directory"].contains(&it.as_str()));
    let mut test = release_test("it", arguments.get(usize::from(home.is_some())))?;
    let only = format!("memory_load::on_{}", home.map_or("", String::as_str));
    test.args([&only, "--", "--nocapture", "--test-threads", "1"]);
    run(test.env("OUTBOARD_FULL_LOAD", "1"))
}

fn real_projects(_: &[String]) -> Result<()> {
    run(&mut cargo(&[
        "test",
        "-p",
        "outboard",
        "--features",
        "real-projects",
        "--test",
        "real_projects",
    ]))
}

fn simulate(arguments: &[String]) -> Result<()> {
    let runs: u64 = arguments.first().map_or(Ok(100_000), |runs| runs.parse())?;
    let mut test = cargo(&["test", "--release", "-p", "outboard-runtime", "--test", "simulator"]);
    run(test.args(["--", "--nocapture"]).env("OUTBOARD_SIM_SEEDS", format!("0..{runs}")))
}
