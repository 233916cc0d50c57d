//! What particular servers send, after their documentation and their users' reports.

use outboard_core::conversation::{Part, StopReason};
use outboard_model::ErrorKind::{self, Auth, Config, Overflow, Rejected, Unavailable};
use outboard_testkit::provider::{Answer, Api, Provider};
use serde_json::{Value, json};

use crate::{Talk, ask_once, assert_says, inputs};

fn events(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn chat(deltas: &[Value], finish_reason: Option<&str>) -> Answer {
    let chunk = |delta| json!({ "choices": [{ "delta": delta }] });
    let mut chunks: Vec<_> = deltas.iter().map(chunk).collect();
    chunks.push(json!({ "choices": [{ "delta": {}, "finish_reason": finish_reason }] }));
    Answer::raw(200, &format!(": PROCESSING\n\n{}data: [DONE]", events(&chunks)))
}

fn call(index: Option<u64>, id: Option<&str>, name: Option<&str>, arguments: Value) -> Value {
    let function = json!({ "name": name, "arguments": arguments });
    json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] })
}

#[tokio::test]
async fn parallel_calls_are_told_apart_however_they_are_numbered() {
    let (one, two, bash) = (json!("{\"n\":1}"), json!("{\"n\":2}"), Some("Bash"));
    for deltas in [
        vec![
            call(Some(0), Some("a"), bash, one.clone()),
            call(Some(0), Some("b"), bash, two.clone()),
        ],
        vec![
            call(None, Some("a"), bash, json!({ "n": 1 })),
            call(None, Some("b"), bash, two.clone()),
        ],
        vec![call(Some(0), None, bash, one.clone()), call(Some(0), None, bash, two.clone())],
        vec![
            call(Some(0), Some("a"), bash, json!("{\"n\"")),
            call(Some(1), Some("b"), bash, json!("{\"n\"")),
            call(Some(0), Some("a"), bash, json!(":1}")),
            call(Some(1), None, None, json!(":2}")),
        ],
    ] {
        let reply = ask_once(Api::Chat, chat(&deltas, Some("stop"))).await.unwrap();
        assert_eq!(inputs(&reply), json!([{ "n": 1 }, { "n": 2 }]), "{deltas:?}");
        assert!(reply.calls().all(|call| call.name == "Bash"));
    }
}

#[tokio::test]
async fn done_without_a_finish_reason_counts_only_after_whole_calls() {
    let ending = |arguments| chat(&[call(Some(0), Some("a"), Some("Bash"), arguments)], None);
    assert!(ask_once(Api::Chat, ending(json!("{}"))).await.is_ok());
    assert_eq!(ask_once(Api::Chat, ending(json!("{\"a"))).await.unwrap_err().kind, Unavailable);
    let failed = chat(&[json!({ "content": "Hi" })], Some("error"));
    assert_eq!(ask_once(Api::Chat, failed).await.unwrap_err().kind, Unavailable);
}

#[tokio::test]
async fn openrouters_reasoning_details_go_back_joined_with_their_signature() {
    let detail = |text: &str, signature: Option<&str>| {
        let kind = "reasoning.text";
        json!({ "type": kind, "index": 0, "text": text, "signature": signature })
    };
    let deltas = [
        json!({ "reasoning": "A", "reasoning_details": [detail("A", None)] }),
        json!({ "reasoning": "B", "reasoning_details": [detail("B", None)] }),
        json!({ "reasoning_details": [detail("", Some("sig"))], "content": "Hi." }),
    ];
    let provider = Provider::queue([chat(&deltas, Some("stop")), Answer::text("Bye.")]);
    let mut talk = Talk::with(&provider, Api::Chat, &[]);
    talk.step().await;
    talk.step().await;
    let sent = &provider.requests()[1].body;
    assert_eq!(sent["messages"][2]["reasoning_details"], json!([detail("AB", Some("sig"))]));
}

