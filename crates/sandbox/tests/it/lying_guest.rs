//! The client against a stand-in guest that says whatever the test wants.

use std::time::Duration;

use outboard_sandbox::{Captured, Command, Ending, Exit, Guest, Lost, Output, Patience};
use outboard_wire::frame::{self, Body, Frame, MAX_PIECE, VERSION};
use outboard_wire::message::{Listed, OsError, Reply};
use outboard_wire::scan::{Area, AreaPath, Listing};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;

use crate::fixture::{FOREVER, shell};

const PATIENT: Patience = Patience { quick: FOREVER, slow: FOREVER };
const HASTY: Patience =
    Patience { quick: Duration::from_millis(50), slow: Duration::from_millis(50) };

fn on(channel: u64, body: Body) -> Vec<u8> {
    frame::prefixed(&Frame { channel, body })
}

fn replies(replies: &[Reply]) -> Vec<u8> {
    let piece = |(bytes, last): (&[u8], bool)| on(1, Body::Piece { bytes: bytes.to_vec(), last });
    replies
        .iter()
        .flat_map(|reply| frame::pieces(&frame::encode(reply)).flat_map(piece).collect::<Vec<_>>())
        .collect()
}

fn top() -> AreaPath {
    AreaPath { area: Area::Workspace, path: Vec::new() }
}

/// A guest that answers the first request with `answer`, and then repeats `encore` for each grant
/// of credit. The receiver tells that it was killed.
async fn guest_saying(
    patience: Patience,
    answer: Vec<u8>,
    encore: Vec<u8>,
) -> (Guest, oneshot::Receiver<()>) {
    let (ours, mut theirs) = tokio::io::duplex(16 << 20);
    theirs.write_all(&on(0, Body::Hello { version: VERSION })).await.unwrap();
    tokio::spawn(async move {
        while let Ok(length) = theirs.read_u32_le().await {
            let mut bytes = vec![0; length as usize];
            theirs.read_exact(&mut bytes).await?;
            match frame::decode::<Frame>(&bytes)?.body {
                Body::Open => theirs.write_all(&answer).await?,
                Body::Credit(_) => theirs.write_all(&encore).await?,
                _ => {}
            }
        }
        std::io::Result::Ok(())
    });
    let ((reader, writer), (kill, killed)) = (tokio::io::split(ours), oneshot::channel());
    (Guest::connect(reader, writer, patience, move || _ = kill.send(())).await.unwrap(), killed)
}

async fn assert_lost(
    patience: Patience,
    answer: Vec<u8>,
    why: &str,
    call: impl AsyncFnOnce(&Guest) -> bool,
) {
    let (guest, killed) = guest_saying(patience, answer, Vec::new()).await;
    assert!(call(&guest).await, "the call succeeded despite: {why}");
    let lost = guest.is_lost().expect(why);
    assert!(lost.0.contains(why), "{lost}");
    killed.await.unwrap();
}

async fn run_to_exit(guest: &Guest, command: Command) -> Result<Exit, Lost> {
    let mut process = guest.spawn(command).await?.unwrap();
    loop {
        if let outboard_sandbox::ProcessEvent::Exit(exit) = process.next().await? {
            return Ok(exit);
        }
    }
}

#[tokio::test]
async fn a_breach_of_the_framing_ends_only_that_sandbox() {
    let (honest, _) = guest_saying(PATIENT, replies(&[Reply::Busy(true)]), Vec::new()).await;
    let piece = |size| on(1, Body::Piece { bytes: vec![0; size], last: false });
    for (answer, why) in [
        (u32::MAX.to_le_bytes().to_vec(), "4294967295 bytes"),
        (vec![2, 0, 0, 0, 1, 99], "do not decode"),
        (on(9, Body::Close), "unknown channel"),
        (on(1, Body::Open), "not its to send"),
        (on(1, Body::Credit(1 << 20)), "did not owe"),
        (piece(MAX_PIECE).repeat(2), "a reply of more than"),
        (on(1, Body::Close), "unfinished"),
        (replies(&[Reply::Done]), "wrong kind"),
    ] {
        assert_lost(PATIENT, answer, why, async |guest| guest.busy().await.is_err()).await;
    }
    assert_eq!(honest.busy().await, Ok(true));
}

#[tokio::test]
async fn a_connection_to_a_port_that_was_not_asked_for_is_a_breach() {
    let (ours, mut theirs) = tokio::io::duplex(1 << 16);
    theirs.write_all(&on(0, Body::Hello { version: VERSION })).await.unwrap();
    let (reader, writer) = tokio::io::split(ours);
    let guest = Guest::connect(reader, writer, PATIENT, || ()).await.unwrap();
    let mut say = async |channel, reply: Reply| {
        let piece = Body::Piece { bytes: frame::encode(&reply), last: true };
        theirs.write_all(&on(channel, piece)).await.unwrap();
    };
    let (listener, ()) = tokio::join!(guest.listen(vec![80], Vec::new()), say(1, Reply::Done));
    let listener = listener.unwrap().unwrap();
    assert!(tokio::join!(listener.accept(), say(2, Reply::Accepted { port: 80 })).0.is_ok());
    assert!(tokio::join!(listener.accept(), say(3, Reply::Accepted { port: 22 })).0.is_err());
    assert!(guest.is_lost().unwrap().0.contains("not relayed"));
}

