//! Which bucket the environment names, and how it is reached. No message here shows a credential.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::{Certificate, ClientConfigKey, ClientOptions, RetryConfig};

use crate::{Error, Result};

pub(super) const URL: &str = "OUTBOARD_BLOBS_URL";
const CACHE: &str = "OUTBOARD_BLOBS_CACHE_MB";
pub(super) const AUTHORITIES: &str = "AWS_CA_BUNDLE";
const DEFAULT_CACHE_MB: u32 = 1024;
const REQUEST_TIMEOUT: &str = "60s";

/// Each is a whole way to get credentials. Given none, the library would ask the cloud's metadata
/// address, where nobody sent it.
const CREDENTIALS: [&[Setting]; 5] = [
    &[Setting::AccessKeyId, Setting::SecretAccessKey],
    &[Setting::WebIdentityTokenFile, Setting::RoleArn],
    &[Setting::ContainerCredentialsRelativeUri],
    &[Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile],
    &[Setting::MetadataEndpoint],
];

#[derive(Clone)]
pub struct BucketSettings {
    /// `s3://BUCKET` or `s3://BUCKET/PREFIX`, with no slash at the end.
    pub(super) url: String,
    pub(super) builder: AmazonS3Builder,
    pub(super) cache_dir: PathBuf,
    pub(super) cache_bytes: u64,
}

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::BadBucket(why.into()))
}

impl BucketSettings {
    /// From `OUTBOARD_BLOBS_*` and `AWS_*`, if they name a bucket. An empty variable is unset.
    pub fn from_variables(
        variables: impl IntoIterator<Item = (String, String)>,
        state_dir: &Path,
    ) -> Result<Option<BucketSettings>> {
        let variables = variables.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        let variables = BTreeMap::from_iter(variables.filter(|(_, value)| !value.is_empty()));
        let Some(url) = variables.get(URL) else { return Ok(None) };
        let url = tidy(url)?;
        let Ok(cache_mb) = variables.get(CACHE).map_or(Ok(DEFAULT_CACHE_MB), |it| it.parse())
        else {
            return refuse(format!("{CACHE} must be a whole number of megabytes, or 0 for none"));
        };

        let options = variables.get(AUTHORITIES).map(|path| trusting(path)).transpose()?;
        // The client repeats requests by itself, so that it can tell what it waits for.
        let mut builder = AmazonS3Builder::new()
            .with_client_options(options.unwrap_or_default())
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_config(Setting::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
        for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
            let Ok(setting) = name.to_ascii_lowercase().parse() else { continue };
            if value.contains(char::is_control) {
                return refuse(format!("{name} has a line break or another control character"));
            }
            builder = builder.with_config(setting, value);
        }
        check(&builder)?;
        let (cache_dir, cache_bytes) = (state_dir.join("blob-cache"), u64::from(cache_mb) << 20);
        Ok(Some(BucketSettings { url, builder, cache_dir, cache_bytes }))
    }
}

/// The authorities in this file, beside the system's.
fn trusting(path: &str) -> Result<ClientOptions> {
    let pem = std::fs::read(path)
        .or_else(|error| refuse(format!("cannot read {AUTHORITIES}, which is {path}: {error}")))?;
    match Certificate::from_pem_bundle(&pem) {
        Ok(found) if !found.is_empty() => {
            Ok(found.into_iter().fold(ClientOptions::new(), ClientOptions::with_root_certificate))
        }
        _ => refuse(format!("{AUTHORITIES} must be a file of PEM certificates, and {path} is not")),
    }
}

/// The bucket's name, and the prefix.
pub(super) fn split(url: &str) -> (&str, &str) {
    let place = url.strip_prefix("s3://").unwrap_or(url);
    place.split_once('/').unwrap_or((place, ""))
}

fn tidy(url: &str) -> Result<String> {
    let is_name = |part: &str| {
        part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.=".contains(c))
            && !["", ".", ".."].contains(&part)
    };
    let place = url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3"));
    match place.map(|(_, place)| place.trim_end_matches('/')) {
        Some(place) if place.split('/').all(is_name) => Ok(format!("s3://{place}")),
        _ => refuse(format!(
            "{URL} must look like s3://BUCKET/PREFIX, in letters, digits and `-_.=`; \
             a server other than Amazon's goes in AWS_ENDPOINT_URL"
        )),
    }
}

fn check(builder: &AmazonS3Builder) -> Result<()> {
    let value = |setting: &Setting| builder.get_config_value(setting);
    if !CREDENTIALS.iter().any(|way| way.iter().all(|setting| value(setting).is_some())) {
        return refuse(format!(
            "{URL} needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give this \
             pod or task a role, or set AWS_METADATA_ENDPOINT to use the role of an EC2 instance"
        ));
    }
    let Some(endpoint) = value(&Setting::S3Endpoint).or(value(&Setting::Endpoint)) else {
        return Ok(());
    };
    let allowed = value(&Setting::Client(ClientConfigKey::AllowHttp)).unwrap_or_default();
    let allows_http = ["1", "true", "on", "yes", "y"].contains(&&*allowed.to_ascii_lowercase());
    let endpoint = reqwest::Url::parse(&endpoint).ok().filter(|url| url.username().is_empty());
    match endpoint.as_ref().map(reqwest::Url::scheme) {
        Some("https") => Ok(()),
        Some("http") if allows_http => Ok(()),
        Some("http") => refuse(
            "AWS_ENDPOINT_URL is not encrypted; use https, or set AWS_ALLOW_HTTP=true to accept that",
        ),
        _ => refuse("AWS_ENDPOINT_URL must look like https://HOST:PORT"),
    }
}
