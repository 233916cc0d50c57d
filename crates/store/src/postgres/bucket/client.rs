//! Blocking requests to S3 that outlast its restart, and how a user is told of those that fail.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, future, stream};
use object_store::aws::AmazonS3;
use object_store::client::{HttpError, HttpErrorKind};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutPayload, RetryError};
use tokio::runtime::{Handle, Runtime};

use super::settings::{self, AUTHORITIES, BucketSettings, URL};
use crate::codec::MAX_STORED_BYTES;
use crate::postgres::connection::wait;
use crate::{Error, Result};

/// Waits between attempts double from the first to the second.
const BACKOFF: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// No pack is this large.
const MAX_OBJECT_BYTES: u64 = 2 * MAX_STORED_BYTES as u64;

const DELETIONS_AT_ONCE: usize = 1000;

#[derive(Clone)]
pub(super) struct Client {
    s3: AmazonS3,
    /// What every key begins with.
    prefix: String,
    /// Of the folder, for messages.
    pub url: String,
    /// How long one call may take, with all its attempts.
    pub patience: Duration,
    handle: Handle,
    _runtime: Arc<Background>,
}

/// Apart from the database's runtime, whose answers must not wait behind a transfer.
struct Background(Option<Runtime>);

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Client {
    pub fn new(settings: &BucketSettings, url: String, patience: Duration) -> Result<Client> {
        // This fails only if a provider is installed already, which serves as well.
        #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds quickly")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let (bucket, prefix) = settings::split(&url);
        let s3 = settings.builder.clone().with_bucket_name(bucket).build().map_err(|error| {
            let cause = causes(&error).last().unwrap_or(&error);
            Error::BadBucket(format!("the AWS_* variables cannot be used: {cause}"))
        })?;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("bucket").enable_all().build();
        let runtime =
            runtime.map_err(|it| Error::Storage(format!("cannot start a thread: {it}")))?;
        let (prefix, handle) = (prefix.to_owned(), runtime.handle().clone());
        let _runtime = Arc::new(Background(Some(runtime)));
        Ok(Client { s3, prefix, url, patience, handle, _runtime })
    }

    fn path(&self, key: &str) -> Path {
        Path::from(format!("{}/{key}", self.prefix))
    }

    /// `None` if there is no such object. Of one that has the wrong size it may give fewer bytes.
    pub fn get(&self, key: &str, range: Option<Range<u64>>) -> Result<Option<Vec<u8>>> {
        let path = self.path(key);
        self.run(move |s3| {
            let (path, options) = (path.clone(), GetOptions::new().with_range(range.clone()));
            async move {
                match s3.get_opts(&path, options).await {
                    Ok(found) if found.meta.size > MAX_OBJECT_BYTES => Ok(Some(Vec::new())),
                    Ok(found) => Ok(Some(found.bytes().await?.into())),
                    Err(error) => match answer(&error) {
                        Some((404, code)) if code != "NoSuchBucket" => Ok(None),
                        Some((416, _)) => Ok(Some(Vec::new())),
                        _ => Err(error),
                    },
                }
            }
        })
    }

    /// All at once.
    pub fn put(&self, objects: Vec<(String, Vec<u8>)>) -> Result<()> {
        let objects = objects.into_iter().map(|(key, bytes)| (self.path(&key), bytes.into()));
        let objects: Vec<(Path, PutPayload)> = objects.collect();
        self.run(move |s3| {
            let puts = objects.clone().into_iter().map(move |(path, payload)| {
                let s3 = s3.clone();
                async move { s3.put(&path, payload).await }
            });
            future::try_join_all(puts)
        })
        .map(drop)
    }

    /// They need not exist.
    pub fn delete(&self, keys: &[String]) -> Result<()> {
        keys.chunks(DELETIONS_AT_ONCE).try_for_each(|keys| {
            let paths = Vec::from_iter(keys.iter().map(|key| self.path(key)));
            self.run(move |s3| {
                let deleted = s3.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
                deleted.try_collect::<Vec<Path>>()
            })
            .map(drop)
        })
    }

    fn run<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        attempt: impl Fn(AmazonS3) -> F,
    ) -> Result<T> {
        let (deadline, mut pause) = (Instant::now() + self.patience, BACKOFF.0);
        let failed = |why: &str| format!("cannot use the bucket at {}: {why}", self.url);
        // A process that was suspended past its deadline has yet to learn anything about S3.
        let mut has_spare = true;
        loop {
            let (request, patience) = (attempt(self.s3.clone()), self.patience);
            let task =
                self.handle.spawn(async move { tokio::time::timeout(patience, request).await });
            let why = match wait(task) {
                Ok(Ok(Ok(output))) => return Ok(output),
                Ok(Ok(Err(error))) if may_pass(&error) => explain(&error),
                Ok(Ok(Err(error))) => return Err(Error::BadBucket(failed(&explain(&error)))),
                Ok(Err(_)) => format!("it did not answer in time; {UNREACHABLE}"),
                Err(error) => return Err(Error::Storage(failed(&error.to_string()))),
            };
            if Instant::now() >= deadline && !std::mem::take(&mut has_spare) {
                return Err(Error::Storage(failed(&why)));
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(BACKOFF.1);
        }
    }
}

