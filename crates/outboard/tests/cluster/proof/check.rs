//! Holds the logs, memory and the outside's count to what the clients sent and saw.

use std::collections::BTreeMap;

use super::load::Sent;
use crate::support::*;

/// Of each message: a note in memory, an effect outside, and a line in the workspace.
const CALLS: usize = 3;

#[derive(Clone)]
pub struct Evidence {
    pub sent: BTreeMap<String, Vec<Sent>>,
    /// What streams showed while the faults went on.
    pub seen: Vec<(String, Value)>,
    pub logs: BTreeMap<String, Vec<Value>>,
    /// All the shared files, one after another.
    pub memory: String,
    pub effects: Vec<String>,
    pub broken_chains: Vec<Value>,
}

pub fn kind(event: &Value) -> &str {
    event["body"]["type"].as_str().unwrap()
}

fn result(event: &Value) -> &str {
    event["body"]["result"]["content"][0]["text"].as_str().unwrap_or_default().trim()
}

fn is_unknown(result: &str) -> bool {
    result.contains("outcome_unknown")
}

fn counts<'a>(tags: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    tags.fold(BTreeMap::new(), |mut counts, tag| {
        *counts.entry(tag).or_default() += 1;
        counts
    })
}

impl Evidence {
    pub fn summary(&self) -> String {
        let events = || self.logs.values().flatten();
        format!(
            "{} sessions, {} messages, {} events ({} seen live), {} writes to memory, {} effects, \
             {} calls of unknown outcome",
            self.logs.len(),
            self.sent.values().flatten().count(),
            events().count(),
            self.seen.len(),
            self.memory.lines().count(),
            self.effects.len(),
            events().filter(|event| is_unknown(result(event))).count(),
        )
    }

    pub fn complaints(&self) -> Vec<String> {
        let mut all = Vec::from_iter(self.broken_chains.iter().map(|it| format!("broken: {it}")));
        for (session, event) in &self.seen {
            if self.logs[session].get(event["id"]["seq"].as_u64().unwrap() as usize) != Some(event)
            {
                all.push(format!("lost event: a stream showed {event}"));
            }
        }
        let mut notes = counts(self.memory.lines());
        let mut effects = counts(self.effects.iter().map(String::as_str));
        for (session, log) in &self.logs {
            if !log.iter().zip(0..).all(|(event, seq): (_, u64)| event["id"]["seq"] == seq) {
                all.push(format!("lost event: the log of {session} has a gap"));
            }
            let mut turns = log.chunk_by(|_, next| kind(next) != "message").skip(1).peekable();
            let mut lines = Vec::new();
            for Sent { tag, text, is_accepted } in self.sent.get(session).into_iter().flatten() {
                let Some(turn) = turns.next_if(|turn| turn[0]["body"]["text"] == *text) else {
                    all.extend(is_accepted.then(|| format!("lost event: the message {tag}")));
                    continue;
                };
                lines.push(tag.as_str());
                let [notes, effects] =
                    [&mut notes, &mut effects].map(|it| it.remove(tag.as_str()).unwrap_or(0));
                let found = check_turn(turn, &lines.join("\t"), notes, effects);
                all.extend(found.into_iter().map(|complaint| format!("{complaint}, in {tag}")));
            }
            all.extend(turns.map(|turn| format!("repeated message: {}", turn[0])));
        }
        all.extend(notes.keys().chain(effects.keys()).map(|tag| format!("not in a log: {tag}")));
        all
    }

    /// Each kind of damage is done to a copy of this very run.
    pub fn assert_that_damage_would_show(&self) {
        fn log(evidence: &mut Evidence) -> &mut Vec<Value> {
            evidence.logs.get_mut(&evidence.seen[0].0).unwrap()
        }
        fn last<'a>(evidence: &'a mut Evidence, of: &str) -> &'a mut Value {
            log(evidence).iter_mut().rfind(|event| kind(event) == of).unwrap()
        }
        type Damage = fn(&mut Evidence);
        let damages: [(&str, Damage); 9] = [
            ("has a gap", |it| drop(log(it).remove(3))),
            ("a stream showed", |it| log(it)[0]["at"] = 0.into()),
            ("lost event: the message", |it| {
                let log = log(it);
                log.truncate(log.iter().position(|event| kind(event) == "message").unwrap());
            }),
            ("results", |it| last(it, "finished")["body"]["type"] = "notice".into()),
            ("the workspace", |it| last(it, "finished")["body"]["result"] = json!({})),
            ("0 writes to memory", |it| it.memory = it.memory.split_once('\n').unwrap().1.into()),
            ("2 writes to memory", |it| it.memory = it.memory.repeat(2)),
            ("2 effects", |it| it.effects.push(it.effects[0].clone())),
            ("not in a log", |it| it.effects.push("stale".to_owned())),
        ];
        for (words, damage) in damages {
            let mut copy = self.clone();
            damage(&mut copy);
            assert!(copy.complaints().iter().any(|it| it.contains(words)), "{words} is not found");
        }
    }
}

fn check_turn(turn: &[Value], lines: &str, notes: usize, effects: usize) -> Vec<String> {
    let results = Vec::from_iter(turn.iter().filter(|it| kind(it) == "finished").map(result));
    let ends = Vec::from_iter(turn.iter().filter(|it| kind(it) == "stopped").map(|it| &it["body"]));
    let Ok([_, effect, workspace]) = <[&str; CALLS]>::try_from(&results[..]) else {
        return vec![format!("lost or repeated results: {results:?}, and the end {ends:?}")];
    };
    let may_be_none = is_unknown(effect);
    let faults = [
        (ends.len() != 1 || ends[0]["outcome"] != "done", format!("the turn ended with {ends:?}")),
        (notes != 1, format!("{notes} writes to memory")),
        (effects > 1 || effects == 0 && !may_be_none, format!("{effects} effects ({effect})")),
        (workspace != lines, format!("the workspace has {workspace:?}")),
    ];
    faults.into_iter().filter_map(|(is_so, complaint)| is_so.then_some(complaint)).collect()
}
