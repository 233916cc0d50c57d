//! The memory suite that every store passes.

use std::collections::HashSet;
use std::io::BufRead;
use std::path::Path;
use std::process::Stdio;

use outboard_core::SessionId;
use outboard_core::memory::{
    Closing, File, Kind, MAX_FILE_BYTES, MAX_STORE_BYTES, MAX_STORE_FILES, Refusal, Version,
};
use outboard_store::export::{self, Recording};
use outboard_store::memory::{Changes, Draft, Query, Reading, Seen, Snapshot, Write, Written};
use outboard_store::{Actor, Batch, Error, InMemoryStore, Memory, SqliteStore, Store};

use crate::support::*;

on_every_store! {
    memory_commits_with_its_step_and_outlives_the_session,
    a_stale_draft_commits_nothing,
    memory_can_be_read_as_it_was_and_by_what_changed,
    a_conflict_stays_open_until_its_writer_or_a_person_settles_it,
    a_proposal_is_unseen_until_it_is_accepted,
    a_revert_keeps_later_changes,
    readers_are_found_from_single_reads_and_whole_stores,
    a_refused_write_harms_no_other,
    a_long_draft_keeps_the_same_rules,
    concurrent_appends_are_each_there_once,
    an_export_carries_memory_to_another_store,
}

pub fn write(path: &str, base: Option<u64>, text: Option<&str>) -> Write {
    let file = text.map(File::new);
    Write { store: "team".into(), path: path.into(), base, file, propose: false }
}

/// A person's own write.
pub async fn put(memory: &Memory, write: Write) -> Written {
    alone(memory, async |draft| draft.write(write).await).await
}

async fn alone(
    memory: &Memory,
    act: impl AsyncFnOnce(&mut Draft) -> outboard_store::Result<Written>,
) -> Written {
    let mut draft = memory.draft(None, 5).await.unwrap();
    let written = act(&mut draft).await.unwrap();
    memory.commit(draft.finish()).await.unwrap();
    written
}

pub async fn text(memory: &Memory, path: &str) -> Option<String> {
    let file = memory.file("team", path, None).await.unwrap()?.file?;
    Some(String::from_utf8(file.content.to_vec()).unwrap())
}

/// Appends a line to the file as it was before the lock was taken, in step `seq` of the session.
/// Returns how often it had to try again.
pub async fn append(store: &dyn Store, lease: &outboard_store::Lease, seq: u64, line: &str) -> u32 {
    let memory = store.memory();
    let base = memory.file("team", "notes.md", None).await.unwrap();
    let old = String::from_utf8_lossy(base.as_ref().map_or(&[], Version::content));
    let new =
        write("notes.md", base.as_ref().map(|base| base.number), Some(&format!("{old}{line}\n")));
    let mut retries = 0;
    loop {
        let mut draft = memory.draft(Some((lease.session, seq)), 5).await.unwrap();
        assert!(stored(draft.write(new.clone()).await.unwrap()).kind.is_visible());
        let step =
            Batch { memory: draft.finish(), ..batch(lease, vec![event(lease.session, seq)]) };
        match store.commit(step).await {
            Err(Error::MemoryMoved) => retries += 1,
            other => return other.map(|()| retries).unwrap(),
        }
    }
}

#[track_caller]
fn stored(written: Written) -> Version {
    match written {
        Written::Stored { version, .. } => *version,
        other => panic!("not stored: {other:?}"),
    }
}

fn numbers(versions: &[Version]) -> Vec<u64> {
    versions.iter().map(|version| version.number).collect()
}

async fn log(memory: &Memory, query: Query) -> Vec<u64> {
    numbers(&memory.log(query).await.unwrap())
}

async fn open_ones(memory: &Memory) -> Vec<u64> {
    log(memory, Query { open: true, ..Query::default() }).await
}

