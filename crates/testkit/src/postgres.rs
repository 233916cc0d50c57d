//! A real PostgreSQL server on loopback, made from the installed binaries.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The password of the user `outboard`, which no message may show.
pub const PASSWORD: &str = "s3cret-pw";

/// Undoes every later migration of a database that has no bucket.
pub const BACK_TO_SCHEMA_2: &str = "SET search_path = outboard;
    DROP TABLE claims, nodes, bucket, packs, milestones;
    ALTER TABLE blobs DROP pack, DROP start, DROP size;
    UPDATE schema_version SET version = 2";

/// Who runs the server when the tests run as root, which it refuses.
const NOBODY: u32 = 65534;

/// It has a default server's settings but for flushing, and is removed when this is dropped or its
/// process dies.
pub struct Postgres {
    bin: PathBuf,
    dir: PathBuf,
    user: Option<u32>,
    port: u16,
    databases: AtomicU32,
    /// Stops the server when its input closes.
    watchdog: Child,
}

impl Postgres {
    /// One server for all the tests of a binary that do not stop it.
    pub fn shared() -> &'static Postgres {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    pub fn start() -> Postgres {
        let bin = binaries();
        // Not under TMPDIR, which the server's user may be unable to enter.
        let dir =
            tempfile::Builder::new().prefix("outboard-pg-").tempdir_in("/tmp").unwrap().keep();
        let user = (dir.metadata().unwrap().uid() == 0).then_some(NOBODY);
        chown(&dir, user, user).unwrap();
        let script = r#"read _; "$0/pg_ctl" stop -D "$1/data" -m immediate; rm -rf "$1""#;
        let mut watchdog = command(Path::new("sh"), user);
        watchdog.args(["-c", script]).args([&bin, &dir]).process_group(0);
        let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let (watchdog, databases) = (watchdog.spawn().unwrap(), AtomicU32::new(0));
        let mut server = Postgres { bin, dir, user, port: 0, databases, watchdog };
        server.initialize();

        // Below the ports that clients are given, so that none takes it during a restart.
        let is_up = (0..20).any(|_| {
            server.port = fastrand::u16(15_000..32_000);
            TcpListener::bind(("127.0.0.1", server.port)).is_ok() && server.try_start()
        });
        assert!(is_up, "PostgreSQL did not start: {}", server.log());
        server.sql("postgres", &format!("CREATE ROLE outboard LOGIN PASSWORD '{PASSWORD}'"));
        server
    }

    fn initialize(&self) {
        let mut initdb = self.program("initdb");
        run(initdb.args(["-D", "data", "-U", "admin", "-E", "UTF8", "--no-locale", "--no-sync"]));

        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "Test CA");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let files = [
            ("ca.pem", ca.pem()),
            ("data/server.crt", names.signed_by(&key, &ca).unwrap().pem()),
            ("data/server.key", key.serialize_pem()),
            (
                "data/postgresql.auto.conf",
                "ssl = on\nfsync = off\nlisten_addresses = '127.0.0.1'\n".into(),
            ),
            // SCRAM takes an unoptimized client a tenth of a second, so only one database asks for it.
            (
                "data/pg_hba.conf",
                "local all admin trust\n\
                 host strict all 127.0.0.1/32 scram-sha-256\n\
                 host all all 127.0.0.1/32 password\n"
                    .into(),
            ),
        ];
        for (name, text) in files {
            let path = self.dir.join(name);
            fs::write(&path, text).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            chown(&path, self.user, self.user).unwrap();
        }
    }

    /// Makes an empty database that the ordinary user `outboard` owns, and gives its name.
    pub fn database(&self) -> String {
        let name = format!("db{}", self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql("postgres", &format!("CREATE DATABASE {name} OWNER outboard"));
        name
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://outboard:{PASSWORD}@127.0.0.1:{}/{database}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The PEM file of the authority that signed the server's certificate, for 127.0.0.1.
    pub fn ca(&self) -> PathBuf {
        self.dir.join("ca.pem")
    }

    /// Runs `sql` as the superuser, and gives its rows as lines.
    pub fn sql(&self, database: &str, sql: &str) -> String {
        let mut psql = self.program("psql");
        psql.args(["-XAtq", "-U", "admin", "-d", database, "-p", &self.port.to_string()]);
        run(psql.arg("-h").arg(&self.dir).args(["-c", sql]))
    }

    /// Shuts down in good order, ending every connection.
    pub fn stop(&self) {
        run(self.program("pg_ctl").args(["stop", "-D", "data", "-m", "fast"]));
    }

    /// Ends at once, so that the next start must recover.
    pub fn crash(&self) {
        run(self.program("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]));
    }

    /// After `stop` or `crash`, on the same port.
    pub fn start_again(&self) {
        assert!(self.try_start(), "PostgreSQL did not start: {}", self.log());
    }

    pub fn restart(&self) {
        self.stop();
        self.start_again();
    }

    fn try_start(&self) -> bool {
        let options = format!("-p {} -k {}", self.port, self.dir.display());
        let mut start = self.program("pg_ctl");
        start.args(["start", "-D", "data", "-l", "log", "-o", &options]);
        start.output().unwrap().status.success()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.join("log")).unwrap_or_default()
    }

    fn program(&self, name: &str) -> Command {
        let mut command = command(&self.bin.join(name), self.user);
        command.current_dir(&self.dir);
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.watchdog.wait();
    }
}

fn command(program: &Path, user: Option<u32>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", "/usr/bin:/bin").current_dir("/");
    if let Some(user) = user {
        command.uid(user).gid(user);
    }
    command
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

/// On the PATH, or else Debian's newest.
fn binaries() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<PathBuf> = versions.map(|version| version.path().join("bin")).collect();
    debian.sort();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_whole =
        |dir: &PathBuf| ["initdb", "pg_ctl", "psql"].iter().all(|n| dir.join(n).exists());
    std::env::split_paths(&path).chain(debian.into_iter().rev()).find(is_whole).expect(
        "PostgreSQL's server is not installed: initdb is neither on the PATH nor in \
         /usr/lib/postgresql; `apt-get install postgresql` brings it",
    )
}
