//! Sandboxes through E2B's protocol. A debug build runs them small, as a check.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::handle::{Sandbox, sandboxes_of};
use crate::measure::*;
use crate::server::in_parallel;
use crate::starts::BUBBLEWRAP;
use crate::support::{Response, Server, World, descendants, eventually, json};

const IS_SMALL: bool = cfg!(debug_assertions);
const ROUNDS: usize = if IS_SMALL { 21 } else { 201 };
const MANY: usize = if IS_SMALL { 200 } else { 1_000 };
const LARGE: u64 = if IS_SMALL { 100_000_000 } else { 1_000_000_000 };
/// For the pool to fill, and for the kernel to free the last turn's namespaces.
const PAUSE: Duration = Duration::from_millis(100);

fn to_first_output(server: &Server, argv: &[&str]) -> Duration {
    std::thread::sleep(PAUSE);
    let began = Instant::now();
    let sandbox = server.admin.sandbox(json!({}));
    let mut command = sandbox.launch(argv).map_err(|it| it.to_string()).expect("it starts");
    assert_eq!(command.output(), Ok("hi\n".to_owned()));
    let took = began.elapsed();
    command.finish();
    sandbox.kill().done();
    took
}

/// Two requests that do nothing, and the same command in a bare bubblewrap.
fn floor(server: &Server, argv: &[&str]) -> Duration {
    std::thread::sleep(PAUSE);
    let (began, mut line) = (Instant::now(), String::new());
    (0..2).for_each(|_| drop(server.admin.get("/healthz").ok()));
    let mut command = server.world.program("bwrap");
    command.args(BUBBLEWRAP.split(' ')).args(argv).stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command.spawn().expect("this benchmark needs bubblewrap");
    BufReader::new(child.stdout.take().expect("it is piped"))
        .read_line(&mut line)
        .expect("it prints");
    let took = began.elapsed();
    assert!(child.wait().expect("it ran").success() && line == "hi\n");
    took
}

pub fn create() {
    let [warm, cold] = ["2", "0"].map(|size| Server::start(World::new(), &["--pool", size]));
    to_first_output(&warm, &["echo", "hi"]);
    let rows = [
        ("create to first output, from the pool", &warm, &["echo", "hi"][..], Some(1.0)),
        (
            "the same with `bash -l -c`, as E2B's SDKs send",
            &warm,
            &["bash", "-l", "-c", "echo hi"],
            Some(1.0),
        ),
        ("create to first output, with no pool", &cold, &["echo", "hi"], None),
    ];
    for (what, server, argv, target) in rows {
        let (ours, theirs) =
            alternate(ROUNDS, || to_first_output(server, argv), || floor(server, argv));
        row(what, ours, "bubblewrap and two requests", theirs, target);
    }
}

fn processes(server: &Server) -> impl Iterator<Item = u32> {
    [server.pid()].into_iter().chain(descendants(server.pid()))
}

/// What the kernel holds, and no process is charged with: namespaces, mounts, stacks, page tables.
fn kernel_bytes() -> u64 {
    let fields = ["Slab:", "KernelStack:", "PageTables:", "Percpu:", "Shmem:"];
    fields.iter().map(|field| proc_bytes("/proc/meminfo", field)).sum()
}

pub fn many() {
    let server = Server::start(World::new(), &[]);
    let kernel = kernel_bytes();
    let all = in_parallel(4, MANY, |number| {
        let sandbox = server.admin.sandbox(json!({ "timeout": 3600 }));
        sandbox.run(&format!("for name in $(seq 20); do seq {number} 2000 > $name.txt; done; sleep 3600 > /dev/null 2>&1 &"));
        sandbox
    });
    let first_line =
        |sandbox: &Sandbox| sandbox.run("head -1 1.txt").parse::<usize>().expect("a number");
    assert_eq!(all.iter().map(first_line).sum::<usize>(), (0..MANY).sum::<usize>());
    assert!(sandboxes_of(&server).len() >= MANY);
    let pss = |pid| proc_bytes(&format!("/proc/{pid}/smaps_rollup"), "Pss:");
    let (own, of_all) = (pss(server.pid()), processes(&server).map(pss).sum::<u64>());
    let kernel = kernel_bytes().saturating_sub(kernel);
    let what = format!("{MANY} live sandboxes, each with 20 files and a sleeping process");
    size_row(&what, of_all + kernel, Some(3_000_000 * MANY as u64));
    size_row("of that, the server", own, None);
    size_row("of that, the kernel", kernel, None);
    let count =
        |dir| std::fs::read_dir(format!("/proc/{}/{dir}", server.pid())).expect("it runs").count();
    let counts = format!("{}, {}", count("fd"), count("task"));
    note_row("the server's descriptors and threads then", &counts);
}

/// Bytes that neither compress nor repeat.
struct Noise(fastrand::Rng);

impl Read for Noise {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.fill(buffer);
        Ok(buffer.len())
    }
}

/// The peak memory of the server and the guest, and the time of each way.
fn there_and_back(bytes: u64) -> (u64, Duration, Duration) {
    let server = Server::start(World::new(), &["--pool", "0"]);
    let sandbox = server.admin.sandbox(json!({ "timeout": 3600 }));
    let up = time(|| {
        let request = sandbox.upload("large").header("content-length", &bytes.to_string());
        let mut socket = request.connect().expect("it listens");
        let mut noise =
            BufReader::with_capacity(1 << 20, Noise(fastrand::Rng::with_seed(1)).take(bytes));
        io::copy(&mut noise, &mut socket).and_then(|_| socket.flush()).expect("it takes all");
        assert_eq!(Response::begin(socket).expect("it answers").0.status, 200);
    });
    let down = time(|| {
        let (_, body) = sandbox.inside("GET", "/files?path=large").begin().expect("it answers");
        let mut body = BufReader::with_capacity(1 << 20, body);
        assert_eq!(io::copy(&mut body, &mut io::sink()).expect("it sends all"), bytes);
    });
    eventually("only the monitor and the guest", || {
        (processes(&server).count() == 3).then_some(())
    });
    (
        processes(&server).map(|pid| proc_bytes(&format!("/proc/{pid}/status"), "VmHWM:")).sum(),
        up,
        down,
    )
}

/// Memory is constant if a file ten times as large takes next to nothing more.
pub fn transfer() {
    let (small, ..) = there_and_back(LARGE / 10);
    let (large, up, down) = there_and_back(LARGE);
    let megabytes = LARGE / 1_000_000;
    size_row(
        &format!("peak memory of server and guest, for {} MB up and down", megabytes / 10),
        small,
        None,
    );
    size_row(
        &format!("the same, for {megabytes} MB"),
        large,
        Some((small + small / 4).next_multiple_of(1_000_000)),
    );
    row("that upload, until it is in the log", up, "the download", down, None);
}
