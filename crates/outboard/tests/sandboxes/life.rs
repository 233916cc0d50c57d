//! Making, pausing, resuming and ending a sandbox.

use crate::handle::*;
use crate::support::*;

#[test]
fn a_sandbox_needs_no_model_and_its_home_is_its_workspace() {
    as_each_user(|world| {
        let server = Server::start(world, &["--pool", "0"]);
        let sandbox =
            server.admin.sandbox(json!({ "templateID": "base", "envVars": { "A": "b c" } }));
        let who =
            "echo $(id -un) $(pwd -P) $HOME $A; echo hi > a.txt; stat -c %U:%G /workspace/a.txt";
        assert_eq!(sandbox.run(who), "user /home/user /home/user b c\nuser:user");
        let git =
            "git config --global alias.s status; git config user.name; grep -c status .gitconfig";
        assert_eq!(sandbox.run(git), "Outboard agent\n1");
        assert_eq!(sandbox.run("ls /mnt"), "session");
    });
}

#[test]
fn a_kill_ends_every_process_and_leaves_the_log() {
    let server = serve("", &[]);
    let sandbox = server.admin.sandbox(json!({}));
    sandbox.run("echo kept > a.txt");
    let mut sleeper = sandbox.start("echo up; sleep 600");
    sleeper.output().unwrap();
    sandbox.kill().done();
    assert_eq!(sandboxes_of(&server), [0; 0]);
    assert!(!sandbox.is_running());
    for answer in [sandbox.kill(), sandbox.info(), sandbox.post("connect", json!({}))] {
        assert_eq!(answer.json()["code"], 404, "{answer}");
    }
    let file =
        format!("/v1/outboard/sessions/{}/files/content?path=/workspace/a.txt", sandbox.session());
    assert_eq!(server.admin.get(&file).text(), "kept\n");
    server.admin.delete(&format!("/v1/sessions/{}", sandbox.session())).ok();
}

#[test]
fn a_pause_halts_processes_and_a_connect_continues_them() {
    let server = serve("", &[]);
    let sandbox = server.admin.sandbox(json!({}));
    sandbox.run(COUNTER);
    sandbox.post("pause", json!({})).done();
    let is_counter = |pid: &u32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|it| it.contains("/var/tmp/count"))
    };
    let counter = descendants(server.pid()).into_iter().find(is_counter).unwrap();
    // Between `vfork` and `exec` of a child that was stopped, a shell waits in the kernel.
    eventually("a halted counter", || process_state(counter).filter(|it| "TD".contains(*it)));
    assert!(!sandbox.is_running() && sandbox.read("a").status == 502);
    let info = sandbox.info().ok();
    assert_eq!([&info["state"], &info["pauseMode"]], ["paused", "full"]);
    sandbox.post("pause", json!({})).refused(409, "paused already");
    sandbox.post("timeout", json!({ "timeout": 9 })).refused(404, "running sandbox");

    assert_eq!(sandbox.post("connect", json!({})).made(), sandbox.access);
    assert_counts(&sandbox);
    sandbox.post("connect", json!({})).ok();
}

#[test]
fn a_pause_without_memory_keeps_files_alone() {
    let server = serve("", &[]);
    let sandbox = server.admin.sandbox(json!({}));
    let boot = "cat /proc/sys/kernel/random/boot_id";
    for (pause, connect) in [(false, true), (true, false)] {
        let before = sandbox.run(boot);
        sandbox.run("echo built > .gitignore; echo $$ > built; touch /var/tmp/gone");
        sandbox.post("pause", json!({ "memory": pause })).done();
        assert_eq!(sandboxes_of(&server).len(), usize::from(pause));
        sandbox.post("connect", json!({ "memory": connect })).made();
        assert_eq!(sandbox.run("ls -A . /var/tmp | xargs"), ".: .gitignore built /var/tmp:");
        assert_ne!(sandbox.run(boot), before);
    }
}

#[test]
fn a_timeout_kills_or_pauses_and_traffic_can_resume() {
    let server = serve("", &[]);
    let lifecycles = [
        json!({}),
        json!({ "autoPause": true }),
        json!({ "autoPause": true, "autoResume": { "enabled": true } }),
    ];
    let [mortal, sleeper, waker] = lifecycles.map(|asked| {
        let sandbox = server.admin.sandbox(asked);
        sandbox.run(COUNTER);
        sandbox.post("timeout", json!({ "timeout": 0 })).done();
        eventually("its end", || (!sandbox.is_running()).then_some(()));
        sandbox
    });
    eventually("two sandboxes", || (sandboxes_of(&server).len() == 2).then_some(()));
    mortal.info().refused(404, "there is no sandbox");
    assert_eq!(sleeper.read("/var/tmp/count").status, 502);
    assert_counts(&server.admin.connect(&sleeper.id));
    assert_counts(&waker);
    assert_eq!(waker.info().ok()["state"], "running");
}

#[test]
fn connecting_only_lengthens_a_life_and_an_idle_sandbox_stays() {
    let server = serve("sandbox: { idle: 1s }", &["--linger", "0"]);
    let sandbox = server.admin.sandbox(json!({ "timeout": 600 }));
    sandbox.run("touch /var/tmp/here");
    let end = || sandbox.info().ok()["endAt"].as_str().unwrap().to_owned();
    let first = end();
    sandbox.post("connect", json!({ "timeout": 5 })).ok();
    assert_eq!(end(), first);
    sandbox.post("connect", json!({ "timeout": 6000 })).ok();
    assert!(end() > first);
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(sandbox.run("ls /var/tmp"), "here");
}

