//! Whole sessions against a stand-in provider that checks every request.

use outboard_testkit::provider::{Answer, Api, Fault, Item, KEY, Provider};

use crate::support::*;

fn call((tool, input): Call) -> Answer {
    Answer::thinking("Hm.").and_call(tool, input)
}

pub fn using(provider: &Provider, api: Api, world: World) -> World {
    provider.env(api).iter().fold(world, |world, (name, value)| world.env(name, value))
}

fn run(world: &World, api: Api) -> Ran {
    world.run(&["run", "--json", "--model", api.model(), "Do it."])
}

#[test]
fn each_api_drives_real_tools_and_goes_on_after_a_resume() {
    for api in Api::ALL {
        let provider = Provider::queue([
            call(("Read", json!({ "file_path": "a.txt" })))
                .and_call("Glob", json!({ "pattern": "*.txt" })),
            call((
                "Edit",
                json!({ "file_path": "a.txt", "old_string": "old", "new_string": "new" }),
            )),
            Answer::text("Fixed."),
            call(bash("cat a.txt")),
            Answer::text("Still fixed."),
        ]);
        let world = using(&provider, api, World::new().file("a.txt", "old\n"));
        let first = run(&world, api).ok();
        assert_eq!(first.result()["response"], "Fixed.");
        let second = world.run(&["resume", "--json", "--apply", &first.id(), "Sure?"]).ok();
        assert_eq!((second.output(4), world.read("a.txt")), ("new".to_owned(), "new\n".to_owned()));
        provider.assert_all_valid();
        assert!(provider.requests()[3].mentions("/tmp and the home directory are gone"));
        world.shell(&format!("! grep -r {KEY} \"$OUTBOARD_HOME\"")).ok();
    }
}

#[test]
fn project_instructions_open_the_conversation() {
    let told = |world: World| {
        let provider = Provider::queue([Answer::text("Ok.")]);
        using(&provider, Api::Messages, world).run(&["-C", "app", "run", "Do it."]).ok();
        let words = ["top-rule", "app-rule", "café-rule", "agents-rule", "outside-rule"];
        words.into_iter().filter(|word| provider.requests()[0].mentions(word)).collect::<Vec<_>>()
    };
    let project = || World::new().file("AGENTS.md", "agents-rule").file("app/a", "").committed();
    assert_eq!(told(project()), ["agents-rule"]);
    let claude = project()
        .file(
            "CLAUDE.md",
            "\u{feff}top-rule\r\nSee @docs/style.md, @../outside.md and `@AGENTS.md`.\r\n",
        )
        .file("docs/style.md", b"caf\xe9-rule")
        .file("../outside.md", "outside-rule")
        .file("app/claude.md", "app-rule");
    assert_eq!(told(claude), ["top-rule", "app-rule", "café-rule"]);
    let ignored = project()
        .file(".gitignore", ".claude\nCLAUDE.local.md\n.env\n")
        .file(".claude/CLAUDE.md", "top-rule")
        .file(".env", "outside-rule")
        .file("app/CLAUDE.local.md", "app-rule @../.env");
    assert_eq!(told(ignored), ["top-rule", "app-rule"]);
}

#[test]
fn a_stream_that_breaks_off_runs_none_of_its_calls() {
    for api in Api::ALL {
        let provider = Provider::queue([
            call(bash("echo broken >> n.txt")).fault(Fault::BreakOff),
            call(bash("echo whole >> n.txt; cat n.txt")),
            Answer::text("Done."),
        ]);
        let run = run(&using(&provider, api, World::new()), api).ok();
        assert_eq!((run.output(1), run.all("retry").len()), ("whole".to_owned(), 1));
    }
}

#[test]
fn a_wrong_key_or_a_dead_endpoint_keeps_the_session() {
    let provider = Provider::queue([
        call(bash("echo kept > a.txt")),
        Answer::error(503, "down"),
        Answer::text("Done."),
    ]);
    let world = using(&provider, Api::Messages, World::new()).env("OUTBOARD_MODEL_RETRIES", "0");
    let id = run(&world, Api::Messages).exits(1).id();

    let resume = |variable: &str| world.shell(&format!("{variable} $OUTBOARD resume --apply {id}"));
    resume("ANTHROPIC_API_KEY=sk-wrong-key")
        .exits(1)
        .says("ANTHROPIC_API_KEY")
        .says("outboard resume");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    resume(&format!("ANTHROPIC_BASE_URL=http://{closed}")).exits(1).says(&closed.to_string());
    resume("").ok();
    assert_eq!(world.read("a.txt"), "kept\n");
}

