//! Rules and the proxy.

use std::time::Duration;

use outboard_policy::rules::{Permissions, Places, Rules, Subject, Verdict};
use outboard_testkit::web::{Server, echo};

use crate::measure::*;
use crate::support::{World, bash, descendants, json};

pub fn rules() {
    let mut permissions = Permissions::default();
    for index in 0..250 {
        let rule = |text: String| text.parse().expect("a valid rule");
        permissions.deny.extend([
            rule(format!("Bash(tool{index} run:*)")),
            rule(format!("Edit(secret{index}/**)")),
        ]);
        permissions.ask.push(rule(format!("Bash(git verb{index} *)")));
        permissions.allow.push(rule(format!("Bash(npm run task{index})")));
    }
    let rules = Rules::new(&permissions, Places::default());
    let command = "git rev-parse HEAD 2>/dev/null | wc -l > count.txt";
    let input = json!({ "command": command });
    let judge = || rules.judge(&Subject { tool: "Bash", input: &input, cwd: "/workspace" });
    assert_eq!(judge(), Verdict::Allow { profile: None });

    let world = World::new().committed();
    let step = median(Timeline::run(&world, &world.script(&vec![bash(command); 300])).steps());
    row(
        "a decision under 1,000 rules",
        median((0..2_000).map(|_| time(judge))),
        "that Bash step",
        step,
        Some(0.01),
    );
}

/// The same curl command inside and outside, each timed by its own shell.
fn inside_and_outside(
    rounds: usize,
    arguments: impl Fn(&Server) -> String,
) -> (Duration, Duration, World, Server) {
    let server = Server::plain(echo);
    let world = World::new().config(&format!(
        "sandbox: {{ network: {{ allowed_hosts: [\"{}\"] }} }}",
        server.at("localhost")
    ));
    let timed = format!(
        "a=$EPOCHREALTIME; curl -fsS {} > /dev/null && echo $a $EPOCHREALTIME",
        arguments(&server)
    );
    let elapsed = |text: String| {
        let times: Vec<f64> =
            text.split_whitespace().map(|time| time.parse().expect("a time")).collect();
        Duration::from_secs_f64(times[1] - times[0])
    };
    let inside = || elapsed(world.run(&["exec", "--", "bash", "-c", &timed]).ok().out());
    let (ours, theirs) = alternate(rounds, inside, || elapsed(world.shell(&timed).ok().out()));
    (ours, theirs, world, server)
}

pub fn download() {
    let url = |server: &Server| server.url("localhost", "/bytes/1000000000");
    let (ours, theirs, world, server) = inside_and_outside(5, url);
    row("a 1 GB download through the proxy", ours, "direct", theirs, Some(2.0));

    let peak = |bytes: u64| {
        let url = server.url("localhost", &format!("/bytes/{bytes}"));
        let command = format!("curl -fsS {url} > /dev/null && echo done && read");
        let mut running = world.spawn(&["exec", "--", "bash", "-c", &command]);
        running.expect("done");
        let relays = [running.pid()].into_iter().chain(descendants(running.pid()));
        relays.map(|pid| proc_bytes(&format!("/proc/{pid}/status"), "VmHWM:")).sum::<u64>()
    };
    // Memory is constant if a download a hundred times as large takes next to nothing more.
    let small = peak(10_000_000);
    size_row("peak memory of Outboard and its guest, for 10 MB", small, None);
    size_row(
        "the same, for 1 GB",
        peak(1_000_000_000),
        Some((small + small / 4).next_multiple_of(1_000_000)),
    );
}

pub fn requests() {
    let each = [("on one connection", ""), ("each on a new connection", "-H 'Connection: close'")];
    for (how, flags) in each {
        let arguments =
            |server: &Server| format!("{flags} '{}'", server.url("localhost", "/[1-200]"));
        let (ours, direct, world, _) = inside_and_outside(15, arguments);
        let flusher = Flusher::new(&world);
        let flush = median((0..50).map(|_| time(|| flusher.flush())));
        row(
            &format!("200 small requests, {how}"),
            ours,
            "direct and one flush",
            direct + flush,
            Some(1.5),
        );
    }
}
