//! What only PostgreSQL needs. The suite that every store passes runs on it too.

pub mod bucket;
mod migrate;
mod opening;
mod outages;
mod plans;
mod team;

use outboard_store::{Actor, PostgresStore};
use outboard_testkit::postgres::Postgres;

pub fn connect_as(url: &str, person: &str) -> outboard_store::Result<PostgresStore> {
    let actor = Actor { principal: person.into(), ..Actor::local() };
    PostgresStore::open(url, &std::env::temp_dir(), actor)
}

pub fn connect(url: &str) -> PostgresStore {
    connect_as(url, "local").unwrap()
}

/// A new database on the shared server: its name and its URL.
pub fn fresh() -> (String, String) {
    let name = Postgres::shared().database();
    let url = Postgres::shared().url(&name);
    (name, url)
}
