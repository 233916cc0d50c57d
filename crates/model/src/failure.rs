//! Why one attempt failed, whether another may pass, and what the user can do.

use std::time::Duration;

use serde_json::Value;

use crate::ErrorKind;
use crate::endpoint::Endpoint;
use crate::retry::Advice;

#[derive(Debug)]
pub enum Failure {
    /// No connection was made.
    Unreachable {
        cause: String,
        timed_out: bool,
    },
    /// The stream broke off, or held something unreadable.
    Broken(String),
    Silent(Duration),
    TooLarge {
        what: &'static str,
        limit: usize,
    },
    Redirected(String),
    /// A success that is not this API's, such as a web page.
    NotAnApi(String),
    Reported(Report),
}

/// An error in the server's own words, from a response or from within a stream.
#[derive(Debug)]
pub struct Report {
    /// The HTTP status of the response, unless the error came after a 200.
    pub status: Option<u16>,
    pub advice: Advice,
    body: Value,
}

pub struct Verdict {
    pub kind: ErrorKind,
    pub retry: bool,
    /// Continues a sentence that begins with the URL.
    pub cause: String,
    pub fix: String,
}

const TRY_LATER: &str = "Try again later";

impl Failure {
    pub fn in_stream(body: &Value) -> Failure {
        Failure::Reported(Report { status: None, advice: Advice::default(), body: body.clone() })
    }

    pub fn response(status: u16, advice: Advice, body: &[u8]) -> Failure {
        let body = serde_json::from_slice(body)
            .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body)));
        Failure::Reported(Report { status: Some(status), advice, body })
    }

    pub fn transport(error: reqwest::Error) -> Failure {
        // Outer errors only say that a request failed, and repeat the URL.
        let error = error.without_url();
        let mut root: &dyn std::error::Error = &error;
        while let Some(source) = root.source() {
            root = source;
        }
        let cause = root.to_string();
        if error.is_connect() {
            Failure::Unreachable { cause, timed_out: error.is_timeout() }
        } else {
            Failure::Broken(cause)
        }
    }

    pub fn judge(&self, endpoint: &Endpoint) -> Verdict {
        let url_variable = endpoint.provider.url_variable();
        let (kind, retry, cause, fix) = match self {
            Failure::Reported(report) => return report.judge(endpoint),
            Failure::Unreachable { cause, .. } => {
                let untrusted = cause.contains("certificate");
                let fix = match endpoint.proxy_variable() {
                    _ if untrusted => "To trust a private authority, set SSL_CERT_FILE".to_owned(),
                    Some(proxy) => format!("Check {url_variable}, and the proxy in {proxy}"),
                    None if endpoint.is_official() => "Check the network".to_owned(),
                    None => format!("Check {url_variable}, and that the server is running"),
                };
                let cause = format!("cannot be reached: {}", endpoint.quote(cause));
                (ErrorKind::Unavailable, !untrusted, cause, fix)
            }
            Failure::Broken(cause) => {
                let cause = format!("broke off its answer: {}", endpoint.quote(cause));
                (ErrorKind::Unavailable, true, cause, TRY_LATER.to_owned())
            }
            Failure::Silent(limit) => (
                ErrorKind::Unavailable,
                true,
                format!("went silent for {} s", limit.as_secs()),
                "If the model is just slow, raise OUTBOARD_MODEL_TIMEOUT".to_owned(),
            ),
            Failure::TooLarge { what, limit } => (
                ErrorKind::Other,
                false,
                format!("sent {what} of more than {} MiB", limit >> 20),
                "The model may be stuck in a loop; try again, or use another".to_owned(),
            ),
            Failure::Redirected(location) => (
                ErrorKind::Config,
                false,
                format!("redirects to {}, and the key is not sent on", endpoint.quote(location)),
                format!("If you trust that address, put it in {url_variable}"),
            ),
            Failure::NotAnApi(body) => (
                ErrorKind::Config,
                false,
                format!("did not answer as a model server does: {}", endpoint.quote(body)),
                format!("Check {url_variable}"),
            ),
        };
        Verdict { kind, retry, cause, fix }
    }
}

const SPENT: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "spend_limit_reached",
    "credit balance is too low",
    "specified api usage limits",
];
const WRONG_KEY: &[&str] =
    &["authentication_error", "permission_error", "invalid_api_key", "api key not valid"];
