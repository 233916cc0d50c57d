//! What a step of a server's session costs PostgreSQL. The counts do not depend on the build.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use outboard_testkit::postgres::Postgres;

use crate::measure::{note_row, show};
use crate::server::in_parallel;
use crate::support::{Server, World, bash};

/// The shorter run is watched for as long as the longer. So what a session costs to begin and end,
/// and what a node costs by the second, is in both and not in their difference.
const STEPS: [usize; 2] = [55, 5];
/// Sessions that work at once while the database's processor time is taken.
const CROWD: usize = 50;

/// What a client sends before it waits arrives within this.
const BURST: Duration = Duration::from_millis(2);

const POLL: Duration = Duration::from_secs(1);

/// Prints 2 KB and rewrites a file of 8 KB, both of text that compresses to about half.
const COMMAND: &str = "od -An -tx8 -N960 /dev/urandom; od -An -tx8 -N3840 /dev/urandom > file";

/// A network in front of the server that counts round trips. It ends with the process.
fn relay(port: u16) -> (u16, Arc<AtomicU64>) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
    let (ours, trips) = (listener.local_addr().expect("it is bound").port(), Arc::default());
    let shared = Arc::clone(&trips);
    thread::spawn(move || -> io::Result<()> {
        for client in listener.incoming() {
            let (client, server) = (client?, TcpStream::connect(("127.0.0.1", port))?);
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
            thread::spawn(move || io::copy(&mut from, &mut to));
            let trips = Arc::clone(&shared);
            thread::spawn(move || forward(client, server, &trips));
        }
        Ok(())
    });
    (ours, trips)
}

fn forward(mut client: TcpStream, mut server: TcpStream, trips: &AtomicU64) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    while client.peek(&mut [0])? > 0 {
        thread::sleep(BURST);
        let length = client.read(&mut buffer)?;
        trips.fetch_add(1, Ordering::Relaxed);
        server.write_all(&buffer[..length])?;
    }
    server.shutdown(Shutdown::Both)
}

/// Has each of the sessions take so many steps, and gives by how much `counters` grew meanwhile. It
/// watches for at least `span`, and sets that to how long it did.
fn work<const N: usize>(
    url: &str,
    (sessions, steps): (usize, usize),
    span: &mut Duration,
    counters: impl Fn() -> [u64; N],
) -> [f64; N] {
    let world = World::new().env("OUTBOARD_DATABASE_URL", &format!("{url}?sslmode=disable"));
    let model = world.script(&vec![bash(COMMAND); steps]);
    let mut server = Server::start(world, &["--model", &model, "--capacity", &CROWD.to_string()]);
    let all = Vec::from_iter((0..sessions).map(|_| server.admin.session()));
    let (before, began) = (counters(), Instant::now());
    // With no stream, which would read the log as it grows.
    in_parallel(sessions, sessions, |index| server.admin.say(&all[index], "Go.").ok());
    for session in &all {
        while server.admin.get(&format!("/v1/sessions/{session}")).ok()["status"] != "idle"
            || began.elapsed() < *span
        {
            thread::sleep(POLL);
        }
    }
    // The next run stops at the same poll.
    *span = began.elapsed().saturating_sub(POLL / 2);
    let after = counters();
    let results = format!("/v1/sessions/{}/events?types%5B%5D=agent.tool_result", all[0]);
    assert_eq!(server.admin.get(&results).ok()["data"].as_array().map(Vec::len), Some(steps));
    server.stop();
    std::array::from_fn(|index| (after[index] - before[index]) as f64)
}

fn for_each_step<const N: usize>(
    sessions: usize,
    work: impl Fn(usize, &mut Duration) -> [f64; N],
) -> [f64; N] {
    let (mut span, steps) = (Duration::ZERO, sessions * (STEPS[0] - STEPS[1]));
    let [long, short] = STEPS.map(|steps| work(steps, &mut span));
    std::array::from_fn(|index| (long[index] - short[index]) / steps as f64)
}

/// Of the server and all its processes, ended ones too.
fn processor_micros(postmaster: &str) -> u64 {
    let children =
        std::fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children"));
    let children = children.expect("the kernel lists a process's children");
    let ticks = |pid: &str| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        fields.skip(11).take(4).filter_map(|field| field.parse::<u64>().ok()).sum::<u64>()
    };
    // The kernel reports hundredths of a second.
    10_000 * children.split_whitespace().chain([postmaster]).map(ticks).sum::<u64>()
}

pub fn step() {
    let postgres = Postgres::start();
    for statement in ["ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()"] {
        postgres.sql("postgres", statement);
    }
    let number = |database: &str, sql: &str| -> u64 {
        postgres.sql(database, &format!("SELECT ({sql})::bigint")).parse().expect("a number")
    };
    // Only a transaction that writes is given a number.
    let commits = || number("postgres", "pg_snapshot_xmax(pg_current_snapshot())::text");
    let (port, trips) = relay(postgres.port());
    let [commits, trips] = for_each_step(1, |steps, span| {
        let url = postgres.url(&postgres.database());
        let url = url.replace(&format!(":{}/", postgres.port()), &format!(":{port}/"));
        work(&url, (1, steps), span, || [commits(), trips.load(Ordering::Relaxed)])
    });

    let pid_file = postgres.sql("postgres", "SELECT pg_read_file('postmaster.pid')");
    let postmaster = pid_file.lines().next().expect("it begins with the process's id");
    let [logged, stored, blobs, micros] = for_each_step(CROWD, |steps, span| {
        let database = postgres.database();
        work(&postgres.url(&database), (CROWD, steps), span, || {
            [
                number(&database, "pg_current_wal_insert_lsn() - '0/0'"),
                number(&database, "pg_database_size(current_database())"),
                number(&database, "pg_total_relation_size('outboard.blobs')"),
                processor_micros(postmaster),
            ]
        })
    });
    let kilobytes = |bytes: f64| format!("{:.1} KB", bytes / 1e3);
    for (what, figure) in [
        ("commits of one step on PostgreSQL", format!("{commits:.1}")),
        ("its round trips", format!("{trips:.1}")),
        ("its write-ahead log", kilobytes(logged)),
        ("what it stores", kilobytes(stored)),
        ("of that, blobs", kilobytes(blobs)),
        ("the database's processor time for it", show(Duration::from_secs_f64(micros / 1e6))),
    ] {
        note_row(what, &figure);
    }
}
