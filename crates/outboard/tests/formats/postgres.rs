//! The samples on PostgreSQL and S3.

use std::fs;

use outboard_testkit::s3::S3;

use crate::sample::{Sample, each_release};
use crate::support::*;
use crate::{opens_whole, restored};

/// As in `record.sh`.
const BUCKET: &str = "sample";

/// On a new database, and with the bucket as the release left it, if it had one.
fn world_of(sample: &Sample) -> World {
    let (world, objects) = (sample.world().on_postgres(), sample.path("objects"));
    if !objects.exists() {
        return world;
    }
    let keys = world.shell(&format!("find {} -type f -printf '%P\\n'", objects.display())).ok();
    assert!(keys.out().contains(".pack"));
    for key in keys.out().lines() {
        S3::shared().write(BUCKET, key, &fs::read(objects.join(key)).unwrap());
    }
    S3::shared().env(BUCKET).iter().fold(world, |world, (name, value)| world.env(name, value))
}

/// Gives what each of eight processes listed, which met the database at one moment.
fn start_together(world: &World) -> Vec<Value> {
    let running = Vec::from_iter((0..8).map(|_| world.spawn(&["sessions", "--json"])));
    let mut lists = Vec::from_iter(running.into_iter().map(|it| it.finish().ok().json()));
    lists.dedup();
    assert_eq!(lists.len(), 1);
    let versions =
        r#"psql "$OUTBOARD_DATABASE_URL" -Atc 'SELECT count(*) FROM outboard.schema_version'"#;
    assert_eq!(world.shell(versions).ok().out(), "1\n");
    lists.remove(0)
}

#[test]
fn processes_start_together_on_an_empty_database() {
    start_together(&World::new().on_postgres());
}

#[test]
fn a_backup_restores_and_is_migrated_by_processes_that_start_together() {
    each_release("postgres", |sample| {
        let world = restored(sample, world_of(sample));
        let listed = Value::from(start_together(&world)).to_string();
        assert!(listed.contains(&sample["edits"]), "{listed}");
        opens_whole(sample, world);
    });
}

#[test]
fn a_bucket_is_read_where_it_lies() {
    let mut buckets = 0;
    each_release("postgres", |sample| {
        if !sample.path("objects").exists() {
            return;
        }
        let (world, dump) = (world_of(sample), sample.path("backup/postgres.dump"));
        let load = r#"pg_restore --no-owner --no-acl --dbname "$OUTBOARD_DATABASE_URL""#;
        world.shell(&format!("{load} {}", dump.display())).ok();
        // A database from a dump is a copy, which takes the packs from the original's folder.
        sample.run(&world, &["migrate", "--blobs"]).ok();
        let check = "cat many/* large | sha256sum --check sum";
        sample.run(&world, &["shell", &sample["packed"], "--", "sh", "-c", check]).ok();
        buckets += 1;
    });
    assert!(buckets > 0);
}

#[test]
fn a_home_moves_there() {
    each_release("sqlite", |sample| {
        let world = sample.world().on_postgres();
        sample.run(&world, &["migrate"]).ok();
        opens_whole(sample, world);
    });
}
