//! Timing commands and sessions.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use crate::figures::{note_row, row, show, size_row};
use crate::support::{Value, World};

pub fn outboard(world: &World, arguments: &[&str]) -> Command {
    let mut command = world.program(env!("CARGO_BIN_EXE_outboard"));
    command.args(arguments);
    command
}

pub fn median(times: impl IntoIterator<Item = Duration>) -> Duration {
    let mut times: Vec<Duration> = times.into_iter().collect();
    times.sort();
    times[times.len() / 2]
}

pub fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    std::hint::black_box(work());
    began.elapsed()
}

/// The whole process, which must succeed.
pub fn time_command(command: &mut Command) -> Duration {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    time(|| match command.status() {
        Ok(status) => assert!(status.success(), "{command:?} ended with {status}"),
        Err(error) => panic!("this benchmark needs {:?}: {error}", command.get_program()),
    })
}

/// The kernel frees namespaces in the background. The pause keeps that out of the next turn.
pub fn paced(command: &mut Command, pause: Duration) -> Duration {
    std::thread::sleep(pause);
    time_command(command)
}

/// Medians of turns taken in alternation, so that both meet the same noise.
pub fn alternate(
    rounds: usize,
    mut ours: impl FnMut() -> Duration,
    mut theirs: impl FnMut() -> Duration,
) -> (Duration, Duration) {
    let pairs: Vec<_> = (0..rounds).map(|_| (ours(), theirs())).collect();
    (median(pairs.iter().map(|pair| pair.0)), median(pairs.iter().map(|pair| pair.1)))
}

/// So that one measurement does not pay for another's writes.
pub fn settle() {
    rustix::fs::sync();
}

/// Overwrites 4 KiB and waits for the disk: the least that a commit can cost.
pub struct Flusher(File);

impl Flusher {
    pub fn new(world: &World) -> Flusher {
        let flusher = Flusher(File::create(world.path("flushed")).expect("the world is writable"));
        flusher.flush();
        flusher
    }

    pub fn flush(&self) {
        self.0
            .write_all_at(&[7; 4096], 0)
            .and_then(|()| self.0.sync_data())
            .expect("the disk works");
    }
}

/// The `--json` lines of a session, each with when it arrived after the process was started.
pub struct Timeline(Vec<(Duration, Value)>);

impl Timeline {
    pub fn of(command: &mut Command) -> Timeline {
        let began = Instant::now();
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().expect("outboard starts");
        let lines = BufReader::new(child.stdout.take().expect("stdout is piped")).lines();
        let lines: Vec<_> =
            lines.map(|line| (began.elapsed(), line.expect("lines are text"))).collect();
        assert!(child.wait().expect("it ran").success(), "{:?}", lines.last());
        let parse = |(at, line): (Duration, String)| {
            (at, serde_json::from_str(&line).expect("lines are JSON"))
        };
        let timeline = Timeline(lines.into_iter().map(parse).collect());
        timeline.results().for_each(|(_, line)| assert_eq!(line["is_error"], false, "{line}"));
        timeline
    }

    pub fn run(world: &World, model: &str) -> Timeline {
        Timeline::of(&mut outboard(world, &["run", "--json", "--model", model, "Go."]))
    }

    pub fn id(&self) -> &str {
        self.0[0].1["session_id"].as_str().expect("the first line names the session")
    }

    pub fn results(&self) -> impl Iterator<Item = &(Duration, Value)> {
        self.0.iter().filter(|(_, line)| line["type"] == "tool_result")
    }

    pub fn first_result(&self) -> Duration {
        self.results().next().expect("a step ran").0
    }

    pub fn end(&self) -> Duration {
        self.0[self.0.len() - 1].0
    }

    /// From each step's result to the next's: both commits, the call and the checkpoint.
    pub fn steps(&self) -> Vec<Duration> {
        self.results().zip(self.results().skip(1)).map(|(one, next)| next.0 - one.0).collect()
    }
}

/// A line such as `Pss:  12 kB` from a file in /proc, in bytes.
pub fn proc_bytes(file: &str, field: &str) -> u64 {
    let text = std::fs::read_to_string(file)
        .unwrap_or_else(|error| panic!("{file}: {error}; this needs root"));
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok());
    value.expect("the kernel reports it") * 1024
}
