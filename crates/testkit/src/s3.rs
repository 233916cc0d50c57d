//! A real S3 server on loopback: SeaweedFS, from the installed `weed`.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::web::Ca;

/// The secret access key, which no message may show.
pub const SECRET: &str = "s3cret-key";

const KEY_ID: &str = "outboard";
const PATIENCE: Duration = Duration::from_secs(120);
const FILER_RETRIES: u32 = 20;

/// Each part has a port, counted from the first, and listens on another 10,000 above that.
const MASTER: u16 = 0;
const VOLUME: u16 = 1;
const FILER: u16 = 2;
const GATEWAY: u16 = 3;
const TLS_GATEWAY: u16 = 4;
const PORTS: u16 = 5;
const GRPC: u16 = 10_000;

/// It is removed when this is dropped or its process dies.
pub struct S3 {
    dir: PathBuf,
    first_port: u16,
    ca: Ca,
    buckets: AtomicU32,
    /// A shell that kills the server when its input closes.
    running: Mutex<Option<Child>>,
    /// Removes the files when its input closes.
    janitor: Child,
}

impl S3 {
    /// One server for all the tests of a binary that do not stop it.
    pub fn shared() -> &'static S3 {
        static SHARED: LazyLock<S3> = LazyLock::new(S3::start);
        &SHARED
    }

    pub fn start() -> S3 {
        let dir = tempfile::Builder::new().prefix("outboard-s3-").tempdir().unwrap().keep();
        // Without `Admin`, writing to a bucket does not create it.
        let identities = json!({ "identities": [{
            "name": KEY_ID,
            "credentials": [{ "accessKey": KEY_ID, "secretKey": SECRET }],
            "actions": ["Read", "Write", "List"],
        }] });
        fs::write(dir.join("s3.json"), identities.to_string()).unwrap();
        let ca = Ca::default();
        let (certificate, key) = ca.issue(&["127.0.0.1"]);
        fs::write(dir.join("s3.crt"), certificate).and(fs::write(dir.join("s3.key"), key)).unwrap();
        let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
        // Below the ports that clients are given, so that none takes one during a restart.
        let mut candidates = std::iter::repeat_with(|| PORTS * fastrand::u16(2_100..2_900));
        let first_port = candidates
            .find(|first| (*first..first + PORTS).all(|port| is_free(port) && is_free(port + GRPC)))
            .unwrap();
        let sockets = (first_port..first_port + PORTS)
            .map(|port| format!("/tmp/seaweedfs-*-grpc-{}.sock", port + GRPC));
        let script =
            format!(r#"read _; sleep 0.2; rm -rf "$0" {}"#, Vec::from_iter(sockets).join(" "));
        let janitor = shell(&script).arg(&dir).spawn().unwrap();
        let (buckets, running) = Default::default();
        let server = S3 { dir, first_port, ca, buckets, running, janitor };
        server.start_again();
        server
    }

    /// Makes an empty bucket, and gives its name.
    pub fn bucket(&self) -> String {
        let name = format!("bucket{}", self.buckets.fetch_add(1, Ordering::Relaxed));
        self.filer("POST", &format!("/buckets/{name}/"), &[]).unwrap();
        // For some 20 seconds after it has made its first volume, it keeps further writes waiting.
        self.write(&name, "probe", b"ready");
        self.delete(&name, "probe");
        name
    }

    /// The variables with which Outboard keeps its blobs in that bucket.
    pub fn env(&self, bucket: &str) -> Vec<(&'static str, String)> {
        vec![
            ("OUTBOARD_BLOBS_URL", format!("s3://{bucket}/blobs")),
            ("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", self.port())),
            ("AWS_ALLOW_HTTP", "true".into()),
            ("AWS_ACCESS_KEY_ID", KEY_ID.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ]
    }

    pub fn port(&self) -> u16 {
        self.first_port + GATEWAY
    }

    /// Its address with TLS, and the PEM file of the authority that signed for it.
    pub fn https(&self) -> (String, &Path) {
        (format!("https://127.0.0.1:{}", self.first_port + TLS_GATEWAY), self.ca.path())
    }

    /// Of every object in the bucket, in order.
    pub fn keys(&self, bucket: &str) -> Vec<String> {
        const IS_DIRECTORY: u64 = 1 << 31;
        let top = format!("/buckets/{bucket}");
        let (mut keys, mut folders) = (Vec::new(), vec![top.clone()]);
        while let Some(folder) = folders.pop() {
            // The server removes empty folders in its own time.
            let Ok(page) = self.filer("GET", &format!("{folder}/?limit=100000"), &[]) else {
                assert_ne!(folder, top, "the bucket cannot be listed");
                continue;
            };
            let page: Value = serde_json::from_slice(&page).unwrap();
            for entry in page["Entries"].as_array().into_iter().flatten() {
                let path = entry["FullPath"].as_str().unwrap();
                match entry["Mode"].as_u64().unwrap() & IS_DIRECTORY {
                    0 => keys.push(path[top.len() + 1..].to_owned()),
                    _ => folders.push(path.to_owned()),
                }
            }
        }
        keys.sort();
        keys
    }

    pub fn read(&self, bucket: &str, key: &str) -> Vec<u8> {
        self.filer("GET", &format!("/buckets/{bucket}/{key}"), &[]).unwrap()
    }

    pub fn write(&self, bucket: &str, key: &str, bytes: &[u8]) {
        self.filer("PUT", &format!("/buckets/{bucket}/{key}"), bytes).unwrap();
    }

    pub fn delete(&self, bucket: &str, key: &str) {
        self.filer("DELETE", &format!("/buckets/{bucket}/{key}"), &[]).unwrap();
    }

    /// Kills it.
    pub fn stop(&self) {
        if let Some(mut shell) = self.running.lock().unwrap().take() {
            // Waiting closes its input first.
            shell.wait().unwrap();
        }
    }

    /// After `stop`, on the same port.
    pub fn start_again(&self) {
        // With its old election on record, it would take no write for a quarter of a minute.
        let _ = fs::remove_dir_all(self.dir.join(format!("m{}", self.first_port + MASTER)));
        let mut command = shell(r#""$0" "$@" > log 2>&1 & read _; kill -9 $!; wait"#);
        command.arg(program()).current_dir(&self.dir).env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1");
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        command.args(["-master.telemetry=false", "-master.volumeSizeLimitMB=1024"]);
        command.args(["-volume.max=1000", "-volume.minFreeSpace=0", "-filer.localSocket=filer"]);
        command.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3"]);
        command.args(["-s3.cert.file=s3.crt", "-s3.key.file=s3.key"]);
        command.arg(format!("-s3.port.https={}", self.first_port + TLS_GATEWAY));
        let parts = [("master", MASTER), ("volume", VOLUME), ("filer", FILER), ("s3", GATEWAY)];
        command.args(parts.map(|(name, part)| format!("-{name}.port={}", self.first_port + part)));
        *self.running.lock().unwrap() = Some(command.spawn().unwrap());

        let began = Instant::now();
        while request(self.port(), "GET", "/status", &[])
            .and_then(|_| self.filer("PUT", "/probe", b"ready"))
            .is_err()
        {
            let log = || fs::read_to_string(self.dir.join("log")).unwrap_or_default();
            assert!(began.elapsed() < PATIENCE, "SeaweedFS did not start: {}", log());
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn restart(&self) {
        self.stop();
        self.start_again();
    }

    /// The server's own interface to its files, which needs no signature.
    fn filer(&self, method: &str, target: &str, body: &[u8]) -> io::Result<Vec<u8>> {
        // A request fails if the connection between two of its parts is replaced meanwhile.
        for _ in 0..FILER_RETRIES {
            match request(self.first_port + FILER, method, target, body) {
                Err(error) if error.to_string().starts_with("HTTP/1.0 5") => {}
                outcome => return outcome,
            }
            std::thread::sleep(Duration::from_millis(250));
        }
        request(self.first_port + FILER, method, target, body)
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.stop();
        let _ = self.janitor.wait();
    }
}

fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().env("PATH", "/usr/bin:/bin").args(["-c", script]).process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}

/// The body of a successful answer.
fn request(port: u16, method: &str, target: &str, body: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let head = format!(
        "{method} {target} HTTP/1.0\r\nAccept: application/json\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), body].concat())?;
    let (mut answer, mut head, mut body) = (BufReader::new(stream), String::new(), Vec::new());
    while answer.read_line(&mut head)? > "\r\n".len() {}
    // The server may close the connection minutes after it has answered.
    let length = head.lines().find_map(|it| it.strip_prefix("Content-Length: ")?.parse().ok());
    let length = length.or(head.starts_with("HTTP/1.0 204").then_some(0));
    if length.is_none() {
        // Hearing from the client wakes it.
        let _ = answer.get_ref().shutdown(Shutdown::Write);
    }
    answer.take(length.unwrap_or(u64::MAX)).read_to_end(&mut body)?;
    match head.starts_with("HTTP/1.0 2") {
        true => Ok(body),
        false => Err(io::Error::other(head + &String::from_utf8_lossy(&body))),
    }
}

fn program() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).map(|dir| dir.join("weed")).find(|weed| weed.exists()).expect(
        "SeaweedFS is not installed: `weed` is not on the PATH; conda-forge's `seaweedfs` has it",
    )
}
