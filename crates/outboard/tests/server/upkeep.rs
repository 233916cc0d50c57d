//! A server's store under `gc`, `migrate` and an upgrade.

use outboard_testkit::postgres::BACK_TO_SCHEMA_2;

use crate::support::*;

#[test]
fn a_home_from_before_the_server_is_served_and_keeps_its_sessions() {
    let world = World::new().file("a.txt", "old\n");
    let id = world.play(&[bash("echo new > a.txt")]).ok().id();
    let (drop, own) = (
        "DROP TABLE records; DROP TABLE record_contents; DROP INDEX sessions_waiting",
        world.state().join("store/outboard.db"),
    );
    if own.exists() {
        let database = rusqlite::Connection::open(own).unwrap();
        database
            .execute_batch(&format!("DROP TABLE milestones; {drop}; PRAGMA user_version = 1"))
            .unwrap();
    } else {
        let sql = format!("{BACK_TO_SCHEMA_2}; {drop}; UPDATE schema_version SET version = 1");
        world.shell(&format!("psql \"$OUTBOARD_DATABASE_URL\" -c '{sql}'")).ok();
    }
    let server = Server::start(world, &[]);
    server.user("ada", "member").upload("/v1/files", &[("file", Some("f"), b"text")]).ok();
    server.world.run(&["diff", &id]).ok().prints("+new");
    server.world.run(&["audit", "verify"]).ok();
}

#[test]
fn upkeep_reclaims_and_spares_for_each_organisation() {
    let world = World::new();
    let make = bash(
        "git init -q; echo kept > .gitignore; echo ignored-text > kept; head -c 3000000 /dev/urandom > big",
    );
    let model = world.script_of(
        json!([turn(&[make]), { "text": "1" }, turn(&[bash("cat kept")]), { "text": "2" }]),
    );
    let mut server = Server::start(world, &["--model", &model, "--linger", "0"]);
    let acme = server.organization("acme");
    let ([kept, deleted], local) = ([(); 2].map(|()| acme.session()), server.admin.session());
    for session in [&kept, &deleted] {
        acme.turn(session, "Go.");
    }
    let parked = server.world.state().join("snapshots").join(&local["sesn_".len()..]);
    server.world.write(&parked, "a script's snapshot");
    acme.delete(&format!("/v1/sessions/{deleted}")).ok();
    assert!(parked.exists());

    server.stop();
    let blobs = |world: &World| {
        let sql = "SELECT count(*) FROM blobs";
        match world.state().join("store/outboard.db") {
            own if own.exists() => rusqlite::Connection::open(own)
                .unwrap()
                .query_one(sql, [], |row| row.get::<_, i64>(0))
                .unwrap(),
            _ => {
                let count = format!(
                    "psql \"$OUTBOARD_DATABASE_URL\" -qAtc 'SET search_path = outboard; {sql}'"
                );
                world.shell(&count).ok().out().trim().parse().unwrap()
            }
        }
    };
    let before = blobs(&server.world);
    server.world.run(&["gc"]).ok();
    assert!(blobs(&server.world) < before);
    server.start_again();
    let events = Value::from(acme.turn(&kept, "Again.")).to_string();
    assert!(events.contains("ignored-text"), "{events}");
}

#[cfg(feature = "postgres-tests")]
fn migrate(world: &World, url: &str) -> Ran {
    world.shell(&format!("OUTBOARD_DATABASE_URL={url} $OUTBOARD migrate"))
}

#[cfg(feature = "postgres-tests")]
#[test]
fn a_whole_server_moves_from_sqlite_to_postgresql() {
    let world = World::new().env("OUTBOARD_DATABASE_URL", "");
    let write = bash("head -c 3000000 /dev/urandom > big; sha256sum big > sum");
    let check = bash("sha256sum -c sum");
    let model =
        world.script_of(json!([turn(&[write]), { "text": "1" }, turn(&[check]), { "text": "2" }]));
    let mut old = Server::start(world, &["--model", &model]);
    let people = [old.user("ada", "member"), old.organization("acme")].map(|client| {
        let session = client.session();
        client.turn(&session, "Go.");
        // More than are copied at once.
        let upload = |n| client.upload("/v1/files", &[("file", Some("f"), &[0, n, 255])]).id();
        let files = Vec::from_iter((0..9).map(upload));
        let store = client.post("/v1/memory_stores", json!({ "name": "notes" })).id();
        let memories = format!("/v1/memory_stores/{store}/memories");
        let note = client.post(&memories, json!({ "path": "/a.md", "content": "kept" })).id();
        let targets = [format!("{memories}/{note}"), format!("/v1/sessions/{session}/events")];
        let answers = targets.map(|target| (client.get(&target).ok(), target));
        (client.key.clone(), session, files, answers)
    });
    old.stop();

    let database = outboard_testkit::postgres::Postgres::shared();
    let url = database.url(&database.database());
    migrate(&old.world, &url).ok().prints("2 sessions").prints("the whole server");
    migrate(&old.world, &url).exits(2).says("nothing was copied");
    let key = old.world.read(old.world.state().join("server.key"));
    let world = World::new().env("OUTBOARD_DATABASE_URL", &url).env("OUTBOARD_SECRET_KEY", &key);
    let new = Server::start(world, &["--model", &model]);
    for (key, session, files, answers) in people {
        let client = new.admin.with_key(&key);
        for (answer, target) in answers {
            assert_eq!(client.get(&target).ok(), answer);
        }
        for (n, file) in (0..).zip(files) {
            assert_eq!(client.get(&format!("/v1/files/{file}/content")).body, [0, n, 255]);
        }
        assert!(Value::from(client.turn(&session, "Check.")).to_string().contains("big: OK"));
    }
    new.world.run(&["audit", "verify"]).ok();
}

#[cfg(feature = "postgres-tests")]
#[test]
fn migrate_mixes_no_server_into_a_database_that_is_in_use() {
    let world = World::new().env("OUTBOARD_DATABASE_URL", "");
    let model = world.script(&[]);
    let server = Server::start(world, &["--model", &model]);
    let ada = server.user("ada", "member");
    let database = outboard_testkit::postgres::Postgres::shared();
    let url = database.url(&database.database());
    World::new().env("OUTBOARD_DATABASE_URL", &url).play(&[]).ok();
    migrate(&server.world, &url).exits(1).prints("Left out the server's users");
    ada.session();
    migrate(&server.world, &url).exits(2).says("nothing was copied");
}
