use outboard_core::conversation::{self, Block, Call, Message, Part, StopReason};
use outboard_model::{Delta, ErrorKind, Purpose};
use outboard_testkit::provider::{Answer, Api, Item, Provider, Stop, Usage};
use serde_json::json;

use crate::{Talk, ask_once, inputs};

fn thoughtful() -> Answer {
    Answer::thinking("Let me look.")
        .and_redacted_thinking()
        .and_text("Looking at 日本語 \"files\"…\n")
        .and_call("Bash", json!({ "command": "ls 'é'" }))
        .and_call("Bash", json!({}))
}

#[tokio::test]
async fn a_turn_arrives_whole_and_goes_back_unchanged() {
    for api in Api::ALL {
        let usage = Usage { input: 10, cache_read: 200, cache_write: 30, output: 44 };
        let provider = Provider::answering(move |_| thoughtful().usage(usage));
        let mut talk = Talk::with(&provider, api, &[]);
        for _ in 0..3 {
            let reply = talk.step().await;
            assert_eq!(reply.text(), "Looking at 日本語 \"files\"…\n");
            assert_eq!(talk.shown(), reply.text());
            assert_eq!(talk.deltas[0], Delta::Thinking("Let m".to_owned()));
            assert_eq!(inputs(&reply), json!([{ "command": "ls 'é'" }, {}]));
            assert_eq!(reply.stop, StopReason::Complete);
            let expected =
                conversation::Usage { input: 10, cache_read: 200, cache_write: 30, output: 44 };
            assert_eq!(reply.usage, expected);
        }
        provider.assert_all_valid();
        let requests = provider.requests();
        assert!(requests[2].items.starts_with(&requests[1].items));
        assert_eq!((&*requests[2].system, requests[2].turns()), ("You fix code.", 2));
        let thinking = requests[1].items.iter().filter(|item| matches!(item, Item::Thinking(_)));
        assert_eq!(thinking.count(), if api == Api::Chat { 1 } else { 2 });
    }
}

#[tokio::test]
async fn each_request_reads_all_of_the_one_before_from_the_cache() {
    let wide = (0..30).fold(Answer::text("Many."), |all, _| all.and_call("Bash", json!({})));
    let provider = Provider::queue([thoughtful(), wide, Answer::text("a"), Answer::text("b")]);
    let mut talk = Talk::with(&provider, Api::Messages, &[]);
    for _ in 0..4 {
        talk.step().await;
    }
    for pair in provider.requests().windows(2) {
        assert_eq!(pair[1].cached_items, pair[0].items.len());
        assert_eq!(pair[1].body["system"][0]["cache_control"]["type"], "ephemeral");
    }
}

#[tokio::test]
async fn a_summary_has_no_tools_and_pays_for_no_cache() {
    for api in Api::ALL {
        let provider = Provider::queue([Answer::text("Short.")]);
        let talk = Talk::with(&provider, api, &[]);
        Talk { tools: vec![], system: "", purpose: Purpose::Summary, ..talk }.step().await;
        assert!(!provider.requests()[0].body.to_string().contains("cache_control"));
    }
}

#[tokio::test]
async fn thinking_under_a_changed_prefix_is_rejected() {
    let provider = Provider::answering(|_| thoughtful());
    let mut talk = Talk::with(&provider, Api::Messages, &[]);
    talk.step().await;
    talk.system = "Another prompt.";
    assert_eq!(talk.ask().await.unwrap_err().kind, ErrorKind::Rejected);
}

#[tokio::test]
async fn responses_keeps_phases_and_names_its_cache() {
    let provider = Provider::answering(|_| thoughtful());
    let mut talk = Talk::with(&provider, Api::Responses, &[]);
    talk.step().await;
    talk.step().await;
    let body = &provider.requests()[1].body;
    assert_eq!(body["input"][3]["phase"], "commentary");
    assert_eq!(body["prompt_cache_key"], "0000000000000007");
    assert_eq!(body["tools"][0]["strict"], false);
}

