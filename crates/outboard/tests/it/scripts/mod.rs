//! Code mode: `code_execution` and `outboard script`.

mod data;
mod failures;
mod language;
mod waiting;

use outboard_testkit::provider::{Answer, Api, Provider};

use crate::providers::using;
use crate::support::*;

const ON: &str = "code_mode: true";

fn code(source: &str) -> Call {
    ("code_execution", json!({ "code": source }))
}

/// Starts `outboard script` on this code.
fn start(world: &World, flags: &[&str], source: &str) -> Running {
    let file = world.path("job.py");
    world.write(&file, source);
    world.spawn(&[&["script", file.to_str().unwrap()], flags].concat())
}

#[track_caller]
fn run(world: &World, source: &str) -> Ran {
    start(world, &[], source).finish()
}

/// The results of calls that a script made.
fn inner(ran: &Ran) -> Vec<Value> {
    ran.all("tool_result").into_iter().filter(|line| line["script_id"].is_string()).collect()
}

#[test]
fn a_script_prints_on_stdout_and_changes_the_directory_only_with_apply() {
    as_each_user(|world| {
        let source = "await Write({'file_path': 'a.txt', 'content': 'é\\n'})\n\
                      print(await Bash(command='cat a.txt'))\n\
                      [1, 'two']";
        assert_eq!(run(&world, source).ok().says("outboard apply").out(), "é\n[1, 'two']\n");
        assert!(!world.exists("a.txt"));
        start(&world, &["--apply"], &format!("{source}\n1 / 0")).finish().exits(1);
        assert!(!world.exists("a.txt"));
        start(&world, &["--apply"], source).finish().ok();
        assert_eq!(world.read("a.txt"), "é\n");
    });
}

#[test]
fn output_reaches_a_pipe_unchanged_and_a_terminal_as_text() {
    let (world, source) = (World::new(), r"print('a,b\r\n\x1b[8m \n')");
    assert_eq!(run(&world, source).ok().out(), "a,b\r\n\x1b[8m \n\n");
    world.terminal("exec $OUTBOARD script ../job.py").expect("\n\\x1b[8m");
}

#[test]
fn a_script_that_raises_keeps_its_output_and_fails_again_on_resume() {
    let world = World::new();
    let ran = run(&world, "print('so far')\n{}['key']").exits(1).says("line 2").says("KeyError");
    assert_eq!(ran.out(), "so far\n");
    let id = world.run(&["sessions", "--json"]).ok().id();
    assert_eq!(world.run(&["resume", &id]).exits(1).says("KeyError").out(), "so far\n");
    world.run(&["resume", &id, "More."]).exits(2).says("no model");
}