async fn memory_commits_with_its_step_and_outlives_the_session(store: &dyn Store) {
    let (memory, lease) = (store.memory(), begin(store, A, 1).await);
    let mut draft = memory.draft(Some((A, 3)), 77).await.unwrap();
    let file = Some(File { executable: true, ..File::new(b"caf\xe9\r\n") });
    let version = stored(draft.write(Write { file, ..write("a/é.sh", None, None) }).await.unwrap());
    assert_eq!((version.number, version.author.step, version.author.at), (1, Some(3), 77));
    let changes = draft.finish();

    let fenced = Batch { epoch: 99, memory: changes.clone(), ..batch(&lease, vec![event(A, 1)]) };
    assert_fails!(store.commit(fenced).await, Error::Fenced);
    assert_eq!(memory.clock().await.unwrap(), 0);
    store.commit(Batch { memory: changes, ..batch(&lease, vec![event(A, 1)]) }).await.unwrap();

    drop(lease);
    store.remove(A, cause()).await.unwrap();
    store.collect(reach).await.unwrap();
    let of = |session| memory.log(Query { session: Some(session), ..Query::default() });
    assert_eq!((of(A).await.unwrap(), of(B).await.unwrap()), (vec![version], vec![]));
}

async fn a_stale_draft_commits_nothing(store: &dyn Store) {
    let (memory, lease) = (store.memory(), begin(store, A, 1).await);
    let mut draft = memory.draft(Some((A, 1)), 0).await.unwrap();
    draft.write(write("a", None, Some("mine\n"))).await.unwrap();
    let mut stale = draft.finish();
    stale.lock = None;
    put(&memory, write("a", None, Some("theirs\n"))).await;

    for number in [1, 2] {
        stale.versions[0].number = number;
        let step = Batch { memory: stale.clone(), ..batch(&lease, vec![event(A, 1)]) };
        assert_fails!(store.commit(step).await, Error::MemoryMoved);
    }
    assert_eq!((store.events(A).await.unwrap().len(), memory.clock().await.unwrap()), (1, 1));
}

async fn memory_can_be_read_as_it_was_and_by_what_changed(store: &dyn Store) {
    let (memory, team) = (store.memory(), ["team".to_owned()]);
    put(&memory, write("d/a", None, Some("1\n"))).await;
    put(&memory, write("d.md", None, Some("2\n"))).await;
    put(&memory, Write { store: "user".into(), ..write("d/a", None, Some("3\n")) }).await;
    put(&memory, write("d/a", Some(1), Some("4\n"))).await;
    put(&memory, write("d.md", Some(2), None)).await;

    let seen = |found: outboard_store::Result<Snapshot>| {
        found.map(|found| (found.clock, numbers(&found.versions))).unwrap()
    };
    assert_eq!(seen(memory.files(&team, "", None).await), (5, vec![4]));
    assert_eq!(seen(memory.files(&team, "", Some(3)).await), (3, vec![2, 1]));
    assert_eq!(seen(memory.files(&team, "d", Some(3)).await), (3, vec![1]));
    assert_eq!(seen(memory.changes(&team, 0, None).await), (5, vec![5, 4]));
    assert_eq!(seen(memory.changes(&team, 1, Some(3)).await), (3, vec![2]));
    assert_eq!(seen(memory.changes(&team, 5, None).await), (5, vec![]));
    assert_eq!(memory.file("team", "d/a", Some(3)).await.unwrap().unwrap().content(), b"1\n");
    assert_eq!(text(&memory, "d.md").await, None);

    let under = Query { stores: team.to_vec(), path: "d".into(), ..Query::default() };
    assert_eq!(log(&memory, under).await, [4, 1]);
    let page = Query { after: 1, oldest_first: true, limit: Some(2), ..Query::default() };
    assert_eq!(log(&memory, page).await, [2, 3]);
    let usage = memory.stores().await.unwrap();
    let usage: Vec<_> = usage.iter().map(|used| (&*used.store, used.files, used.bytes)).collect();
    assert_eq!(usage, [("team", 1, 2), ("user", 1, 2)]);
}

