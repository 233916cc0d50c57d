//! Chat Completions, as Ollama, vLLM, llama.cpp and OpenRouter each speak it.

use std::collections::HashMap;

use outboard_core::conversation::{Answer, Block, Message, StopReason, ToolSpec, Usage};
use serde_json::{Value, json};

use super::history::{self, NOTHING, is_blank};
use super::{Decoder, Flow, arguments, list, openai_usage, string};
use crate::catalog::Profile;
use crate::draft::{Draft, DraftCall, Meter, Piece};
use crate::endpoint::Endpoint;
use crate::failure::Failure;
use crate::{Request, ollama};

/// The longest call id that OpenAI takes here.
const MAX_ID_BYTES: usize = 40;
/// llama.cpp unrolls a schema's bounds into a grammar, and fails on large ones.
const MAX_REPETITION_BOUND: u64 = 256;
/// The type of a thinking block of this API. Its `fields` go back on the assistant's message.
const REASONING: &str = "chat_reasoning";

/// No output limit is sent: vLLM counts it against the window, and servers differ on its name.
pub fn body(request: &Request, profile: &Profile, endpoint: &Endpoint) -> Value {
    let mut body = json!({
        "model": profile.id,
        "stream": true,
        "stream_options": { "include_usage": true },
    });
    if endpoint.is_under("openrouter.ai") {
        // Or it may delete the middle of a long history without a word.
        body["transforms"] = json!([]);
    }
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(tool).collect();
        if endpoint.is_official() && profile.reasoning_bars_chat_tools {
            body["reasoning_effort"] = "none".into();
        }
    }
    let mut messages = Vec::new();
    if !is_blank(request.system) {
        messages.push(json!({ "role": "system", "content": request.system }));
    }
    for message in request.messages {
        match message {
            Message::User { results, texts } => {
                messages.extend(results.iter().map(result));
                messages.extend(user(results, texts));
            }
            Message::Assistant(blocks) => messages.push(assistant(blocks)),
        }
    }
    body["messages"] = messages.into();
    body
}

fn tool(tool: &ToolSpec) -> Value {
    let mut parameters = tool.input_schema.clone();
    drop_large_bounds(&mut parameters);
    let name = history::tool_name(&tool.name);
    json!({
        "type": "function",
        "function": { "name": name, "description": tool.description, "parameters": parameters },
    })
}

/// The gate still holds a call to the whole schema.
fn drop_large_bounds(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|name, value| {
                !matches!(name.as_str(), "minLength" | "maxLength" | "minItems" | "maxItems")
                    || value.as_u64().is_none_or(|bound| bound <= MAX_REPETITION_BOUND)
            });
            fields.values_mut().for_each(drop_large_bounds);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_large_bounds),
        _ => {}
    }
}

fn result(answer: &Answer) -> Value {
    let id = history::call_id(&answer.call, MAX_ID_BYTES);
    json!({ "role": "tool", "tool_call_id": id, "content": history::result_text(answer) })
}

/// One message, as chat templates want roles to alternate. It also carries the results' images,
/// which a tool's message cannot.
fn user(results: &[Answer], texts: &[String]) -> Option<Value> {
    let text = history::user_texts(results, texts).join("\n\n");
    let mut parts = Vec::new();
    for answer in results {
        for url in history::image_urls(answer) {
            let id = history::call_id(&answer.call, MAX_ID_BYTES);
            parts.push(json!({ "type": "text", "text": format!("The image from call {id}:") }));
            parts.push(json!({ "type": "image_url", "image_url": { "url": url } }));
        }
    }
    if parts.is_empty() {
        return (!text.is_empty()).then(|| json!({ "role": "user", "content": text }));
    }
    if !text.is_empty() {
        parts.push(json!({ "type": "text", "text": text }));
    }
    Some(json!({ "role": "user", "content": parts }))
}