#[tokio::test]
async fn output_beyond_the_credit_is_a_breach() {
    let answer =
        [replies(&[Reply::Spawned(Ok(2))]), replies(&[Reply::Stdout(vec![0; 60_000])]).repeat(10)]
            .concat();
    assert_lost(PATIENT, answer, "more than its credit", async |guest| {
        let _unread = guest.spawn(Command { output: Output::Stream, ..shell("") }).await;
        !guest.lost().await.0.is_empty()
    })
    .await;
}

#[tokio::test]
async fn a_capture_may_not_exceed_what_was_asked_for() {
    let command =
        Command { output: Output::Capture { file: String::new(), inline: 10 }, ..shell("") };
    let answer = |size| {
        let captured = Captured { head: vec![0; size], total: size as u64, ..Captured::default() };
        replies(&[
            Reply::Spawned(Ok(2)),
            Reply::Exit(Exit { code: 0, ending: Ending::Exited, cwd: None, captured }),
        ])
    };
    assert!(
        run_to_exit(&guest_saying(PATIENT, answer(10), Vec::new()).await.0, command.clone())
            .await
            .is_ok()
    );
    assert_lost(PATIENT, answer(11), "impossible exit", async |guest| {
        run_to_exit(guest, command).await.is_err()
    })
    .await;
}

#[tokio::test]
async fn the_host_enforces_time_limits_itself() {
    let started = || replies(&[Reply::Spawned(Ok(2))]);
    let brief =
        Command { timeout: Some(Duration::from_millis(1)), output: Output::Stream, ..shell("") };
    let silence = "did not answer";
    assert_lost(HASTY, Vec::new(), silence, async |guest| guest.busy().await.is_err()).await;
    assert_lost(HASTY, started(), silence, async |guest| {
        run_to_exit(guest, brief.clone()).await.is_err()
    })
    .await;
    assert_lost(HASTY, started(), silence, async |guest| {
        let mut process =
            guest.spawn(Command { timeout: None, ..shell("") }).await.unwrap().unwrap();
        process.killer().kill();
        process.next().await.is_err()
    })
    .await;

    // Nor does talking on keep a command alive.
    let chatter = replies(&[Reply::Stdout(vec![0; 60_000])]).repeat(5);
    let (guest, _) = guest_saying(HASTY, [started(), chatter.clone()].concat(), chatter).await;
    assert!(run_to_exit(&guest, brief).await.unwrap_err().0.contains("long after"));
}

#[tokio::test]
async fn scans_must_match_what_was_asked_and_announced() {
    let gone = Reply::Listed(vec![Listed::Dir(top(), Listing::Gone)]);
    let twice = replies(&[gone.clone(), gone, Reply::Done]);
    assert_lost(PATIENT, twice, "other directories", async |guest| {
        guest.list(&[top()]).await.is_err()
    })
    .await;

    let unasked = replies(&[Reply::Ahead(top(), Vec::new()), Reply::Ahead(top(), Vec::new())]);
    assert_lost(PATIENT, unasked, "not asked for", async |guest| guest.changes().await.is_err())
        .await;

    let longer = replies(&[Reply::Opened { size: 1 }, Reply::Bytes(vec![0; 2])]);
    assert_lost(PATIENT, longer, "another size", async |guest| {
        guest.fetch(&top()).await.unwrap().next().await.is_err()
    })
    .await;

    let pretend =
        replies(&[Reply::Failed(OsError { errno: Some(libc::EPIPE), message: String::new() })]);
    let (guest, _) = guest_saying(PATIENT, pretend, Vec::new()).await;
    assert_ne!(guest.read_link(&top()).await.unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
}

#[tokio::test]
async fn a_guest_of_another_version_is_refused() {
    let hello = std::io::Cursor::new(on(0, Body::Hello { version: VERSION + 1 }));
    let error = Guest::connect(hello, tokio::io::sink(), PATIENT, || ()).await.err().unwrap();
    assert!(error.0.contains("version"), "{error}");
}

#[tokio::test]
async fn a_disk_gives_only_what_was_asked_for() {
    let read = async |guest: &Guest| guest.disk(Vec::new()).read("/f", 0, 4).await.is_err();
    assert_lost(PATIENT, replies(&[Reply::Opened { size: 5 }]), "wrong kind", read).await;
    let stat = async |guest: &Guest| guest.disk(Vec::new()).stat("/f").await.is_err();
    assert_lost(PATIENT, replies(&[Reply::Entries(Vec::new())]), "wrong kind", stat).await;
    assert_lost(PATIENT, replies(&[Reply::Done, Reply::Done]), "wrong kind", async |guest| {
        guest.disk(Vec::new()).watch("/", false, false).await.unwrap().next().await.is_err()
    })
    .await;
}