async fn a_conflict_stays_open_until_its_writer_or_a_person_settles_it(store: &dyn Store) {
    let memory = store.memory();
    let by = async |session, base, text| {
        let mut draft = memory.draft(Some((session, 1)), 0).await.unwrap();
        let version = stored(draft.write(write("n", base, Some(text))).await.unwrap());
        memory.commit(draft.finish()).await.unwrap();
        version.kind
    };
    by(A, None, "n=1\n").await;
    by(A, Some(1), "n=2\n").await;
    assert_eq!([by(B, Some(1), "n=2\n").await, by(C, Some(1), "n=9\n").await], [Kind::Conflict; 2]);
    assert_eq!(text(&memory, "n").await.unwrap(), "n=2\n");
    assert_eq!(memory.version(4).await.unwrap().unwrap().content(), b"n=9\n");

    // This write has not seen what it lost to.
    assert_eq!(by(B, Some(1), "n=1\nmore\n").await, Kind::Merge);
    assert_eq!(open_ones(&memory).await, [4, 3]);
    by(B, Some(5), "n=3\nmore\n").await;
    assert_eq!(open_ones(&memory).await, [4]);
    alone(&memory, async |draft| draft.resolve(4).await).await;
    assert_eq!(open_ones(&memory).await, [0; 0]);
    let again = alone(&memory, async |draft| draft.resolve(4).await).await;
    assert!(matches!(again, Written::Refused(Refusal::WrongKind(4, _))));
}

async fn a_proposal_is_unseen_until_it_is_accepted(store: &dyn Store) {
    let memory = store.memory();
    put(&memory, write("s", None, Some("a\nb\n"))).await;
    for text in ["A\nb\n", "a\nB\n", "Z\nb\n"] {
        put(&memory, Write { propose: true, ..write("s", Some(1), Some(text)) }).await;
    }
    assert_eq!(text(&memory, "s").await.unwrap(), "a\nb\n");
    assert_eq!(memory.changes(&["team".into()], 1, None).await.unwrap().versions, []);

    let accept = async |number| alone(&memory, async |draft| draft.accept(number).await).await;
    assert_eq!(stored(accept(2).await).source, Some(2));
    assert_eq!(stored(accept(3).await).kind, Kind::Merge);
    assert!(matches!(accept(4).await, Written::Refused(Refusal::Overtaken(_))));
    assert_eq!(open_ones(&memory).await, [4]);
    alone(&memory, async |draft| draft.reject(4).await).await;
    assert_eq!(memory.version(4).await.unwrap().unwrap().closed.unwrap().how, Closing::Rejected);
    assert!(matches!(accept(2).await, Written::Refused(Refusal::WrongKind(..))));
    assert_eq!(text(&memory, "s").await.unwrap(), "A\nB\n");
}

async fn a_revert_keeps_later_changes(store: &dyn Store) {
    let memory = store.memory();
    let revert = async |number| alone(&memory, async |draft| draft.revert(number).await).await;
    put(&memory, write("n", None, Some("a\n"))).await;
    put(&memory, write("n", Some(1), Some("a\nbad\n"))).await;
    put(&memory, write("n", Some(2), Some("a\nbad\nc\n"))).await;
    assert_eq!(stored(revert(2).await).content(), b"a\nc\n");
    assert_eq!(revert(2).await, Written::Unchanged);
    assert_eq!(stored(revert(1).await).content(), b"c\n");
    put(&memory, write("n", Some(5), Some("C\n"))).await;
    assert!(matches!(revert(3).await, Written::Refused(Refusal::Overtaken(_))));
    put(&memory, write("n", Some(6), None)).await;
    assert_eq!(stored(revert(7).await).content(), b"C\n");
    assert_eq!(stored(revert(8).await).file, None);
}

async fn readers_are_found_from_single_reads_and_whole_stores(store: &dyn Store) {
    let memory = store.memory();
    put(&memory, write("a", None, Some("1\n"))).await;
    put(&memory, write("b", None, Some("2\n"))).await;
    put(&memory, write("a", Some(1), Some("3\n"))).await;
    let read = |session, step, seen| Reading { store: "team".into(), seen, session, step, at: 0 };
    let reads = vec![
        read(A, 1, Seen::Version(1)),
        read(A, 2, Seen::Version(1)),
        read(B, 3, Seen::StoreAt(2)),
        read(C, 4, Seen::StoreAt(3)),
        Reading { store: "user".into(), ..read(A, 5, Seen::StoreAt(3)) },
    ];
    memory.commit(Changes { reads, ..Changes::default() }).await.unwrap();
    for (number, steps) in [(1, vec![1, 3]), (2, vec![4, 3]), (3, vec![4]), (4, vec![])] {
        let readers = memory.readers(number).await.unwrap();
        assert_eq!(readers.iter().map(|reader| reader.reading.step).collect::<Vec<_>>(), steps);
    }
}

