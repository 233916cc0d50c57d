//! Rounds of mixed sessions on a server, with a fault in most. After each, every session must be
//! whole; it is then deleted, and what the server still holds must not grow from round to round.
//!
//! `cargo xtask soak` sets `OUTBOARD_SOAK_MINUTES`. Without it each fault happens once, which is
//! too few rounds to show a slow leak.

mod gauges;
#[path = "../sandboxes/handle.rs"]
pub mod handle;
#[path = "../server/puppet.rs"]
pub mod puppet;
mod rig;
#[path = "../server/stage.rs"]
pub mod stage;
#[path = "../server/support.rs"]
pub mod support;
mod whole;
mod work;

use std::collections::BTreeMap;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use gauges::Sample;
use rig::{Database, Fault, Rig};
use work::{Job, Journal};

const INSIDE: &str = "OUTBOARD_SOAK_INSIDE";
/// Of one core, for each of the two tests.
const SHARE: f64 = 0.125;
/// The name of the threads whose requests a fault may break.
const CLIENT: &str = "client";

#[test]
fn on_sqlite() {
    in_namespaces(|| soak(Database::Sqlite));
}

#[test]
fn on_postgres() {
    in_namespaces(|| soak(Database::Postgres));
}

/// Runs the present test again with mounts and pids of its own, so that all it counts is its own.
fn in_namespaces(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    assert!(rustix::process::geteuid().is_root(), "the soak needs root, for a small file system");
    let mut command = Command::new("unshare");
    command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // The shell stays, to reap orphans.
    command.args(["bash", "-c", "\"$@\"; exit", "init"]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap(), "--nocapture", "--quiet"]);
    let status = command.env(INSIDE, "1").status().expect("the soak needs util-linux's unshare");
    assert!(status.success());
}

fn setting<T: std::str::FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(format!("OUTBOARD_SOAK_{name}")).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("OUTBOARD_SOAK_{name} cannot be {text}")))
}

fn soak(database: Database) {
    let time = Duration::from_secs_f64(60.0 * setting("MINUTES").unwrap_or(0.0));
    let seed = setting("SEED").unwrap_or(1);
    let (mut dice, began) = (fastrand::Rng::with_seed(seed), Instant::now());
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if thread::current().name() != Some(CLIENT) {
            report(panic);
        }
    }));

    let mut rig = Rig::new(database);
    let mut tally = BTreeMap::<&str, usize>::new();
    let mut play = |rig: &mut Rig, fault: Fault, number: usize| {
        let (done, cut) = round(rig, fault, &mut dice, number);
        for kind in done.into_iter().chain([fault.name()]) {
            *tally.entry(kind).or_default() += 1;
        }
        let (sample, at) = (Sample::at_rest(rig), began.elapsed());
        println!("{database:?} {:>4}s {:<13} {cut} cut; {sample}", at.as_secs(), fault.name());
        if !time.is_zero() {
            thread::sleep(gauges::processor_time().div_f64(SHARE).min(time).saturating_sub(at));
        }
        sample
    };

    // The server's kills come first, so that its last life is long enough to show a leak.
    let (mut samples, faults) = (Vec::new(), Fault::survivable(database));
    let early = faults.iter().flat_map(|fault| [Fault::ServerKill, *fault]).cycle();
    for fault in early {
        samples.push(play(&mut rig, fault, samples.len()));
        if began.elapsed() >= time / 4 {
            break;
        }
    }
    let last_life = samples.len();
    let least = if time.is_zero() { faults.len() } else { gauges::MIN_ROUNDS };
    for (round, fault) in faults.iter().cycle().enumerate() {
        samples.push(play(&mut rig, *fault, samples.len()));
        // The last round has no fault, so that its starts sweep up after killed wardens.
        if round >= least && began.elapsed() >= time && matches!(fault, Fault::None) {
            break;
        }
    }

    println!("{database:?}, seed {seed}, {} rounds: {tally:?}", samples.len());
    let growing = gauges::growing(&samples[last_life..], &format!("{database:?}"));
    rig.stop();
    assert!(growing.is_empty(), "these do not stay flat: {growing:?}");
    for kind in work::KINDS {
        assert!(tally.contains_key(kind), "no {kind} ever succeeded");
    }
    assert!(time.is_zero() || tally.contains_key(whole::DEATH), "no kill ever met a sandbox");
}

/// Returns the kinds of work that were done, and how many clients the fault cut off.
fn round(
    rig: &mut Rig,
    fault: Fault,
    dice: &mut fastrand::Rng,
    number: usize,
) -> (Vec<&'static str>, usize) {
    let journal = Journal::default();
    let jobs: [fn(&mut Job); 3] = [work::agent, work::agent, work::sandbox];
    let failures: Vec<String> = thread::scope(|scope| {
        let clients = Vec::from_iter(jobs.into_iter().enumerate().map(|(index, work)| {
            let mut job = Job::new(rig, &journal, dice.fork(), 3 * number + index);
            let thread = thread::Builder::new().name(CLIENT.to_owned());
            thread.spawn_scoped(scope, move || work(&mut job)).unwrap()
        }));
        let are_done = || clients.iter().all(|client| client.is_finished());
        // By progress and not by time, so that on any machine it meets work that is under way.
        let due = dice.usize(1..28);
        while !are_done() && rig.provider.request_count() < due {
            thread::sleep(Duration::from_millis(10));
        }
        thread::sleep(Duration::from_millis(dice.u64(0..40)));
        rig.suffer(fault, dice);
        let panics = clients.into_iter().filter_map(|client| client.join().err());
        panics.map(|it| it.downcast::<String>().map_or_else(|_| "?".to_owned(), |it| *it)).collect()
    });
    assert!(fault.breaks_requests() || failures.is_empty(), "{}: {failures:#?}", fault.name());

    let journal = journal.into_inner().unwrap();
    let mut done = whole::check(rig, &journal);
    done.extend(journal.done);
    rig.delete_everything();
    (done, failures.len())
}
