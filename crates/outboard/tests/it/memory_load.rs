//! Many sessions, each a process, write to a few files at once by every means, and are killed at
//! random. `cargo xtask memory-load` runs the full size, which also needs Python.
//!
//! Every write adds one word that no other has, so a count of the words tells what became of each.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process};

use crate::memory_commands::put;
use crate::memory_sessions::{cat, edit, read, write};
use crate::support::*;

const MEMORY: &str = "/mnt/memory/team";
/// Each has a line for every session, and takes appends.
const FILES: [&str; 5] = ["a.md", "b.md", "c.md", "d.md", "e.md"];
/// It has one line, which all sessions change. No other write may conflict.
const CONTESTED: &str = "contested.md";
/// What a session writes between two messages.
const WRITES_PER_ROUND: usize = 20;

/// The text of each write that was kept as a conflict, by its session and step.
type Conflicts = HashMap<(String, u64), String>;

struct Load {
    world: World,
    /// Where the sandbox has the files.
    dir: &'static str,
    sessions: usize,
    rounds: usize,
    with_python: bool,
}

#[derive(Debug, Default)]
struct Tally {
    writes: usize,
    kills: usize,
    /// Their results said that they had failed.
    refused: usize,
    kept_once: usize,
    conflicts: usize,
    /// Of writes that touched a line of their own, or appended.
    needless_conflicts: usize,
    repeated: usize,
    /// Their results told of no failure, yet they are in no file and no conflict.
    lost: usize,
    /// A kill kept their results from us, and they are nowhere.
    vanished: usize,
}

impl Load {
    fn new(world: World, dir: &'static str) -> Load {
        let is_full = std::env::var_os("OUTBOARD_FULL_LOAD").is_some();
        let (sessions, rounds) = if is_full { (50, 10) } else { (4, 2) };
        Load { world, dir, sessions, rounds, with_python: is_full }
    }

    fn first_files(&self) -> Vec<(&'static str, String)> {
        let lines: String = (0..self.sessions).map(|who| format!("s{who:02}:\n")).collect();
        FILES
            .map(|name| (name, lines.clone()))
            .into_iter()
            .chain([(CONTESTED, "all:\n".into())])
            .collect()
    }

    /// `stored` gives the text of all the files, and the conflicts.
    fn run(&self, name: &str, stored: impl Fn() -> (String, Conflicts)) -> Tally {
        let began = Instant::now();
        let mut writers: Vec<Writer> =
            (0..self.sessions).map(|who| Writer::new(self, who)).collect();
        // All have read one file before the first replaces it, whatever the timing.
        writers.iter_mut().for_each(|writer| writer.play(Vec::new(), FILES[0]));
        std::thread::scope(|scope| {
            for writer in &mut writers {
                scope.spawn(move || (0..self.rounds).for_each(|_| writer.round()));
            }
        });

        let (files, conflicts) = stored();
        let mut counts = HashMap::<&str, usize>::new();
        files.split_whitespace().for_each(|word| *counts.entry(word).or_default() += 1);
        let mut tally =
            Tally { kills: writers.iter().map(|it| it.kills).sum(), ..Tally::default() };
        for (writer, made) in
            writers.iter().flat_map(|it| it.made.iter().map(move |made| (it, made)))
        {
            let word = made.word.as_str();
            let failed = writer.results.get(&made.step).map(|result| {
                result["is_error"] == true
                    || result["exit_code"].as_i64().is_some_and(|code| code != 0)
            });
            // Only its own counts: another's conflict may hold the word as part of its base.
            let conflict = conflicts.get(&(writer.id.clone().unwrap(), made.step));
            let is_conflict =
                conflict.is_some_and(|text| text.split_whitespace().any(|it| it == word));
            tally.writes += 1;
            *match (counts.get(word), is_conflict, failed) {
                (Some(2..), ..) | (Some(_), true, _) => &mut tally.repeated,
                (None, true, _) if made.is_contested => &mut tally.conflicts,
                (None, true, _) => &mut tally.needless_conflicts,
                (_, _, Some(true)) => &mut tally.refused,
                (Some(_), ..) => &mut tally.kept_once,
                (None, false, Some(false)) => &mut tally.lost,
                (None, false, None) => &mut tally.vanished,
            } += 1;
        }
        println!("{name}, {} sessions, {:.0?}: {tally:?}", self.sessions, began.elapsed());
        let Tally { kills, kept_once, conflicts, refused, lost, .. } = tally;
        println!(
            "{:<20}{:>8}{:>8}{:>11}{:>8}{:>8}",
            "", "kills", "kept", "conflicts", "failed", "lost"
        );
        println!("{name:<20}{kills:>8}{kept_once:>8}{conflicts:>11}{refused:>8}{lost:>8}");
        tally
    }
}

