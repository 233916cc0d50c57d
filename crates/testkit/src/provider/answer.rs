//! What the stand-in is told to say, in no API's form.

use serde_json::{Value, json};

use super::Api;

#[derive(Debug, Clone, Default)]
pub struct Answer {
    pub(super) blocks: Vec<Block>,
    pub(super) stop: Stop,
    pub(super) usage: Option<Usage>,
    pub(super) fault: Option<Fault>,
    pub(super) headers: Vec<(String, String)>,
    whole: Option<Whole>,
}

#[derive(Debug, Clone)]
pub(super) enum Block {
    Text(String),
    /// With no text, it is redacted.
    Thinking(Option<String>),
    Call {
        id: Option<String>,
        name: String,
        arguments: String,
    },
}

/// A response that is not streamed.
#[derive(Debug, Clone)]
enum Whole {
    Error { status: u16, code: Option<&'static str>, message: String },
    Raw { status: u16, body: String },
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Stop {
    #[default]
    Complete,
    Length,
    Refusal,
}

/// Each strikes at the worst moment: after all the content, in place of the stream's ending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// The connection drops.
    BreakOff,
    /// The response ends in good order, but without its terminal event.
    EndEarly,
    /// An event says that the server is overloaded.
    Error,
    /// Nothing more comes until the provider is dropped.
    Hang,
}

/// The three input counts do not overlap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

impl Answer {
    pub fn text(text: &str) -> Answer {
        Answer::default().and_text(text)
    }

    pub fn thinking(text: &str) -> Answer {
        Answer::default().and_thinking(text)
    }

    pub fn call(name: &str, input: Value) -> Answer {
        Answer::default().and_call(name, input)
    }

    /// An HTTP error in the form of the API that was asked.
    pub fn error(status: u16, message: &str) -> Answer {
        let whole = Whole::Error { status, code: None, message: message.to_owned() };
        Answer { whole: Some(whole), ..Answer::default() }
    }

    /// Exactly this body, to play one server's quirk.
    pub fn raw(status: u16, body: &str) -> Answer {
        Answer { whole: Some(Whole::Raw { status, body: body.to_owned() }), ..Answer::default() }
    }

    pub(super) fn overflow(api: Api, tokens: u64, limit: u64) -> Answer {
        let message = match api {
            Api::Messages => format!("prompt is too long: {tokens} tokens > {limit} maximum"),
            Api::Responses => "Your input exceeds the context window of this model.".to_owned(),
            Api::Chat => format!(
                "This model's maximum context length is {limit} tokens. \
                 However, your messages resulted in {tokens} tokens."
            ),
        };
        let whole = Whole::Error { status: 400, code: Some("context_length_exceeded"), message };
        Answer { whole: Some(whole), ..Answer::default() }
    }

    pub fn and_text(self, text: &str) -> Answer {
        self.and(Block::Text(text.to_owned()))
    }

    pub fn and_thinking(self, text: &str) -> Answer {
        self.and(Block::Thinking(Some(text.to_owned())))
    }

    pub fn and_redacted_thinking(self) -> Answer {
        self.and(Block::Thinking(None))
    }

    pub fn and_call(self, name: &str, input: Value) -> Answer {
        self.and(Block::Call { id: None, name: name.to_owned(), arguments: input.to_string() })
    }

    /// A call with this very id and these arguments, however wrong.
    pub fn and_raw_call(self, id: &str, name: &str, arguments: &str) -> Answer {
        let (id, name) = (Some(id.to_owned()), name.to_owned());
        self.and(Block::Call { id, name, arguments: arguments.to_owned() })
    }

    fn and(mut self, block: Block) -> Answer {
        self.blocks.push(block);
        self
    }

    pub fn stop(self, stop: Stop) -> Answer {
        Answer { stop, ..self }
    }

    /// Without this, usage follows the sizes of the request and the answer.
    pub fn usage(self, usage: Usage) -> Answer {
        Answer { usage: Some(usage), ..self }
    }

    pub fn fault(self, fault: Fault) -> Answer {
        Answer { fault: Some(fault), ..self }
    }

    /// A header for an [`Answer::error`] or [`Answer::raw`], such as `retry-after-ms`.
    pub fn header(mut self, name: &str, value: &str) -> Answer {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(super) fn whole_response(&self, api: Api) -> Option<(u16, String)> {
        Some(match self.whole.as_ref()? {
            Whole::Raw { status, body } => (*status, body.clone()),
            Whole::Error { status, code, message } => {
                (*status, error_body(api, *status, *code, message).to_string())
            }
        })
    }
}

pub(super) fn error_body(api: Api, status: u16, code: Option<&str>, message: &str) -> Value {
    let kind = match status {
        400 | 422 => "invalid_request_error",
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        _ => "api_error",
    };
    match api {
        Api::Messages => json!({ "type": "error", "error": { "type": kind, "message": message } }),
        _ => json!({ "error": { "type": kind, "code": code, "message": message } }),
    }
}
