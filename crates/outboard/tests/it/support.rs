//! A scratch world to run the real binary in.
//!
//! ```text
//! let world = World::new().file("a.txt", "old\n").committed();
//! let run = world.play(&[bash("echo new > a.txt")]).ok();
//! assert_eq!(run.step(1)["exit_code"], 0);
//! world.run(&["apply", &run.id()]).ok();
//! ```

use std::ffi::OsStr;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
pub use serde_json::{Value, json};

/// Only a hang takes this long, however busy the machine is.
pub const DEADLINE: Duration = Duration::from_secs(120);
pub const ORDINARY_UID: u32 = 12345;
/// The last turn of every script made by [`World::script`].
pub const ANSWER: &str = "All done.";

/// A tool's name and its input.
pub type Call = (&'static str, Value);

pub fn bash(command: &str) -> Call {
    ("Bash", json!({ "command": command }))
}

/// One turn of a script that makes these calls.
pub fn turn(calls: &[Call]) -> Value {
    json!({ "calls": calls.iter().map(|(tool, input)| json!({ "tool": tool, "input": input })).collect::<Value>() })
}

/// Runs a test as the present user, and again as an ordinary one if that was root.
pub fn as_each_user(test: impl Fn(World)) {
    test(World::new());
    if rustix::process::geteuid().is_root() {
        test(World::ordinary());
    }
}

/// Its own HOME, OUTBOARD_HOME and project directory, and nothing from the real environment but PATH.
pub struct World {
    dir: tempfile::TempDir,
    binary: PathBuf,
    uid: Option<u32>,
    env: Vec<(String, String)>,
    scripts: AtomicUsize,
}

impl Default for World {
    fn default() -> World {
        World::new()
    }
}

impl World {
    pub fn new() -> World {
        let dir = tempfile::Builder::new().prefix("outboard-test-").tempdir().unwrap();
        let given = std::env::var_os("OUTBOARD_TEST_BINARY");
        let binary = given.unwrap_or_else(|| env!("CARGO_BIN_EXE_outboard").into()).into();
        let world = World { dir, binary, uid: None, env: Vec::new(), scripts: AtomicUsize::new(0) };
        [world.home(), world.state(), world.project()]
            .iter()
            .for_each(|dir| fs::create_dir(dir).unwrap());
        match std::env::var_os("OUTBOARD_TEST_ON_POSTGRES") {
            Some(_) => world.on_postgres(),
            None => world,
        }
    }

    /// Keeps its store in a new database, as every world does with `OUTBOARD_TEST_ON_POSTGRES` set.
    pub fn on_postgres(self) -> World {
        let server = outboard_testkit::postgres::Postgres::shared();
        self.env("OUTBOARD_DATABASE_URL", &server.url(&server.database()))
    }

    /// A world whose commands never run as root.
    pub fn ordinary() -> World {
        let mut world = World::new();
        if rustix::process::geteuid().is_root() {
            // The build directory may be closed to others. `cp` holds the copy open for writing in
            // no process that another test could fork.
            let binary = world.path("outboard");
            if fs::hard_link(&world.binary, &binary).is_err() {
                assert!(
                    Command::new("cp").args([&world.binary, &binary]).status().unwrap().success()
                );
            }
            (world.binary, world.uid) = (binary, Some(ORDINARY_UID));
            [world.path(""), world.home(), world.state(), world.project()]
                .iter()
                .for_each(|dir| world.give(dir));
        }
        world
    }

    /// A path in the world, outside the project.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join(name)
    }

    /// Where the world's user can run it.
    pub fn binary(&self) -> &Path {
        &self.binary
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// OUTBOARD_HOME.
    pub fn state(&self) -> PathBuf {
        self.path("state")
    }

    pub fn project(&self) -> PathBuf {
        self.path("project")
    }

    pub fn env(mut self, name: &str, value: &str) -> World {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn file(self, path: &str, content: impl AsRef<[u8]>) -> World {
        self.write(path, content);
        self
    }

    /// Sets the user's own outboard.yaml, which is trusted.
    pub fn config(self, yaml: &str) -> World {
        self.write(self.state().join("outboard.yaml"), yaml);
        self
    }

    /// Makes the project a repository, with all that is in it committed.
    pub fn committed(self) -> World {
        self.git(&["init", "-q", "-b", "main"]);
        self.git(&["config", "user.name", "Test"]);
        self.git(&["config", "user.email", "test@example.test"]);
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", "Begin"]);
        self
    }

    /// A relative path is in the project. Directories are made as needed.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.project().join(path);
        let new: Vec<&Path> = path.ancestors().take_while(|path| !path.exists()).collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        new.into_iter().for_each(|path| self.give(path));
    }

    /// A relative path is in the project.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.project().join(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.project().join(path).symlink_metadata().is_ok()
    }

    /// Returns its stdout.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        Running::start(self.program("git").args(args)).finish().ok().out()
    }

    /// A name for `--model` that makes each call in a turn of its own, and then says [`ANSWER`].
    pub fn script(&self, calls: &[Call]) -> String {
        let turns = calls.chunks(1).map(turn).chain([json!({ "text": ANSWER })]);
        self.script_of(turns.collect())
    }

    /// A name for `--model` that plays this whole script.
    pub fn script_of(&self, script: Value) -> String {
        let path =
            self.path(&format!("script-{}.json", self.scripts.fetch_add(1, Ordering::Relaxed)));
        self.write(&path, script.to_string());
        format!("scripted/{}", path.display())
    }

    /// Any program, in the project, as the world's user and with its environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.project());
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("LANG", "C.UTF-8");
        command
            .env("HOME", self.home())
            .env("OUTBOARD_HOME", self.state())
            .env("OUTBOARD", &self.binary);
        command.env("GIT_CONFIG_NOSYSTEM", "1").envs(self.env.iter().cloned());
        if let Some(uid) = self.uid {
            command.uid(uid).gid(uid);
        }
        command
    }

    /// Starts `outboard`, with its stdin open.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(self.program(&self.binary).args(args))
    }

    /// Runs `outboard` to its end, with no input.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Ran {
        self.spawn(args).finish()
    }

    #[track_caller]
    pub fn run_with_input(&self, args: &[&str], input: impl Into<Vec<u8>>) -> Ran {
        let (mut running, input) = (self.spawn(args), input.into());
        let mut stdin = running.stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(&input));
        running.finish()
    }

    /// Runs a shell command, in which `$OUTBOARD` is the binary.
    #[track_caller]
    pub fn shell(&self, command: &str) -> Ran {
        Running::start(self.program("bash").args(["-c", command])).finish()
    }

    /// Starts a shell command on a real terminal of 100 columns, whose screen is its stdout.
    pub fn terminal(&self, command: &str) -> Running {
        let command = format!("stty cols 100 rows 40; {command}");
        let mut script = self.program("script");
        Running::start(
            script
                .args(["-qec", &command, "/dev/null"])
                .env("SHELL", "/bin/bash")
                .env("TERM", "xterm"),
        )
    }

    /// `run --json` with a script of these calls.
    #[track_caller]
    pub fn play(&self, calls: &[Call]) -> Ran {
        self.play_with(&[], calls)
    }

    #[track_caller]
    pub fn play_with(&self, flags: &[&str], calls: &[Call]) -> Ran {
        self.start_playing(flags, calls).finish()
    }

    pub fn start_playing(&self, flags: &[&str], calls: &[Call]) -> Running {
        self.spawn(&[&["run", "--json", "--model", &self.script(calls), "Do it."], flags].concat())
    }

    fn give(&self, path: &Path) {
        lchown(path, self.uid, self.uid).unwrap();
    }
}

