//! A guest's answer to one of the host's calls. The first byte picks the call, and whether the rest
//! is the stream itself, or replies behind one byte of length each, which are then framed.

#![no_main]

use std::sync::LazyLock;

use outboard_sandbox::{Command, Download, Guest, Output, Patience, ProcessEvent, Program};
use outboard_wire::file::{FileCall, ReadInput};
use outboard_wire::frame::{self, Body, Frame, VERSION};
use outboard_wire::memory::{Occasion, Put, Setup};
use outboard_wire::scan::{Area, AreaPath};
use tokio::io::AsyncWriteExt;
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

/// Its clock jumps to each timeout, so a call that hangs is one with none.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
});

fn framed(mut bytes: &[u8]) -> Vec<u8> {
    let mut stream = Vec::new();
    while let Some((length, rest)) = bytes.split_first() {
        let reply;
        (reply, bytes) = rest.split_at(rest.len().min(usize::from(*length)));
        stream.extend(frame::piece(1, reply, true));
    }
    stream
}

async fn run(guest: &Guest, output: Output) -> Option<()> {
    let (program, timeout) = (Program::Shell("true".into()), Some(Patience::default().quick));
    let command = Command { program, cwd: "/workspace".into(), timeout, output };
    let mut process = guest.spawn(command).await.ok()?.ok()?;
    while !matches!(process.next().await.ok()?, ProcessEvent::Exit(_)) {}
    None
}

async fn drain(mut download: Download) -> Option<()> {
    let (size, mut got) = (download.left(), 0);
    while let Some(bytes) = download.next().await.ok()? {
        got += bytes.len() as u64;
        assert!(got <= size);
    }
    None
}

async fn call(guest: &Guest, which: u8) -> Option<()> {
    let top = AreaPath { area: Area::Workspace, path: Vec::new() };
    match which % 22 {
        0 => drop(guest.file(FileCall::Read(ReadInput::default()), "/workspace").await),
        1 => run(guest, Output::Stream).await?,
        2 => run(guest, Output::Capture { file: "/log".into(), inline: 16 }).await?,
        3 => drop(guest.changes().await),
        4 => drop(guest.list(&[top.clone(), top]).await),
        5 => drain(guest.fetch(&top).await.ok()?).await?,
        6 => drop(guest.read_link(&top).await),
        7 => drop(guest.collect_memory(Occasion::Now).await),
        8 => drop(guest.picture().await),
        9 => drop(guest.disk(Vec::new()).list("/", 2).await),
        10 => drop(guest.disk(Vec::new()).stat("/").await),
        11 => drop(guest.listen(vec![80], Vec::new()).await),
        12 => drop(guest.busy().await),
        13 => drop(guest.watch(vec![top]).await),
        14 => drop(guest.mirror_memory(Setup::default()).await),
        15 => {
            let put = Put { store: 0, path: "a".into(), content: None };
            let skipped = guest.refresh_memory(vec![put]).await.ok()?;
            assert!(skipped.iter().all(|it| it.index == 0));
        }
        16 => drop(guest.input(Vec::new()).await),
        17 => drain(guest.disk(Vec::new()).read("/a", 0, 64).await.ok()?).await?,
        18 => {
            let mut upload = guest.disk(Vec::new()).write("/a", Default::default()).await.ok()?;
            upload.write(b"a").await.ok()?;
            drop(upload.finish().await);
        }
        19 => {
            let mut watch = guest.disk(Vec::new()).watch("/", true, true).await.ok()?;
            drop(timeout(Patience::default().quick, watch.next()).await);
        }
        20 => {
            let listener = guest.listen(vec![80], Vec::new()).await.ok()?.ok()?;
            let client = timeout(Patience::default().quick, listener.accept()).await.ok()?.ok()?;
            assert_eq!(client.port(), 80);
        }
        _ => drop(guest.dial(80).await),
    }
    None
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&which, rest)) = input.split_first() else { return };
    let answer = if which < 128 { framed(rest) } else { rest.to_vec() };
    RUNTIME.block_on(async {
        let (ours, mut theirs) = tokio::io::duplex(1 << 20);
        let hello = Frame { channel: 0, body: Body::Hello { version: VERSION } };
        theirs.write_all(&frame::prefixed(&hello)).await.unwrap();
        let (reader, writer) = tokio::io::split(ours);
        let guest = Guest::connect(reader, writer, Patience::default(), || ()).await.unwrap();
        // The call opens its channel before the answer can be read.
        let _ = tokio::join!(biased; call(&guest, which), theirs.write_all(&answer));
    });
});
