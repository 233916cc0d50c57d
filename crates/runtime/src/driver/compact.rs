//! Compaction: the context goes into a file that the agent can search, and a summary replaces it.

use std::fmt::Write;

use outboard_core::conversation::{Block, Message, text_of};
use outboard_core::event::{Body, Outcome};
use outboard_core::gate::MAX_DEATHS;
use outboard_core::text::abridge;
use outboard_model::{ErrorKind, Purpose, Request};
use tokio_util::sync::CancellationToken;

use super::ask::Asked;
use super::{Driver, Flow};
use crate::ports::{Fault, Lost};
use crate::{Error, Result, prompt};

/// How much of each call and result the summariser reads. The history file has all of it.
const EXCERPT_BYTES: usize = 2_000;
/// Halvings of the summariser's input before an overflow is final.
const MAX_HALVINGS: u32 = 6;

impl Driver {
    pub(super) async fn compact(&mut self, interrupt: &CancellationToken) -> Result<Flow> {
        let state = self.journal.state();
        let agent = state.origin().parent.map(|_| format!("{}-", self.journal.id().short()));
        let name = match state.compactions_since_turn() {
            0 => format!("turn-{}", state.turns()),
            earlier => format!("turn-{}-{}", state.turns(), earlier + 1),
        };
        let history_file = format!("/mnt/session/history/{}{name}.md", agent.unwrap_or_default());
        self.save(&history_file, &render(state.messages(), usize::MAX)).await?;

        let state = self.journal.state();
        let (excerpts, turn) = (render(state.messages(), EXCERPT_BYTES), state.turns());
        // Two bytes for each token of the window leave room for the answer.
        let window = usize::try_from(state.context().window).unwrap_or(usize::MAX);
        let room = excerpts.len().min(window.saturating_mul(2));

        let mut halvings = 0;
        let reply = loop {
            let text = prompt::summary_request(&abridge(&excerpts, room >> halvings));
            let request = Request {
                system: prompt::SUMMARISER,
                tools: &[],
                messages: &[Message::User { results: Vec::new(), texts: vec![text] }],
                session: self.journal.id(),
                turn,
                purpose: Purpose::Summary,
            };
            match self.send(request, interrupt).await? {
                Asked::Answered(reply) => break reply,
                Asked::Interrupted => return Ok(Flow::Break(Outcome::Interrupted)),
                Asked::Failed(error) => match error.kind {
                    ErrorKind::Overflow { .. } | ErrorKind::Rejected if halvings < MAX_HALVINGS => {
                        halvings += 1;
                    }
                    _ => return Err(error.into()),
                },
            }
        };
        // Without a summary, the two ends of the conversation are better than nothing.
        let text = Some(reply.text()).filter(|text| !text.trim().is_empty()).unwrap_or(excerpts);
        let summary = abridge(&text, window / 2).into_owned();
        Ok(self.note(Body::Compacted { summary, history_file, usage: reply.usage }))
    }

    /// Puts a file into the sandbox and into a checkpoint.
    pub(crate) async fn save(&mut self, file: &str, text: &str) -> Result<()> {
        let mut cause = String::new();
        for _ in 0..MAX_DEATHS {
            self.seat.wake(&mut self.journal).await?;
            let saved = match self.seat.sandbox().save(file, text).await {
                Ok(()) => self.seat.checkpoint(&mut self.journal, false).await,
                Err(fault) => Err(fault),
            };
            match saved {
                Ok((tree, _)) => {
                    self.journal.record_with(Body::Saved { file: file.to_owned() }, tree);
                    return Ok(());
                }
                Err(Fault::Failed(error)) => return Err(error),
                Err(Fault::Lost(Lost(text)) | Fault::Refused(text)) => cause = text,
            }
            self.seat.bury(&mut self.journal, Lost(cause.clone())).await?;
        }
        Err(Error::Failed(format!("the history could not be saved to {file}: {cause}")))
    }
}

/// The conversation as Markdown, with each call and result cut to `limit` bytes.
fn render(messages: &[Message], limit: usize) -> String {
    let mut out = String::new();
    let mut section = |title: &str, text: &str| {
        write!(out, "## {title}\n{text}\n\n").expect("a String takes any text");
    };
    for message in messages {
        match message {
            Message::User { results, texts } => {
                for answer in results {
                    let title = if answer.is_error { "Error" } else { "Result" };
                    section(title, &abridge(&text_of(&answer.content), limit));
                }
                texts.iter().for_each(|text| section("User", text));
            }
            Message::Assistant(blocks) => blocks.iter().for_each(|block| match block {
                Block::Text { text, .. } => section("Assistant", text),
                Block::Call(call) => {
                    section(
                        &format!("Call {}", call.name),
                        &abridge(&call.input.to_string(), limit),
                    );
                }
                Block::Thinking { .. } => {}
            }),
        }
    }
    out
}
