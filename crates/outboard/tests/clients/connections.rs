//! What gets out, what does not, and what the model is told.

use outboard_testkit::provider::{Answer, Api, Provider};
use outboard_testkit::web::{GitHost, Reply, Server, echo};

use crate::island::{allowing, assert_has, on_island};
use crate::support::{Signal, World, as_each_user, bash, eventually, json};

#[test]
fn curl_fetches_with_verification_on() {
    on_island(|island| {
        as_each_user(|world| {
            let server = island.https(echo);
            let hosts = allowing(&[&server.at("one.test"), &server.at("localhost")]);
            let world = island.configure(world, &hosts);
            for host in ["one.test", "localhost"] {
                let url = server.url(host, "/hello");
                world.run(&["exec", "--", "curl", "-fsS", &url]).ok().prints("GET /hello");
            }
            let large = format!("curl -fsS {} | cksum", server.url("one.test", "/bytes/20000000"));
            let direct = world.shell(&format!("CURL_CA_BUNDLE={:?} {large}", world.path("ca.pem")));
            let direct = direct.prints(" 20000000").out();
            world.run(&["exec", "--", "bash", "-c", &large]).ok().prints(&direct);
        });
    });
}

#[test]
fn with_no_host_listed_no_connection_arrives() {
    on_island(|_| {
        as_each_user(|world| {
            let server = Server::plain(echo);
            let attempts = [
                format!("curl -fsS {}", server.url("one.test", "/")),
                format!("curl -fsS {}", server.url("localhost", "/")),
                format!("curl -fsS --noproxy '' {}", server.url("127.0.0.1", "/")),
                format!("curl -fsS --noproxy '*' {}", server.url("one.test", "/")),
            ];
            let world = world.config(&allowing(&[]));
            let run = world.play(&attempts.each_ref().map(|command| bash(command))).ok();
            assert!((1..=4).all(|step| run.step(step)["exit_code"] != 0), "{run}");
            assert_has(&run.output(1), &["network_denied", "there is no network"]);
            assert_eq!(server.connections(), 0);

            let allow = ["--allow-host", &server.at("one.test")];
            assert_has(&world.play_with(&allow, &[bash(&attempts[0])]).output(1), &["GET /"]);
        });
    });
}

#[test]
fn a_refusal_is_in_the_result_of_its_own_call_with_the_rule_and_what_is_allowed() {
    on_island(|island| {
        let world = island.configure(World::new(), &allowing(&["good.test", "two.test"]));
        // The gate itself refuses the first kind, and the proxy the second, after a lookup.
        let kinds = [("bad.test", "not in allowed_hosts"), ("two.test", "private address")];
        let calls =
            (0..40).map(|n| bash(&format!("curl -s https://{}:{}", kinds[n % 2].0, 100 + n)));
        let run = world.play(&calls.collect::<Vec<_>>()).ok();
        for n in 0..40 {
            let (output, (host, reason)) = (run.output(n as u64 + 1), kinds[n % 2]);
            let target = format!("{host}:{}", 100 + n);
            assert_has(&output, &[&target, reason, "rule: allowed_hosts", "allowed: good.test"]);
            assert_eq!(output.matches("network_denied").count(), 1, "{output}");
        }
    });
}

#[test]
fn a_refusal_while_the_model_thinks_is_told_with_its_next_result() {
    on_island(|_| {
        let world = World::new().file("../signs/.keep", "");
        let signs = world.path("signs");
        let world =
            world.config(&format!("sandbox: {{ volumes: ['{}:/signs:rw'] }}", signs.display()));
        let later =
            "(until [ -e /signs/go ]; do sleep 0.01; done; curl bad.test; touch /signs/done) &";
        let provider = Provider::answering(move |request| match request.turns() {
            0 => Answer::call("Bash", json!({ "command": later })),
            1 => {
                std::fs::write(signs.join("go"), "").unwrap();
                eventually("the attempt", || signs.join("done").exists().then_some(()));
                Answer::call("Glob", json!({ "pattern": "*" }))
            }
            _ => Answer::text("Done."),
        });
        let variables = provider.env(Api::Messages);
        let world = variables.iter().fold(world, |world, (name, value)| world.env(name, value));
        let run = world.run(&["run", "--json", "--model", Api::Messages.model(), "Go."]).ok();
        assert_has(&run.output(2), &["in the background", "bad.test:80"]);
    });
}