#[test]
fn a_sandbox_that_dies_comes_back_from_its_files() {
    let server = serve("", &[]);
    let sandbox = server.admin.sandbox(json!({}));
    sandbox.run("echo kept > a.txt");
    let guest = children(sandboxes_of(&server)[0])[0];
    let guest = rustix::process::Pid::from_raw(guest as i32).unwrap();
    rustix::process::kill_process(guest, Signal::KILL).unwrap();
    eventually("its death", || sandboxes_of(&server).is_empty().then_some(()));
    assert_eq!(sandbox.run("cat a.txt"), "kept");
}

#[test]
fn a_command_whose_files_were_not_kept_is_not_said_to_have_succeeded() {
    let server = Server::new();
    let sandbox = server.admin.sandbox(json!({}));
    sandbox.run("touch before");
    // Together they are more than a tree may hold, and they take no room.
    let too_large = "truncate -s 15G $(seq 70)";
    let (_, end) = sandbox.start(too_large).finish();
    assert!(end["code"] == "unavailable" && end.to_string().contains("was not kept"), "{end}");
    assert_eq!(sandbox.run("ls"), "before");

    let (_, end) = sandbox.start(&format!("{too_large}; exit 3")).finish();
    assert!(end["exitCode"] == 3 && end["remarks"].to_string().contains("is lost"), "{end}");
}

#[test]
fn past_the_limit_a_halted_sandbox_gives_way_and_then_nobody_does() {
    let server = serve("", &["--sandboxes", "3", "--sandboxes-per-user", "2"]);
    let (ada, bob) = (server.user("ada", "member"), server.user("bob", "member"));
    let [first, _second] = [(); 2].map(|()| ada.sandbox(json!({})));
    ada.post("/v2/sandboxes", json!({})).refused(429, "ada has 2 running sandboxes");
    bob.sandbox(json!({}));
    bob.post("/v2/sandboxes", json!({})).refused(429, "the server runs 3");

    first.run("echo kept > a.txt");
    first.post("pause", json!({})).done();
    let last = bob.sandbox(json!({}));
    assert_eq!(first.info().ok()["pauseMode"], "filesystem");
    first.post("connect", json!({})).refused(429, "the server runs 3");
    last.kill().done();
    assert_eq!(ada.connect(&first.id).run("cat a.txt"), "kept");
}

#[test]
fn what_is_not_served_is_refused_by_name() {
    let server = serve("sandbox: { memory: 256m }", &[]);
    let bodies = [
        (json!({ "volumeMounts": [{ "name": "v", "path": "/v" }] }), 400, "volumes"),
        (json!({ "iam": {} }), 400, "`iam`"),
        (json!({ "network": { "rules": {} } }), 400, "`rules`"),
        (json!({ "network": { "denyOut": ["192.0.2.1"] } }), 400, "`denyOut`"),
        (json!({ "network": { "denyOut": ["0.0.0.0/0"], "allowOut": ["a.test"] } }), 403, "a.test"),
        (json!({ "templateID": "desktop" }), 404, "no template desktop"),
        (json!({ "timeout": 86_401 }), 400, "at most 86400"),
        (json!({ "timeout": -1 }), 400, "timeout"),
        (json!({ "envVars": { "A=": "" } }), 400, "envVars"),
        (json!({ "envVars": { "A": "a".repeat(70_000) } }), 413, "envVars"),
        (json!({ "memoryMB": 512 }), 403, "memoryMB"),
        (json!({ "pausedRetentionSeconds": 5 }), 400, "an hour"),
    ];
    for (body, status, words) in bodies {
        let answer = server.admin.post("/v2/sandboxes", body);
        assert_eq!(answer.refused(status, words)["message"], answer.json()["message"]);
    }
    let routes = [
        ("POST", "/v3/templates", "template builds"),
        ("GET", "/templates/a", "template builds"),
        ("DELETE", "/templates/tags", "tags"),
        ("POST", "/volumes", "volumes"),
        ("GET", "/secrets", "outboard secret"),
        ("PUT", "/sandboxes/a/network", "network"),
    ];
    for (method, path, words) in routes {
        server.admin.request(method, path).send().refused(400, words);
    }
    assert_eq!(server.admin.get("/v1/sessions").ok()["data"], json!([]));
    assert_eq!(server.admin.sandbox(json!({ "memoryMB": 128 })).info().ok()["memoryMB"], 128);
}

#[test]
fn a_create_that_is_sent_twice_makes_one_sandbox() {
    let server = serve("", &[]);
    let send = || {
        let request = server.admin.request("POST", "/v2/sandboxes").header("idempotency-key", "k");
        request.json(&json!({})).send().made()
    };
    assert_eq!(send(), send());
    assert_eq!(sandboxes_of(&server).len(), 1);
}

#[test]
fn no_sandbox_starts_without_what_setup_makes() {
    let setup = "mkdir .venv; echo \\* > .venv/.gitignore; echo made > .venv/made";
    let server = serve(&format!("sandbox:\n  setup: ['{setup}']\n"), &[]);
    let sandbox = server.admin.sandbox(json!({ "outboard": {} }));
    assert_eq!(sandbox.run("cat .venv/made"), "made");
    sandbox.post("pause", json!({ "memory": false })).done();
    assert_eq!(server.admin.connect(&sandbox.id).run("cat .venv/made"), "made");
    let fork = sandbox.post("fork", json!({})).made()[0]["sandbox"].take();
    assert_eq!(server.admin.reaching(fork).run("cat .venv/made"), "made");
}
