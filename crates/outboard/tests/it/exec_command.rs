use crate::support::*;

#[test]
fn streams_and_status_pass_through_unchanged() {
    as_each_user(|world| {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<u8> = (0..1 << 20).map(|_| random.u8(..)).collect();
        let ran = world.run_with_input(
            &["exec", "--", "sh", "-c", "cat; printf '\\033[2J' >&2; exit 7"],
            bytes.clone(),
        );
        assert!(ran.stdout == bytes);
        assert_eq!((ran.code, ran.stderr.as_str()), (7, "\x1b[2J"));
    });
}

#[test]
fn writes_are_kept_only_with_apply() {
    let world = World::new();
    world.run(&["exec", "--", "touch", "made"]).ok();
    assert!(!world.exists("made"));
    let ran = world.run(&["exec", "--apply", "--json", "--", "touch", "made"]).ok();
    assert_eq!(ran.says(r#""path":"made""#).out(), "");
    assert!(world.exists("made"));
    assert_eq!(world.run(&["sessions"]).ok().out(), "");
    world.run(&["sessions", "--all"]).ok().prints("exec");
}

#[test]
fn its_own_errors_are_125_and_a_timeout_is_124() {
    let world = World::new().config("permissions: { deny: ['Bash(rm:*)'] }");
    world.run(&["exec", "--timeout", "100ms", "--", "sleep", "100"]).exits(124).says("outboard: ");
    world.run(&["exec", "--", "no-such-program"]).exits(127).says("no-such-program");
    world.run(&["exec", "--", "rm", "x"]).exits(125).says("rm");
    world.run(&["exec"]).exits(125);
    world.run(&["exec", "--timeout", "soon", "--", "true"]).exits(125).says("5m");
    world.run(&["-C", "missing", "exec", "--", "true"]).exits(125);
    assert_eq!(world.run(&["--json", "exec", "--nope", "--", "true"]).exits(125).out(), "");
    world.config("sandbx: {}").run(&["exec", "--", "true"]).exits(125).says("sandbx");
}

#[test]
fn an_open_stdin_does_not_keep_it_running() {
    World::new().spawn(&["exec", "--", "true"]).wait().ok();
}

#[test]
fn a_shell_loop_keeps_its_input() {
    let world = World::new().file("list", "a\nb\nc\n");
    let each = "while read -r name; do $OUTBOARD exec -- echo $name; done";
    for command in [format!("{each} < list"), format!("exec < <(cat list); wait $!; {each}")] {
        assert_eq!(world.shell(&command).ok().out(), "a\nb\nc\n");
    }
    assert_eq!(world.shell("{ read -r; $OUTBOARD exec -- cat; } < list").ok().out(), "b\nc\n");
    assert_eq!(world.shell("cat list | $OUTBOARD exec -- cat").ok().out(), "a\nb\nc\n");
    assert_eq!(world.shell("yes | { $OUTBOARD exec -n -- cat; head -n 1; }").ok().out(), "y\n");
}

#[test]
fn many_connections_do_not_use_up_outboards_descriptors() {
    let hold = r"for n in {1..200}; do exec {fd}<> /dev/tcp/127.0.0.1/61080; done
                 printf 'GET http://unlisted.test/ HTTP/1.0\r\n\r\n' >&$fd; timeout 30 head -n 1 <&$fd";
    let world = World::new().file("hold.sh", hold);
    let answer = world.shell("ulimit -Sn 128; $OUTBOARD exec -- bash hold.sh").ok().out();
    assert!(answer.contains(" 403 "), "{answer}");
}

#[test]
fn a_signal_ends_the_command() {
    for (signal, code) in [(Signal::TERM, 143), (Signal::INT, 130)] {
        let world = World::new();
        let mut running = world.spawn(&[
            "exec",
            "--apply",
            "--",
            "sh",
            "-c",
            "touch half; echo ready; sleep 100",
        ]);
        running.expect("ready").signal(signal);
        running.wait().exits(code);
        assert!(!world.exists("half"));
    }
}

#[test]
fn a_terminal_gets_colour_and_no_other_sequence_and_its_keys_reach_the_command() {
    let world = World::new();
    let mut screen = world.terminal(
        r#"$OUTBOARD exec -- sh -c 'printf "\033[31mred\033[2J\n"; read -r x; echo "got $x"'"#,
    );
    screen.expect("\x1b[31mred\\x1b[2J").send("keys\r").expect("got keys");
    screen.wait().ok().lacks("\x1b[2J");
}

#[test]
fn a_secrets_file_is_read_in_any_encoding_and_kept_out_of_the_sandbox() {
    let saved: Vec<u8> = "\u{feff}hunter22\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let world = World::new().file("keys/api [1].txt", saved).file("keys/readme", "");
    let path = world.project().join("keys/api [1].txt");
    let config = format!("secrets: {{ KEY: {{ from_file: {path:?}, hosts: [a.test] }} }}");
    let world = world.config(&config);
    assert_eq!(world.run(&["exec", "--", "ls", "keys"]).ok().out(), "readme\n");
    let ran = world.play(&[bash("ls keys"), bash("echo hunter$((20 + 2))")]).ok();
    assert_eq!(ran.output(1).trim(), "readme");
    assert!(ran.output(2).starts_with("outboard_secret_"));
}

#[test]
fn rules_below_the_projects_top_are_named_as_unread() {
    let world = World::new().file("web/.claude/settings.json", "{}").committed();
    world.run(&["-C", "web", "exec", "--", "true"]).ok().says("settings.json is not read");
    world.run(&["exec", "--", "true"]).ok().lacks("is not read");
}

#[test]
fn programs_are_found_and_started_as_a_shell_would() {
    let world = World::new()
        .file("first/tool", "not executable")
        .file("second/tool", "echo no shebang $1")
        .config("sandbox: { env: { PATH: '/workspace/first:/workspace/second:/usr/bin:/bin' } }");
    world.shell("chmod +x second/tool").ok();
    world.run(&["exec", "--", "tool", "a b"]).ok().prints("no shebang a b\n");
    world.run(&["exec", "--", "first/tool"]).exits(126).says("Permission denied");
    world.run(&["exec", "--", ""]).exits(127);
    let signals = world.run(&["exec", "--", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]);
    signals.ok().prints("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}
