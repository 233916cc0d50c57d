use outboard_model::ErrorKind;
use outboard_testkit::provider::{Answer, Api, KEY, Provider};

use crate::{Talk, assert_says, connect};

#[test]
fn with_no_name_the_key_that_is_set_chooses() {
    let name = |env| connect(None, env).unwrap().name().to_owned();
    assert!(name(&[("ANTHROPIC_API_KEY", "a"), ("OPENAI_API_KEY", "o")]).starts_with("anthropic/"));
    assert!(name(&[("ANTHROPIC_API_KEY", " "), ("OPENAI_API_KEY", "o")]).starts_with("openai/"));
}

#[test]
fn with_no_key_or_an_unknown_name_the_error_says_how_to_get_going() {
    for name in [None, Some("gpt-6"), Some("ollama/qwen"), Some("openai/"), Some("anthropic/x")] {
        let error = connect(name, &[]).err().unwrap();
        assert_eq!(error.kind, ErrorKind::Config);
        assert_says(&error, &["ANTHROPIC_API_KEY", "OPENAI_BASE_URL", "outboard demo"]);
    }
}

#[test]
fn a_bad_variable_is_named() {
    for (name, value) in [
        ("OPENAI_BASE_URL", "ftp://me:hunter2@host"),
        ("OPENAI_API_KEY", "sk-\nhunter2"),
        ("OUTBOARD_OPENAI_API", "both"),
        ("OUTBOARD_CONTEXT_TOKENS", "0"),
        ("OUTBOARD_MODEL_RETRIES", "-1"),
        ("OUTBOARD_MODEL_TIMEOUT", "soon"),
    ] {
        let env = [("OPENAI_API_KEY", "key"), (name, value)];
        let error = connect(Some("openai/m"), &env).err().unwrap();
        assert_says(&error, &[name]);
        assert!(!error.message.contains("hunter2"));
    }
}

#[tokio::test]
async fn the_request_fits_the_model_and_its_window() {
    for (name, window, max_tokens, thinks) in [
        ("anthropic/claude-opus-5-6", "", 64_000, true),
        ("anthropic/claude-haiku-4-5", "", 32_000, false),
        ("anthropic/local", "8_192", 2048, false),
    ] {
        let provider = Provider::queue([Answer::text("Hi.")]).keyless();
        let env = [("ANTHROPIC_BASE_URL", &*provider.url()), ("OUTBOARD_CONTEXT_TOKENS", window)];
        let mut talk = Talk::new(connect(Some(name), &env).unwrap());
        talk.step().await;
        let request = &provider.requests()[0];
        assert_eq!(request.body["max_tokens"], max_tokens);
        assert_eq!(request.body.get("thinking").is_some(), thinks);
        assert_eq!(request.key(), None);
        assert_eq!(talk.model.window().await == 8192, !window.is_empty());
    }
}

#[tokio::test]
async fn urls_and_keys_work_as_people_type_them() {
    let provider = Provider::answering(|_| Answer::text("Hi."));
    let (url, key) = (provider.url(), format!(" {KEY}\r\n"));
    for typed in [url.replace("http://", ""), format!("{url}/v1/"), format!("{url}/api")] {
        let env = [("OPENAI_BASE_URL", &*typed), ("OPENAI_API_KEY", &key)];
        let mut talk = Talk::with(&provider, Api::Chat, &env);
        talk.step().await;
        talk.step().await;
    }
    assert_eq!(provider.requests()[5].target, "/api/v1/chat/completions");
}

#[tokio::test]
async fn a_proxy_is_used_but_never_for_loopback() {
    let proxy = Provider::queue([Answer::text("Proxied.")]);
    let direct = Provider::queue([Answer::text("Direct.")]);
    let variable = ("HTTP_PROXY", &*proxy.url());
    assert_eq!(Talk::with(&direct, Api::Chat, &[variable]).step().await.text(), "Direct.");
    // Only the proxy hears this name; nothing looks it up.
    let env = [variable, ("OPENAI_BASE_URL", "http://model.invalid")];
    assert_eq!(Talk::with(&direct, Api::Chat, &env).step().await.text(), "Proxied.");
    assert_eq!(proxy.requests()[0].target, "http://model.invalid/v1/chat/completions");
}
