//! Blobs in a real S3 server. The suite that every store passes runs on one too.

mod collecting;
mod copies;
mod faults;
mod relay;
mod storing;

use std::collections::BTreeMap;
use std::path::Path;

use outboard_store::{BucketSettings, Result, Store};
use outboard_testkit::s3::S3;

use super::*;
use crate::support::*;

/// More than a commit keeps in the database.
const LARGE: usize = 300 << 10;

/// A new database, and what a process of it finds in its environment.
#[derive(Clone)]
pub struct Site {
    database: String,
    url: String,
    bucket: String,
    variables: BTreeMap<String, String>,
}

impl Site {
    /// With no cache, so that reads show what S3 has.
    pub fn new() -> Site {
        Site::on(S3::shared())
    }

    fn on(s3: &S3) -> Site {
        let ((database, url), bucket) = (fresh(), s3.bucket());
        let variables = s3.env(&bucket).into_iter().map(|(name, value)| (name.into(), value));
        Site { database, url, bucket, variables: variables.collect() }
            .with("OUTBOARD_BLOBS_CACHE_MB", "0")
    }

    fn with(&self, name: &str, value: &str) -> Site {
        let mut site = self.clone();
        site.variables.insert(name.into(), value.into());
        site
    }

    /// The same bucket and prefix.
    fn with_new_database(&self) -> Site {
        let (database, url) = fresh();
        Site { database, url, ..self.clone() }
    }

    fn settings_in(&self, home: &Path) -> Result<Option<BucketSettings>> {
        BucketSettings::from_variables(self.variables.clone(), home)
    }

    fn settings(&self) -> BucketSettings {
        self.settings_in(Path::new("/dev/null")).unwrap().unwrap()
    }

    fn open_in(&self, home: &Path) -> Result<PostgresStore> {
        let (bucket, scratch) = (self.settings_in(home)?, std::env::temp_dir());
        PostgresStore::open_with_bucket(&self.url, bucket.as_ref(), &scratch, Actor::local())
    }

    pub fn open(&self) -> PostgresStore {
        self.open_in(Path::new("/dev/null")).unwrap()
    }

    fn refusal(&self) -> String {
        let error = self.open_in(Path::new("/dev/null")).err().expect("it opened");
        let said = format!("{error} {error:?}");
        assert!(!said.contains("s3cret"), "{said}");
        said
    }

    fn sql(&self, sql: &str) -> String {
        Postgres::shared().sql(&self.database, &format!("SET search_path = outboard; {sql}"))
    }

    fn bytes_in_database(&self) -> usize {
        self.sql("SELECT coalesce(sum(length(data)), 0) FROM blobs").parse().unwrap()
    }

    fn packs(&self) -> Vec<String> {
        let mut keys = S3::shared().keys(&self.bucket);
        keys.retain(|key| key.ends_with(".pack"));
        keys
    }

    fn read(&self, key: &str) -> Vec<u8> {
        S3::shared().read(&self.bucket, key)
    }

    /// As if every upload had begun long ago.
    fn age_uploads(&self) {
        self.sql("UPDATE packs SET at = at - interval '2 hours' WHERE state = 'pending'");
    }
}

/// A new session whose one event has a tree of these files.
async fn keep(
    store: &dyn Store,
    session: outboard_core::SessionId,
    files: &[Vec<u8>],
) -> outboard_core::Hash {
    save(store, &store.acquire(session, "me").await.unwrap(), 0, files).await
}

fn holds(bytes: &[u8], file: &[u8]) -> bool {
    bytes.windows(32).any(|window| window == &file[..32])
}

#[track_caller]
fn assert_says(said: impl ToString, words: &str) {
    assert!(said.to_string().contains(words), "{}", said.to_string());
}
