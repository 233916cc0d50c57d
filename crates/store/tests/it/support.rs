use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use outboard_core::blob::{BlobRead, BlobWrite};
use outboard_core::event::{Body, Event, Summary};
use outboard_core::{EventId, Hash, SessionId};
use outboard_store::{Actor, Batch, Cause, Lease, SqliteStore, Stage, Store};
use proptest::test_runner::{Config, RngSeed};

pub const A: SessionId = SessionId(0xaaaa_0000_0000_0001);
pub const B: SessionId = SessionId(0xaaab_0000_0000_0002);
pub const C: SessionId = SessionId(0x0ccc_0000_0000_0003);

macro_rules! assert_fails {
    ($result:expr, $pattern:pat $(if $guard:expr)?) => {
        match $result {
            Err($pattern) $(if $guard)? => {}
            other => panic!("expected {}, got {:?}", stringify!($pattern), other.map(drop)),
        }
    };
}
pub(crate) use assert_fails;

macro_rules! on_every_store {
    ($($test:ident,)*) => {
        mod in_memory {$(
            #[tokio::test]
            async fn $test() {
                super::$test(&outboard_store::InMemoryStore::default()).await;
            }
        )*}
        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $test() {
                super::$test(&crate::postgres::connect(&crate::postgres::fresh().1)).await;
            }
        )*}
        mod postgres_and_s3 {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL and SeaweedFS"]
            async fn $test() {
                super::$test(&crate::postgres::bucket::Site::new().open()).await;
            }
        )*}
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                let home = tempfile::tempdir().unwrap();
                super::$test(&crate::support::open(home.path())).await;
            }
        )*}
    };
}
pub(crate) use on_every_store;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

pub fn open(dir: &Path) -> SqliteStore {
    SqliteStore::open(dir, Actor::local()).unwrap()
}

/// A connection of the test's own, to look at the database or to damage it.
pub fn sql(dir: &Path) -> rusqlite::Connection {
    rusqlite::Connection::open(dir.join("outboard.db")).unwrap()
}

pub fn packs(dir: &Path) -> Vec<PathBuf> {
    dir.join("packs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub fn size_of(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| size_of(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}

/// Bytes that do not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

pub fn cause() -> Cause {
    Cause { at: 5000, by: "ada".into(), reason: "tidying".into() }
}

pub fn id(session: SessionId, seq: u64) -> EventId {
    EventId { session, seq }
}

pub fn event(session: SessionId, seq: u64) -> Event {
    Event {
        id: id(session, seq),
        parent: seq.checked_sub(1).map(|seq| id(session, seq)),
        at: 1000 + seq as i64,
        tree: None,
        body: Body::Message { text: format!("message {seq} of {session}") },
    }
}

pub fn batch(lease: &Lease, events: Vec<Event>) -> Batch {
    let (session, epoch) = (lease.session, lease.epoch);
    Batch {
        session,
        epoch,
        events,
        summary: Summary::default(),
        blobs: Vec::new(),
        memory: Default::default(),
    }
}

/// A new session with `count` events.
pub async fn begin(store: &dyn Store, session: SessionId, count: u64) -> Lease {
    let lease = store.acquire(session, "the test").await.unwrap();
    store.commit(batch(&lease, (0..count).map(|seq| event(session, seq)).collect())).await.unwrap();
    lease
}

pub async fn fork(
    store: &dyn Store,
    session: SessionId,
    from: EventId,
) -> outboard_store::Result<()> {
    let lease = store.acquire(session, "the test").await?;
    store.commit(batch(&lease, vec![Event { parent: Some(from), ..event(session, 0) }])).await
}

/// Puts the files and a tree of them. Here a tree is just its files' hashes, end to end.
pub fn put_tree(stage: &Stage, files: &[Vec<u8>]) -> Hash {
    let hashes = files.iter().flat_map(|file| stage.put(file).unwrap().0);
    stage.put(&hashes.collect::<Vec<u8>>()).unwrap()
}

pub fn reach(blobs: &dyn BlobRead, tree: &Hash, seen: &mut HashSet<Hash>) -> Result<(), String> {
    let hashes = blobs.get(tree).map_err(|error| error.to_string())?;
    seen.insert(*tree);
    seen.extend(hashes.as_chunks().0.iter().copied().map(Hash));
    Ok(())
}

pub fn step(lease: &Lease, seq: u64, tree: Hash, stage: Stage) -> Batch {
    let events = vec![Event { tree: Some(tree), ..event(lease.session, seq) }];
    Batch { blobs: vec![stage], ..batch(lease, events) }
}

/// Commits event `seq` with a tree of these files.
pub async fn save(store: &dyn Store, lease: &Lease, seq: u64, files: &[Vec<u8>]) -> Hash {
    let stage = store.stage();
    let tree = put_tree(&stage, files);
    store.commit(step(lease, seq, tree, stage)).await.unwrap();
    tree
}

/// Reads every file of every tree in the session's history, and returns how many events it has.
pub async fn verify(store: &dyn Store, session: SessionId) -> usize {
    let (history, blobs) = (store.history(session).await.unwrap(), store.blobs());
    let mut hashes = HashSet::new();
    for tree in history.iter().filter_map(|event| event.tree) {
        reach(&*blobs, &tree, &mut hashes).unwrap();
    }
    hashes.iter().for_each(|hash| drop(blobs.get(hash).unwrap()));
    history.len()
}

const CHILD_HOME: &str = "STORE_TEST_CHILD_HOME";

/// In a process started by `this_test_again`, the directory it was given.
pub fn child_home() -> Option<PathBuf> {
    std::env::var_os(CHILD_HOME).map(PathBuf::from)
}

/// The calling test as another process, started through the `wrapper` command if there is one.
pub fn this_test_again(home: &Path, wrapper: &[&str]) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut words = wrapper.iter().map(Path::new).chain([program.as_path()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).args([
        "--exact",
        "--include-ignored",
        std::thread::current().name().unwrap(),
        "--nocapture",
    ]);
    command.env(CHILD_HOME, home);
    command
}

pub fn assert_passes(output: std::process::Output) {
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}