struct Made {
    word: String,
    step: u64,
    is_contested: bool,
}

/// One session.
struct Writer<'a> {
    load: &'a Load,
    who: usize,
    dice: fastrand::Rng,
    id: Option<String>,
    turns: Vec<Value>,
    steps: u64,
    /// The file that its last step read, and what it was shown.
    last_read: (&'static str, String),
    made: Vec<Made>,
    results: HashMap<u64, Value>,
    kills: usize,
}

impl<'a> Writer<'a> {
    fn new(load: &'a Load, who: usize) -> Writer<'a> {
        let (id, turns, last_read, made, results) = Default::default();
        let dice = fastrand::Rng::with_seed(who as u64);
        Writer { load, who, dice, id, turns, steps: 0, last_read, made, results, kills: 0 }
    }

    fn any_file(&mut self) -> &'static str {
        FILES[self.dice.usize(..FILES.len())]
    }

    /// A Write from what the last round read, and then writes by the other means.
    fn round(&mut self) {
        let (dir, own) = (self.load.dir, format!("s{:02}:", self.who));
        let mut calls = Vec::new();
        for index in 0..WRITES_PER_ROUND {
            let word = format!("w{}-{}", self.who, self.made.len());
            let (path, longer) = (format!("{dir}/{}", self.any_file()), format!("{own} {word}"));
            let (means, step) = (self.dice.u8(..20), self.steps + index as u64 + 1);
            calls.push(match means {
                _ if index == 0 => {
                    let (file, text) = &self.last_read;
                    write(&format!("{dir}/{file}"), &text.replacen(&own, &longer, 1))
                }
                0..2 => bash(&format!("sed -i 's/^all:/& {word}/' {dir}/{CONTESTED}")),
                2..7 => edit(&path, &own, &longer),
                7..13 => bash(&format!("echo {word} >> {path}")),
                13..15 if self.load.with_python => bash(&format!(
                    "python3 -IS -c \"f = open('{path}', 'r+'); text = f.read(); f.seek(0); \
                     f.write(text.replace('{own}', '{longer}')); f.close()\""
                )),
                _ => bash(&format!("sed -i 's/^{own}/{longer}/' {path}")),
            });
            self.made.push(Made { word, step, is_contested: index > 0 && means < 2 });
        }
        let next = self.any_file();
        self.play(calls, next);
    }

    /// Makes the calls, with a kill in every other round, and then reads a file.
    fn play(&mut self, mut calls: Vec<Call>, file: &'static str) {
        let kill_at =
            (!calls.is_empty() && self.dice.bool()).then(|| self.dice.usize(..calls.len()));
        calls.push(read(&format!("{}/{file}", self.load.dir)));
        self.turns.extend(calls.chunks(1).map(turn).chain([json!({ "text": ANSWER })]));
        self.steps += calls.len() as u64;
        let model = self.load.world.script_of(self.turns.clone().into());
        let has_ended = match self.id.clone() {
            Some(id) => {
                self.attend(&["resume", "--json", "--model", &model, &id, "More."], kill_at)
            }
            None => self.attend(&["run", "--json", "--model", &model, "Go."], kill_at),
        };
        if !has_ended {
            let id = self.id.clone().unwrap();
            assert!(self.attend(&["resume", "--json", &id], None));
        }
        let Some(result) = self.results.get(&self.steps) else {
            return self.play(Vec::new(), file);
        };
        let rows = result["output"].as_str().unwrap().lines();
        let lines = rows.filter_map(|row| Some(format!("{}\n", row.split_once('\t')?.1)));
        self.last_read = (file, lines.collect());
    }

