//! Once a fault is over, each session must work, and its files must be what its log says.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::rig::{MEMORY_FILE, Rig, TOKEN};
use crate::stage::{of, play, stop_reason, texts};
use crate::support::*;
use crate::work::{Acknowledged, KINDS};

const LIST: &str = "touch lines; echo listed $(cat lines)";
pub const DEATH: &str = "session whose sandbox died";

/// Returns the kind of each call that succeeded, and each [`DEATH`].
pub fn check(rig: &Rig, acknowledged: &Acknowledged) -> Vec<&'static str> {
    let mut effects = BTreeSet::new();
    for session in &acknowledged.sessions {
        let said = acknowledged.messages.iter().filter(|(to, _)| to == session);
        effects.extend(check_session(rig, session, said.map(|(_, text)| text)));
    }
    for (id, words) in &acknowledged.sandboxes {
        let listed = rig.member.connect(id).run(LIST);
        let lines = Vec::from_iter(listed.split(' ').skip(1));
        // A command whose end the client never heard may have been kept, too.
        let is_whole = lines.len() <= words.len() + 1 && lines.iter().take(words.len()).eq(words);
        assert!(is_whole, "sandbox {id} has {lines:?}, and acknowledged {words:?}");
    }

    let memory = rig.laptop.run(&["memory", "cat", MEMORY_FILE]).out();
    let requests = rig.web.requests();
    let requests = Vec::from_iter(requests.iter().map(|it| (it.path(), it.header("x-token"))));
    assert_eq!(BTreeSet::from_iter(&requests).len(), requests.len(), "a request was repeated");
    assert_eq!(BTreeSet::from_iter(memory.lines()).len(), memory.lines().count(), "{memory}");
    for (kind, word) in &effects {
        match *kind {
            "memory" => assert!(memory.contains(word), "memory lost {word}: {memory}"),
            "request" => assert!(requests.contains(&(&*format!("/{word}"), Some(TOKEN)))),
            _ => {}
        }
    }
    effects.into_iter().map(|(kind, _)| kind).collect()
}

fn check_session<'a>(
    rig: &Rig,
    session: &str,
    said: impl Iterator<Item = &'a String>,
) -> Vec<(&'static str, String)> {
    let (client, id) = (&rig.member, session.trim_start_matches("sesn_"));
    settle(client, session);
    let events = client.turn(session, &play(&[bash(LIST)]));
    assert_eq!(stop_reason(&events)["type"], "end_turn", "{:?}", of(&events, "session.error"));
    let listed = texts(&events, "agent.tool_result").pop().unwrap();

    let present = rig.laptop.run(&["show", "--json", id]).ok().lacks(TOKEN);
    let appended = effects(&present).filter(|(kind, _)| !["memory", "request"].contains(kind));
    let appended = appended.fold("listed".to_owned(), |all, (_, word)| format!("{all} {word}"));
    // A command that was killed, in a sandbox that lived on, may have done its work or not.
    let killed = present.all("tool_result").into_iter().filter(|it| it["exit_code"] == 137);
    let killed = Vec::from_iter(killed.map(|it| it["input"].to_string()));
    let is_sure = |word: &&str| !killed.iter().any(|input| input.contains(&format!("{word} >>")));
    let is_whole = listed.split(' ').filter(is_sure).eq(appended.split(' ').filter(is_sure));
    assert!(is_whole, "{session} has `{listed}`, and its log `{appended}`{present}");

    let all = rig.laptop.run(&["show", "--json", "--all", id]).ok();
    let messages = all.all("message");
    for text in said {
        assert!(messages.iter().any(|it| it["text"] == **text), "{text} is lost{all}");
    }
    rig.server.world.run(&["replay", id]).ok();
    let deaths = all.json().into_iter().filter(|line| line["state"] == "died");
    effects(&all).chain(deaths.map(|_| (DEATH, session.to_owned()))).collect()
}

/// The kind and the word of each command that says it succeeded.
fn effects(shown: &Ran) -> impl Iterator<Item = (&'static str, String)> {
    let commands = shown.all("tool_result").into_iter().filter(|it| it["tool"] == "Bash");
    commands.filter_map(|result| {
        let (kind, word) = result["output"].as_str()?.lines().next()?.split_once(' ')?;
        Some((KINDS.into_iter().find(|known| *known == kind)?, word.to_owned()))
    })
}

/// Lets a turn that was under way end, and approves what its client no longer can.
fn settle(client: &Client, session: &str) {
    eventually("an idle session", || {
        let is_idle = client.status(session) == "idle";
        let waiting = client.get("/v1/outboard/approvals").ok();
        match waiting["data"].as_array().unwrap().iter().find(|it| it["session_id"] == session) {
            None if is_idle => return Some(()),
            None => {}
            Some(it) => {
                let id = &it["approval"]["id"];
                let answer = json!({ "type": "answer", "approval": id, "approved": true });
                let said = client.post(&format!("/v1/outboard/sessions/{session}/input"), answer);
                // It stays listed while an earlier answer waits in the queue.
                assert!([200, 409].contains(&said.status), "{said}");
            }
        }
        std::thread::sleep(Duration::from_millis(250));
        None
    });
}