async fn a_refused_write_harms_no_other(store: &dyn Store) {
    let memory = store.memory();
    put(&memory, write("dir/file", None, Some("x"))).await;
    let mut draft = memory.draft(None, 0).await.unwrap();
    stored(draft.write(write("new/file", None, Some(""))).await.unwrap());
    let huge = "x".repeat(MAX_FILE_BYTES + 1);
    let clashes = ["dir", "dir/file/below", "new", "new/file/below", "../up", "nul\0"];
    let bad = clashes.map(|path| write(path, None, Some("x"))).into_iter().chain([
        write("binary", None, Some("\0")),
        write("huge", None, Some(&huge)),
        write("other", Some(1), Some("x")),
    ]);
    for write in bad {
        let path = write.path.clone();
        assert!(matches!(draft.write(write).await.unwrap(), Written::Refused(_)), "{path}");
    }
    stored(draft.write(write("dir/file", Some(1), None)).await.unwrap());
    stored(draft.write(write("dir", None, Some("now a file"))).await.unwrap());
    memory.commit(draft.finish()).await.unwrap();
    assert_eq!(numbers(&memory.files(&["team".into()], "", None).await.unwrap().versions), [4, 2]);
}

async fn a_long_draft_keeps_the_same_rules(store: &dyn Store) {
    let memory = store.memory();
    put(&memory, write("dir/file", None, Some("a\n"))).await;
    put(&memory, write("gone", None, Some("x"))).await;
    put(&memory, write("gone", Some(2), None)).await;
    let mut draft = memory.draft(None, 0).await.unwrap();
    for index in 0..100 {
        stored(draft.write(write(&format!("many/{index}"), None, Some("x"))).await.unwrap());
    }
    for path in ["dir", "dir/file/below", "many"] {
        let written = draft.write(write(path, None, Some("x"))).await.unwrap();
        assert!(matches!(written, Written::Refused(Refusal::InTheWay(_))), "{path}");
    }
    stored(draft.write(write("gone/below", None, Some("x"))).await.unwrap());
    stored(draft.write(write("dir/file", None, Some("b\n"))).await.unwrap());
    memory.commit(draft.finish()).await.unwrap();
    assert_eq!(text(&memory, "dir/file").await.unwrap(), "a\nb\n");
    assert_eq!(memory.stores().await.unwrap()[0].files, 102);
}

async fn concurrent_appends_are_each_there_once(store: &dyn Store) {
    let session = async |id| {
        let lease = begin(store, id, 1).await;
        for seq in 1..=20 {
            append(store, &lease, seq, &format!("{id} {seq:02}")).await;
        }
    };
    tokio::join!(session(A), session(B), session(C));
    let notes = text(&store.memory(), "notes.md").await.unwrap();
    let mut lines: Vec<_> = notes.lines().collect();
    lines.sort_unstable();
    let expected = [C, A, B].map(|id| (1..=20).map(move |seq| format!("{id} {seq:02}")));
    assert_eq!(lines, expected.into_iter().flatten().collect::<Vec<_>>());
}

async fn an_export_carries_memory_to_another_store(store: &dyn Store) {
    let memory = store.memory();
    put(&memory, write("a", None, Some("1\n"))).await;
    put(&memory, write("a", Some(1), Some("2\n"))).await;
    put(&memory, write("b", None, Some("3\n"))).await;
    put(&memory, write("a", Some(2), None)).await;
    let needed = memory.log(Query { after: 1, ..Query::default() }).await.unwrap();
    let recording = Recording { session: A, history: vec![], sub_agents: vec![], memory: needed };
    let mut file = Vec::new();
    export::write(&mut file, &recording, &*store.blobs(), &Default::default()).unwrap();
    assert_eq!(export::read(&file[..], None).unwrap(), recording);

    let elsewhere = InMemoryStore::default().memory();
    elsewhere.load(recording.memory).await.unwrap();
    for (clock, expected) in [(2, vec![2]), (3, vec![2, 3]), (4, vec![3])] {
        let files = elsewhere.files(&["team".into()], "", Some(clock)).await.unwrap();
        assert_eq!(numbers(&files.versions), expected);
    }
}

