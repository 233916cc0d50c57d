//! Events as JSON, within limits that make whatever is written readable again.

use outboard_core::EventId;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// The largest event, as JSON. Providers refuse a whole request of half this size.
pub const MAX_EVENT_BYTES: usize = 64 << 20;

/// How deep an event's JSON may nest. A model's tool input is parsed up to `serde_json`'s limit of
/// 128 and then wrapped in an event, so this must be higher.
pub const MAX_EVENT_DEPTH: usize = 160;

pub(crate) fn encode(id: EventId, value: &impl Serialize) -> Result<String> {
    let refuse = |reason| Error::OverLimit { id, reason };
    let json = serde_json::to_string(value).map_err(|error| refuse(error.to_string()))?;
    check_limits(json.as_bytes()).map_err(refuse)?;
    Ok(json)
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    // Nearly everything is within the parser's own limit, which spares a pass over the text.
    serde_json::from_slice(json).or_else(|_| {
        check_limits(json)?;
        let mut parser = serde_json::Deserializer::from_slice(json);
        parser.disable_recursion_limit();
        let value = T::deserialize(&mut parser).and_then(|value| parser.end().map(|()| value));
        value.map_err(|error| error.to_string())
    })
}

fn check_limits(json: &[u8]) -> Result<(), String> {
    if json.len() > MAX_EVENT_BYTES {
        return Err(format!("its {} bytes are over the limit of {MAX_EVENT_BYTES}", json.len()));
    }
    let (mut depth, mut in_string) = (0usize, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (in_string, byte) {
            (true, b'\\') => _ = bytes.next(),
            (_, b'"') => in_string = !in_string,
            (false, b'[' | b'{') if depth == MAX_EVENT_DEPTH => {
                return Err(format!("it nests deeper than the limit of {MAX_EVENT_DEPTH}"));
            }
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}
