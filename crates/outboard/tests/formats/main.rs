//! This build opens all that each release stored: it gives the same answers, and goes on with the
//! work. `record.sh` makes a release's sample.

#[cfg(feature = "postgres-tests")]
mod postgres;
mod sample;
#[path = "../server/support.rs"]
pub mod support;

use std::fs;

use outboard_core::Hash;
use sample::{Sample, assert_holds, each_release};
use support::*;

#[test]
fn a_home_opens_whole() {
    each_release("sqlite", |sample| opens_whole(sample, sample.world()));
}

#[test]
fn a_backup_of_sqlite_restores() {
    each_release("sqlite", |sample| {
        fs::remove_dir_all(sample.path("home/store")).unwrap();
        opens_whole(sample, restored(sample, sample.world()));
    });
}

#[test]
fn an_export_replays_in_a_new_home() {
    each_release("sqlite", |sample| {
        let (world, export) = (sample.world(), sample.path("edits.outboard"));
        let world = world.env("OUTBOARD_HOME", sample.path("new").to_str().unwrap());
        // `--execute` goes by today's config.
        fs::create_dir(sample.path("new")).unwrap();
        fs::copy(sample.path("home/outboard.yaml"), sample.path("new/outboard.yaml")).unwrap();
        for flags in [&[][..], &["--execute"]] {
            let args = [&["replay", export.to_str().unwrap()], flags].concat();
            let replayed = sample.run(&world, &args).ok().last("replay");
            assert_eq!((&replayed["status"], &replayed["steps"]), (&json!("same"), &json!(6)));
        }
    });
}

#[test]
fn trust_images_and_undo_hold() {
    each_release("sqlite", |sample| {
        let world = sample.world().env("ABOUT", "Something else.");
        let script = |flags: &[&str], code: &str| {
            world.write("script.py", code);
            sample.run(&world, &[&["script", "script.py"], flags].concat()).ok()
        };
        // A volume and an MCP server take trust, which also knows the server's tools.
        let code = "print(await Read(file_path='/shelf/note'), await mcp__clock__now())";
        script(&[], code).prints(r"on the shelf\n noon").prints("now (description)");
        world.write("image.yaml", "sandbox: { image: 'sample:1' }");
        let code = "print(await Read(file_path='/etc/greeting'))";
        script(&["--config", "image.yaml"], code).prints("from the image");

        assert_eq!(world.read(sample.path("project/a.txt")), "two\n");
        sample.run(&world, &["apply", &sample["edits"], "--undo"]).ok();
        let project = sample.path("project");
        assert_eq!(world.git(&["-C", project.to_str().unwrap(), "status", "--short"]), "");
    });
}

fn restored(sample: &Sample, world: World) -> World {
    fs::remove_file(sample.path("home/server.key")).unwrap();
    sample.run(&world, &["restore", sample.path("backup").to_str().unwrap()]).ok();
    world
}