/// One process's share of [`check_crowds`]: ten sessions that append five lines each.
pub async fn crowd(store: impl Store + Clone + 'static) {
    let mut sessions = tokio::task::JoinSet::new();
    for index in 0..10 {
        let (store, id) = (store.clone(), SessionId(index << 32 | u64::from(std::process::id())));
        sessions.spawn(async move {
            let lease = store.acquire(id, "a child").await.unwrap();
            for seq in 0..5 {
                let retries = append(&store, &lease, seq, &format!("{id} {seq}")).await;
                assert_eq!(retries, 0, "the lock did not keep others out");
            }
        });
    }
    sessions.join_all().await;
}

/// Runs the calling test again in five processes, while it follows their writes by `changes`.
pub async fn check_crowds(store: &dyn Store, home: &Path) {
    let mut command = this_test_again(home, &[]);
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let children: Vec<_> = (0..5).map(|_| command.spawn().unwrap()).collect();
    let ended = std::thread::spawn(|| {
        children.into_iter().for_each(|child| assert_passes(child.wait_with_output().unwrap()));
    });
    let (memory, mut seen) = (store.memory(), 0);
    while !ended.is_finished() {
        let changes = memory.changes(&["team".into()], seen, None).await.unwrap();
        let lines = changes.versions.iter().map(|version| version.content().lines().count() as u64);
        assert!(lines.eq((changes.clock > seen).then_some(changes.clock)));
        seen = changes.clock;
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    ended.join().unwrap();
    let notes = text(&memory, "notes.md").await.unwrap();
    assert_eq!((notes.lines().count(), notes.lines().collect::<HashSet<_>>().len()), (250, 250));
}

#[tokio::test]
async fn fifty_sessions_in_five_processes_lose_no_write_on_sqlite() {
    if let Some(home) = child_home() {
        return crowd(open(&home)).await;
    }
    let home = tempfile::tempdir().unwrap();
    check_crowds(&open(home.path()), home.path()).await;
}

#[tokio::test]
async fn a_full_store_refuses_growth_but_not_shrinking() {
    let home = tempfile::tempdir().unwrap();
    let memory = open(home.path()).memory();
    put(&memory, write("a", None, Some("12"))).await;
    let fill =
        format!("UPDATE memory_stores SET files = {MAX_STORE_FILES}, bytes = {MAX_STORE_BYTES}");
    sql(home.path()).execute_batch(&fill).unwrap();
    let refusal = Written::Refused;
    assert_eq!(put(&memory, write("b", None, Some(""))).await, refusal(Refusal::TooManyFiles));
    assert_eq!(put(&memory, write("a", Some(1), Some("123"))).await, refusal(Refusal::StoreFull));
    stored(put(&memory, write("a", Some(1), None)).await);
    stored(put(&memory, write("b", None, Some("12"))).await);
}

#[tokio::test]
async fn tenants_share_no_memory_and_damage_is_named() {
    let home = tempfile::tempdir().unwrap();
    let memory = open(home.path()).memory();
    let actor = Actor { tenant: "other".into(), ..Actor::local() };
    let other = SqliteStore::open(home.path(), actor).unwrap().memory();
    put(&memory, write("a", None, Some("ours"))).await;
    assert_eq!((text(&other, "a").await, other.version(1).await.unwrap()), (None, None));
    assert_eq!(stored(put(&other, write("a", None, Some("theirs"))).await).number, 1);

    let damage = "UPDATE memory_contents SET data = x'00' WHERE tenant = 'local'";
    sql(home.path()).execute_batch(damage).unwrap();
    assert_fails!(memory.version(1).await, Error::DamagedMemory { number: 1, .. });
    assert_eq!(text(&other, "a").await.unwrap(), "theirs");
}
