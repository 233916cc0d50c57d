use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::{Reply, Request};

/// A git host that speaks smart HTTP, through `git http-backend`. It has one repository,
/// `/org/repo.git`, whose branch `main` holds a `README`.
pub struct GitHost {
    root: TempDir,
}

impl Default for GitHost {
    fn default() -> Self {
        let host = GitHost { root: TempDir::new().unwrap() };
        std::fs::create_dir_all(host.repository()).unwrap();
        host.git(&["init", "--bare", "--template=", "--initial-branch=main"]);
        let history = "commit refs/heads/main\ncommitter Test <test@host.test> 0 +0000\n\
                       data 6\nFirst\nM 644 inline README\ndata 6\nhello\n";
        run(git(&host.repository()).args(["fast-import", "--quiet"]), history.as_bytes());
        host
    }
}

impl GitHost {
    /// The bare repository on disk.
    pub fn repository(&self) -> PathBuf {
        self.root.path().join("org/repo.git")
    }

    /// Runs git in the repository, to see what was pushed.
    pub fn git(&self, args: &[&str]) -> String {
        String::from_utf8(run(git(&self.repository()).args(args), b"")).unwrap()
    }

    /// For a `Server`. Fetches and pushes need Basic authentication, by any user name.
    pub fn handler(&self, password: &str) -> impl Fn(&Request) -> Reply + Send + Sync + use<> {
        let (root, password) = (self.root.path().to_owned(), password.to_owned());
        move |request| match request.password() {
            Some(sent) if sent == password => backend(&root, request),
            _ => Reply::new(401, "").header("WWW-Authenticate", "Basic realm=\"git\""),
        }
    }
}

fn backend(root: &Path, request: &Request) -> Reply {
    let header = |name| request.header(name).unwrap_or_default();
    let mut command = git(root);
    command.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "test"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", request.path()),
        ("QUERY_STRING", request.target.split_once('?').map_or("", |(_, query)| query)),
        ("CONTENT_TYPE", header("content-type")),
        ("CONTENT_LENGTH", &request.body.len().to_string()),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    let output = run(&mut command, &request.body);
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("CGI headers");
    let head = String::from_utf8_lossy(&output[..end]);
    let field = |name| head.lines().find_map(|line| line.strip_prefix(name));
    let status = field("Status: ").map_or(200, |status| status[..3].parse().unwrap());
    Reply::new(status, &output[end + 4..])
        .header("Content-Type", field("Content-Type: ").unwrap_or("text/plain"))
}

fn git(dir: &Path) -> Command {
    let mut command = Command::new("git");
    let path = std::env::var_os("PATH").unwrap_or_default();
    command.current_dir(dir).env_clear().env("PATH", path).env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

fn run(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.expect("these tests need git");
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    assert!(output.status.success(), "{command:?} failed");
    output.stdout
}
