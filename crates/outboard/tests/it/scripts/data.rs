//! What built-in tools give a script: bare data and all of it, or else an exception.

use outboard_testkit::web::{Reply, Server};

use super::language::expect;
use super::{run, start};
use crate::support::*;

#[test]
fn results_are_whole_and_bare() {
    let source = r"
import json
await Bash(command='mkdir many; cd many; touch $(seq 300); cd ..; seq 100000 > long.txt')
lines = [str(n) for n in range(1, 100001)]
assert (await Bash(command='cat long.txt')).splitlines() == lines
assert (await Read(file_path='long.txt')).splitlines() == lines
assert await Read(file_path='long.txt', offset=7, limit=2) == '7\n8\n'
assert json.loads(await Read(file_path='saved.json')) == {'a': 'é'}
assert sorted((await Glob(pattern='many/*')).splitlines()) == sorted([f'many/{n}' for n in lines[:300]])
found = await Grep(pattern='.', path='long.txt', output_mode='content')
assert found.splitlines() == [f'long.txt:{n}:{n}' for n in lines]
assert await Grep(pattern='.', path='long.txt', output_mode='content', head_limit=1) == 'long.txt:1:1'
assert await Grep(pattern='^1', path='long.txt', output_mode='count') == 'long.txt:11112'
await Write(file_path='/mnt/memory/project/note.md', content='kept\n')
assert await Read(file_path='/mnt/memory/project/note.md') == 'kept\n'
[await Bash(command='true'), await Glob(pattern='none'), await Grep(pattern='none'), await Read(file_path='many/1')]";
    let world = World::new().file("saved.json", "\u{feff}{\r\n\"a\": \"é\"}\r\n");
    let ran = start(&world, &["--json"], source).finish().ok();
    assert_eq!(ran.output(1), "['', '', '', '']");
    world.run(&["replay", &ran.id(), "--execute"]).ok();
}

#[test]
fn a_fetch_gives_the_whole_body_or_raises() {
    let server = Server::plain(|request| match request.path() {
        "/" => Reply::ok("application/json", json!(vec!["word"; 50_000]).to_string()),
        _ => Reply::new(404, "gone"),
    });
    let host = server.at("127.0.0.1");
    let world =
        World::new().config(&format!("sandbox: {{ network: {{ allowed_hosts: ['{host}'] }} }}"));
    let source = format!(
        "import json\nprint(len(json.loads(await WebFetch(url='http://{host}/'))))\n\
         await WebFetch(url='http://{host}/missing')"
    );
    assert_eq!(run(&world, &source).exits(1).says("RuntimeError").says("404").out(), "50000\n");
}

#[test]
fn a_part_is_never_passed_off_as_the_whole() {
    let cases = [
        ("await Bash(command='yes $(seq 99) | head -c 9000000 | tee /tmp/big')", "at most 8 MiB"),
        ("await Read(file_path='/tmp/big')", "over 8 MiB"),
        ("await Grep(pattern='1', path='/tmp/big', output_mode='content')", "over 8 MiB"),
        ("await Bash(command='echo half; sleep 600', timeout=50)", "timed out"),
    ];
    expect("", true, &cases);
}

#[test]
fn gathered_commands_wait_for_each_other_longer_than_one_may_run() {
    let source = "
import asyncio
await asyncio.gather(Bash(command='sleep 1.5'), Bash(command='echo ran', timeout=1000))";
    let world = World::new().config("sandbox: { max_parallel: 1 }");
    assert_eq!(run(&world, source).ok().out(), "['', 'ran']\n");
}