#[test]
fn an_unknown_tool_and_bad_input_go_back_to_the_model() {
    let provider = Provider::queue([
        Answer::call("Shell", json!({}))
            .and_call("Bash", json!({ "cmd": "ls" }))
            .and_raw_call("x", "Read", "{\"file"),
        Answer::text("Sorry."),
    ]);
    let run = run(&using(&provider, Api::Chat, World::new()), Api::Chat).ok();
    let codes = [1, 2, 3].map(|step| run.step(step)["denial"]["code"].clone());
    assert_eq!(codes, ["unknown_tool", "invalid_input", "invalid_input"]);
    assert!(provider.requests()[1].results()[0].contains("allowed: Bash, "));
    assert!(run.all("sandbox").is_empty(), "{run}");
    provider.assert_all_valid();
}

#[test]
fn only_real_images_are_sent_as_images() {
    let png = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
    let read = |name: &str| json!({ "file_path": name });
    let provider = Provider::queue([
        call(bash(&format!(
            "echo {png} | base64 -d > real.png; head -c 30 real.png > cut.png; echo text > pic.png"
        ))),
        Answer::call("Read", read("real.png"))
            .and_call("Read", read("cut.png"))
            .and_call("Read", read("pic.png")),
        Answer::text("Seen."),
    ]);
    run(&using(&provider, Api::Messages, World::new()), Api::Messages).ok();
    let results = provider.requests()[2].items.clone().into_iter().filter_map(|item| match item {
        Item::Result { images, is_error, .. } => Some((images, is_error)),
        _ => None,
    });
    assert_eq!(
        results.skip(1).collect::<Vec<_>>(),
        [(vec![png.to_owned()], false), (vec![], true), (vec![], false)]
    );
}

#[test]
fn a_result_that_the_provider_refuses_becomes_a_note_and_stays_in_the_log() {
    for api in Api::ALL {
        let provider = Provider::queue([
            call(bash("echo fine")).and_call("Bash", json!({ "command": "echo POI''SON" })),
            call(bash("echo after")),
            Answer::text("Done."),
        ])
        .refusing("POISON");
        let world = using(&provider, api, World::new());
        let run = run(&world, api).ok();
        let last = provider.requests().pop().unwrap();
        assert!(
            matches!(last.results()[..], ["fine", note, "after"] if note.contains("refused this result")),
            "{run}"
        );
        world.run(&["show", &run.id()]).ok().prints("POISON");
    }
}

#[test]
fn five_huge_results_in_one_turn_still_fit() {
    let huge = || json!({ "command": "seq 1 300000" });
    let five =
        (0..4).fold(Answer::call("Bash", huge()), |answer, _| answer.and_call("Bash", huge()));
    let provider = Provider::queue([five, Answer::text("Done.")]).with_context_limit(60_000);
    run(&using(&provider, Api::Messages, World::new()), Api::Messages).ok();
    assert_eq!(provider.requests().len(), 2);
    provider.assert_all_valid();
}

#[test]
fn a_long_session_is_compacted_early_or_on_overflow_and_can_search_its_past() {
    for (told_window, overflows) in [("12000", false), ("1000000", true)] {
        let turns = std::sync::atomic::AtomicUsize::new(0);
        let provider = Provider::answering(move |request| {
            if request.tools.is_empty() {
                return Answer::text("The gist.");
            }
            match turns.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
                0 => call(bash("echo early''-fact")),
                1..=8 => call(bash("seq 1 1500")),
                9 => call((
                    "Grep",
                    json!({ "pattern": "early-fact", "path": "/mnt/session/history" }),
                )),
                _ => Answer::text("Done."),
            }
        })
        .with_context_limit(12_000);
        let world = using(&provider, Api::Messages, World::new())
            .env("OUTBOARD_CONTEXT_TOKENS", told_window);
        let run = run(&world, Api::Messages).ok();

        let requests = provider.requests();
        assert_eq!(requests.iter().any(|request| request.tokens > 12_000), overflows);
        assert!(
            requests
                .last()
                .is_some_and(|last| last.mentions("The gist.") && last.mentions("Do it."))
        );
        assert!(run.output(10).contains("/mnt/session/history/turn-"), "{run}");
        world.run(&["replay", &run.id()]).ok();
        world.run(&["replay", "--execute", &run.id()]).ok();
    }
}

#[test]
fn a_budget_stops_the_session_until_it_is_raised() {
    let world = World::new().config("limits: { turns: 2 }");
    let run = world
        .play(&[bash("true"), bash("true"), bash("echo third")])
        .exits(4)
        .prints("limits.turns");
    let world = world.config("limits: { turns: 9 }");
    assert_eq!(world.run(&["resume", "--json", &run.id()]).ok().output(3), "third");

    let run = world
        .config("limits: { time: 1s }")
        .play(&[bash("sleep 600")])
        .exits(4)
        .prints("limits.time");
    assert!(run.all("tool_result").len() <= 1, "{run}");
}
