//! What a worker and its parent say to each other: one response for each request. Both are the same
//! executable, so there is no version to agree on.

use serde::{Deserialize, Serialize};

use crate::{Call, End, Limits, Reply, Script};

/// The longest frame that a worker may send, which bounds a snapshot.
pub const MAX_RESPONSE_BYTES: usize = 128 << 20;
/// The calls that start together, as JSON. They must fit into one event of a log.
pub const MAX_ROUND_BYTES: usize = 32 << 20;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Script),
    Answer(Vec<Reply>),
    /// The worker forgets the script.
    Snapshot,
    Restore(#[serde(with = "serde_bytes")] Vec<u8>, Limits),
}

/// `printed` is what is new since the last response.
#[derive(Serialize, Deserialize)]
pub enum Response {
    Awaits { printed: String, calls: Vec<Call> },
    Ended { printed: String, end: End },
    Snapshot(#[serde(with = "serde_bytes")] Vec<u8>),
    Restored { printed: String },
    Refused,
}

/// The message's length, and then the message.
pub fn frame(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; 8]).expect("messages are plain data");
    let length = frame.len() as u64 - 8;
    frame[..8].copy_from_slice(&length.to_le_bytes());
    frame
}

/// Postcard cannot carry a value whose shape it is not told.
pub mod json_text {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use serde_json::Value;

    pub fn serialize<S: Serializer>(value: &Value, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&value.to_string())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Value, D::Error> {
        serde_json::from_str(<&str>::deserialize(from)?).map_err(de::Error::custom)
    }
}
