use std::fs;
use std::time::Duration;

use outboard_sandbox::{Command, Ending, Output, Process, ProcessEvent, Program, SpawnError};
use outboard_wire::file::{FileCall, FileReply, ReadInput, WriteInput};
use outboard_wire::process::{MAX_SAVED, MAX_SHELL_TEXT};

use crate::fixture::*;

fn streamed(argv: &[&str]) -> Command {
    let program = Program::Argv(argv.iter().map(|arg| arg.as_bytes().to_vec()).collect());
    Command { program, output: Output::Stream, ..shell("") }
}

fn captured(text: &str, inline: u32) -> Command {
    Command {
        output: Output::Capture { file: "/mnt/session/logs/output".into(), inline },
        ..shell(text)
    }
}

async fn collect(mut process: Process) -> (Vec<u8>, Vec<u8>, i32) {
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    loop {
        match process.next().await.unwrap() {
            ProcessEvent::Stdout(bytes) => stdout.extend(bytes),
            ProcessEvent::Stderr(bytes) => stderr.extend(bytes),
            ProcessEvent::Exit(exit) => return (stdout, stderr, exit.code),
        }
    }
}

#[tokio::test]
async fn a_background_child_neither_holds_up_its_command_nor_dies_of_writing_late() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let text = "mkfifo /tmp/go; (read < /tmp/go; head -c 300000 /dev/zero && echo late && touch alive) & echo ready";
    assert_eq!(ok(&sandbox, text).await, "ready\n");
    assert!(sandbox.guest().busy().await.unwrap());
    assert_eq!(ok(&sandbox, "echo > /tmp/go; until [ -e alive ]; do sleep 0.01; done").await, "");
    eventually(async || !sandbox.guest().busy().await.unwrap()).await;
}

#[tokio::test]
async fn stdin_is_empty() {
    let fixture = Fixture::new();
    assert_eq!(ok(&fixture.launch().await, "cat; read x; echo rc=$?").await, "rc=1\n");
}

#[tokio::test]
async fn a_shell_reports_its_status_and_directory_however_it_ends() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    for (text, code, output) in [
        ("set -euo pipefail; false; echo no", 1, ""),
        ("exit 7", 7, ""),
        ("echo ok # a comment", 0, "ok\n"),
        ("set -x; true", 0, "++ true\n"),
        ("set -x; exit 3", 3, "++ exit 3\n"),
        ("trap 'echo bye >&2' EXIT; false", 1, "bye\n"),
        ("exec 3> file 9> file; (cd /; exit 2)", 2, ""),
        ("cat <<'END'\n$HOME \\\nEND", 0, "$HOME \\\n"),
        ("\nnonesuch", 127, "bash: line 2: nonesuch: command not found\n"),
        ("kill -TERM $$", 143, ""),
    ] {
        let exit = exit_of(spawn(&sandbox, shell(&format!("cd /tmp; {text}"))).await).await;
        let said = String::from_utf8(exit.captured.head).unwrap();
        assert_eq!(
            (exit.code, &*said, exit.cwd.as_deref()),
            (code, output, Some("/tmp")),
            "{text}"
        );
    }
    assert_eq!(ok(&sandbox, "").await, "");
    refused(&sandbox, "echo (", "syntax error").await;
}

#[tokio::test]
async fn a_shells_text_may_be_long_and_is_in_no_argument_or_variable() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    ok(&sandbox, "! grep -a needle /proc/$$/cmdline && ! env | grep needle").await;
    let body = "é".repeat(MAX_SHELL_TEXT / 2 - 100);
    assert_eq!(ok(&sandbox, &format!("cat <<'END'\n{body}\nEND")).await, format!("{body}\n"));
    for text in ["#".repeat(MAX_SHELL_TEXT + 1), "echo \0".into()] {
        let result = sandbox.guest().spawn(shell(&text)).await.unwrap();
        assert!(matches!(result, Err(SpawnError::Other(_))));
    }
}

