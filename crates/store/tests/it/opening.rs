use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use outboard_core::blob::{BlobError, BlobWrite};
use outboard_store::{Actor, Error, Filter, SqliteStore, Store};
use rusqlite::config::DbConfig;

use crate::support::*;

#[test]
fn the_bundled_sqlite_has_the_fix_for_wal_corruption() {
    assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
}

#[tokio::test]
async fn nobody_else_can_read_the_home() {
    let home = tempfile::tempdir().unwrap();
    fs::set_permissions(&home, Permissions::from_mode(0o755)).unwrap();
    let store = open(home.path());
    save(&store, &store.acquire(A, "me").await.unwrap(), 0, &[noise(0, 2 << 20)]).await;
    let entries = home.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = entries.chain(packs(home.path())).chain([home.path().into()]).collect();
    assert_eq!(paths.len(), 7, "{paths:?}");
    for path in paths {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
}

fn refused_untouched(home: &Path) -> Error {
    let read = || {
        ["outboard.db", "outboard.db-wal"].map(|name| fs::read(home.join(name)).unwrap_or_default())
    };
    let before = read();
    let error = SqliteStore::open(home, Actor::local()).err().unwrap();
    assert!(read() == before);
    error
}

#[tokio::test]
async fn a_newer_database_is_refused_untouched() {
    for version_is_still_in_the_wal in [false, true] {
        let home = tempfile::tempdir().unwrap();
        begin(&open(home.path()), A, 3).await;
        let db = sql(home.path());
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, version_is_still_in_the_wal)
            .unwrap();
        db.execute_batch("CREATE TABLE more AS SELECT zeroblob(2000000); PRAGMA user_version = 99")
            .unwrap();
        drop(db);
        assert!(matches!(refused_untouched(home.path()), Error::NewerDatabase { found: 99, .. }));
    }
}

#[tokio::test]
async fn a_running_process_stops_writing_once_a_newer_one_has_migrated() {
    let home = tempfile::tempdir().unwrap();
    let store = open(home.path());
    let lease = begin(&store, A, 1).await;
    sql(home.path()).execute_batch("PRAGMA user_version = 99").unwrap();
    assert_fails!(
        store.commit(batch(&lease, vec![event(A, 1)])).await,
        Error::NewerDatabase { .. }
    );
}

#[tokio::test]
async fn an_older_schema_is_migrated() {
    let home = tempfile::tempdir().unwrap();
    sql(home.path()).pragma_update(None, "application_id", i32::from_be_bytes(*b"OBrd")).unwrap();
    let store = open(home.path());
    begin(&store, A, 2).await;
    assert_eq!(verify(&store, A).await, 2);
}

#[test]
fn a_file_that_is_not_ours_is_refused_untouched() {
    let home = tempfile::tempdir().unwrap();
    sql(home.path()).execute_batch("CREATE TABLE recipes (name); PRAGMA user_version = 1").unwrap();
    assert!(matches!(refused_untouched(home.path()), Error::ForeignDatabase { .. }));
    for text in ["x".into(), "not a database\n".repeat(999)] {
        fs::write(home.path().join("outboard.db"), text).unwrap();
        assert!(matches!(refused_untouched(home.path()), Error::ForeignDatabase { .. }));
    }
}

#[tokio::test]
async fn a_deleted_database_is_not_revived_from_its_log() {
    let home = tempfile::tempdir().unwrap();
    begin(&open(home.path()), A, 3).await;
    fs::remove_file(home.path().join("outboard.db")).unwrap();
    assert_eq!(open(home.path()).sessions(&Filter::default()).await.unwrap(), []);
}

#[test]
fn an_unusable_home_is_named_with_the_fix() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let message = SqliteStore::open(file.path(), Actor::local()).err().unwrap().to_string();
    assert!(message.contains(file.path().to_str().unwrap()) && message.contains("OUTBOARD_HOME"));
}

#[tokio::test]
async fn tenants_share_nothing() {
    let home = tempfile::tempdir().unwrap();
    let ours = open(home.path());
    let actor = Actor { tenant: "other".into(), principal: "eve".into() };
    let theirs = SqliteStore::open(home.path(), actor).unwrap();
    let lease = ours.acquire(A, "us").await.unwrap();
    let tree = save(&ours, &lease, 0, &[noise(0, 2 << 20)]).await;
    let in_use = ours.stage();
    in_use.put(&noise(1, 2 << 20)).unwrap();

    assert_eq!(theirs.sessions(&Filter::default()).await.unwrap(), []);
    assert_fails!(theirs.session(A).await, Error::NotFound(_));
    assert_fails!(theirs.history(A).await, Error::NotFound(_));
    assert_fails!(theirs.resolve("a").await, Error::NotFound(_));
    assert_fails!(theirs.remove(A, cause()).await, Error::NotFound(_));
    assert_fails!(theirs.blobs().get(&tree), BlobError::Missing(_));
    assert!(!theirs.blobs().contains(&tree).unwrap());
    assert_fails!(theirs.commit(batch(&lease, vec![event(A, 1)])).await, Error::Fenced);
    assert_fails!(fork(&theirs, B, id(A, 0)).await, Error::NoParent(_));

    save(&theirs, &theirs.acquire(A, "them").await.unwrap(), 0, &[noise(0, 2 << 20)]).await;
    theirs.remove(A, cause()).await.unwrap();
    assert_eq!(theirs.collect(reach).await.unwrap().blobs, 2);
    assert_eq!(verify(&ours, A).await, 1);
    assert_eq!(packs(home.path()).len(), 2);
}
