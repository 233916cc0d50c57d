//! Pages of a session's past, against the same log read from its start.

use fastrand::Rng;

use super::*;

const STEPS: usize = 330;

/// A model whose turns have up to five calls, a few of them scripts, and that stops every 110 steps.
fn serve(rng: &mut Rng) -> Server {
    let (mut turns, mut step) = (Vec::new(), 0);
    while step < STEPS {
        let count = rng.usize(1..=5).min(110 - step % 110);
        let call = |step| match rng.u8(..40) {
            0 => bash(&format!("echo {step} > last")),
            1 => {
                ("code_execution", json!({ "code": "for _ in range(20): await Glob(pattern='*')" }))
            }
            2..10 => ("NoSuchTool", json!({ "step": step })),
            _ => ("TodoWrite", json!({ "todos": [] })),
        };
        turns.push(turn(&Vec::from_iter((step + 1..=step + count).map(call))));
        step += count;
        turns.extend((step % 110 == 0).then(|| json!({ "text": ANSWER })));
    }
    let world = World::new().config("code_mode: true\n");
    let model = world.script_of(turns.into());
    Server::start(world, &["--model", &model])
}

fn play_to_the_end(client: &Client, id: &str) {
    while client.go_on(id, "Go on.")["steps"].as_u64().unwrap() < 300 {}
}

/// What led to the present. This route folds the whole log, and knows nothing of milestones.
fn past(client: &Client, id: &str) -> Vec<Value> {
    let Value::Array(mut log) = client.all(&route(id, "log?abandoned=true")) else { panic!() };
    let mut wanted = log.last().unwrap()["event"]["id"].clone();
    log.reverse();
    log.retain(|entry| {
        let is_wanted = entry["event"]["id"] == wanted;
        if is_wanted {
            wanted = entry["event"]["parent"].clone();
        }
        is_wanted
    });
    log.reverse();
    log
}

fn ends_step(entry: &Value, step: u64) -> bool {
    entry["step"] == step
        && entry["script"].is_null()
        && entry["event"]["body"]["type"] == "finished"
}

fn assert_every_page_is_of_the_past(client: &Client, id: &str, rng: &mut Rng) {
    let whole = past(client, id);
    let steps =
        client.get(&route(id, "head")).ok()["session"]["summary"]["steps"].as_u64().unwrap();
    let get = |query: &str, limit: usize| {
        let page = client.get(&route(id, &format!("timeline?limit={limit}&{query}"))).ok();
        let data = page["data"].as_array().unwrap();
        let start = whole.iter().position(|it| it["event"] == data[0]["event"]).unwrap();
        let span = start..start + data.len();
        let differing =
            data.iter().zip(&whole[span.clone()]).find(|(given, logged)| given != logged);
        assert!(data.len() <= limit && differing.is_none(), "{query}: {differing:#?}");
        assert_eq!(page["before"].is_null(), start == 0, "{query}");
        assert_eq!(page["after"].is_null(), span.end == whole.len(), "{query}");
        assert_eq!(
            (&page["head"], &page["steps"]),
            (&whole[whole.len() - 1]["event"]["id"], &json!(steps))
        );
        (span, page)
    };

    let (mut span, mut page) = get("", rng.usize(1..300));
    assert_eq!(span.end, whole.len());
    while let Some(before) = page["before"].as_str() {
        let (older, next) = get(&format!("before={before}"), rng.usize(1..300));
        assert_eq!(older.end, span.start);
        (span, page) = (older, next);
    }
    (span, page) = get("step=0", rng.usize(1..300));
    assert_eq!(span.start, 0);
    while let Some(after) = page["after"].as_str() {
        let (newer, next) = get(&format!("after={after}"), rng.usize(1..300));
        assert_eq!(newer.start, span.end);
        (span, page) = (newer, next);
    }
    assert!(client.all(&route(id, "log?limit=333")) == json!(whole));

    let own = Vec::from_iter(whole.iter().filter(|it| it["event"]["id"]["session"] == log_id(id)));
    for step in Vec::from_iter((0..8).map(|_| rng.u64(1..=steps)).chain([1, steps])) {
        let end = whole.iter().position(|it| ends_step(it, step)).unwrap();
        assert!(get(&format!("step={step}"), rng.usize(1..40)).0.contains(&end), "step {step}");

        let commands = whole[..=end].iter().filter(|it| it["event"]["body"]["type"] == "finished");
        let command = commands.filter_map(|it| it["call"]["input"]["command"].as_str()).next_back();
        let file = client.get(&route(id, &format!("files/content?path=last&step={step}")));
        let written = (file.status == 200).then(|| format!("echo {} > last", file.text().trim()));
        assert_eq!(written.as_deref(), command, "step {step}");

        let at = rng.usize(..own.len());
        let seq = &own[at]["event"]["id"]["seq"];
        let (span, _) = get(&format!("seq={seq}"), rng.usize(1..40));
        assert!(whole[span].contains(own[at]), "seq {seq}");
        // A stream goes on from there as the log does, unless a rewind came between.
        let next = own.get(at + 1).filter(|it| it["event"]["body"]["type"] != "rewound");
        if let Some(next) = next {
            let mut stream = client.events(&route(id, &format!("log/stream?after={seq}")));
            assert_eq!(stream.find(|sse| sse.event == "entry").unwrap().data, **next);
        }
    }
}

