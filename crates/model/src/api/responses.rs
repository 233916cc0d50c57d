//! OpenAI's Responses API, used without state: the provider stores nothing.

use outboard_core::conversation::{Answer, Block, Message, StopReason};
use serde_json::{Value, json};

use super::history::{self, MAX_IDENTIFIER_BYTES, is_blank};
use super::{Decoder, Flow, arguments, list, openai_usage, string};
use crate::Request;
use crate::catalog::Profile;
use crate::draft::{Draft, DraftCall, Meter, Piece};
use crate::failure::Failure;

pub fn body(request: &Request, profile: &Profile) -> Value {
    let mut body = json!({
        "model": profile.id,
        "stream": true,
        "store": false,
        "prompt_cache_key": request.session,
    });
    if profile.thinks {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    if !is_blank(request.system) {
        body["instructions"] = request.system.into();
    }
    if !request.tools.is_empty() {
        let tools = request.tools.iter().map(|tool| {
            json!({
                "type": "function",
                "name": history::tool_name(&tool.name),
                "description": tool.description,
                "parameters": tool.input_schema,
                // Strict mode has no optional fields.
                "strict": false,
            })
        });
        body["tools"] = tools.collect();
    }
    body["input"] = request.messages.iter().flat_map(items).collect();
    body
}

fn items(message: &Message) -> Vec<Value> {
    match message {
        Message::User { results, texts } => {
            let texts = history::user_texts(results, texts).into_iter();
            let texts = texts.map(|text| json!({ "role": "user", "content": text }));
            results.iter().map(result).chain(texts).collect()
        }
        Message::Assistant(blocks) => {
            let mut items: Vec<_> = blocks.iter().filter_map(assistant_item).collect();
            // Reasoning is refused without the item that it led to.
            while items.pop_if(|item| item["type"] == "reasoning").is_some() {}
            items
        }
    }
}

fn assistant_item(block: &Block) -> Option<Value> {
    match block {
        Block::Text { text, .. } if is_blank(text) => None,
        Block::Text { text, phase } => {
            let mut item = json!({ "role": "assistant", "content": text });
            if let Some(phase) = phase {
                item["phase"] = phase.as_str().into();
            }
            Some(item)
        }
        // Without its encrypted content, an item is an id that the provider did not store.
        Block::Thinking { raw, .. } => {
            let whole = raw["type"] == "reasoning" && raw["encrypted_content"].is_string();
            whole.then(|| raw.clone())
        }
        Block::Call(call) => Some(json!({
            "type": "function_call",
            "call_id": history::call_id(&call.id, MAX_IDENTIFIER_BYTES),
            "name": history::tool_name(&call.name),
            "arguments": history::input(call).to_string(),
        })),
    }
}

fn result(answer: &Answer) -> Value {
    let text = history::result_text(answer);
    let mut parts: Vec<_> = history::image_urls(answer)
        .map(|url| json!({ "type": "input_image", "image_url": url }))
        .collect();
    let id = history::call_id(&answer.call, MAX_IDENTIFIER_BYTES);
    let mut item = json!({ "type": "function_call_output", "call_id": id });
    item["output"] = if parts.is_empty() {
        text.into()
    } else {
        parts.insert(0, json!({ "type": "input_text", "text": text }));
        parts.into()
    };
    item
}

/// Deltas are only shown. The reply is built from finished items, as only they are whole.
#[derive(Default)]
pub struct Stream {
    draft: Draft,
    saw_item: bool,
    ended: bool,
}

impl Decoder for Stream {
    fn event(&mut self, event: &Value, meter: &mut Meter) -> Result<Flow, Failure> {
        let (delta, response) = (string(&event["delta"]), &event["response"]);
        match string(&event["type"]) {
            "response.output_item.added" => meter.paragraph(),
            "response.output_text.delta" | "response.refusal.delta" => _ = meter.text(delta),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                meter.thinking(delta);
            }
            "response.function_call_arguments.delta" => _ = meter.keep(delta),
            "response.output_item.done" => self.item(&event["item"], meter),
            "response.failed" => return Err(Failure::in_stream(&response["error"])),
            kind @ ("response.completed" | "response.incomplete") => {
                self.end(response, kind == "response.incomplete", meter);
                return Ok(Flow::End);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn finish(self: Box<Self>) -> Option<Draft> {
        self.ended.then_some(self.draft)
    }
}

impl Stream {
    fn item(&mut self, item: &Value, meter: &mut Meter) {
        self.saw_item = true;
        meter.block();
        meter.keep(&item.to_string());
        let piece = match string(&item["type"]) {
            "message" => {
                let parts = list(&item["content"]);
                if parts.iter().any(|part| part["type"] == "refusal") {
                    self.draft.stop = StopReason::Refused;
                }
                let words = parts.iter().flat_map(|part| [&part["text"], &part["refusal"]]);
                let phase = item["phase"].as_str().map(str::to_owned);
                Piece::Text { text: words.map(string).collect(), phase }
            }
            "reasoning" => {
                let parts = list(&item["summary"]).iter().chain(list(&item["content"]));
                let texts: Vec<_> = parts.map(|part| string(&part["text"])).collect();
                Piece::Thinking { text: texts.join("\n\n"), raw: item.clone() }
            }
            "function_call" if item["status"] != "incomplete" => Piece::Call(DraftCall {
                id: string(&item["call_id"]).to_owned(),
                name: string(&item["name"]).to_owned(),
                arguments: arguments(&item["arguments"]),
            }),
            _ => return,
        };
        self.draft.pieces.push(piece);
    }

    fn end(&mut self, response: &Value, incomplete: bool, meter: &mut Meter) {
        if !self.saw_item {
            list(&response["output"]).iter().for_each(|item| self.item(item, meter));
        }
        if response["incomplete_details"]["reason"] == "content_filter" {
            self.draft.stop = StopReason::Refused;
        } else if (incomplete || response["status"] == "incomplete")
            && self.draft.stop != StopReason::Refused
        {
            self.draft.stop = StopReason::Truncated;
        }
        let usage = &response["usage"];
        self.draft.usage = openai_usage(
            &usage["input_tokens"],
            &usage["input_tokens_details"],
            &usage["output_tokens"],
        );
        self.ended = true;
    }
}