#[tokio::test]
async fn commands_start_with_default_signals_in_a_session_of_their_own() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let (status, ..) = collect(
        spawn(&sandbox, streamed(&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"])).await,
    )
    .await;
    assert_eq!(status, b"SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    ok(&sandbox, "[ $(cut -d' ' -f6 /proc/$$/stat) = $$ ]; echo > /dev/stderr").await;
}

#[tokio::test]
async fn a_timeout_a_kill_or_a_drop_ends_the_whole_tree_and_nothing_else() {
    const TREE: &str =
        "setsid sleep 900 & (setsid sh -c 'sleep 900 &' &); trap '' TERM; touch up; sleep 900";
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let start = async || {
        let process = spawn(&sandbox, shell(TREE)).await;
        eventually(async || fs::remove_file(fixture.workspace().join("up")).is_ok()).await;
        process
    };
    let bystander = spawn(&sandbox, shell("until [ -e done ]; do sleep 0.02; done")).await;

    let process = start().await;
    process.killer().kill();
    let exit = exit_of(process).await;
    assert_eq!((exit.ending, exit.code), (Ending::Killed, 137));
    drop(start().await);
    let timeout = Some(Duration::from_millis(200));
    assert_eq!(
        exit_of(spawn(&sandbox, Command { timeout, ..shell(TREE) }).await).await.ending,
        Ending::TimedOut
    );

    ok(&sandbox, "touch done").await;
    assert_eq!(exit_of(bystander).await.code, 0);
    eventually(async || !sandbox.guest().busy().await.unwrap()).await;
}

#[tokio::test]
async fn long_output_keeps_its_ends_and_goes_to_a_file() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let file = fixture.spec.mounts.dir.join("session/logs/output");

    let fits = exit_of(spawn(&sandbox, captured("printf 01234; printf 56789 >&2", 10)).await)
        .await
        .captured;
    assert_eq!(
        (&fits.head[..], fits.tail.len(), fits.saved, file.exists()),
        (&b"0123456789"[..], 0, 0, false)
    );

    let long = exit_of(spawn(&sandbox, captured("seq 100000", 13)).await).await.captured;
    let all: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    assert_eq!((&long.head[..], &long.tail[..]), (&b"1\n2\n3\n"[..], &b"100000\n"[..]));
    assert_eq!((long.total, long.saved), (all.len() as u64, all.len() as u64));
    assert_eq!(fs::read_to_string(&file).unwrap(), all);

    let huge =
        exit_of(spawn(&sandbox, captured("head -c 70000000 /dev/zero", 10)).await).await.captured;
    assert_eq!(
        (huge.total, huge.saved, fs::metadata(&file).unwrap().len()),
        (70_000_000, MAX_SAVED, MAX_SAVED)
    );

    let output = Output::Capture { file: "/usr/output".into(), inline: 2 };
    let unsaved = exit_of(spawn(&sandbox, Command { output, ..shell("echo abc") }).await).await;
    assert_eq!((unsaved.code, unsaved.captured.save_error.is_some()), (0, true));
}

#[tokio::test]
async fn a_background_jobs_file_fills_as_it_runs() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let _job = spawn(&sandbox, captured("echo early; sleep 900", 0)).await;
    let file = fixture.spec.mounts.dir.join("session/logs/output");
    eventually(async || fs::read(&file).unwrap() == b"early\n").await;
}

#[tokio::test]
async fn a_stream_passes_bytes_exactly() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let mut input = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut input);
    let mut process = spawn(&sandbox, streamed(&["sh", "-c", "cat; echo oops >&2; exit 5"])).await;
    let (mut stdin, sent) = (process.stdin().unwrap(), input.clone());
    tokio::spawn(async move { stdin.write(&sent).await.unwrap() });
    let (stdout, stderr, code) = collect(process).await;
    assert!(stdout == input);
    assert_eq!((&stderr[..], code), (&b"oops\n"[..], 5));
}

#[tokio::test]
async fn a_stalled_stream_holds_up_only_itself_and_can_be_killed() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let mut process = spawn(&sandbox, streamed(&["yes"])).await;
    let mut stdin = process.stdin().unwrap();
    let writer = tokio::spawn(async move { stdin.write(&vec![0; 8 << 20]).await });
    ok(&sandbox, "sleep 0.1").await;
    assert!(!writer.is_finished());
    process.killer().kill();
    let (stdout, _, code) = collect(process).await;
    assert!(code == 137 && stdout.len() < 2 << 20);
    writer.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_failed_start_says_why() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let error = async |command| sandbox.guest().spawn(command).await.unwrap().err().unwrap();
    assert_eq!(error(streamed(&["nonesuch"])).await, SpawnError::NotFound);
    assert_eq!(error(streamed(&[])).await, SpawnError::NotFound);
    assert_eq!(
        error(Command { cwd: "/gone".into(), ..shell("true") }).await,
        SpawnError::NoSuchDirectory
    );
    assert!(
        matches!(error(streamed(&["/etc/hosts"])).await, SpawnError::Other(why) if why.contains("denied"))
    );
}

#[tokio::test]
async fn many_commands_run_at_once() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let mut tasks = tokio::task::JoinSet::new();
    for code in 0..50 {
        let guest = sandbox.guest().clone();
        let command = shell(&format!("(true &); exit {code}"));
        tasks.spawn(async move {
            assert_eq!(exit_of(guest.spawn(command).await.unwrap().unwrap()).await.code, code)
        });
    }
    tasks.join_all().await;
}

#[tokio::test]
async fn large_messages_cross_in_both_directions() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let write =
        FileCall::Write(WriteInput { file_path: "big".into(), content: "a".repeat(8 << 20) });
    assert!(matches!(sandbox.guest().file(write, "/workspace").await.unwrap(), FileReply::Text(_)));
    assert_eq!(fs::metadata(fixture.workspace().join("big")).unwrap().len(), 8 << 20);

    let image = [&b"\x89PNG\r\n\x1a\n"[..], &vec![7; 3 << 20]].concat();
    fs::write(fixture.workspace().join("a.png"), &image).unwrap();
    let read =
        FileCall::Read(ReadInput { file_path: "/workspace/a.png".into(), ..Default::default() });
    assert!(sandbox.guest().file(read, "/").await.unwrap() == FileReply::Image(image));
}

#[tokio::test]
async fn git_never_waits_for_a_person() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    ok(&sandbox, "git init -q; for n in $(seq 60); do git commit -q --allow-empty -m step$n; done")
        .await;
    refused(&sandbox, "git config core.editor vi; touch a; git add a; git commit", "git commit -m")
        .await;
    assert!(ok(&sandbox, "git log").await.ends_with("step1\n"));
    let ask = "printf 'protocol=http\\nhost=localhost\\n' | git credential fill";
    refused(&sandbox, ask, "terminal prompts disabled").await;
}
