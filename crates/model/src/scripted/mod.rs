//! A model that plays written turns. It keeps no state, so resume, fork and rewind just work.

mod file;

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use outboard_core::conversation::{Block, Call, Reply};
use serde_json::{Value, json};

use self::file::{Script, Turn};
use crate::{Delta, Error, Model, Purpose, Request};

/// Larger than any conversation, yet exact in JSON and safe to multiply.
const ENDLESS_WINDOW: u64 = 1 << 40;
const DEFAULT_SUMMARY: &str = "The earlier turns followed the script.";
const PAST_THE_END: &str = "The script has no more turns.";

pub struct Scripted {
    name: String,
    script: Script,
}

impl Scripted {
    pub fn load(path: &Path) -> Result<Scripted, Error> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let script = file::read(&path).map_err(|cause| {
            Error::config(format!("cannot use the script {}: {cause}", path.display()))
        })?;
        Ok(Scripted { name: format!("scripted/{}", path.display()), script })
    }
}

#[async_trait]
impl Model for Scripted {
    fn name(&self) -> &str {
        &self.name
    }

    async fn window(&self) -> u64 {
        self.script.window.map_or(ENDLESS_WINDOW, u64::from)
    }

    async fn ask(
        &self,
        request: Request<'_>,
        stream: &(dyn Fn(Delta) + Send + Sync),
    ) -> Result<Reply, Error> {
        let say = |text: &str| Turn { text: Some(text.to_owned()), ..Turn::default() };
        let play = |turns: &[Turn]| {
            let turn = usize::try_from(request.turn).ok().and_then(|at| turns.get(at));
            turn.cloned().unwrap_or_else(|| say(PAST_THE_END))
        };
        let turn = match request.purpose {
            Purpose::Agent => play(&self.script.turns),
            Purpose::SubAgent(description) => match self.script.agents.get(description) {
                Some(turns) => play(turns),
                None => say(&format!("The script has no turns for {description:?} in `agents`.")),
            },
            Purpose::Summary => say(self.script.summary.as_deref().unwrap_or(DEFAULT_SUMMARY)),
        };

        if turn.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(turn.delay_ms)).await;
        }
        let mut blocks = Vec::new();
        if let Some(text) = turn.text.filter(|text| !text.trim().is_empty()) {
            text.split_inclusive(' ').for_each(|word| stream(Delta::Text(word.to_owned())));
            blocks.push(Block::text(text));
        }
        blocks.extend(turn.calls.into_iter().enumerate().map(|(index, call)| {
            let input = match call.input {
                Value::Null => json!({}),
                input @ (Value::Object(_) | Value::String(_)) => input,
                other => Value::String(other.to_string()),
            };
            let id = format!("scripted_{}_{index}", request.turn);
            Block::Call(Call { id, name: call.tool, input })
        }));
        Ok(Reply { blocks, ..Reply::default() })
    }
}
