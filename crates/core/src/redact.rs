//! Taking a pasted secret out of what was recorded.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::conversation::Block;
use crate::event::Body;

/// What stands where the secret was.
pub const MASK: &str = "[redacted]";

/// Anything shorter would also match innocent text, and a redaction cannot be undone.
pub const MIN_SECRET_BYTES: usize = 8;
/// Several times the largest private key.
pub const MAX_SECRET_BYTES: usize = 64 << 10;
/// Tools number and cut lines, so a secret's lines of this length are also sought one by one.
const MIN_LINE_BYTES: usize = 16;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSecret {
    #[error("a secret to redact has {MIN_SECRET_BYTES} to {MAX_SECRET_BYTES} bytes")]
    Length,
    #[error("that text is part of the log's own structure, so nothing was redacted")]
    Structural,
}

/// Has no `Debug`, so that it cannot end up in a message.
#[derive(Clone)]
pub struct Secret {
    /// Every way it may be spelled, longest first.
    forms: Vec<String>,
}

impl Secret {
    /// Space and a byte order mark around it are no part of it.
    pub fn new(text: &str) -> Result<Secret, BadSecret> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if !(MIN_SECRET_BYTES..=MAX_SECRET_BYTES).contains(&text.len()) {
            return Err(BadSecret::Length);
        }
        if MASK.contains(text) {
            return Err(BadSecret::Structural);
        }
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_BYTES);
        let unix = text.replace("\r\n", "\n");
        let mut forms: Vec<_> = lines.chain([text, &unix]).flat_map(spellings).collect();
        forms.sort_by(|a, b| b.len().cmp(&a.len()).then_with(|| a.cmp(b)));
        forms.dedup();
        Ok(Secret { forms })
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.forms.iter().any(|form| text.contains(form))
    }

    /// The length of its longest spelling, by which the pieces of a stream must overlap.
    pub fn longest(&self) -> usize {
        self.forms.first().map_or(0, String::len)
    }

    pub fn mask(&self, text: &str) -> String {
        self.forms.iter().fold(text.to_owned(), |text, form| text.replace(form, MASK))
    }

    /// The value with the secret masked in each of its strings, or `None` if it is in none.
    pub fn scrub<T: Serialize + DeserializeOwned>(
        &self,
        value: &T,
    ) -> Result<Option<T>, BadSecret> {
        let mut json = serde_json::to_value(value).map_err(|_| BadSecret::Structural)?;
        if !self.scrub_json(&mut json) {
            return Ok(None);
        }
        // A masked tag fails to parse, and a masked field name would be dropped in silence.
        let is_whole = |value: &T| serde_json::to_value(value).is_ok_and(|again| again == json);
        T::deserialize(&json).ok().filter(is_whole).map(Some).ok_or(BadSecret::Structural)
    }

    fn scrub_json(&self, json: &mut Value) -> bool {
        let mut found = false;
        match json {
            Value::String(text) if self.is_in(text) => (*text, found) = (self.mask(text), true),
            Value::Number(number) if self.is_in(&number.to_string()) => {
                (*json, found) = (MASK.into(), true);
            }
            Value::Array(items) => items.iter_mut().for_each(|item| found |= self.scrub_json(item)),
            Value::Object(fields) => {
                fields.values_mut().for_each(|field| found |= self.scrub_json(field));
                if fields.keys().any(|key| self.is_in(key)) {
                    let old = std::mem::take(fields).into_iter();
                    *fields = old.map(|(key, field)| (self.mask(&key), field)).collect();
                    found = true;
                }
            }
            _ => {}
        }
        found
    }
}

/// The text as it is, and as common encoders put it into JSON, and into JSON within JSON.
fn spellings(text: &str) -> Vec<String> {
    let escape = |text: &str| {
        let quoted = Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let plain = escape(text);
    let in_hex = |needs_it: fn(char) -> bool, upper: bool| {
        let mut spelled = String::new();
        for character in plain.chars() {
            if !needs_it(character) {
                spelled.push(character);
                continue;
            }
            for unit in character.encode_utf16(&mut [0; 2]) {
                spelled += &if upper { format!("\\u{unit:04X}") } else { format!("\\u{unit:04x}") };
            }
        }
        spelled
    };
    let once = [
        in_hex(|character| !character.is_ascii(), false),
        in_hex(|character| !character.is_ascii() || "<>&'+".contains(character), true),
        in_hex(|character| "<>&".contains(character), false),
        plain.replace('/', "\\/"),
        plain.clone(),
    ];
    let twice = once.each_ref().map(|form| escape(form));
    [text.to_owned()].into_iter().chain(once).chain(twice).collect()
}

/// Drops the provider's form of a turn's thinking, which may hold the secret encrypted, and whose
/// signature no longer fits the conversation. Says whether there was any.
pub fn void_thinking(body: &mut Body) -> bool {
    let Body::Turn(reply) = body else { return false };
    let mut found = false;
    for block in reply.blocks.iter_mut().filter(|block| !is_void(block)) {
        if let Block::Thinking { raw, .. } = block {
            (*raw, found) = (MASK.into(), true);
        }
    }
    found
}

/// Such a block is never sent, also after a fork or rewind to a step before the redaction.
pub(crate) fn is_void(block: &Block) -> bool {
    matches!(block, Block::Thinking { raw, .. } if raw == MASK)
}
