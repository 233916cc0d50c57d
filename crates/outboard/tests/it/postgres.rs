//! The real binary on a shared PostgreSQL database.

use outboard_testkit::postgres::{PASSWORD, Postgres};
use outboard_testkit::provider::{Answer, Api, Provider};

use crate::memory_commands::put;
use crate::memory_sessions::{cat, write};
use crate::providers::using;
use crate::support::*;

const URL: &str = "OUTBOARD_DATABASE_URL";

fn person(name: &str, url: &str) -> World {
    World::new().file("a.txt", "old\n").env(URL, url).env("OUTBOARD_USER", name)
}

#[test]
fn a_session_goes_on_when_the_server_restarts() {
    let server = Postgres::start();
    let world = person("ada", &server.url(&server.database()));
    let calls = [bash("env"), bash("echo 1 >> a.txt; sleep 1"), bash("echo 2 >> a.txt")];
    let mut running = world.start_playing(&[], &calls);
    running.expect("tool_result");
    server.restart();
    let run = running.finish().ok();
    assert!(!run.out().contains(PASSWORD));
    world.run(&["apply", &run.id()]).ok();
    assert_eq!(world.read("a.txt"), "old\n1\n2\n");
    assert!(!world.state().join("store").exists());
}

#[test]
fn two_people_lose_no_line_of_memory_when_the_server_crashes_under_them() {
    let server = Postgres::start();
    let url = server.url(&server.database());
    let people = ["ada", "bob"].map(|name| (name, person(name, &url)));
    let mut sessions = people.each_ref().map(|(name, world)| {
        let add = |n| bash(&format!("echo {name}-{n}. | tee -a /mnt/memory/{{team,user}}/n.md"));
        world.start_playing(&[], &(0..60).map(add).collect::<Vec<_>>())
    });
    sessions.iter_mut().for_each(|running| _ = running.expect("tool_result"));
    server.crash();
    server.start_again();
    sessions.into_iter().for_each(|running| _ = running.finish().ok().lacks("NOT changed"));

    for (name, world) in &people {
        let lines: Vec<String> = (0..60).map(|n| format!("{name}-{n}.")).collect();
        let [team, own] = ["team/n.md", "user/n.md"].map(|path| cat(world, path));
        assert_eq!(team.lines().filter(|line| line.starts_with(name)).collect::<Vec<_>>(), lines);
        assert_eq!(own.lines().collect::<Vec<_>>(), lines);
        world.run(&["memory", "blame", "team/n.md"]).ok().prints("ada").prints("bob");
    }
}

#[test]
fn retention_and_gc_spare_other_peoples_sessions() {
    let server = Postgres::shared();
    let url = server.url(&server.database());
    let (ada, bob) = (person("ada", &url), person("bob", &url));
    let [hers, his] =
        [&ada, &bob].map(|world| world.play(&[bash("echo $RANDOM > a.txt")]).ok().id());
    let ada = ada.config("retention: 1s\n");
    let expired = eventually("her session to expire", || {
        let expired = ada.run(&["gc", "--json"]).ok().last("gc")["expired"].clone();
        (expired != json!([])).then_some(expired)
    });
    assert_eq!(expired, json!([hers]));
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(ada.run(&["gc", "--json"]).ok().last("gc")["expired"], json!([]));
    assert!(ada.run(&["diff", &his]).ok().out().contains("-old"));
}

#[test]
fn migrate_copies_a_home_and_leaves_it_usable() {
    let server = Postgres::shared();
    let world = World::new().file("a.txt", "old\n");
    let id = world.play(&[bash("echo new > a.txt")]).ok().id();
    let patch = world.run(&["diff", &id]).ok().out();
    put(&world, "user/mine.md", "tabs\n").ok();
    assert!(world.run(&["migrate"]).to_string().contains(URL));
    world.shell(&format!("{URL}=db.example $OUTBOARD migrate")).exits(2).says("must look like");

    let world = world.env(URL, &server.url(&server.database()));
    assert_eq!(world.run(&["migrate", "--json"]).ok().last("migrated")["sessions"], 1);
    assert!(world.run(&["migrate"]).ok().out().contains("Already there: 1 session."));
    assert_eq!(world.run(&["diff", &id]).ok().out(), patch);
    assert_eq!(cat(&world, "user/mine.md"), "tabs\n");
    world.run(&["audit", "verify"]).ok();
    world.run(&["rm", &id]).ok();
    assert_eq!(world.env(URL, "").run(&["diff", &id]).ok().out(), patch);
}

#[test]
fn a_migrated_session_takes_no_other_file_for_a_version_that_was_renumbered() {
    let server = Postgres::shared();
    let url = server.url(&server.database());
    put(&person("bob", &url), "user/diary.md", "bob-only\n").ok();
    let (tool, input) = write("/mnt/memory/project/MEMORY.md", "new\n");
    let provider =
        Provider::queue([Answer::text("Hi."), Answer::call(tool, input), Answer::text("Bye.")]);
    let world = using(&provider, Api::Messages, World::new());
    put(&world, "project/MEMORY.md", "old\n").ok();
    let id = world.run(&["run", "--json", "Go."]).ok().id();

    let world = world.env(URL, &url);
    world.run(&["migrate"]).ok().prints("new numbers");
    world.run(&["resume", &id, "Go on."]).ok();
    assert_eq!(cat(&world, "project/MEMORY.md"), "new\n");
    assert!(!provider.requests()[1].mentions("bob-only"));
}