pub fn sql(world: &World, statement: &str) {
    let own = world.state().join("store/outboard.db");
    if own.exists() {
        rusqlite::Connection::open(own).unwrap().execute_batch(statement).unwrap();
    } else {
        let psql = r#"psql "$OUTBOARD_DATABASE_URL" -v ON_ERROR_STOP=1"#;
        world.shell(&format!(r#"{psql} -c "SET search_path = outboard; {statement}""#)).ok();
    }
}

#[test]
fn every_page_is_a_piece_of_the_past_through_forks_and_rewinds() {
    let seed = std::env::var("OUTBOARD_TEST_SEED").map_or(11, |seed| seed.parse().unwrap());
    let rng = &mut Rng::with_seed(seed);
    let server = serve(rng);
    let admin = &server.admin;
    let mut id = admin.post(TASKS, json!({ "text": "Go." })).id();
    play_to_the_end(admin, &id);
    assert_every_page_is_of_the_past(admin, &id, rng);
    // Enough is left that its milestones are missed.
    let late = |rng: &mut Rng| rng.u64(260..300);
    id = admin.fork(&id, late(rng));
    play_to_the_end(admin, &id);
    admin.post(&route(&id, "rewind"), json!({ "step": late(rng) })).ok();
    play_to_the_end(admin, &id);
    assert_every_page_is_of_the_past(admin, &id, rng);

    // As in a database that an earlier release wrote.
    sql(&server.world, "DELETE FROM milestones");
    assert_every_page_is_of_the_past(admin, &admin.fork(&id, late(rng)), rng);
}

#[test]
fn a_page_reads_only_its_own_part_of_the_log_also_after_an_upgrade() {
    let server = serve(&mut Rng::with_seed(1));
    let admin = &server.admin;
    let id = admin.post(TASKS, json!({ "text": "Go." })).id();
    play_to_the_end(admin, &id);
    let whole = past(admin, &id);
    let middle = &whole.iter().find(|it| ends_step(it, 200)).unwrap()["event"]["id"]["seq"];
    // Whatever reads this event fails, since it no longer matches its hash.
    let shift =
        |by| sql(&server.world, &format!("UPDATE events SET at = at + {by} WHERE seq = {middle}"));
    let assert_reads_stay_near = || {
        shift(1);
        let newest = admin.get(&route(&id, "timeline?limit=20")).ok();
        let early = admin.get(&route(&id, "timeline?limit=20&step=10")).ok();
        for page in [newest, early] {
            let before = page["before"].as_str().unwrap();
            admin.get(&route(&id, &format!("timeline?limit=5&before={before}"))).ok();
        }
        for rest in ["head", "changes", "changes?from=9&to=10", "files?step=320", "log?limit=20"] {
            admin.get(&route(&id, rest)).ok();
        }
        let last = whole.last().unwrap();
        let after = last["event"]["id"]["seq"].as_u64().unwrap() - 1;
        let mut stream = admin.events(&route(&id, &format!("log/stream?after={after}")));
        assert_eq!(stream.find(|sse| sse.event == "entry").unwrap().data, *last);
        assert_eq!(admin.get(&route(&id, "timeline?step=200")).status, 500);
        shift(-1);
    };
    assert_reads_stay_near();
    sql(&server.world, "DELETE FROM milestones");
    admin.get(&route(&id, "timeline?step=1")).ok();
    assert_reads_stay_near();
}

#[test]
fn a_place_that_is_not_in_the_past_is_refused() {
    let stage = crate::stage::Stage::new(&[]);
    let (admin, bob) = (&stage.server.admin, stage.server.user("bob", "member"));
    let help = ("Agent", json!({ "description": "help", "prompt": play(&[bash("echo canary")]) }));
    let id = admin.played(&[help, bash("true"), bash("true")]);
    let get = |query: &str| admin.get(&route(&id, &format!("timeline?{query}")));
    let newest = get("limit=2").ok();
    let (position, seq) = (newest["before"].as_str().unwrap(), &newest["head"]["seq"]);
    let children = column(&get("").ok()["data"], "/event/body/child");
    let child = children.as_array().unwrap().iter().find_map(Value::as_str).unwrap();
    let nested = get(&format!("agent={child}")).ok();
    assert_eq!(
        nested["data"],
        admin.all(&route(&id, &format!("log?abandoned=true&agent={child}")))
    );

    // A position names a session, but never leads into it.
    let own = route(&bob.played(&[bash("true")]), "timeline");
    bob.get(&format!("{own}?agent={child}")).refused(404, "sub-agent");
    for selector in ["before", "after"] {
        for position in [position, &format!("0-{child}-1"), &format!("1-{child}-{seq}")] {
            bob.get(&format!("{own}?{selector}={position}"))
                .refused(409, "not in the session's past");
        }
    }

    admin.post(&route(&id, "rewind"), json!({ "step": 1 })).ok();
    let most = u64::MAX;
    for query in [
        format!("before={position}"),
        format!("after={position}"),
        format!("seq={seq}"),
        format!("seq={most}"),
        format!("before={most}-{}-{most}", log_id(&id)),
    ] {
        get(&query).refused(409, "a rewind may have left it behind");
    }
    get("step=2").refused(400, "steps 0 to 1");
    get("before=soon").refused(400, "not a position");
    get("step=1&seq=1").refused(400, "only one of");
    get("limit=0").refused(400, "limit");
}
