//! The real binary on PostgreSQL, with its blobs in a real S3 server.

use outboard_testkit::s3::{S3, SECRET};

use crate::support::*;

const LARGE: &str = "head -c 3000000 /dev/urandom > big; sha256sum big > sum";

fn with_bucket(world: World, bucket: &str) -> World {
    let world = world.env("OUTBOARD_BLOBS_CACHE_MB", "0");
    S3::shared().env(bucket).iter().fold(world, |world, (name, value)| world.env(name, value))
}

fn packs(bucket: &str) -> usize {
    S3::shared().keys(bucket).iter().filter(|key| key.ends_with(".pack")).count()
}

fn assert_whole(world: &World, id: &str) {
    world.run(&["shell", id, "--", "sha256sum", "--check", "sum"]).ok().prints("big: OK");
}

#[test]
fn a_session_on_postgres_and_s3_is_exported_redacted_backed_up_and_collected() {
    let bucket = S3::shared().bucket();
    let world = with_bucket(World::new().on_postgres(), &bucket);
    let run = world.play(&[bash("env"), bash(LARGE), bash("echo tok$((6 * 7))-hidden-word")]).ok();
    let id = run.id();
    assert!(!run.out().contains(SECRET) && packs(&bucket) == 1);
    let [export, backup] = ["export", "backup"].map(|name| world.path(name).display().to_string());
    world.run(&["export", &id, "--output", &export]).ok();
    assert!(std::fs::metadata(&export).unwrap().len() > 3_000_000);
    world.run_with_input(&["audit", "redact", &id], "tok42-hidden-word").ok();
    world.run(&["backup", &backup]).ok();
    world.shell("OUTBOARD_BLOBS_URL= $OUTBOARD sessions").exits(1).says(&format!("s3://{bucket}"));
    world.run(&["rm", &id]).ok();
    world.run(&["gc"]).ok();
    assert_eq!(packs(&bucket), 0);

    let new = with_bucket(World::new().on_postgres(), &bucket);
    new.run(&["restore", &backup]).ok();
    new.run(&["show", &id]).ok().lacks("tok42");
    new.run(&["audit", "verify"]).ok();
    assert_whole(&new, &id);
}

#[test]
fn blobs_move_from_sqlite_and_from_postgres_into_s3() {
    let bucket = S3::shared().bucket();
    let world = World::new().env("OUTBOARD_DATABASE_URL", "");
    let id = world.play(&[bash(LARGE)]).ok().id();
    world.run(&["migrate", "--blobs"]).exits(2).says("OUTBOARD_BLOBS_URL");
    let world = with_bucket(world, &bucket);
    world.run(&["sessions"]).exits(2).says("needs PostgreSQL");
    let world = world.on_postgres();
    world.run(&["migrate"]).ok();
    assert_eq!(packs(&bucket), 1);
    assert_whole(&world, &id);

    let world = World::new().on_postgres();
    let id = world.play(&[bash(LARGE)]).ok().id();
    let world = with_bucket(world, &bucket);
    assert_ne!(world.run(&["migrate", "--blobs", "--json"]).ok().last("blobs_moved")["blobs"], 0);
    world.run(&["migrate", "--blobs"]).ok().prints("0 blobs");
    assert_eq!(packs(&bucket), 2);
    assert_whole(&world, &id);
}