const UNREACHABLE: &str = "check that S3 is running, and that AWS_ENDPOINT_URL is right";

type Cause = dyn std::error::Error + 'static;

fn causes(error: &object_store::Error) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error as &Cause), |error| (*error).source())
}

/// The status and S3's code for it. The rest of the body may quote the request, with its token.
fn answer(error: &object_store::Error) -> Option<(u16, &str)> {
    let failure = causes(error).find_map(|cause| cause.downcast_ref::<RetryError>())?;
    let code = failure.body().and_then(|body| body.split_once("<Code>")?.1.split_once("</Code>"));
    let is_word = |code: &&str| code.len() < 64 && code.chars().all(|c| c.is_ascii_alphanumeric());
    let code = code.map(|(code, _)| code).filter(is_word).unwrap_or_default();
    Some((failure.status()?.as_u16(), code))
}

/// The TLS library's error is hidden in I/O errors that show only its text.
fn is_untrusted(error: &object_store::Error) -> bool {
    causes(error).any(|cause| cause.to_string().contains("invalid peer certificate"))
}

fn may_pass(error: &object_store::Error) -> bool {
    match answer(error) {
        // The clock of a request that was signed just before a long suspension looks skewed.
        Some((_, "RequestTimeout" | "RequestTimeTooSkewed")) => true,
        Some((status, _)) => matches!(status, 408 | 429 | 500 | 502..),
        None if is_untrusted(error) => false,
        None => causes(error)
            .filter_map(|cause| cause.downcast_ref::<HttpError>())
            .any(|error| error.kind() != HttpErrorKind::InvalidRequest),
    }
}

fn explain(error: &object_store::Error) -> String {
    let Some((status, code)) = answer(error) else {
        let cause = causes(error).last().unwrap_or(error);
        return match is_untrusted(error) {
            true => format!("{cause}; check AWS_ENDPOINT_URL, or name its issuer in {AUTHORITIES}"),
            false => format!("{cause}; {UNREACHABLE}"),
        };
    };
    let fix: &str = match (status, code) {
        (_, "NoSuchBucket") => &format!("create that bucket, or correct {URL}"),
        (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken") => {
            "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN"
        }
        (_, "RequestTimeTooSkewed") => "set this machine's clock",
        (_, "AuthorizationHeaderMalformed") => "check AWS_REGION",
        (401 | 403, _) => {
            "check that the bucket exists, and that these credentials may list it and get, put and \
             delete its objects"
        }
        _ => UNREACHABLE,
    };
    format!("{}; {fix}", format!("it answered {status} {code}").trim_end())
}
