//! Handlers for package registries, each with one tiny package at version 1.0.0.

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;
use flate2::{Compression, Crc};
use ring::digest::{SHA256, SHA512, digest};
use serde_json::json;

use super::{Reply, Request};

const BINARY: &str = "application/octet-stream";

/// An index at `/simple/` with `demo-pad`, whose module `demo_pad` has `WORD = "padded"`.
pub fn pip_registry() -> impl Fn(&Request) -> Reply + Send + Sync {
    const WHEEL: &str = "/files/demo_pad-1.0.0-py3-none-any.whl";
    let wheel = zip(&[
        ("demo_pad.py", "WORD = 'padded'\n"),
        (
            "demo_pad-1.0.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: demo-pad\nVersion: 1.0.0\n",
        ),
        (
            "demo_pad-1.0.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("demo_pad-1.0.0.dist-info/RECORD", ""),
    ]);
    let index = format!("<!DOCTYPE html><a href=\"{WHEEL}#sha256={}\">wheel</a>", sha256(&wheel));
    move |request| match request.path() {
        "/simple/demo-pad/" => Reply::ok("text/html", index.clone()),
        WHEEL => Reply::ok(BINARY, wheel.clone()),
        _ => Reply::new(404, ""),
    }
}

/// For a TLS server: `@demo/pad`, which exports `"padded"`. As on the public registry, its URL
/// holds an encoded slash.
pub fn npm_registry() -> impl Fn(&Request) -> Reply + Send + Sync {
    const TARBALL: &str = "/@demo/pad/-/pad-1.0.0.tgz";
    let manifest = json!({ "name": "@demo/pad", "version": "1.0.0" });
    let tarball = tar_gz(&[
        ("package/package.json", &manifest.to_string()),
        ("package/index.js", "module.exports = 'padded';\n"),
    ]);
    let integrity = format!("sha512-{}", BASE64_STANDARD.encode(digest(&SHA512, &tarball)));
    move |request| match request.path() {
        "/@demo%2fpad" | "/@demo%2Fpad" => {
            let mut version = manifest.clone();
            version["dist"] =
                json!({ "tarball": own_url(request, TARBALL), "integrity": integrity });
            let all = json!({
                "name": "@demo/pad",
                "dist-tags": { "latest": "1.0.0" },
                "versions": { "1.0.0": version },
            });
            Reply::ok("application/json", all.to_string())
        }
        TARBALL => Reply::ok(BINARY, tarball.clone()),
        _ => Reply::new(404, "{}"),
    }
}

/// For a TLS server: a sparse index at `/index/` with `demo-pad`, which has `WORD = "padded"`.
pub fn cargo_registry() -> impl Fn(&Request) -> Reply + Send + Sync {
    let package = tar_gz(&[
        (
            "demo-pad-1.0.0/Cargo.toml",
            "[package]\nname = 'demo-pad'\nversion = '1.0.0'\nedition = '2021'\n",
        ),
        ("demo-pad-1.0.0/src/lib.rs", "pub const WORD: &str = \"padded\";\n"),
    ]);
    let entry = json!({
        "name": "demo-pad", "vers": "1.0.0", "deps": [], "features": {}, "yanked": false,
        "cksum": sha256(&package),
    });
    move |request| match request.path() {
        "/index/config.json" => {
            Reply::ok("application/json", json!({ "dl": own_url(request, "/crates") }).to_string())
        }
        "/index/de/mo/demo-pad" => Reply::ok("text/plain", format!("{entry}\n")),
        "/crates/demo-pad/1.0.0/download" => Reply::ok(BINARY, package.clone()),
        _ => Reply::new(404, ""),
    }
}

fn own_url(request: &Request, path: &str) -> String {
    format!("https://{}{path}", request.header("host").unwrap_or_default())
}

fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn tar_gz(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, text) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_entry_type(tar::EntryType::Regular);
        archive.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

/// A ZIP archive with no compression.
fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let short = |number: usize| (number as u16).to_le_bytes();
    let long = |number: usize| (number as u32).to_le_bytes();
    let (mut entries, mut directory) = (Vec::new(), Vec::new());
    for (name, text) in files {
        let mut crc = Crc::new();
        crc.update(text.as_bytes());
        let (name, size) = (name.as_bytes(), long(text.len()));
        // Version 2.0, no flags, stored, midnight of 1980-01-01.
        let fixed = [20, 0, 0, 0, 0, 0, 0, 0, 33, 0];
        let common =
            [&fixed[..], &crc.sum().to_le_bytes(), &size, &size, &short(name.len()), &[0; 2]]
                .concat();
        directory.extend(
            [&b"PK\x01\x02\x14\0"[..], &common, &[0; 10], &long(entries.len()), name].concat(),
        );
        entries.extend([&b"PK\x03\x04"[..], &common, name, text.as_bytes()].concat());
    }
    let count = short(files.len());
    let place = [long(directory.len()), long(entries.len())].concat();
    [&entries[..], &directory, b"PK\x05\x06\0\0\0\0", &count, &count, &place, &[0; 2]].concat()
}
