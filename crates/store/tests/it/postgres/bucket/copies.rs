//! Databases that share a prefix: strangers, copies and restored backups.

use outboard_store::{Error, Offloaded};

use super::*;

/// Removes its session and collects, which leaves it no pack.
async fn empty(store: &dyn Store) {
    store.remove(A, cause()).await.unwrap();
    assert_eq!(store.collect(reach).await.unwrap().blobs, 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn two_databases_on_one_prefix_leave_each_other_alone() {
    let site = Site::new();
    let [ours, theirs] = [site.open(), site.with_new_database().open()];
    for store in [&ours, &theirs] {
        keep(store, A, &[noise(0, LARGE)]).await;
    }
    empty(&ours).await;
    assert_eq!((site.packs().len(), verify(&theirs, A).await), (1, 1));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_copy_of_a_database_is_refused_until_it_has_packs_of_its_own() {
    let site = Site::new();
    keep(&site.open(), A, &[noise(0, LARGE)]).await;
    let [copy, late] = ["copy", "late"].map(|name| {
        let (server, database) = (Postgres::shared(), format!("{name}_of_{}", site.database));
        let sql = format!("CREATE DATABASE {database} TEMPLATE {} OWNER outboard", site.database);
        server.sql("postgres", &sql);
        Site { url: server.url(&database), database, ..site.clone() }
    });
    let adopt = |site: &Site| PostgresStore::offload(&site.url, &site.settings(), Actor::local());
    assert_says(copy.refusal(), "outboard migrate --blobs");
    assert_eq!(adopt(&copy).unwrap(), Offloaded { was_copy: true, ..Offloaded::default() });
    empty(&site.open()).await;
    assert_eq!(verify(&copy.open(), A).await, 1);
    assert_eq!(adopt(&late).unwrap().lost_packs, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_backup_has_the_packs_and_a_restore_that_failed_can_be_repeated() {
    let (site, dir) = (Site::new(), tempfile::tempdir().unwrap());
    let (store, dump) = (site.open(), dir.path().join("dump"));
    keep(&store, A, &[noise(0, LARGE)]).await;
    assert_fails!(PostgresStore::dump(&site.url, None, &dump), Error::BadBucket(_));
    PostgresStore::dump(&site.url, Some(&site.settings()), &dump).unwrap();
    let restore = |site: &Site| PostgresStore::restore(&site.url, Some(&site.settings()), &dump);
    assert_says(restore(&site).unwrap_err(), "pg_restore failed");
    empty(&store).await;

    let new = site.with_new_database();
    assert_says(PostgresStore::restore(&new.url, None, &dump).unwrap_err(), "OUTBOARD_BLOBS_URL");
    let pack = dir.path().join("packs").read_dir().unwrap().next().unwrap().unwrap().path();
    let bytes = std::fs::read(&pack).unwrap();
    std::fs::write(&pack, &bytes[..99]).unwrap();
    assert_says(restore(&new).unwrap_err(), &pack.display().to_string());
    assert_says(new.refusal(), "run `outboard restore` again");
    std::fs::write(&pack, bytes).unwrap();
    restore(&new).unwrap();
    store.collect(reach).await.unwrap();
    assert_eq!(verify(&new.open(), A).await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn gc_spares_the_packs_of_a_backup_that_is_under_way() {
    let (site, dir) = (Site::new(), tempfile::tempdir().unwrap());
    let (store, dump) = (site.open(), dir.path().join("dump"));
    keep(&store, A, &[noise(0, LARGE)]).await;
    // `pg_dump` takes its snapshot, and then waits for this table.
    let (client, connection) =
        tokio_postgres::connect(&site.url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute("BEGIN; LOCK outboard.memory_imports").await.unwrap();
    let (url, settings, to) = (site.url.clone(), site.settings(), dump.clone());
    let dumping = std::thread::spawn(move || PostgresStore::dump(&url, Some(&settings), &to));
    let waiting = "SELECT count(*) FROM pg_stat_activity
                   WHERE datname = current_database() AND wait_event = 'relation'";
    while site.sql(waiting) != "1" {
        assert!(!dumping.is_finished());
    }
    empty(&store).await;
    client.batch_execute("COMMIT").await.unwrap();
    dumping.join().unwrap().unwrap();
    store.collect(reach).await.unwrap();
    assert!(site.packs().is_empty());

    let new = Site::new();
    PostgresStore::restore(&new.url, Some(&new.settings()), &dump).unwrap();
    assert_eq!(verify(&new.open(), A).await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn packs_that_are_lost_or_cut_short_spoil_no_backup_of_the_others() {
    let (site, dir) = (Site::new(), tempfile::tempdir().unwrap());
    let (store, dump) = (site.open(), dir.path().join("dump"));
    let lease = store.acquire(B, "me").await.unwrap();
    for step in 0..2 {
        save(&store, &lease, step, &[noise(step + 1, LARGE)]).await;
    }
    let [lost, cut] = site.packs().try_into().unwrap();
    keep(&store, A, &[noise(0, LARGE)]).await;
    S3::shared().delete(&site.bucket, &lost);
    S3::shared().write(&site.bucket, &cut, &site.read(&cut)[..99]);

    PostgresStore::dump(&site.url, Some(&site.settings()), &dump).unwrap();
    assert_eq!(PostgresStore::damaged_packs(&dump), 2);
    let new = site.with_new_database();
    PostgresStore::restore(&new.url, Some(&new.settings()), &dump).unwrap();
    assert_eq!(verify(&new.open(), A).await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_copy_with_the_same_object_ids_on_another_server_is_refused() {
    let servers = [Postgres::start(), Postgres::start()];
    let [original, copy] = servers.each_ref().map(|server| {
        let database = server.database();
        let site = Site { url: server.url(&database), database, ..Site::new() };
        site.open();
        site
    });
    let identity = servers[0].sql(&original.database, "SELECT identity FROM outboard.bucket");
    let as_in_a_dump = format!("UPDATE outboard.bucket SET identity = '{identity}'");
    servers[1].sql(&copy.database, &as_in_a_dump);
    assert_says(copy.refusal(), "outboard migrate --blobs");
}
