use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use outboard_core::Hash;
use outboard_core::blob::BlobError;
use outboard_store::Error;
use outboard_testkit::s3::SECRET;

use super::*;

/// Reading settings dials nothing.
#[test]
fn bad_settings_are_refused_by_name() {
    let read = |changes: &[(&str, &str)]| {
        let good = [
            ("OUTBOARD_BLOBS_URL", " S3://bucket/a/b/\r\n"),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "s3cret\n"),
        ];
        let all = BTreeMap::from_iter(good.iter().chain(changes).copied());
        let all = all.into_iter().map(|(name, value)| (name.into(), value.into()));
        BucketSettings::from_variables(all, Path::new("")).map(|found| found.is_some())
    };
    assert!(read(&[]).unwrap() && !read(&[("OUTBOARD_BLOBS_URL", "")]).unwrap());
    for (name, value, words) in [
        ("OUTBOARD_BLOBS_URL", "bucket", "must look like"),
        ("OUTBOARD_BLOBS_URL", "s3://", "must look like"),
        ("OUTBOARD_BLOBS_URL", "s3://id:s3cret@bucket", "must look like"),
        ("OUTBOARD_BLOBS_URL", "s3://bucket/../other", "must look like"),
        ("OUTBOARD_BLOBS_CACHE_MB", "1G", "whole number"),
        ("AWS_SECRET_ACCESS_KEY", "", "needs credentials"),
        ("AWS_SESSION_TOKEN", "s3cret\nmore", "AWS_SESSION_TOKEN has a line break"),
        ("AWS_ENDPOINT_URL", "localhost:9000", "must look like"),
        ("AWS_ENDPOINT_URL", "https://id:s3cret@localhost", "must look like"),
        ("AWS_ENDPOINT_URL_S3", "http://localhost", "AWS_ALLOW_HTTP"),
        ("AWS_CA_BUNDLE", "/absent", "cannot read AWS_CA_BUNDLE"),
        ("AWS_CA_BUNDLE", "/dev/null", "PEM certificates"),
    ] {
        let said = read(&[(name, value)]).unwrap_err().to_string();
        assert!(said.contains(words) && !said.contains("s3cret"), "{name}={value}: {said}");
    }
    let half_a_role =
        [("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", ""), ("AWS_ROLE_ARN", "role")];
    assert_says(read(&half_a_role).unwrap_err(), "needs credentials");
}

#[test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
fn a_process_with_the_wrong_bucket_or_credentials_is_refused() {
    let site = Site::new();
    let elsewhere = format!("s3://{}/blobs", S3::shared().bucket());
    // A failed first try binds the database to nothing.
    assert_says(site.with("OUTBOARD_BLOBS_URL", "s3://absent").refusal(), "the bucket exists");
    assert_says(site.with("AWS_SECRET_ACCESS_KEY", "s3cret").refusal(), "AWS_SECRET_ACCESS_KEY");
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(|| site.open()))));
    let [marker] = &S3::shared().keys(&site.bucket)[..] else { panic!("not one folder") };

    let url = &site.variables["OUTBOARD_BLOBS_URL"];
    assert_says(
        site.with("OUTBOARD_BLOBS_URL", "").refusal(),
        &format!("OUTBOARD_BLOBS_URL={url}"),
    );
    assert_says(site.with("OUTBOARD_BLOBS_URL", &elsewhere).refusal(), &format!("in {url}, and"));
    assert_says(site.with("AWS_ACCESS_KEY_ID", "stranger").refusal(), "403 InvalidAccessKeyId");
    site.with("OUTBOARD_BLOBS_URL", &format!("{url}/")).open();
    S3::shared().delete(&site.bucket, marker);
    assert_says(site.refusal(), "this S3 server does not have");
    site.sql("UPDATE bucket SET url = 's3://absent'");
    assert_says(site.with("OUTBOARD_BLOBS_URL", "s3://absent").refusal(), "create that bucket");
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn over_tls_only_a_server_with_a_trusted_certificate_is_used() {
    let (endpoint, authority) = S3::shared().https();
    let site = Site::new().with("AWS_ENDPOINT_URL", &endpoint).with("AWS_ALLOW_HTTP", "");
    assert_says(site.refusal(), "AWS_CA_BUNDLE");
    let store = site.with("AWS_CA_BUNDLE", authority.to_str().unwrap()).open();
    keep(&store, A, &[noise(0, LARGE)]).await;
    assert_eq!((site.packs().len(), verify(&store, A).await), (1, 1));
}

#[test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
fn an_instance_role_comes_from_the_endpoint_that_is_named() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let role = serde_json::json!({
        "AccessKeyId": site.variables["AWS_ACCESS_KEY_ID"],
        "SecretAccessKey": SECRET,
        "Token": "",
        "Expiration": "2999-01-01T00:00:00Z",
    });
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let body =
                if head[0].contains("/worker ") { role.to_string() } else { "worker".into() };
            write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").unwrap();
        }
    });
    let site = site.with("AWS_METADATA_ENDPOINT", &endpoint);
    site.with("AWS_ACCESS_KEY_ID", "").with("AWS_SECRET_ACCESS_KEY", "").open();
    assert_eq!(S3::shared().keys(&site.bucket).len(), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_damaged_or_lost_object_is_named_and_healed_by_the_next_save() {
    let (s3, files) = (S3::shared(), [noise(0, LARGE)]);
    let hash = Hash::of(&files[0]);
    for harm in ["changed", "cut", "lost"] {
        let site = Site::new();
        let store = site.open();
        let tree = keep(&store, A, &files).await;
        let [pack] = &site.packs()[..] else { panic!("not one pack") };
        let mut bytes = site.read(pack);
        bytes[1000] ^= 1;
        match harm {
            "changed" => s3.write(&site.bucket, pack, &bytes),
            "cut" => s3.write(&site.bucket, pack, &bytes[..10]),
            _ => s3.delete(&site.bucket, pack),
        }
        match store.blobs().get(&hash).unwrap_err() {
            BlobError::Damaged(found) if harm != "lost" => assert_eq!(found, hash),
            other => assert_says(other, &format!("{pack} is missing from the bucket")),
        }
        assert_eq!(store.blobs().get(&tree).is_ok(), harm == "changed");
        if harm != "changed" {
            assert_fails!(store.collect(reach).await, Error::Unwalkable { session: A, .. });
        }
        keep(&store, B, &files).await;
        store.collect(reach).await.unwrap();
        assert!(verify(&store, A).await == 1 && !site.packs().contains(pack), "{harm}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL and SeaweedFS"]
async fn a_restart_of_s3_delays_only_what_needs_it() {
    let s3 = S3::start();
    let (site, first) = (Site::on(&s3), noise(0, LARGE));
    let store = site.open();
    keep(&store, A, std::slice::from_ref(&first)).await;
    s3.stop();
    let mut waiting = tokio::task::JoinSet::new();
    // More than the store has threads for.
    for session in 1..40 {
        let store = store.clone();
        waiting.spawn(async move {
            keep(&store, outboard_core::SessionId(session), &[noise(session, LARGE)]).await;
        });
    }
    let blobs = store.blobs();
    waiting.spawn_blocking(move || assert_eq!(blobs.get(&Hash::of(&first)).unwrap(), first));
    assert_says(site.refusal(), "check that S3 is running");
    keep(&store, B, &[noise(99, 100)]).await;
    assert!(waiting.try_join_next().is_none());

    s3.start_again();
    waiting.join_all().await;
    for session in 1..40 {
        assert_eq!(verify(&store, outboard_core::SessionId(session)).await, 1);
    }
}