    /// Runs Outboard, and kills it or its sandbox in the call `kill_at`. False if it was killed.
    fn attend(&mut self, arguments: &[&str], mut kill_at: Option<usize>) -> bool {
        let mut command = self.load.world.program(self.load.world.binary());
        command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped());
        let (mut child, mut last) = (command.spawn().unwrap(), Value::Null);
        for line in BufReader::new(child.stdout.take().unwrap()).lines() {
            // A kill can cut the last line short.
            let Ok(line) = serde_json::from_str::<Value>(&line.unwrap()) else { continue };
            match line["type"].as_str().unwrap() {
                "session" => self.id = line["session_id"].as_str().map(str::to_owned),
                "tool_result" => _ = self.results.insert(line["step"].as_u64().unwrap(), line),
                "tool_call" if kill_at == Some(0) => {
                    kill_at = None;
                    self.kill(child.id());
                }
                "tool_call" => kill_at = kill_at.map(|left| left - 1),
                _ => last = line,
            }
        }
        let code = child.wait().unwrap().code();
        assert!(code.is_none_or(|code| code == 0), "{arguments:?} ended with {code:?}: {last}");
        code.is_some()
    }

    fn kill(&mut self, outboard: u32) {
        std::thread::sleep(Duration::from_micros(self.dice.u64(..30_000)));
        let guest = children(outboard).into_iter().flat_map(children).next();
        let victim = guest.filter(|_| self.dice.bool()).unwrap_or(outboard);
        let killed = kill_process(Pid::from_raw(victim as i32).unwrap(), Signal::KILL);
        self.kills += usize::from(killed.is_ok());
    }
}

/// Also those that their session's next write has closed.
fn conflicts(world: &World) -> Conflicts {
    let log = world.run(&["memory", "log", "--json"]).ok().json();
    let numbers = log.iter().filter(|it| it["kind"] == "conflict");
    let numbers: Vec<String> = numbers.map(|it| it["version"].to_string()).collect();
    let read = |page: &[String]| {
        let page = page.iter().map(String::as_str);
        world.run(&Vec::from_iter(["memory", "cat", "--json"].into_iter().chain(page))).ok().json()
    };
    let entry = |version: Value| {
        let text = |field: &str| version[field].as_str().unwrap().to_owned();
        ((text("session_id"), version["step"].as_u64().unwrap()), text("content"))
    };
    numbers.chunks(500).flat_map(read).map(entry).collect()
}

fn nothing_is_lost(name: &str, world: World) {
    let load = Load::new(world, MEMORY);
    let (world, files) = (&load.world, load.first_files());
    for (name, text) in &files {
        put(world, &format!("{MEMORY}/{name}"), text).ok();
    }
    let tally = load.run(name, || {
        let texts = files.iter().map(|(name, _)| cat(world, &format!("{MEMORY}/{name}")));
        (texts.collect(), conflicts(world))
    });
    assert_eq!(tally.kept_once + tally.conflicts, tally.writes, "{tally:?}");
    assert!(tally.kills > 0);
}

#[test]
fn on_sqlite_each_write_is_kept_once_or_is_a_conflict() {
    nothing_is_lost("SQLite", World::new().env("OUTBOARD_DATABASE_URL", ""));
}

#[cfg(feature = "postgres-tests")]
#[test]
fn on_postgres_each_write_is_kept_once_or_is_a_conflict() {
    nothing_is_lost("PostgreSQL", World::new().on_postgres());
}

/// The same load on a plain directory that all sandboxes share. It also shows that the count can fail.
#[test]
fn on_directory_the_last_writer_wins_and_writes_are_lost() {
    let world = World::new();
    let shared = world.path("shared");
    let config = format!("sandbox: {{ volumes: ['{}:/shared:rw'] }}", shared.display());
    let load = Load::new(world.config(&config), "/shared");
    let files = load.first_files();
    files.iter().for_each(|(name, text)| load.world.write(shared.join(name), text));
    let tally = load.run("a shared directory", || {
        let texts = files.iter().map(|(name, _)| load.world.read(shared.join(name)));
        (texts.collect(), Conflicts::new())
    });
    assert!(tally.lost > 0, "{tally:?}");
}
