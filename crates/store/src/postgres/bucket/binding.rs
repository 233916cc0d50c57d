//! The `bucket` table, which ties a database to one folder of one bucket, and keeps its copies out.

use super::settings::URL;
use super::{Bucket, BucketSettings, MARKER};
use crate::postgres::random;
use crate::postgres::server::{Server, Turn};
use crate::sql::{Db, Outcome, params};
use crate::{Error, Result};

/// Replicas keep these numbers. A database made from a dump or a template does not. The first tells
/// servers apart, since new ones all give out the same object ids.
const IDENTITY: &str = "((SELECT system_identifier FROM pg_control_system())::text || '/' ||
                         (SELECT oid FROM pg_database WHERE datname = current_database())::text
                         || '/' || 'outboard.bucket'::regclass::oid::text)";

/// In place of an identity, until a restored database has its packs.
const RESTORING: &str = "restoring";

pub(crate) struct Binding {
    url: String,
    folder: String,
    pub is_copy: bool,
    pub is_restoring: bool,
    pub burials: i64,
}

fn refuse<T>(why: String) -> Outcome<T> {
    Err(Error::BadBucket(why).into())
}

fn new_folder() -> String {
    format!("{:016x}", random())
}

/// The database's schema may be of any age, or absent.
pub(crate) fn read(db: &dyn Db) -> Outcome<Option<Binding>> {
    if db.first("SELECT 1 WHERE to_regclass('outboard.bucket') IS NOT NULL", &[])?.is_none() {
        return Ok(None);
    }
    let sql = format!(
        "SELECT url, folder, identity <> {IDENTITY}, identity = '{RESTORING}', burials FROM bucket"
    );
    let Some(row) = db.first(&sql, &[])? else { return Ok(None) };
    Ok(Some(Binding {
        url: row.get(0)?,
        folder: row.get(1)?,
        is_copy: row.get(2)?,
        is_restoring: row.get(3)?,
        burials: row.get(4)?,
    }))
}

/// The first process that is given a bucket decides for all.
pub(crate) fn open(server: &Server, settings: Option<&BucketSettings>) -> Outcome<Option<Bucket>> {
    match (read(server)?, settings) {
        (Some(binding), _) => binding.open(settings).map(Some),
        (None, None) => Ok(None),
        (None, Some(settings)) => {
            let bucket = Bucket::new(settings, &settings.url, &new_folder())?;
            bucket.impatient().mark()?;
            let sql = format!(
                "INSERT INTO bucket (url, folder, identity) VALUES (?1, ?2, {IDENTITY})
                 ON CONFLICT DO NOTHING"
            );
            let row = params![&settings.url, &bucket.folder];
            if server.write(Turn::Shared, |db| db.execute(&sql, &row))? == 1 {
                return Ok(Some(bucket));
            }
            bucket.impatient().client.delete(&[MARKER.0.to_owned()])?;
            open(server, Some(settings))
        }
    }
}

/// For a process that is older than the binding, or has reconnected to another database.
pub(crate) fn changed() -> Error {
    Error::BadBucket(format!(
        "the database's bucket has changed since this process started; start it again, with the \
         {URL} that the others have"
    ))
}

/// Before anything is put in the bucket, or deleted from it.
pub(super) fn confirm(db: &dyn Db, bucket: &Bucket) -> Outcome<()> {
    let sql = format!("SELECT 1 FROM bucket WHERE folder = ?1 AND identity = {IDENTITY}");
    Ok(db.first(&sql, &params![&bucket.folder])?.map(drop).ok_or_else(changed)?)
}

/// Fails unless the bucket can be read, without a trace in it.
pub(crate) fn probe(settings: &BucketSettings) -> Result<()> {
    let bucket = Bucket::new(settings, &settings.url, &new_folder())?;
    bucket.impatient().client.get(MARKER.0, None).map(drop)
}

pub(crate) fn begin_restoring(db: &dyn Db) -> Outcome<()> {
    db.execute(&format!("UPDATE bucket SET identity = '{RESTORING}', next_folder = NULL"), &[])?;
    Ok(())
}

impl Binding {
    pub fn open(&self, settings: Option<&BucketSettings>) -> Outcome<Bucket> {
        let url = &self.url;
        match settings {
            _ if self.is_restoring => {
                refuse("this database's restore did not end; run `outboard restore` again".into())
            }
            None => refuse(format!(
                "this database keeps its blobs in S3; set {URL}={url}, and the AWS_* variables"
            )),
            Some(_) if self.is_copy => refuse(format!(
                "this database is a copy of one that keeps its blobs in {url}/{}, and each would \
                 delete what the other needs; `outboard migrate --blobs` gives it its own",
                self.folder
            )),
            Some(settings) if settings.url != *url => refuse(format!(
                "this database keeps its blobs in {url}, and {URL} is {}; correct it",
                settings.url
            )),
            Some(settings) => Ok(self.folder(settings)?),
        }
    }

    /// The folder that it names, whoever that belongs to.
    pub fn folder(&self, settings: &BucketSettings) -> Result<Bucket> {
        let bucket = Bucket::new(settings, &self.url, &self.folder)?;
        bucket.impatient().check_marker().map(|()| bucket)
    }

    /// Gives a copy a folder of its own, with each pack from `source`, which is asked by tenant, id
    /// and size. It may be interrupted and repeated. Gives how many packs `source` did not have.
    pub fn adopt(
        &self,
        server: &Server,
        settings: &BucketSettings,
        source: impl Fn(&str, i64, u64) -> Result<Option<Vec<u8>>>,
    ) -> Outcome<u64> {
        let folder: String = server.write(Turn::Shared, |db| {
            let sql = "UPDATE bucket SET next_folder = coalesce(next_folder, ?2) WHERE folder = ?1
                       RETURNING next_folder";
            db.first(sql, &params![&self.folder, new_folder()])?.ok_or_else(changed)?.get(0)
        })?;
        let bucket = Bucket::new(settings, &settings.url, &folder)?;
        bucket.impatient().mark()?;
        let (is_needed, mut lost) = ("EXISTS (SELECT 1 FROM blobs WHERE pack = packs.id)", 0);
        let sql = format!("SELECT tenant, id, size FROM packs WHERE {is_needed}");
        for row in server.query(&sql, &[])? {
            let (tenant, pack) = (row.get(0)?, row.get(1)?);
            match source(tenant, pack, row.get(2)?)? {
                Some(bytes) => bucket.put(tenant, vec![(pack, bytes)])?,
                None => lost += 1,
            }
        }
        server.write(Turn::Shared, |db| {
            let sql = format!(
                "UPDATE bucket SET url = ?1, folder = ?2, next_folder = NULL, identity = {IDENTITY}
                 WHERE next_folder = ?2"
            );
            if db.execute(&sql, &params![&settings.url, &folder])? == 1 {
                db.execute(&format!("DELETE FROM packs WHERE NOT {is_needed}"), &[])?;
            }
            Ok(lost)
        })
    }
}
