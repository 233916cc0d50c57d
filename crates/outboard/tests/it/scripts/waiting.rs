//! Scripts that go on in another process: after an approval, an interrupt or a `kill -9`.

use std::time::Duration;

use super::failures::workers;
use super::{inner, start};
use crate::support::*;

const RUN_AGAIN: &str = "run again against its logged results";

const JOB: &str = "
import asyncio, datetime
began = datetime.datetime.now().isoformat()
print('before')
await Bash(command=f'echo one {began} >> /out/effects')
await asyncio.gather(
    Bash(command='echo two >> /out/effects'),
    Bash(command='touch approved; echo three >> /out/effects'),
)
await Bash(command=f'echo four {began} >> /out/effects')
print('after')";

/// Writes to `/out` reach the world, and no checkpoint can take them back.
fn world() -> World {
    let world = World::new();
    world.write(world.path("out/effects"), "");
    let volume = format!("{}:/out:rw", world.path("out").display());
    world
        .config(&format!("sandbox: {{ volumes: ['{volume}'] }}\n{}", crate::approval_commands::ASK))
}

fn effects(world: &World) -> Vec<String> {
    world.read(world.path("out/effects")).lines().map(str::to_owned).collect()
}

/// The script stops at its approval, on a terminal, and its process is killed there.
fn killed_at_the_question(world: &World) -> String {
    world.write(world.path("job.py"), JOB);
    let mut terminal = world.terminal("exec $OUTBOARD script ../job.py");
    terminal.expect("Run it?");
    let processes = descendants(terminal.pid());
    let owner = rustix::process::Pid::from_raw(processes[0] as i32).unwrap();
    rustix::process::kill_process(owner, Signal::KILL).unwrap();
    eventually("all to end", || {
        processes.iter().all(|it| process_state(*it).is_none()).then_some(())
    });
    assert_eq!(effects(world).len(), 2);
    world.run(&["approvals", "--json"]).ok().id()
}

#[test]
fn another_process_approves_and_finishes_with_the_snapshot_or_without() {
    type Damage = fn(&std::path::Path);
    let change_a_byte: Damage = |file| {
        let bytes = std::fs::read(file).unwrap();
        let at = bytes.windows(6).position(|it| it == b"before").unwrap();
        std::fs::write(file, [&bytes[..at], b"B", &bytes[at + 1..]].concat()).unwrap();
    };
    let delete: Damage = |file| std::fs::remove_file(file).unwrap();
    for damage in [None, Some(delete), Some(change_a_byte)] {
        let world = world();
        let id = killed_at_the_question(&world);
        let snapshot = world.state().join("snapshots").join(&id);
        assert!(snapshot.exists());
        damage.inspect(|damage| damage(&snapshot));

        world.run(&["approve", &id]).ok();
        let ran = world.run(&["resume", &id]).ok();
        assert_eq!(ran.stderr.contains(RUN_AGAIN), damage.is_some(), "{ran}");
        assert_eq!(ran.out(), "before\nafter\n");
        let effects = effects(&world);
        let began = effects[0].strip_prefix("one ").unwrap();
        assert_eq!(effects[1..], ["two", "three", &format!("four {began}")]);
        assert!(!snapshot.exists());
        world.run(&["replay", &id]).ok();
    }
}

#[test]
fn with_nobody_there_a_script_waits_and_a_refusal_is_raised_in_it() {
    let world = world();
    let id = start(&world, &["--json"], JOB).finish().exits(3).id();
    world.run(&["resume", &id]).exits(3);
    world.run(&["deny", &id, "Not today."]).ok();
    world
        .run(&["resume", &id])
        .exits(1)
        .says("PermissionError")
        .says("Not today.")
        .prints("before");
    assert_eq!(effects(&world).len(), 2);

    let id = start(&world, &["--json"], JOB).finish().exits(3).id();
    assert!(world.state().join("snapshots").join(&id).exists());
    world.run(&["rm", &id]).ok();
    assert!(!world.state().join("snapshots").join(&id).exists());
}

#[test]
fn a_fork_or_a_rewind_of_a_waiting_script_runs_it_from_its_start() {
    let world = World::new().config(crate::approval_commands::ASK);
    let source =
        "await Bash(command='echo x >> log')\nawait Bash(command='touch approved; cat log')";
    let id = start(&world, &["--json"], source).finish().exits(3).id();
    let fork = world.run(&["fork", &id]).ok().lacks("MESSAGE").out();
    world.run(&["rewind", &id, "--to", "0"]).ok().lacks("MESSAGE");
    assert!(!world.state().join("snapshots").join(&id).exists());
    for id in [fork.lines().last().unwrap(), &id] {
        world.run(&["resume", id]).exits(3);
        world.run(&["approve", id]).ok();
        assert_eq!(world.run(&["resume", id]).ok().out(), "x\n");
        world.run(&["replay", id]).ok();
    }
}

#[test]
fn an_interrupted_script_goes_on_with_resume() {
    let world = world();
    let source = "
await Bash(command='echo once >> /out/effects')
try:
    await Bash(command='echo waiting >> /out/effects; sleep 600')
except PermissionError as e:
    print('interrupted' in str(e))";
    let mut running = start(&world, &["--json"], source);
    let id = running.id();
    eventually("the second command", || (effects(&world).len() == 2).then_some(()));
    assert_eq!(workers(&running).len(), 1);
    running.signal(Signal::TERM);
    running.finish().exits(143);
    assert_eq!(world.run(&["resume", &id]).ok().out(), "True\n");
    assert_eq!(effects(&world), ["once", "waiting"]);
}

#[test]
fn kills_at_random_moments_repeat_no_effect() {
    let source = "
import asyncio
async def note(n):
    try:
        await Bash(command=f'echo {n} >> /out/effects; echo {n} >> kept.txt')
    except PermissionError as e:
        assert 'outcome_unknown' in str(e)
for n in range(0, 60, 3):
    await note(n)
    await asyncio.gather(note(n + 1), note(n + 2))
";
    let (world, mut dice) = (world(), fastrand::Rng::with_seed(3));
    let mut running = start(&world, &["--json"], source);
    let id = running.id();
    for _ in 0..6 {
        running.expect("\"script_id\"");
        std::thread::sleep(Duration::from_micros(dice.u64(0..30_000)));
        running.signal(Signal::KILL);
        running.finish();
        running = world.spawn(&["resume", "--json", &id]);
        if effects(&world).len() > 30 {
            break;
        }
    }
    running.finish().ok();

    let shown = world.run(&["show", "--json", &id]).ok();
    let (results, effects) = (inner(&shown), effects(&world));
    world.run(&["apply", &id]).ok();
    let kept = world.read("kept.txt");
    assert_eq!(results.len(), 60);
    for (n, result) in results.iter().map(|it| (it["input"]["command"].as_str().unwrap(), it)) {
        let n = n.split(' ').nth(1).unwrap();
        let has_finished = usize::from(result["denial"].is_null());
        assert!((has_finished..=1).contains(&effects.iter().filter(|it| *it == n).count()), "{n}");
        assert_eq!(kept.lines().filter(|it| *it == n).count(), has_finished, "{n}");
    }
    world.run(&["replay", &id]).ok();
}
