//! Ollama never reports an overflow: it drops old messages, the task among them, and answers.
//! So we ask it for the model's window, and report the overflow ourselves.

use std::time::Duration;

use outboard_core::conversation::{Block, Message, text_of};
use reqwest::Client;
use serde_json::Value;
use url::Url;

use crate::endpoint::{Endpoint, shown};
use crate::{Error, ErrorKind, Request};

/// What its Chat Completions chunks carry as `system_fingerprint`.
pub const FINGERPRINT: &str = "fp_ollama";

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PROBE_BYTES: usize = 1 << 20;
/// Code takes more tokens than this suggests, so a request judged too long nearly always is.
const BYTES_PER_TOKEN: usize = 4;

/// The window of a loaded model. Ollama lists no others, so this works only after a reply.
pub async fn window(client: &Client, endpoint: &Endpoint, chat: &Url, id: &str) -> Option<u64> {
    let request = client.get(chat.join("../../api/ps").ok()?).headers(endpoint.headers());
    let mut response = request.timeout(PROBE_TIMEOUT).send().await.ok()?;
    let mut body = Vec::new();
    while body.len() < MAX_PROBE_BYTES
        && let Some(bytes) = response.chunk().await.ok()?
    {
        body.extend_from_slice(&bytes);
    }
    let loaded: Value = serde_json::from_slice(&body).ok()?;
    let plain = |name: &str| name.trim_end_matches(":latest").to_lowercase();
    let mut models = loaded["models"].as_array()?.iter();
    let model = models.find(|model| model["name"].as_str().map(plain) == Some(plain(id)))?;
    model["context_length"].as_u64().filter(|window| *window > 0)
}

pub fn check_fit(request: &Request, window: u64, url: &Url) -> Result<(), Error> {
    let tools = request.tools.iter();
    let tools = tools.map(|tool| tool.description.len() + tool.input_schema.to_string().len());
    let bytes = tools.chain(request.messages.iter().map(message_bytes)).sum::<usize>();
    let tokens = ((request.system.len() + bytes) / BYTES_PER_TOKEN) as u64;
    if tokens <= window {
        return Ok(());
    }
    Err(Error {
        kind: ErrorKind::Overflow { window: Some(window) },
        message: format!(
            "{} runs this model with a context of {window} tokens, and the request has about \
             {tokens}. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH.",
            shown(url)
        ),
    })
}

fn message_bytes(message: &Message) -> usize {
    match message {
        Message::User { results, texts } => {
            let results = results.iter().map(|answer| text_of(&answer.content).len());
            results.chain(texts.iter().map(String::len)).sum()
        }
        Message::Assistant(blocks) => blocks.iter().map(block_bytes).sum(),
    }
}

fn block_bytes(block: &Block) -> usize {
    match block {
        Block::Text { text, .. } => text.len(),
        Block::Call(call) => call.input.to_string().len(),
        // Most chat templates leave out past reasoning.
        Block::Thinking { .. } => 0,
    }
}
