//! What a release stored, unpacked where it was made.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::Index;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

/// As in `record.sh`. Trust, undo and working copies go by the project's path.
const TOP: &str = "/tmp/outboard-sample";

/// Indexed by the names that `record.sh` gave to ids and keys.
pub struct Sample {
    names: BTreeMap<String, String>,
    _turn: File,
}

/// Runs a test on each release's sample, with the store `sqlite` or `postgres`.
pub fn each_release(store: &str, mut test: impl FnMut(&Sample)) {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/samples");
    let archives = Vec::from_iter(fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!archives.is_empty());
    for archive in archives {
        println!("opening {}", archive.display());
        test(&Sample::unpack(&archive, store));
    }
}

impl Sample {
    fn unpack(archive: &Path, store: &str) -> Sample {
        let lock = format!("{TOP}.lock");
        let turn = File::open(&lock).or_else(|_| File::create(&lock)).unwrap();
        turn.lock().unwrap();
        clear();
        fs::create_dir(TOP).unwrap();
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--xz", "--no-same-owner", "--strip-components=1", "-C", TOP, "-f"]);
        Running::start(tar.arg(archive).arg(store)).finish().ok();
        let pair = |line| serde_json::from_value::<(String, String)>(line).unwrap();
        Sample { names: lines("names.jsonl").into_iter().map(pair).collect(), _turn: turn }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(TOP).join(name)
    }

    /// A world with the sample's home, and no other database.
    pub fn world(&self) -> World {
        let world = World::new().env("OUTBOARD_HOME", &format!("{TOP}/home"));
        world.env("OUTBOARD_USER", "local").env("OUTBOARD_DATABASE_URL", "")
    }

    /// Runs `outboard --json` in the sample's project.
    #[track_caller]
    pub fn run(&self, world: &World, args: &[&str]) -> Ran {
        world.run(&[&["--json", "-C", &format!("{TOP}/project")], args].concat())
    }

    /// What the release answered, to each `command` or at each `path`.
    pub fn answers(&self, to: &str) -> Vec<Value> {
        let mut answers = lines("answers.jsonl");
        answers.retain(|line| !line[to].is_null());
        assert!(!answers.is_empty());
        answers
    }
}

impl Index<&str> for Sample {
    type Output = str;

    fn index(&self, name: &str) -> &str {
        &self.names[name]
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        clear();
    }
}

fn lines(name: &str) -> Vec<Value> {
    let text = fs::read_to_string(Path::new(TOP).join(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Sandboxes leave directories that even their owner must open up before removing them.
fn clear() {
    if Path::new(TOP).symlink_metadata().is_ok_and(|found| found.is_dir()) {
        _ = Command::new("chmod").args(["-R", "u+rwX", TOP]).output();
        _ = fs::remove_dir_all(TOP);
    }
}

/// A later release may add fields, and change none.
#[track_caller]
pub fn assert_holds(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, then) in fields {
                assert_holds(&now[name], then, &format!("{place}.{name}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (at, (now, then)) in now.iter().zip(then).enumerate() {
                assert_holds(now, then, &format!("{place}[{at}]"));
            }
        }
        // jq, which wrote the answers down, makes 0 of 0.0.
        (Value::Number(now), Value::Number(then)) if now.is_f64() => {
            assert_eq!(now.as_f64(), then.as_f64(), "{place}");
        }
        _ => assert!(now == then, "{place} was\n{then:#}\nand is now\n{now:#}"),
    }
}