impl Drop for World {
    /// Sandboxes leave directories that even their owner must open up before removing them.
    fn drop(&mut self) {
        fn open_up(dir: &Path) {
            let _ = fs::set_permissions(dir, fs::Permissions::from_mode(0o700));
            let entries = fs::read_dir(dir).into_iter().flatten().flatten();
            entries
                .filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()))
                .for_each(|it| open_up(&it.path()));
        }
        open_up(self.dir.path());
    }
}

/// Waits for something to come true.
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    within(DEADLINE, probe).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

pub fn within<T>(time: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < time {
        match probe() {
            Some(found) => return Some(found),
            None => std::thread::sleep(Duration::from_millis(3)),
        }
    }
    None
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Capture {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = std::thread::spawn(move || {
            let mut chunk = [0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                sink.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Capture { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// A process that is killed if it is dropped.
pub struct Running {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Capture,
    stderr: Capture,
    /// How much of stdout [`Running::expect`] has passed.
    seen: usize,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        let spawned =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        let (stdout, stderr) =
            (Capture::of(child.stdout.take().unwrap()), Capture::of(child.stderr.take().unwrap()));
        Running { stdin: child.stdin.take(), child, stdout, stderr, seen: 0 }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn send(&mut self, keys: &str) -> &mut Running {
        self.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for this text on stdout, after whatever was expected before.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Running {
        let found = within(DEADLINE, || {
            let is_over = self.stdout.reader.is_finished();
            let at = self.stdout.text().get(self.seen..).and_then(|unseen| unseen.find(text));
            (at.is_some() || is_over).then_some(at)
        });
        let Some(at) = found.flatten() else {
            panic!(
                "{text:?} never came\nstdout:\n{}\nstderr:\n{}",
                self.stdout.text(),
                self.stderr.text()
            );
        };
        self.seen += at + text.len();
        self
    }

    /// Of `--json`.
    #[track_caller]
    pub fn first_line(&mut self) -> Value {
        if self.seen == 0 {
            self.expect("\n");
        }
        serde_json::from_str(self.stdout.text().lines().next().unwrap()).unwrap()
    }

    /// The session's id, from the first line.
    #[track_caller]
    pub fn id(&mut self) -> String {
        let first = self.first_line();
        first["session_id"].as_str().unwrap_or_else(|| panic!("no session: {first}")).to_owned()
    }

    /// Closes stdin, and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Ran {
        self.stdin = None;
        self.wait()
    }

    /// Waits for the end, with stdin still open.
    #[track_caller]
    pub fn wait(self) -> Ran {
        self.wait_for(DEADLINE)
    }

    #[track_caller]
    pub fn wait_for(mut self, time: Duration) -> Ran {
        let is_read = || self.stdout.reader.is_finished() && self.stderr.reader.is_finished();
        let ended = within(time, || self.child.try_wait().unwrap().filter(|_| is_read()));
        let Some(status) = ended else {
            panic!(
                "it never ended\nstdout:\n{}\nstderr:\n{}",
                self.stdout.text(),
                self.stderr.text()
            );
        };
        let code = status.code().or(status.signal().map(|signal| -signal)).unwrap();
        Ran { code, stdout: self.stdout.bytes.lock().unwrap().clone(), stderr: self.stderr.text() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A process that has ended. Each assertion shows all its output when it fails.
pub struct Ran {
    /// Minus the signal, if one killed it.
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "\nexit status {}\nstdout:\n{}\nstderr:\n{}", self.code, self.out(), self.stderr)
    }
}

impl Ran {
    pub fn out(&self) -> String {
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn ok(self) -> Ran {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert!(self.code == code, "expected exit status {code}{self}");
        self
    }

    /// Asserts that stdout holds this.
    #[track_caller]
    pub fn prints(self, text: &str) -> Ran {
        assert!(self.out().contains(text), "expected {text:?} on stdout{self}");
        self
    }

    /// Asserts that stderr holds this.
    #[track_caller]
    pub fn says(self, text: &str) -> Ran {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr{self}");
        self
    }

    /// Asserts that neither stream holds this.
    #[track_caller]
    pub fn lacks(self, text: &str) -> Ran {
        assert!(
            !self.out().contains(text) && !self.stderr.contains(text),
            "did not expect {text:?}{self}"
        );
        self
    }

    /// Every line of stdout, which must all be JSON.
    #[track_caller]
    pub fn json(&self) -> Vec<Value> {
        let parsed: Result<_, _> = self.out().lines().map(serde_json::from_str).collect();
        parsed.unwrap_or_else(|error| panic!("{error}{self}"))
    }

    /// The lines of one `type`.
    #[track_caller]
    pub fn all(&self, kind: &str) -> Vec<Value> {
        self.json().into_iter().filter(|line| line["type"] == kind).collect()
    }

    /// The last line of one `type`.
    #[track_caller]
    pub fn last(&self, kind: &str) -> Value {
        let Some(line) = self.all(kind).pop() else { panic!("no line of type {kind}{self}") };
        line
    }

    #[track_caller]
    pub fn result(&self) -> Value {
        self.last("result")
    }

    #[track_caller]
    pub fn id(&self) -> String {
        let id =
            self.json().first().and_then(|line| line["session_id"].as_str().map(str::to_owned));
        let Some(id) = id else { panic!("no session{self}") };
        id
    }

    /// The `tool_result` of a step of the main agent, counted from 1.
    #[track_caller]
    pub fn step(&self, step: u64) -> Value {
        let is_it = |line: &Value| line["step"] == step && line["agent_id"].is_null();
        let Some(line) = self.all("tool_result").into_iter().rfind(is_it) else {
            panic!("no step {step}{self}")
        };
        line
    }

    /// What the model was told of a step.
    #[track_caller]
    pub fn output(&self, step: u64) -> String {
        self.step(step)["output"].as_str().unwrap().to_owned()
    }
}

pub fn children(pid: u32) -> Vec<u32> {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists = tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok());
    lists
        .flat_map(|list| list.split_whitespace().flat_map(str::parse).collect::<Vec<_>>())
        .collect()
}

pub fn descendants(pid: u32) -> Vec<u32> {
    children(pid)
        .into_iter()
        .flat_map(|child| [child].into_iter().chain(descendants(child)))
        .collect()
}

/// `T` is stopped. A process that has ended has none, reaped or not.
pub fn process_state(pid: u32) -> Option<char> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| *state != 'Z')
}