#[tokio::test]
async fn one_providers_history_is_valid_for_the_others_and_holds_none_of_its_thinking() {
    for (from, to) in Api::ALL.into_iter().flat_map(|from| Api::ALL.map(|to| (from, to))) {
        let provider = Provider::queue([thoughtful(), Answer::thinking("Only."), thoughtful()]);
        let mut talk = Talk::with(&provider, from, &[]);
        talk.step().await;
        talk.step().await;
        talk.model = Talk::with(&provider, to, &[]).model;
        talk.step().await;
        let sent = provider.requests()[2].body.to_string();
        assert_eq!(sent.contains("Let me look."), from == to, "{from:?} to {to:?}");
    }
}

#[tokio::test]
async fn odd_ids_names_inputs_and_empty_texts_in_a_history_are_made_valid() {
    let ids = ["functions.Bash:0", "functions.Bash;0", &"x".repeat(60), &"y".repeat(200)];
    let call = |id: &str| {
        Block::Call(Call { id: id.to_owned(), name: "multi.tool é".to_owned(), input: json!("{") })
    };
    let result = |id: &str| conversation::Answer {
        call: id.to_owned(),
        content: vec![Part::Text { text: String::new() }],
        is_error: true,
    };
    for api in Api::ALL {
        let provider = Provider::queue([Answer::text("Fine.")]);
        let mut talk = Talk::with(&provider, api, &[]);
        talk.messages.extend([
            Message::Assistant([Block::text(" ")].into_iter().chain(ids.map(call)).collect()),
            Message::User { results: ids.map(result).into(), texts: vec![String::new()] },
            Message::Assistant(vec![Block::text("")]),
            Message::User { results: vec![], texts: vec!["\n".to_owned()] },
        ]);
        assert_eq!(talk.step().await.text(), "Fine.");
    }
}

#[tokio::test]
async fn missing_and_repeated_ids_are_replaced() {
    for api in Api::ALL {
        let provider = Provider::answering(|_| {
            let ids = ["call_0", "call_0", "", "../a b", "call_turn1_1"];
            ids.iter().fold(Answer::default(), |all, id| all.and_raw_call(id, "Bash", "{}"))
        });
        let mut talk = Talk::with(&provider, api, &[]);
        let mut ids = std::collections::HashSet::new();
        for _ in 0..3 {
            ids.extend(talk.step().await.calls().map(|call| call.id.clone()));
        }
        assert_eq!(ids.len(), 15);
        assert!(ids.contains("call_0") && !ids.contains("") && !ids.contains("../a b"));
    }
}

#[tokio::test]
async fn arguments_that_are_no_object_stay_a_string() {
    for api in Api::ALL {
        let arguments = ["{\"a\": ", "[1]", "", r#""{\"twice\":1}""#];
        let answer =
            arguments.iter().fold(Answer::default(), |all, it| all.and_raw_call("", "Bash", it));
        let reply = ask_once(api, answer).await.unwrap();
        assert_eq!(inputs(&reply), json!(["{\"a\": ", "[1]", {}, { "twice": 1 }]));
    }
}

#[tokio::test]
async fn a_length_stop_drops_the_half_written_call_and_a_refusal_drops_all() {
    for api in Api::ALL {
        for cut in ["{\"command\": \"rm -rf /tmp/x", ""] {
            let answer = Answer::call("Bash", json!({ "a": 1 })).and_raw_call("b", "Bash", cut);
            let reply = ask_once(api, answer.stop(Stop::Length)).await.unwrap();
            assert_eq!((reply.stop, inputs(&reply)), (StopReason::Truncated, json!([{ "a": 1 }])));
        }
        let reply = ask_once(api, thoughtful().stop(Stop::Refusal)).await.unwrap();
        assert_eq!((reply.stop, inputs(&reply)), (StopReason::Refused, json!([])));
    }
}

#[tokio::test]
async fn images_in_results_reach_every_api() {
    let image = Part::Image { media_type: "image/png".to_owned(), base64: "aW1n".to_owned() };
    for api in Api::ALL {
        let provider = Provider::answering(|_| thoughtful());
        let mut talk = Talk::with(&provider, api, &[]);
        talk.step_with(std::slice::from_ref(&image)).await;
        talk.step().await;
        let items = provider.requests().remove(1).items.into_iter();
        let images = items.flat_map(|item| match item {
            Item::Image(image) => vec![image],
            Item::Result { images, .. } => images,
            _ => vec![],
        });
        assert_eq!(images.collect::<Vec<_>>(), ["aW1n", "aW1n"], "{api:?}");
    }
}