fn opens_whole(sample: &Sample, world: World) {
    // First, so that all else shows that it took nothing which is needed.
    sample.run(&world, &["gc"]).ok();
    for line in sample.answers("command") {
        let args = line["command"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
        let args = Vec::from_iter(args);
        let now = sample.run(&world, &args).ok().json();
        assert_holds(&now.into(), &line["answer"], &args.join(" "));
    }
    sessions_go_on(sample, &world);

    let model = format!("scripted/{}", sample.path("served.yaml").display());
    let server = Server::start(world, &["--model", &model]);
    // A sandbox's domain has the server's port.
    let domain = server.url().replace("http://127.0.0.1", "localhost");
    for line in sample.answers("path") {
        let (key, path) = (line["key"].as_str().unwrap(), line["path"].as_str().unwrap());
        let then = line["answer"].to_string().replace("localhost:7420", &domain);
        let then = serde_json::from_str(&then).unwrap();
        assert_holds(&server.admin.with_key(key).get(path).ok(), &then, path);
    }
    keys_work(sample, &server);
    turns_go_on(sample, &server);
    the_sandbox_resumes(sample, &server);
    sample.run(&server.world, &["audit", "verify", "--head", &sample["head"]]).ok();
}

fn sessions_go_on(sample: &Sample, world: &World) {
    let run = |args: &[&str]| sample.run(world, args).ok();
    let [edits, fork, packed, script] = ["edits", "fork", "packed", "script"].map(|it| &sample[it]);
    run(&["replay", edits, fork, packed, script]);
    // A checkpoint, a git-ignored file, a volume and memory.
    let went_on = run(&["resume", edits, "Go on."]);
    assert_eq!(went_on.output(7).trim_end(), "two\nkept\non the shelf\nlearnt");
    assert_eq!(run(&["resume", fork]).result()["response"], "Edited.");
    run(&["shell", packed, "--", "sh", "-c", "cat many/* large | sha256sum --check sum"]);

    run(&["approve", script]);
    let approved = run(&["resume", script]);
    assert_eq!(approved.output(2).trim_end(), "noon asked");
    // By a rule of the session's `--config`.
    assert_eq!(approved.step(3)["denial"]["rule"], "Bash(rm:*)");
    assert_ne!(sample.run(world, &["show", &sample["removed"]]).code, 0);
}

fn keys_work(sample: &Sample, server: &Server) {
    assert_eq!(server.admin.with_key(&sample["leaver_key"]).get("/v1/outboard/me").status, 401);
    // A saved key is named for its server, which had another port.
    let login = |url: &str| {
        sample.path(&format!("home/logins/{:.32}.json", Hash::of(url.as_bytes()).to_string()))
    };
    fs::rename(login("http://127.0.0.1:7420"), login(&server.url())).unwrap();
    sample.run(&server.world, &["--server", &server.url(), "user", "show"]).ok().prints("member");
}

fn turns_go_on(sample: &Sample, server: &Server) {
    let member = server.admin.with_key(&sample["member_key"]);
    let events = format!("/v1/sessions/{}/events", &sample["session"]);
    let mut stream = member.events(&format!("{events}/stream"));
    let answer = json!({
        "type": "user.custom_tool_result",
        "custom_tool_use_id": &sample["question"],
        "content": [{ "type": "text", "text": "Rain." }],
    });
    member.post(&events, json!({ "events": [answer] })).ok();
    let turn = Value::from(stream.until("session.status_idle")).to_string();
    // An upload, a checkpoint, a memory store, a skill, and what was sealed.
    for text in [r"uploaded\nserved\nblue\n", r"Wave twice.\nsecret credential"] {
        assert!(turn.contains(text), "no {text:?} in {turn}");
    }

    let second = server.admin.with_key(&sample["second_key"]);
    eventually("the turn that was under way, and the queued message", || {
        let events = second.get(&format!("/v1/sessions/{}/events", &sample["unfinished"])).ok();
        let is_taken = |event: &Value| {
            event["content"][0]["text"] == "Queued." && !event["processed_at"].is_null()
        };
        let is_done = events["data"].as_array()?.iter().any(is_taken);
        (is_done && events.to_string().contains("Served.")).then_some(())
    });
}

fn the_sandbox_resumes(sample: &Sample, server: &Server) {
    let second = server.admin.with_key(&sample["second_key"]);
    let resumed = second.post(&format!("/sandboxes/{}/connect", &sample["sandbox"]), json!({}));
    let copied = second.post("/sandboxes", json!({ "templateID": "saved" }));
    for sandbox in [resumed.json(), copied.json()] {
        let field = |name: &str| sandbox[name].as_str().unwrap_or_else(|| panic!("{sandbox}"));
        let read = second.with_key("").request("GET", "/files?path=note");
        let read = read.header("e2b-sandbox-id", field("sandboxID"));
        let read = read.header("x-access-token", field("envdAccessToken"));
        assert_eq!(read.send().text(), "in the sandbox\n");
    }
}