#[test]
fn files_are_read_as_people_save_them() {
    let world = World::new();
    let source = "if True:\r\n    print('''é\r\nb''')\r\n";
    let utf16 = format!("\u{feff}{source}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = source.chars().map(|character| character as u8).collect();
    let forms: [Vec<u8>; 4] =
        [format!("\u{feff}{source}").into(), source.replace('\n', "").into(), utf16, latin];
    for bytes in forms {
        assert_eq!(world.run_with_input(&["script", "-"], bytes).ok().out(), "é\nb\n");
    }
    assert_eq!(run(&world, "").ok().out(), "");
    world.run(&["script", "missing.py"]).exits(2).says("missing.py");
    run(&world, &"#".repeat(1_000_001)).exits(2).says("at most");
}

#[test]
fn a_model_is_told_only_what_its_script_prints() {
    let source = "print(len(await Read(file_path='big.txt')))\nprint('z' * 100000)";
    let provider =
        Provider::queue([Answer::call("code_execution", code(source).1), Answer::text("Ok.")]);
    let world = World::new().config(ON).file("big.txt", "needle\n");
    let world = using(&provider, Api::Messages, world);
    let ran = world.run(&["run", "--json", "--model", Api::Messages.model(), "Go."]).ok();
    assert!(inner(&ran)[0]["output"].as_str().unwrap().contains("needle"));
    assert_eq!((&inner(&ran)[0]["step"], &ran.result()["steps"]), (&json!(1), &json!(1)));

    provider.assert_all_valid();
    let last = provider.requests().pop().unwrap();
    assert!(last.tools.contains(&"code_execution".to_owned()) && !last.mentions("needle"));
    assert!(last.results()[0].contains("bytes cut") && last.results()[0].len() < 31_000);
}

#[test]
fn code_mode_is_off_until_trusted_config_turns_it_on() {
    let provider =
        Provider::queue([Answer::call("code_execution", code("1").1), Answer::text("Ok.")]);
    let world = using(&provider, Api::Messages, World::new().file("outboard.yaml", ON));
    let ran = world.run(&["run", "--json", "--model", Api::Messages.model(), "Go."]).ok();
    assert!(!provider.requests()[0].tools.contains(&"code_execution".to_owned()));
    assert_eq!(ran.step(1)["denial"]["code"], "unknown_tool");
    world.run(&["trust"]).ok();
    assert_eq!(world.play(&[code("6 * 7")]).ok().output(1), "42");
}

#[test]
fn a_denial_is_an_exception_that_can_be_read() {
    let world = World::new().config(
        "permissions: { default: deny, allow: [WebFetch, Read] }\n\
         sandbox: { network: { allowed_hosts: [good.test] } }",
    );
    let source = "
import json
async def why(call):
    try:
        await call
    except PermissionError as e:
        return json.loads(str(e))
print(json.dumps([
    await why(Bash(command='ls')),
    await why(WebFetch(url='https://bad.test/')),
    await why(Read(path='a')),
]))";
    let denials = &run(&world, source).ok().json()[0];
    assert_eq!(denials[0]["code"], "denied_by_rule");
    assert_eq!(denials[1]["code"], "network_denied");
    assert!(denials[1]["allowed"].to_string().contains("good.test"), "{denials}");
    assert!(denials[2]["reason"].as_str().unwrap().contains("file_path"), "{denials}");
}

#[test]
fn gathered_commands_run_side_by_side_and_share_their_checkpoint() {
    let world = World::new();
    // None can end before all have begun.
    let source = "
import asyncio
wait = 'until [ -e 0 -a -e 1 -a -e 2 ]; do sleep 0.01; done'
await asyncio.gather(*[Bash(command=f'touch {n}; {wait}; echo {n}') for n in range(3)])";
    let ran = start(&world, &["--json"], source).finish().ok();
    assert_eq!(ran.output(1), "['0', '1', '2']");
    assert_eq!(ran.result()["files"].as_array().unwrap().len(), 3);
    world.run(&["replay", &ran.id()]).ok();
}

#[test]
fn a_script_is_one_step_to_show_audit_fork_rewind_and_replay() {
    let world = World::new().config(ON).committed();
    let source = "
import datetime
for n in range(14):
    await Bash(command=f'echo {n} >> n.txt')
print(datetime.datetime.now())";
    let ran = world.play(&[bash("echo a > a.txt"), code(source), bash("echo b > b.txt")]).ok();
    let id = ran.id();
    assert_eq!((inner(&ran).len(), &ran.result()["steps"]), (15, &json!(3)));
    world.run(&["show", &id]).ok().prints("echo 9 >>").prints("5 calls more").lacks("echo 10 >>");
    world.run(&["show", &id, "--full"]).ok().prints("echo 13 >>");
    world.run(&["audit", &id, "--tool", "Bash"]).ok().prints("echo 13 >> n.txt");
    world.run(&["audit", &id, "--tool", "Clock"]).ok().prints("allowed");
    world.run(&["audit", "verify"]).ok();
    world.run(&["diff", &id, "--from", "1", "--to", "2"]).ok().prints("+13").lacks("a.txt");
    // The clock's reading comes from the log, or the output would differ.
    world.run(&["replay", &id]).ok();
    world.run(&["replay", &id, "--execute"]).ok();

    let fork = world.run(&["fork", &id, "--at", "2"]).ok().out();
    world.run(&["diff", fork.lines().last().unwrap()]).ok().prints("+13").lacks("b.txt");
    world.run(&["rewind", &id, "--to", "1"]).ok();
    world.run(&["diff", &id]).ok().lacks("n.txt");
    world.run(&["resume", &id, "--apply"]).ok();
    assert_eq!(world.read("n.txt").lines().count(), 14);
}

#[test]
fn replay_reports_a_script_that_now_does_otherwise() {
    let world = World::new();
    let ran = start(&world, &["--json"], "await Glob(pattern='abcd' + 'efgh')").finish().ok();
    // This changes the logged call, and leaves the code that makes it.
    world.run_with_input(&["audit", "redact", &ran.id()], "abcdefgh").ok();
    world.run(&["replay", &ran.id()]).exits(1).prints("in the script").prints("abcdefgh");
}

#[test]
fn a_script_can_call_a_sub_agent_that_runs_its_own() {
    let world = World::new().config(ON);
    let outer = "kept = 'outer'\nkept + ' ' + await Agent(description='help', prompt='Help.')";
    let model = world.script_of(json!({
        "turns": [turn(&[code(outer)]), { "text": ANSWER }],
        "agents": { "help": [turn(&[code("await Bash(command='touch made')")]), { "text": "inner" }] },
    }));
    let ran = world.run(&["run", "--json", "--apply", "--model", &model, "Go."]).ok();
    assert_eq!(ran.output(1), "outer inner");
    assert!(world.exists("made"));
    world.run(&["replay", &ran.id(), "--execute"]).ok();
}