#[tokio::test]
async fn what_ollama_would_silently_cut_is_an_overflow() {
    let ollama = |window: u64| {
        let delta = call(Some(0), Some("a"), Some("Bash"), json!("{}"));
        let choices = json!([{ "delta": delta, "finish_reason": "tool_calls" }]);
        let stream = events(&[json!({ "system_fingerprint": "fp_ollama", "choices": choices })]);
        let loaded = json!({ "models": [
            { "name": "other:latest", "context_length": 1 },
            { "name": "local-model:latest", "context_length": window },
        ] });
        Provider::answering(move |_| Answer::raw(200, &stream))
            .with_page("/api/ps", &loaded.to_string())
    };
    let provider = ollama(4096);
    let mut talk = Talk::with(&provider, Api::Chat, &[]);
    talk.step_with(&[Part::Text { text: "word ".repeat(4000) }]).await;
    assert_eq!(talk.model.window().await, 4096);
    assert_eq!(talk.ask().await.unwrap_err().kind, Overflow { window: Some(4096) });
    assert_eq!(provider.requests().len(), 1);

    let provider = ollama(8);
    let error = Talk::with(&provider, Api::Chat, &[]).ask().await.unwrap_err();
    assert_says(&error, &["OLLAMA_CONTEXT_LENGTH"]);
}

#[tokio::test]
async fn large_bounds_are_kept_from_llama_cpps_grammar() {
    let provider = Provider::queue([Answer::text("Hi.")]);
    Talk::with(&provider, Api::Chat, &[]).step().await;
    let schema = &provider.requests()[0].body["tools"][0]["function"]["parameters"];
    assert_eq!(schema["properties"]["command"], json!({ "type": "string", "minLength": 1 }));
}

#[tokio::test]
async fn a_server_that_does_not_stream_is_understood() {
    let body = json!({ "choices": [{ "message": { "refusal": "No." }, "finish_reason": "stop" }] });
    let reply = ask_once(Api::Chat, Answer::raw(200, &format!("\n{body:#}"))).await.unwrap();
    assert_eq!((reply.stop, reply.text()), (StopReason::Refused, "No.".to_owned()));
}

#[tokio::test]
async fn a_reply_that_failed_schema_enforcement_is_discarded() {
    let stream = events(&[
        json!({ "type": "message_delta", "delta": { "stop_reason": "schema_enforcement_failed" } }),
        json!({ "type": "message_stop" }),
    ]);
    let error = ask_once(Api::Messages, Answer::raw(200, &stream)).await.unwrap_err();
    assert_eq!(error.kind, Unavailable);
}

#[tokio::test]
async fn errors_are_understood_in_each_servers_words() {
    let overflow = |window| Overflow { window: Some(window) };
    let says = |message: &str| json!({ "error": { "message": message } }).to_string();
    let llama = r#"{"code":400,"type":"exceed_context_size_error","message":"big","n_ctx":8192}"#;
    let vllm = r#"{"object":"error","message":"This model's maximum context length is 4096."}"#;
    let upstream = r#"data: {"error":{"code":502,"message":"Bad","metadata":{"raw":"it fell"}}}"#;
    let cases: [(u16, String, ErrorKind, &str); 15] = [
        (400, vllm.into(), overflow(4096), "OUTBOARD_CONTEXT_TOKENS"),
        (400, says("auto requires --enable-auto-tool-choice"), Config, "Start vLLM"),
        (500, format!("{{\"error\":{llama}}}"), overflow(8192), "big"),
        (200, format!("error: {llama}\n\n"), overflow(8192), "big"),
        (500, says("Context size has been exceeded."), Overflow { window: None }, "500"),
        (500, says("tools param requires --jinja flag"), Config, "Start llama-server"),
        (500, says("Jinja Exception: roles must alternate"), Rejected, "alternate"),
        (500, says("no user query found in messages"), Overflow { window: None }, "context"),
        (400, says("tiny does not support tools"), Config, "Choose a model"),
        (404, r#"{"error":"model 'x' not found"}"#.into(), Config, "--model"),
        (200, r#"{"error":{"code":402,"message":"No credit"}}"#.into(), Auth, "Add credit"),
        (200, upstream.into(), Unavailable, "Bad: it fell"),
        (400, says("Your credit balance is too low"), Auth, "Add credit"),
        (200, "<html>Sign in</html>".into(), Config, "OPENAI_BASE_URL"),
        (502, "<html>Bad gateway</html>".into(), Unavailable, "Bad gateway"),
    ];
    for (status, body, kind, phrase) in cases {
        let error = ask_once(Api::Chat, Answer::raw(status, &body)).await.unwrap_err();
        assert_eq!(error.kind, kind, "{error}");
        assert_says(&error, &[phrase]);
    }
}