fn assistant(blocks: &[Block]) -> Value {
    let mut message = json!({ "role": "assistant", "content": null });
    let (mut texts, mut calls) = (Vec::new(), Vec::new());
    for block in blocks {
        match block {
            Block::Text { text, .. } if !is_blank(text) => texts.push(text.as_str()),
            Block::Thinking { raw, .. } if raw["type"] == REASONING => {
                for (name, value) in raw["fields"].as_object().into_iter().flatten() {
                    message[name] = value.clone();
                }
            }
            Block::Call(call) => calls.push(json!({
                "id": history::call_id(&call.id, MAX_ID_BYTES),
                "type": "function",
                "function": {
                    "name": history::tool_name(&call.name),
                    "arguments": history::input(call).to_string(),
                },
            })),
            Block::Text { .. } | Block::Thinking { .. } => {}
        }
    }
    if !texts.is_empty() {
        message["content"] = texts.join("\n\n").into();
    } else if calls.is_empty() {
        message["content"] = NOTHING.into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

#[derive(Default)]
pub struct Stream {
    text: String,
    refused: bool,
    reasoning: Reasoning,
    calls: Vec<DraftCall>,
    /// Which of `calls` each of the server's indexes means at present.
    by_index: HashMap<Option<u64>, usize>,
    stop: Option<StopReason>,
    usage: Usage,
    from_ollama: bool,
}

impl Decoder for Stream {
    fn event(&mut self, event: &Value, meter: &mut Meter) -> Result<Flow, Failure> {
        self.from_ollama |= event["system_fingerprint"] == ollama::FINGERPRINT;
        let usage = &event["usage"];
        if usage.is_object() {
            self.usage = openai_usage(
                &usage["prompt_tokens"],
                &usage["prompt_tokens_details"],
                &usage["completion_tokens"],
            );
        }
        let choice = &event["choices"][0];
        if !choice["error"].is_null() {
            return Err(Failure::in_stream(choice));
        }
        // A server that does not stream sends one whole message.
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        self.reasoning.extend(delta, meter);
        self.text += meter.text(string(&delta["content"]));
        self.text += meter.text(string(&delta["refusal"]));
        self.refused |= !string(&delta["refusal"]).is_empty();
        for fragment in list(&delta["tool_calls"]) {
            self.extend_call(fragment, meter);
        }
        match string(&choice["finish_reason"]) {
            "" => {}
            "error" | "abort" => return Err(Failure::Broken("the generation failed".to_owned())),
            "length" => self.stop = Some(StopReason::Truncated),
            "content_filter" => self.stop = Some(StopReason::Refused),
            // Calls may end with "stop" too.
            _ => self.stop = self.stop.or(Some(StopReason::Complete)),
        }
        Ok(Flow::More)
    }

    /// Some servers give no finish reason. But a proxy whose upstream died says `[DONE]` too.
    fn done(&mut self) {
        let said_something = !self.text.is_empty() || !self.calls.is_empty();
        if said_something && self.calls.iter().all(DraftCall::is_whole) {
            self.stop.get_or_insert(StopReason::Complete);
        }
    }

    fn finish(self: Box<Self>) -> Option<Draft> {
        let stop = self.stop.map(|stop| if self.refused { StopReason::Refused } else { stop })?;
        let mut pieces =
            vec![self.reasoning.into_piece(), Piece::Text { text: self.text, phase: None }];
        pieces.extend(self.calls.into_iter().map(Piece::Call));
        Some(Draft { pieces, stop, usage: self.usage, from_ollama: self.from_ollama })
    }
}

impl Stream {
    /// Ollama has given every call index 0, or none. So a new id begins a new call, and so does
    /// a named fragment that opens an object when the one before is already closed.
    fn extend_call(&mut self, fragment: &Value, meter: &mut Meter) {
        let index = fragment["index"].as_u64();
        let (id, name) = (string(&fragment["id"]), string(&fragment["function"]["name"]));
        let more = arguments(&fragment["function"]["arguments"]);
        let current = self.by_index.get(&index).copied().filter(|&at| {
            let call = &self.calls[at];
            let new_id = !id.is_empty() && !call.id.is_empty() && id != call.id;
            let mut reopens = || {
                let looks_so = more.starts_with('{') && call.arguments.ends_with('}');
                // Parsing is charged as if the text came again, which keeps the cost bounded.
                looks_so && !meter.keep(&call.arguments).is_empty() && call.is_whole()
            };
            name.is_empty() || !(new_id || reopens())
        });
        let at = current.unwrap_or_else(|| {
            meter.block();
            self.calls.push(DraftCall::default());
            self.by_index.insert(index, self.calls.len() - 1);
            self.calls.len() - 1
        });
        let call = &mut self.calls[at];
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                *field += meter.keep(value);
            }
        }
        call.arguments += meter.keep(&more);
    }
}

#[derive(Default)]
struct Reasoning {
    text: String,
    /// The field that the text came in, and goes back in.
    field: &'static str,
    /// OpenRouter's record of the upstream provider's blocks, with their signatures.
    details: Vec<Value>,
}

impl Reasoning {
    fn extend(&mut self, delta: &Value, meter: &mut Meter) {
        // Some servers send the same text under both names.
        let mut fields = ["reasoning_content", "reasoning"].into_iter();
        if let Some(field) = fields.find(|field| !string(&delta[field]).is_empty()) {
            self.field = field;
            self.text += meter.thinking(string(&delta[field]));
        }
        for fragment in list(&delta["reasoning_details"]) {
            meter.keep(&fragment.to_string());
            self.extend_details(fragment);
        }
    }

    /// A detail's text comes in fragments and its signature last, and it must go back as one.
    fn extend_details(&mut self, fragment: &Value) {
        let open = self.details.last_mut().filter(|last| {
            matches!(string(&last["type"]), "reasoning.text" | "reasoning.summary")
                && last["type"] == fragment["type"]
                && last["index"] == fragment["index"]
                && string(&last["signature"]).is_empty()
        });
        let Some(open) = open else { return self.details.push(fragment.clone()) };
        for (name, value) in fragment.as_object().into_iter().flatten() {
            match (name.as_str(), &mut open[name]) {
                ("text" | "summary", Value::String(text)) => text.push_str(string(value)),
                (_, field) if !value.is_null() => *field = value.clone(),
                _ => {}
            }
        }
    }

    fn into_piece(self) -> Piece {
        let raw = if !self.details.is_empty() {
            json!({ "type": REASONING, "fields": { "reasoning_details": self.details } })
        } else if !self.text.is_empty() {
            json!({ "type": REASONING, "fields": { self.field: self.text } })
        } else {
            Value::Null
        };
        Piece::Thinking { text: self.text, raw }
    }
}
