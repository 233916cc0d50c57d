//! A reply as a server sent it, and how it is made to keep the promises of [`Reply`].

use std::collections::HashSet;

use outboard_core::conversation::{Block, Call, Message, Reply, StopReason, Usage};
use serde_json::{Value, json};

use crate::api::history;
use crate::failure::Failure;
use crate::{Delta, Request};

/// The most that one reply may hold: many times the 128,000 tokens of the longest real one.
const MAX_REPLY_BYTES: usize = 16 << 20;
/// What a block counts for, so that empty ones cannot pile up without end.
const BLOCK_BYTES: usize = 1024;

#[derive(Default)]
pub struct Draft {
    pub pieces: Vec<Piece>,
    pub stop: StopReason,
    pub usage: Usage,
    pub from_ollama: bool,
}

pub enum Piece {
    Text {
        text: String,
        phase: Option<String>,
    },
    /// `raw` is null if there is nothing that the provider would take back.
    Thinking {
        text: String,
        raw: Value,
    },
    Call(DraftCall),
}

#[derive(Default)]
pub struct DraftCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl DraftCall {
    pub fn is_whole(&self) -> bool {
        serde_json::from_str::<Value>(&self.arguments).is_ok_and(|input| input.is_object())
    }

    fn input(self) -> Value {
        let parse = |text: &str| serde_json::from_str::<Value>(text).ok();
        match parse(&self.arguments) {
            None if self.arguments.trim().is_empty() => json!({}),
            Some(Value::Null) => json!({}),
            Some(object @ Value::Object(_)) => object,
            // Small models encode their arguments twice.
            Some(Value::String(inner)) => {
                parse(&inner).filter(Value::is_object).unwrap_or(Value::String(self.arguments))
            }
            _ => Value::String(self.arguments),
        }
    }
}

impl Draft {
    pub fn into_reply(self, request: &Request) -> Reply {
        let mut ids = Ids::of(request);
        let blocks = self.pieces.into_iter().filter_map(|piece| match piece {
            Piece::Text { text, .. } if text.trim().is_empty() => None,
            Piece::Text { text, phase } => Some(Block::Text { text, phase }),
            Piece::Thinking { text, raw } if text.is_empty() && raw.is_null() => None,
            Piece::Thinking { text, raw } => Some(Block::Thinking { text, raw }),
            Piece::Call(_) if self.stop == StopReason::Refused => None,
            Piece::Call(call) if self.stop == StopReason::Truncated && !call.is_whole() => None,
            Piece::Call(call) => Some(Block::Call(Call {
                id: ids.claim(&call.id),
                name: history::tool_name(&call.name),
                input: call.input(),
            })),
        });
        Reply { blocks: blocks.collect(), stop: self.stop, usage: self.usage }
    }
}

/// The call ids of a conversation. Local servers omit ids, or begin at `call_0` in every turn.
struct Ids {
    taken: HashSet<String>,
    turn: u64,
    invented: u64,
}

impl Ids {
    fn of(request: &Request) -> Ids {
        let blocks = request.messages.iter().flat_map(|message| match message {
            Message::Assistant(blocks) => blocks.as_slice(),
            Message::User { .. } => &[],
        });
        let taken = blocks.filter_map(|block| match block {
            Block::Call(call) => Some(call.id.clone()),
            _ => None,
        });
        Ids { taken: taken.collect(), turn: request.turn, invented: 0 }
    }

    fn claim(&mut self, wanted: &str) -> String {
        let mut id = wanted.to_owned();
        while !history::is_identifier(&id) || !self.taken.insert(id.clone()) {
            self.invented += 1;
            id = format!("call_turn{}_{}", self.turn, self.invented);
        }
        id
    }
}

/// Everything that a decoder keeps passes through here, to be counted and shown.
pub struct Meter<'a> {
    stream: &'a (dyn Fn(Delta) + Send + Sync),
    bytes: usize,
    pub showed_text: bool,
    new_paragraph: bool,
}

impl<'a> Meter<'a> {
    pub fn new(stream: &'a (dyn Fn(Delta) + Send + Sync)) -> Meter<'a> {
        Meter { stream, bytes: 0, showed_text: false, new_paragraph: false }
    }

    pub fn block(&mut self) {
        self.bytes += BLOCK_BYTES;
    }

    /// Parts the text that follows from the text before, as [`Reply::text`] does.
    pub fn paragraph(&mut self) {
        self.new_paragraph = self.showed_text;
    }

    pub fn keep<'t>(&mut self, text: &'t str) -> &'t str {
        self.bytes += text.len();
        text
    }

    pub fn text<'t>(&mut self, text: &'t str) -> &'t str {
        if !text.is_empty() {
            let gap = if std::mem::take(&mut self.new_paragraph) { "\n\n" } else { "" };
            (self.stream)(Delta::Text(format!("{gap}{text}")));
            self.showed_text = true;
        }
        self.keep(text)
    }

    pub fn thinking<'t>(&mut self, text: &'t str) -> &'t str {
        if !text.is_empty() {
            (self.stream)(Delta::Thinking(text.to_owned()));
        }
        self.keep(text)
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.bytes > MAX_REPLY_BYTES {
            return Err(Failure::TooLarge { what: "a reply", limit: MAX_REPLY_BYTES });
        }
        Ok(())
    }
}
