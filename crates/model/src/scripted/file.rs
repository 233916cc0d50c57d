//! The script's file format: YAML or JSON, as any editor saves it.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::num::NonZeroU64;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

const VERSION: u64 = 1;
/// The largest script: room for a million turns.
const MAX_SCRIPT_BYTES: usize = 256 << 20;
/// The most YAML nodes, with aliases expanded. A turn with one call has about a dozen.
const MAX_YAML_NODES: usize = 20_000_000;
/// What aliases may add beyond the file's own size, so that a small file cannot fill the memory.
const MAX_ALIASED_NODES: usize = 2_000_000;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    #[serde(default, rename = "version", deserialize_with = "known_version")]
    _version: (),
    pub turns: Vec<Turn>,
    #[serde(default)]
    pub agents: HashMap<String, Vec<Turn>>,
    pub window: Option<NonZeroU64>,
    pub summary: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a turn, with `text` or `calls`")]
pub struct Turn {
    pub text: Option<String>,
    pub calls: Vec<ScriptedCall>,
    pub delay_ms: u64,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a call, with `tool` and `input`")]
pub struct ScriptedCall {
    pub tool: String,
    #[serde(default)]
    pub input: Value,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
    match u64::deserialize(deserializer)? {
        VERSION => Ok(()),
        other => Err(de::Error::custom(format!(
            "this release reads version {VERSION}, so upgrade Outboard to play version {other}"
        ))),
    }
}

/// A whole script or a bare list of turns. An untagged enum would lose the place of an error.
struct Document(Script);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Document, D::Error> {
        deserializer.deserialize_any(DocumentVisitor).map(Document)
    }
}

struct DocumentVisitor;

impl<'de> Visitor<'de> for DocumentVisitor {
    type Value = Script;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of turns, or a mapping with `turns`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, turns: A) -> Result<Script, A::Error> {
        let turns = Vec::deserialize(SeqAccessDeserializer::new(turns))?;
        Ok(Script { turns, ..Script::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, fields: A) -> Result<Script, A::Error> {
        Script::deserialize(MapAccessDeserializer::new(fields))
    }
}

pub fn read(path: &Path) -> Result<Script, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("{error}. The name is scripted/ and then a file's path"))?;
    if bytes.len() > MAX_SCRIPT_BYTES {
        return Err(format!("it is over the limit of {} MiB", MAX_SCRIPT_BYTES >> 20));
    }
    let text = decode(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err("it is empty. Write a list of turns, such as `- text: Hello`".to_owned());
    }
    // JSON is YAML too, but its own parser is many times faster.
    match serde_json::from_str(text) {
        Ok(Document(script)) => Ok(script),
        Err(error) if path.extension().is_some_and(|e| e == "json") => Err(error.to_string()),
        Err(_) => parse_yaml(text),
    }
}

fn parse_yaml(text: &str) -> Result<Script, String> {
    let nodes = (text.len() + MAX_ALIASED_NODES).min(MAX_YAML_NODES);
    let mut budget = serde_saphyr::Budget::default();
    budget.max_nodes = nodes;
    budget.max_events = 2 * nodes;
    budget.max_aliases = nodes;
    budget.max_anchors = nodes;
    budget.max_merge_keys = nodes;
    budget.max_total_scalar_bytes = MAX_SCRIPT_BYTES;
    // One turn written once and repeated by alias is a fair way to write a long script.
    budget.enforce_alias_anchor_ratio = false;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = 2 * nodes;
    // `command: yes` names a program, and `content: 007` is no number.
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.with_snippet = false;
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(Document(script)) => Ok(script),
        Err(error) => Err(error.to_string()),
    }
}

/// UTF-16 shows in its byte order mark, or in the zero byte of its first character.
fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes).map_err(|error| {
                let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
                let line = valid.split(|byte| *byte == b'\n').count();
                format!("line {line} is not UTF-8. Save the file as UTF-8")
            });
        }
    };
    let (pairs, odd_byte) = bytes.as_chunks();
    let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
    let text = text.ok().filter(|_| odd_byte.is_empty());
    text.ok_or_else(|| "its UTF-16 is damaged. Save the file as UTF-8".to_owned())
}
