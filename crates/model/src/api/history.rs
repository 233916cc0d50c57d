//! Makes a history valid for any provider, whichever model wrote it.

use outboard_core::Hash;
use outboard_core::conversation::{Answer, Call, Part};
use serde_json::{Value, json};

/// The longest tool name or call id that Messages and Responses take.
pub const MAX_IDENTIFIER_BYTES: usize = 64;
/// Stands in for a message or result with nothing in it, which providers refuse.
pub const NOTHING: &str = "(no content)";

fn is_identifier_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

pub fn is_identifier(text: &str) -> bool {
    (1..=MAX_IDENTIFIER_BYTES).contains(&text.len()) && text.chars().all(is_identifier_char)
}

/// The id itself if it is valid, or else its hash: the same each time, and unlike any other.
pub fn call_id(id: &str, max_bytes: usize) -> String {
    if is_identifier(id) && id.len() <= max_bytes {
        return id.to_owned();
    }
    format!("call_{:.24}", Hash::of(id.as_bytes()).to_string())
}

pub fn tool_name(name: &str) -> String {
    let valid = name.trim().chars().map(|c| if is_identifier_char(c) { c } else { '_' });
    let name: String = valid.take(MAX_IDENTIFIER_BYTES).collect();
    if name.is_empty() { "unnamed".to_owned() } else { name }
}

/// Always an object. Servers parse past calls too, and refuse a history that they cannot read.
pub fn input(call: &Call) -> Value {
    match &call.input {
        Value::Object(_) => call.input.clone(),
        other => json!({ "INVALID_JSON": other }),
    }
}

pub fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// A user message's texts, none blank, and at least one unless it carries results.
pub fn user_texts<'a>(results: &[Answer], texts: &'a [String]) -> Vec<&'a str> {
    let texts: Vec<_> = texts.iter().map(String::as_str).filter(|text| !is_blank(text)).collect();
    if texts.is_empty() && results.is_empty() { vec![NOTHING] } else { texts }
}

/// A result's text for OpenAI's APIs, which have no flag for a failure.
pub fn result_text(answer: &Answer) -> String {
    let text = outboard_core::conversation::text_of(&answer.content);
    let text = if is_blank(&text) { NOTHING.to_owned() } else { text };
    if answer.is_error { format!("Error: {text}") } else { text }
}

/// A result's images, as data URLs.
pub fn image_urls(answer: &Answer) -> impl Iterator<Item = String> {
    answer.content.iter().filter_map(|part| match part {
        Part::Image { media_type, base64 } => Some(format!("data:{media_type};base64,{base64}")),
        Part::Text { .. } => None,
    })
}
