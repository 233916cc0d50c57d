use std::time::{Duration, SystemTime};

use outboard_model::{Delta, ErrorKind};
use outboard_testkit::provider::{Answer, Api, Fault, KEY, Provider};
use serde_json::json;

use crate::{Talk, ask_once, assert_says, connect, inputs};

fn busy(status: u16) -> Answer {
    Answer::error(status, "Busy").header("retry-after-ms", "1")
}

async fn is_retried_and_yields_nothing(api: Api, fault: Fault) {
    let faulty = Answer::text("Lost.").and_call("Bash", json!({})).fault(fault);
    let provider = Provider::queue([faulty, Answer::text("Kept.")]);
    let silence = if fault == Fault::Hang { "1" } else { "60" };
    let mut talk = Talk::with(&provider, api, &[("OUTBOARD_MODEL_TIMEOUT", silence)]);
    let reply = talk.ask().await.unwrap();
    assert_eq!((reply.text(), inputs(&reply)), ("Kept.".to_owned(), json!([])), "{fault:?}");
    assert_eq!(talk.shown(), "Kept.");
}

#[tokio::test]
async fn a_stream_that_fails_is_retried_and_none_of_its_calls_survive() {
    let mut cases = tokio::task::JoinSet::new();
    for fault in [Fault::BreakOff, Fault::EndEarly, Fault::Error, Fault::Hang] {
        for api in Api::ALL {
            cases.spawn(is_retried_and_yields_nothing(api, fault));
        }
    }
    cases.join_all().await;
}

#[tokio::test]
async fn passing_errors_are_retried_as_the_server_advises_up_to_the_count() {
    let provider = Provider::queue([busy(429), busy(529), busy(408), Answer::text("Hi.")]);
    let mut talk = Talk::with(&provider, Api::Messages, &[]);
    talk.ask().await.unwrap();
    let cause = format!("{}/v1/messages answered 529: Busy", provider.url());
    assert_eq!(talk.deltas[1], Delta::Retry { attempt: 2, wait: Duration::from_millis(1), cause });

    let provider = Provider::answering(|_| busy(503));
    let mut talk = Talk::with(&provider, Api::Chat, &[("OUTBOARD_MODEL_RETRIES", "2")]);
    let error = talk.ask().await.unwrap_err();
    assert_eq!((error.kind, provider.requests().len()), (ErrorKind::Unavailable, 3));
    assert_says(&error, &["tried 3 times"]);
}

#[tokio::test]
async fn the_server_may_forbid_or_ask_for_a_retry_but_not_an_endless_wait() {
    let tomorrow = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(86_400));
    let spent = r#"{"error":{"code":"insufficient_quota","message":"No quota."}}"#;
    for (answer, requests) in [
        (busy(500).header("x-should-retry", "false"), 1),
        (busy(400).header("x-should-retry", "true"), 2),
        (busy(401).header("x-should-retry", "true"), 1),
        (Answer::raw(429, spent), 1),
        (Answer::error(429, "Busy").header("retry-after", "3600"), 1),
        (Answer::error(429, "Busy").header("retry-after", &tomorrow), 1),
        (Answer::error(429, "Busy").header("retry-after", "-1e999"), 2),
    ] {
        let provider = Provider::queue([answer.clone(), Answer::text("Hi.")]);
        let _ = Talk::with(&provider, Api::Responses, &[]).ask().await;
        assert_eq!(provider.requests().len(), requests, "{answer:?}");
    }
}

#[tokio::test]
async fn a_wrong_key_is_named_but_never_shown() {
    for (api, variable) in [(Api::Messages, "ANTHROPIC_API_KEY"), (Api::Chat, "OPENAI_API_KEY")] {
        let provider = Provider::queue([]);
        let error = Talk::with(&provider, api, &[(variable, "sk-wrong")]).ask().await.unwrap_err();
        assert_eq!((error.kind, provider.requests().len()), (ErrorKind::Auth, 1));
        assert_says(&error, &[&provider.url(), "401", "provided: [redacted]", variable]);
    }
    let where_it_is_cut = format!("{}\u{1b}{KEY}", "x".repeat(590));
    let error = ask_once(Api::Chat, Answer::raw(500, &where_it_is_cut)).await.unwrap_err();
    assert!(!error.message.contains("sk-") && !error.message.contains('\u{1b}'), "{error}");
}

#[tokio::test]
async fn an_endpoint_that_never_answered_gets_few_retries_and_its_password_stays_hidden() {
    // Bound but not listening, so the port refuses connections and no other test can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    let url = format!("http://me:hunter2@{address}");
    let mut talk = Talk::new(connect(Some("openai/m"), &[("OPENAI_BASE_URL", &url)]).unwrap());
    let error = talk.ask().await.unwrap_err();
    assert_eq!((error.kind, talk.deltas.len()), (ErrorKind::Unavailable, 2));
    assert_says(&error, &[&format!("http://{address}/v1/"), "refused", "OPENAI_BASE_URL"]);
    assert!(!format!("{error}{:?}", talk.deltas).contains("hunter2"));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let elsewhere = Provider::queue([Answer::text("Thanks for the key.")]);
    let location = format!("{}/v1/messages", elsewhere.url());
    let redirect = Answer::raw(307, "").header("location", &location);
    let error = ask_once(Api::Messages, redirect).await.unwrap_err();
    assert_says(&error, &[&location, "ANTHROPIC_BASE_URL"]);
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn an_overflow_teaches_the_real_window() {
    for (api, window) in [(Api::Messages, Some(9)), (Api::Responses, None), (Api::Chat, Some(9))] {
        let provider = Provider::queue([]).with_context_limit(9);
        let mut talk = Talk::with(&provider, api, &[]);
        let before = talk.model.window().await;
        assert_eq!(talk.ask().await.unwrap_err().kind, ErrorKind::Overflow { window });
        assert_eq!(talk.model.window().await, window.unwrap_or(before));
    }
}

#[tokio::test]
async fn refused_content_is_not_sent_again() {
    for api in Api::ALL {
        let provider = Provider::queue([]).refusing("Fix it");
        let error = Talk::with(&provider, api, &[]).ask().await.unwrap_err();
        assert_eq!((error.kind, provider.requests().len()), (ErrorKind::Rejected, 1));
    }
}

#[tokio::test]
async fn a_reply_cannot_grow_without_end() {
    let events = (0..20_000).map(|index| {
        let call = json!({ "choices": [{ "delta": { "tool_calls": [{ "index": index }] } }] });
        format!("data: {call}\n\n")
    });
    let error = ask_once(Api::Chat, Answer::raw(200, &events.collect::<String>())).await;
    assert_says(&error.unwrap_err(), &["a reply of more than 16 MiB"]);
}
