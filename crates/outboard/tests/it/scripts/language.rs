//! What Python a script has, and what it is told of the rest.

use super::{ON, code, run};
use crate::support::*;

/// Runs each script as a step of one session, and looks for the text in its result.
#[track_caller]
pub fn expect(config: &str, is_error: bool, cases: &[(&str, &str)]) {
    let world = World::new().config(&format!("{ON}\n{config}")).file("a.txt", "one\n");
    let calls: Vec<Call> = cases.iter().map(|(source, _)| code(source)).collect();
    let ran = world.play(&calls).ok();
    let wrong = cases.iter().zip(1..).filter_map(|((source, text), step)| {
        let output = ran.output(step);
        let is_right = output.contains(text) && ran.step(step)["is_error"] == is_error;
        (!is_right)
            .then(|| format!("{source:.200}\nshould give {text:?}, and gave {output:.2000}\n"))
    });
    let wrong: Vec<String> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    world.run(&["replay", &ran.id()]).ok();
}

#[test]
fn what_the_description_promises_works() {
    let imports = "import json, re, math, datetime, asyncio, collections, itertools, functools\n\
                   import dataclasses, typing, pathlib, base64, binascii, unicodedata";
    let mixed = "
import asyncio, datetime
async def attempt(path):
    try:
        text = await Read(file_path=path)
    except RuntimeError:
        text = await Bash(command='echo no')
    datetime.date.today()
    return text[:2]
await asyncio.gather(*[attempt(p) for p in ['x', 'a.txt', 'y', 'z', 'a.txt']])";
    let in_turn = "
first, second = Bash(command='echo a >> turns'), Bash(command='echo b >> turns')
await second
await first
await Read(file_path='turns')";
    let in_order = "
import asyncio
async def say(n): print(await Bash(command=f'echo {n}'))
await asyncio.gather(*[say(n) for n in range(4)])";
    let two_failures = "
import asyncio
try:
    await asyncio.gather(Read(file_path='x'), Read(file_path='y'), Read(file_path='a.txt'))
except RuntimeError as e:
    print('caught')
await Bash(command='echo after')";
    let cases = [
        (imports, "(no output)"),
        (in_turn, "b\na"),
        (in_order, "0\n1\n2\n3"),
        (mixed, "['no', 'on', 'no', 'no', 'on']"),
        (two_failures, "caught\nafter"),
        ("tool = Bash\nawait tool({'command': 'echo $((6 * 7))'})", "42"),
        ("await Bash(command='echo oh; exit 3')", "Exit code 3\noh"),
        (
            "import asyncio\nasync def main():\n    print(await Glob(pattern='*'))\nasyncio.run(main())",
            "a.txt",
        ),
        ("print('bye')\nraise SystemExit", "bye"),
        (
            "for n in range(3): pass\ntry:\n    [1 / n for n in [1, 0]]\nexcept ZeroDivisionError:\n    print('zero')",
            "zero",
        ),
    ];
    expect("", false, &cases);
}

#[test]
fn what_is_missing_points_to_bash() {
    let missing = [
        "import subprocess",
        "import os.path",
        "from time import sleep",
        "class Mine(Exception): pass",
        "def f():\n    yield 1",
        "match 1:\n    case 1: pass",
        "x = 1\ndel x",
        "'%s' % 1",
        "eval('1')",
        "import sys\nprint(1, file=sys.stderr)",
        "import json\njson.dumps(1, default=str)",
        "import asyncio\nawait asyncio.sleep(1)",
        "class A:\n    @property\n    def b(self): return 1\nA().b",
        "list(map(lambda p: Read(file_path=p), ['a']))",
        "open('/etc/passwd').read()",
        "import os\nos.getenv('HOME')",
        "import pathlib\npathlib.Path('/').exists()",
    ];
    expect("", true, &missing.map(|source| (source, "Bash")));
}

#[test]
fn mistakes_are_named_with_their_fix() {
    let cases = [
        ("Bash(command='touch made')", "never awaited"),
        ("Read(file_path='a.txt').split()", "await"),
        ("await bash(command='ls')", "Did you mean Bash?"),
        ("await asyncio.gather()", "Add `import asyncio`"),
        ("await Bash('ls')", "keyword arguments"),
        ("await Bash(command=b'ls')", "type bytes"),
        ("await Bash(command=float('nan'))", "only what JSON"),
        ("x = []\nx.append(x)\nawait Bash(command=x)", "holds itself"),
        ("x = []\nfor n in range(200): x = [x]\nawait Bash(command=x)", "nested"),
        ("await code_execution(code='1')", "NameError"),
        ("import asyncio\nawait asyncio.gather(return_exceptions=True)", "catch its exception"),
        ("def f(:", "SyntaxError"),
        ("import sys\nsys.exit(0)", "raise SystemExit"),
        ("try: await Read()\nexcept PermissionError as e: e.code", "json.loads(str(e))"),
        ("(await Glob(pattern='*')).stdout", "return a str"),
        ("(await Glob(pattern='*'))['files']", "return a str"),
        ("await Glob(pattern='*')\ndef f(:", "line 2\n    def f(:"),
        ("x = 1\nawait Read(file_path='x')", "line 2, in <module>\n    await Read("),
    ];
    expect("", true, &cases);
}

#[test]
fn nothing_is_left_of_the_script_that_had_the_worker_before() {
    let world = World::new().config(ON);
    assert!(world.play(&[code("x = 1"), code("x")]).ok().output(2).contains("NameError"));
}

#[test]
fn the_clock_is_in_the_sandboxs_time_zone() {
    if !std::path::Path::new("/usr/share/zoneinfo/Asia/Kolkata").exists() {
        assert!(std::env::var_os("CI").is_none(), "tzdata is not installed");
        return eprintln!("skipped: tzdata is not installed");
    }
    let source = "
from datetime import datetime, timezone
local, utc = datetime.now(), datetime.now(timezone.utc)
print(round((local - datetime.fromisoformat(utc.isoformat()[:19])).total_seconds() / 1800))";
    let world = World::new().config("sandbox: { timezone: Asia/Kolkata }");
    assert_eq!(run(&world, source).ok().out(), "11\n");
}
