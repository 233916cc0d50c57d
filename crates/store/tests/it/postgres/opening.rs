use outboard_store::{Error, Store};
use outboard_testkit::postgres::PASSWORD;

use super::*;
use crate::support::*;

fn refusal(url: &str) -> String {
    let error = connect_as(url, "ada").err().expect("it opened");
    let said = format!("{error} {error:?}");
    assert!(!said.contains("s3cret") && !said.contains("-pw"), "{said}");
    said
}

#[test]
#[ignore = "needs PostgreSQL"]
fn handles_that_start_together_migrate_once() {
    let (name, url) = fresh();
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(|| connect(&url)))));
    assert_eq!(Postgres::shared().sql(&name, "SELECT count(*) FROM outboard.schema_version"), "1");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_newer_or_foreign_schema_is_refused_untouched() {
    let (server, (name, url)) = (Postgres::shared(), fresh());
    let store = connect(&url);
    let lease = begin(&store, A, 1).await;
    server.sql(&name, "UPDATE outboard.schema_version SET version = 99");
    assert_fails!(connect_as(&url, "ada"), Error::NewerSchema { found: 99, .. });
    assert_fails!(store.commit(batch(&lease, vec![event(A, 1)])).await, Error::NewerSchema { .. });
    let sql = "SELECT version, (SELECT count(*) FROM outboard.events) FROM outboard.schema_version";
    assert_eq!(server.sql(&name, sql), "99|1");

    let (name, url) = fresh();
    server.sql(
        &name,
        "CREATE SCHEMA outboard AUTHORIZATION outboard; CREATE TABLE outboard.boats ()",
    );
    assert!(refusal(&url).contains("is not Outboard's"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn refusals_name_the_cause_and_never_the_password() {
    let (server, (_, url)) = (Postgres::shared(), fresh());
    let wrong = |password: &str| url.replace(PASSWORD, password);
    assert!(refusal(&wrong("s3cret-pw2")).contains("password authentication failed"));
    assert!(refusal(&server.url("absent")).contains("create that database"));
    for url in [wrong("s3cret@x-pw"), url.replace('@', "/"), url.replace("postgres:", "mysql:")] {
        assert!(refusal(&url).contains("must look like"));
    }
    assert!(refusal(&format!("{url}?sslmode=s3cret")).contains("sslmode must be"));
    assert!(refusal(&format!("{url}?pool_max_conns=1")).contains("must be from 2 to"));

    let stopped = Postgres::start();
    stopped.stop();
    let said = refusal(&stopped.url("any"));
    assert!(said.contains("outboard@127.0.0.1") && said.contains("server is running"), "{said}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn sslmode_decides_on_encryption_and_trust() {
    let server = Postgres::shared();
    server.sql("postgres", "CREATE DATABASE strict OWNER outboard");
    let (url, ca) = (server.url("strict"), server.ca());
    let verified = format!("sslmode=verify-full&sslrootcert={}", ca.display());
    for (name, options, encrypted) in
        [("a", "sslmode=disable", "f"), ("b", "sslmode=require", "t"), ("c", &verified, "t")]
    {
        let _store = connect(&format!("{url}?{options}&application_name={name}"));
        let sql = "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name =";
        assert_eq!(server.sql("strict", &format!("{sql} '{name}'")), encrypted);
    }
    let stranger = outboard_testkit::web::Ca::default();
    let url = format!("{url}?sslmode=verify-full&sslrootcert={}", stranger.path().display());
    let said = refusal(&url);
    assert!(said.contains("certificate") && said.contains("sslrootcert"), "{said}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn nul_survives_in_every_text() {
    let odd = "a\0b\x010\x011";
    let store = connect_as(&fresh().1, odd).unwrap();
    let lease = store.acquire(A, odd).await.unwrap();
    let body = outboard_core::event::Body::Message { text: odd.into() };
    let events = vec![outboard_core::event::Event { body, ..event(A, 0) }];
    store.commit(batch(&lease, events.clone())).await.unwrap();
    let row = store.session(A).await.unwrap();
    assert_eq!((row.owner.as_deref(), &*row.principal), (Some(odd), odd));
    assert_eq!(store.history(A).await.unwrap(), events);
}
