//! A provider that plays a random plan, fails at random, and checks each request as a real one does.

use async_trait::async_trait;
use outboard_core::Hash;
use outboard_core::conversation::*;
use outboard_model::{Delta, Error, ErrorKind, Model, Purpose, Request};
use serde_json::json;

use crate::world::World;

pub const WINDOW: u64 = 4_000;

/// Which calls it makes depends on earlier results, so a wrong one on a second run shows.
const SCRIPT: &str = "
import asyncio
async def attempt(command):
    try:
        return len(await Bash(command=command))
    except PermissionError:
        return 0
sizes = await asyncio.gather(attempt('append'), attempt('send'), attempt('ask'))
await Read(file_path=str(sizes))
await attempt('append')";

pub struct Strict {
    pub world: World,
    pub turns: u64,
}

impl Strict {
    fn call(&self, is_sub_agent: bool) -> Call {
        let (name, input) = match self.world.roll(if is_sub_agent { 11 } else { 12 }) {
            0..=2 => ("Bash", json!({ "command": "append" })),
            3 | 4 => ("Bash", json!({ "command": "send" })),
            5 => ("Bash", json!({ "command": "ask" })),
            6 | 7 => ("Read", json!({ "file_path": "lines" })),
            8 => ("Bash", json!({ "command": "poison" })),
            9 => ("Nonsense", json!({})),
            10 => ("code_execution", json!({ "code": SCRIPT })),
            _ => ("Agent", json!({ "description": "help", "prompt": "help" })),
        };
        Call { id: format!("c{}", self.world.roll(u64::MAX)), name: name.into(), input }
    }
}

#[async_trait]
impl Model for Strict {
    fn name(&self) -> &str {
        "strict"
    }

    async fn window(&self) -> u64 {
        WINDOW
    }

    async fn ask(
        &self,
        request: Request<'_>,
        _: &(dyn Fn(Delta) + Send + Sync),
    ) -> Result<Reply, Error> {
        let fail = |kind| Err(Error { kind, message: "no".into() });
        let signature = validate(request.messages).unwrap_or_else(|problem| {
            self.world.facts().invalid_requests.push(problem);
            String::new()
        });
        self.world.pass_time(if self.world.roll(10) == 0 { 3_000 } else { 60 }).await;
        if self.world.strikes("provider outage", 20) {
            return fail(ErrorKind::Unavailable);
        }
        if self.world.strikes("overflow", 30) {
            return fail(ErrorKind::Overflow { window: None });
        }
        if results(request.messages).any(|answer| text_of(&answer.content).contains("poison")) {
            return fail(ErrorKind::Rejected);
        }

        let (turns, is_sub_agent) = match request.purpose {
            Purpose::Summary => (0, false),
            Purpose::SubAgent(_) => (2, true),
            Purpose::Agent => (self.turns, false),
        };
        let mut blocks =
            vec![Block::Thinking { text: String::new(), raw: signature.into() }, Block::text("so")];
        if request.turn < turns {
            blocks.extend((0..=self.world.roll(3)).map(|_| Block::Call(self.call(is_sub_agent))));
        }
        Ok(Reply { blocks, ..Reply::default() })
    }
}

fn results(messages: &[Message]) -> impl Iterator<Item = &Answer> {
    messages.iter().flat_map(|message| match message {
        Message::User { results, .. } => results.as_slice(),
        Message::Assistant(_) => &[],
    })
}

/// The signature for an answer to these messages, if a provider would take them.
fn validate(messages: &[Message]) -> Result<String, String> {
    let (mut prefix, mut unanswered) = (Hash::of(b""), Vec::new());
    for (index, message) in messages.iter().enumerate() {
        match message {
            Message::User { results, texts } if index % 2 == 0 => {
                if !results.iter().map(|answer| &answer.call).eq(unanswered.drain(..)) {
                    return Err(format!("message {index} does not answer the calls before it"));
                }
                if results.is_empty() && texts.is_empty() {
                    return Err(format!("message {index} is empty"));
                }
            }
            Message::Assistant(blocks) if index % 2 == 1 && !blocks.is_empty() => {
                for block in blocks {
                    match block {
                        Block::Call(call) => unanswered.push(&call.id),
                        Block::Thinking { raw, .. } if *raw != prefix.to_string() => {
                            return Err(format!(
                                "message {index} is bound to a different conversation"
                            ));
                        }
                        _ => {}
                    }
                }
            }
            _ => return Err(format!("message {index} is out of turn")),
        }
        prefix = Hash::of(format!("{prefix}{message:?}").as_bytes());
    }
    match messages.last() {
        Some(Message::User { .. }) => Ok(prefix.to_string()),
        _ => Err("the last message is not the user's".into()),
    }
}