const OVERFLOW: &[&str] = &[
    "prompt is too long",
    "exceed context limit",
    "context_length_exceeded",
    "exceeds the context window",
    "maximum context length",
    "maximum model length",
    "exceed_context_size_error",
    "exceeds the available context size",
    "context size has been exceeded",
    "exceeds the context length",
    // Ollama's template, after the server has dropped the task to make room.
    "no user query found",
];
/// Words that the size of the window follows.
const BEFORE_WINDOW: &[&str] = &[
    "\"n_ctx\":",
    "maximum context length is ",
    "maximum model length of ",
    "available context size (",
    "configured limit of ",
    " > ",
];
const NO_SUCH_MODEL: &[&str] = &["model_not_found", "not_found_error", "not a valid model"];
/// Local servers answer these with a 500, though the same request will never pass.
const BAD_CONTENT: &[&str] =
    &["invalid_request_error", "invalid_prompt", "jinja", "chat template", "image input"];
/// What a server says when it is not set up for tools, and the fix.
const NO_TOOLS: &[(&str, &str)] = &[
    ("--enable-auto-tool-choice", "Start vLLM with --enable-auto-tool-choice --tool-call-parser"),
    ("--jinja", "Start llama-server with --jinja"),
    ("does not support tools", "Choose a model that can call tools"),
    ("function tools with reasoning_effort", "Set OUTBOARD_OPENAI_API=responses"),
];

impl Report {
    fn error(&self) -> &Value {
        let body = self.body.get(0).unwrap_or(&self.body);
        body.get("error").filter(|error| !error.is_null()).unwrap_or(body)
    }

    fn words(&self) -> String {
        let error = self.error();
        let message = [error, &error["message"], &error["detail"]].into_iter();
        let message = message.filter_map(Value::as_str).next();
        match (message, error["metadata"]["raw"].as_str()) {
            // OpenRouter's own message is only "Provider returned error".
            (Some(message), Some(upstream)) => format!("{message}: {upstream}"),
            (Some(message), None) => message.to_owned(),
            (None, _) => error.to_string(),
        }
    }

    fn judge(&self, endpoint: &Endpoint) -> Verdict {
        let key = endpoint.provider.key_variable();
        let text = self.body.to_string().to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let numeric_code = self.error()["code"].as_u64().filter(|code| (400..600).contains(code));
        let status = self.status.map(u64::from).or(numeric_code).unwrap_or(500);

        let (kind, fix) = if status == 402 || says(SPENT) {
            (ErrorKind::Auth, format!("Add credit or raise the limit for the key in {key}"))
        } else if matches!(status, 401 | 403) || says(WRONG_KEY) {
            let verb = if endpoint.has_key() { "Check" } else { "Set" };
            (ErrorKind::Auth, format!("{verb} {key}"))
        } else if status != 429 && says(OVERFLOW) {
            let fix = "Give the model a larger context, and set OUTBOARD_CONTEXT_TOKENS to match";
            (ErrorKind::Overflow { window: stated_window(&text) }, fix.to_owned())
        } else if let Some((_, fix)) = NO_TOOLS.iter().find(|(phrase, _)| text.contains(phrase)) {
            (ErrorKind::Config, (*fix).to_owned())
        } else if matches!(status, 404 | 405) || says(NO_SUCH_MODEL) {
            let url = endpoint.provider.url_variable();
            (ErrorKind::Config, format!("Check the name given to --model, and {url}"))
        } else if matches!(status, 400 | 413 | 422) || (status == 500 && says(BAD_CONTENT)) {
            (ErrorKind::Rejected, "Rewind to an earlier step, or try another model".to_owned())
        } else if matches!(status, 408 | 409 | 429 | 500..) {
            (ErrorKind::Unavailable, TRY_LATER.to_owned())
        } else {
            (ErrorKind::Other, "Check the server, and any proxy on the way".to_owned())
        };
        let retry = match kind {
            ErrorKind::Auth | ErrorKind::Overflow { .. } => false,
            _ => self.advice.retry.unwrap_or(kind == ErrorKind::Unavailable),
        };
        let cause = match (self.status, endpoint.quote(&self.words())) {
            (Some(status), words) if words.is_empty() => format!("answered {status}"),
            (Some(status), words) => format!("answered {status}: {words}"),
            (None, words) => format!("reported an error: {words}"),
        };
        Verdict { kind, retry, cause, fix }
    }
}

fn stated_window(text: &str) -> Option<u64> {
    BEFORE_WINDOW.iter().find_map(|words| {
        let after = text.split_once(words)?.1.chars();
        let number = after.take_while(|c| c.is_ascii_digit() || *c == ',');
        let digits: String = number.filter(char::is_ascii_digit).collect();
        digits.parse().ok().filter(|window| *window > 0)
    })
}
