//! What a server holds at rest, and whether that grows.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::rig::Rig;

/// With fewer, a server is still warming up.
pub const MIN_ROUNDS: usize = 16;

struct Gauge {
    name: &'static str,
    read: fn(&Rig) -> u64,
    /// How far it may rise.
    slack: u64,
    /// A deleted session leaves its events' headers and a tombstone, and its memory's versions.
    for_each_session: u64,
}

const fn flat(name: &'static str, slack: u64, read: fn(&Rig) -> u64) -> Gauge {
    Gauge { name, read, slack, for_each_session: 0 }
}

const GAUGES: [Gauge; 8] = [
    flat("memory KiB", 8 << 10, |rig| status(rig, "RssAnon:")),
    flat("descriptors", 4, |rig| entries(&of_server(rig, "fd")).count() as u64),
    flat("threads", 4, |rig| status(rig, "Threads:")),
    flat("mounts", 0, |rig| text(&of_server(rig, "mountinfo")).lines().count() as u64),
    flat("cgroups", 0, |rig| rig.cgroups().len() as u64),
    flat("processes", 2, |_| processes().len() as u64),
    flat("files KiB", 4 << 10, |rig| rig.disk_used().saturating_sub(sqlite_bytes(rig)) >> 10),
    Gauge {
        for_each_session: 40,
        ..flat("database KiB", 4 << 10, |rig| database_bytes(rig) >> 10)
    },
];

pub struct Sample {
    values: [u64; GAUGES.len()],
    deleted: u64,
}

impl Sample {
    pub fn at_rest(rig: &Rig) -> Sample {
        Sample { values: GAUGES.map(|gauge| (gauge.read)(rig)), deleted: rig.deleted }
    }
}

impl std::fmt::Display for Sample {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let parts =
            GAUGES.iter().zip(self.values).map(|(it, value)| format!("{} {value}", it.name));
        f.write_str(&Vec::from_iter(parts).join(", "))
    }
}

/// Compares each gauge's median in the second quarter of a server's life with its lower quartile
/// in the last. A leak raises every reading. Spare workers and the pool's sandbox come and go, and
/// move only some.
pub fn growing(life: &[Sample], label: &str) -> Vec<&'static str> {
    if life.len() < MIN_ROUNDS {
        println!("{label}: growth is not judged, since that takes {MIN_ROUNDS} rounds");
        return Vec::new();
    }
    let quarter = life.len() / 4;
    let (early, late) = (&life[quarter..2 * quarter], &life[life.len() - quarter..]);
    let sessions = late[0].deleted - early[0].deleted;
    let grows = |(index, gauge): &(usize, &Gauge)| {
        let [from, to] = [(early, quarter / 2), (late, quarter / 4)].map(|(samples, rank)| {
            let mut values = Vec::from_iter(samples.iter().map(|it| it.values[*index]));
            *values.select_nth_unstable(rank).1
        });
        let allowed = from + gauge.slack + gauge.for_each_session * sessions;
        println!("{label}: {} {from} to {to}, of {allowed}, over {sessions} sessions", gauge.name);
        to > allowed
    };
    GAUGES.iter().enumerate().filter(grows).map(|(_, gauge)| gauge.name).collect()
}

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten()
}

fn of_server(rig: &Rig, name: &str) -> PathBuf {
    format!("/proc/{}/{name}", rig.server.pid()).into()
}

fn status(rig: &Rig, field: &str) -> u64 {
    let all = text(&of_server(rig, "status"));
    let line = all.lines().find_map(|line| line.strip_prefix(field)).expect("a living server");
    line.split_whitespace().next().unwrap().parse().unwrap()
}

/// The `stat` line of each process in this namespace.
fn stats() -> impl Iterator<Item = String> {
    let is_process = |it: &fs::DirEntry| it.file_name().to_string_lossy().parse::<u32>().is_ok();
    let all = entries(Path::new("/proc")).filter(is_process);
    all.map(|it| text(&it.path().join("stat"))).filter(|stat| !stat.is_empty())
}

/// Zombies too.
pub fn processes() -> Vec<String> {
    stats().filter(|stat| !stat.contains("(postgres)")).collect()
}

/// Of all that has run in this namespace.
pub fn processor_time() -> Duration {
    let ticks = |stat: String| -> u64 {
        let fields = stat.rsplit(") ").next().unwrap().split(' ');
        fields.skip(11).take(4).map(|field| field.parse::<u64>().unwrap()).sum()
    };
    let total: u64 = stats().map(ticks).sum();
    Duration::from_millis(total * 1000 / rustix::param::clock_ticks_per_second())
}

/// Outboard's have the pid namespace's number in their names.
pub fn cgroups() -> BTreeSet<PathBuf> {
    let prefix = format!("outboard-{}-", fs::metadata("/proc/self/ns/pid").unwrap().ino());
    let (mut found, mut unread) = (BTreeSet::new(), vec![PathBuf::from("/sys/fs/cgroup")]);
    while let Some(parent) = unread.pop() {
        for dir in entries(&parent).filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())) {
            if dir.file_name().to_string_lossy().starts_with(&prefix) {
                found.insert(dir.path());
            }
            unread.push(dir.path());
        }
    }
    found
}

fn sqlite_bytes(rig: &Rig) -> u64 {
    let files = entries(&rig.server.world.state().join("store"));
    let files = files.filter(|it| it.file_name().to_string_lossy().starts_with("outboard.db"));
    files.filter_map(|it| it.metadata().ok()).map(|it| it.blocks() * 512).sum()
}

fn database_bytes(rig: &Rig) -> u64 {
    let Some((server, name)) = &rig.postgres else { return sqlite_bytes(rig) };
    server.sql(name, "VACUUM");
    server.sql(name, "SELECT pg_database_size(current_database())").parse().unwrap()
}

#[test]
fn a_steady_rise_is_growth_and_a_peak_or_a_dip_is_not() {
    let life = |descriptors: fn(u64) -> u64| {
        let sample =
            |round| Sample { values: [0, descriptors(round), 0, 0, 0, 0, 0, 0], deleted: 0 };
        Vec::from_iter((0..40).map(sample))
    };
    assert_eq!(growing(&life(|round| 30 + round / 2), "rising"), ["descriptors"]);
    assert!(growing(&life(|round| 30 + round * (round % 2)), "peaks").is_empty());
    assert!(growing(&life(|round| if round == 15 { 20 } else { 30 }), "a dip").is_empty());
}