#[test]
fn a_refused_name_is_never_looked_up() {
    on_island(|island| {
        let world = island.configure(World::new(), &allowing(&["listed.test"]));
        world
            .play(&[
                bash("curl -s https://smuggled.test; curl -s http://smuggled.test"),
                bash("getent hosts smuggled.test; curl -s --noproxy '*' http://smuggled.test"),
                ("WebFetch", json!({ "url": "https://smuggled.test/" })),
                bash("curl -s https://listed.test"),
            ])
            .ok();
        assert!(island.looked_up("listed") && !island.looked_up("smuggled"));
    });
}

#[test]
fn a_session_killed_after_a_connection_does_not_repeat_the_call() {
    on_island(|island| {
        let server = island.https(|_| Reply::raw(|client| client.read(&mut [0]).map(drop)));
        let world = island.configure(World::new(), &allowing(&[&server.at("one.test")]));
        let pay = format!("curl -sS -d amount=5 {}", server.url("one.test", "/pay"));
        let mut running = world.start_playing(&[], &[bash(&pay)]);
        let id = running.id();
        eventually("the request", || server.requests().pop());
        running.signal(Signal::KILL);
        running.finish().exits(-9);

        let resumed = world.run(&["resume", "--json", &id]).ok();
        assert_has(&resumed.output(1), &["outcome_unknown", &server.at("one.test")]);
        assert_eq!(server.requests().len(), 1);
    });
}

#[test]
fn a_hosts_rate_holds_across_calls_and_says_when_to_retry() {
    on_island(|island| {
        let server = Server::plain(echo);
        let (limited, free) = (server.at("one.test"), server.at("two.test"));
        let rate = format!("limits: {{ rate: {{ {limited:?}: 2/hour }} }}");
        let world = island.configure(World::new(), &(allowing(&[&limited, &free]) + &rate));
        let get = |host| bash(&format!("curl -so /dev/null -w '%{{http_code}} ' http://{host}/"));
        let run = world.play(&[get(&limited), get(&limited), get(&limited), get(&free)]).ok();
        assert_eq!([1, 2, 4].map(|step| run.output(step).trim().to_owned()), ["200"; 3]);
        assert_has(&run.output(3), &["429", "rate_limited", "limits.rate", "retry_after"]);
        assert_eq!(server.requests().len(), 3);
    });
}

#[test]
fn web_fetch_goes_by_the_same_list() {
    on_island(|island| {
        let server = island.https(|_| Reply::ok("text/html", "<h1>Title</h1><p>Words</p>"));
        let world = island.configure(World::new(), &allowing(&[&server.at("one.test")]));
        let fetch = |host| ("WebFetch", json!({ "url": server.url(host, "/") }));
        let run = world.play(&[fetch("one.test"), fetch("two.test")]).ok();
        assert_has(&run.output(1), &["# Title", "Words"]);
        assert_has(&run.output(2), &["network_denied", "two.test", &server.at("one.test")]);
        assert_eq!(server.connections(), 1);
    });
}

#[test]
fn a_clone_that_wants_a_password_fails_without_waiting_for_one() {
    on_island(|island| {
        let host = GitHost::default();
        let server = island.https(host.handler("nobody has this"));
        let world = island.configure(World::new(), &allowing(&[&server.at("one.test")]));
        let clone = format!("git clone {}", server.url("one.test", "/org/repo.git"));
        let run = world.play(&[bash(&clone)]).ok();
        assert_has(&run.output(1), &["Exit code 128", "terminal prompts disabled"]);
    });
}

#[test]
fn a_listed_localhost_port_is_the_hosts_and_any_other_the_sandboxs_own() {
    on_island(|island| {
        as_each_user(|world| {
            let (listed, unlisted) = (Server::plain(echo), Server::plain(echo));
            let world = island.configure(world, &allowing(&[&listed.at("localhost")]));
            let own = format!(
                "echo mine > page; python3 -m http.server -b 127.0.0.1 {} 2> /dev/null &
                 until curl -fs {}; do kill -0 $! || exit; sleep 0.02; done",
                unlisted.port(),
                unlisted.url("localhost", "/page"),
            );
            let hosts = format!("curl -fsS {}", listed.url("localhost", "/theirs"));
            let run = world.play(&[bash(&own), bash(&hosts)]).ok();
            assert_has(&run.output(1), &["mine"]);
            assert_has(&run.output(2), &["GET /theirs"]);
            assert_eq!(unlisted.connections(), 0);
        });
    });
}
