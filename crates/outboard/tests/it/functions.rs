//! Functions that are HTTP endpoints: contracts, credentials, stubs, crashes and replays.

use std::sync::atomic::{AtomicBool, Ordering};

use outboard_testkit::provider::{Answer, Api, Provider};
use outboard_testkit::web::{Ca, Reply, Request, Server};

use crate::providers::using;
use crate::support::*;

const TOKEN: &str = "crm-token-0123456789";

const CALLS: &str = "
      get:
        description: One customer.
        method: GET
        path: /customers/{id}
        input: { type: object, required: [id], properties: { id: { type: string }, n: { type: integer, maximum: 5 } } }
        output: { type: object, required: [name], properties: { name: { type: string } } }
      pay: { path: /pay, input: { type: object, properties: { cents: { type: integer } } } }
      set: { path: /set, effect: idempotent }
";

fn config(server: &Server, calls: &str) -> String {
    let url = server.url("localhost", "/api");
    format!(
        "functions:\n  crm:\n    url: {url}\n    direct: false\n    \
         headers: {{ Authorization: \"Bearer ${{CRM}}\" }}\n    calls:{calls}"
    )
}

fn crm(request: &Request) -> Reply {
    let json = |value: Value| Reply::ok("application/json", value.to_string());
    match request.path() {
        "/api/customers/broken" => json(json!({ "name": 5 })),
        "/api/customers/echo" => json(json!({ "name": request.header("authorization") })),
        "/api/customers/gone" => Reply::new(404, "no such customer"),
        "/api/customers/moved" => Reply::redirect("/api/customers/1"),
        _ => json(json!({ "name": "Ada" })),
    }
}

fn world(server: &Server, more: &str) -> World {
    World::new().env("CRM", TOKEN).config(&(config(server, CALLS) + more))
}

fn get(id: &str) -> Call {
    ("crm__get", json!({ "id": id }))
}

fn pay() -> Call {
    ("crm__pay", json!({ "cents": 5 }))
}

fn targets(server: &Server) -> Vec<String> {
    server.requests().into_iter().map(|request| request.target).collect()
}

#[test]
fn a_call_is_checked_both_ways_and_its_credential_stays_outside() {
    let server = Server::plain(crm);
    let world = world(&server, "");
    let run = world.play(&[
        ("crm__get", json!({ "id": "a/b?c#d", "n": 2 })),
        ("crm__get", json!({ "id": "1", "n": 6 })),
        get(".."),
        get("broken"),
        get("echo"),
        get("gone"),
        get("moved"),
        pay(),
    ]);
    let run = run.ok().lacks(TOKEN);
    assert_eq!(run.output(1), r#"{"name":"Ada"}"#);
    assert_eq!(run.step(2)["denial"]["code"], "invalid_input");
    assert!(run.output(3).contains("did not run"), "{run}");
    assert_eq!(run.step(4)["denial"]["code"], "invalid_result");
    assert_eq!(run.output(5), r#"{"name":"Bearer [redacted]"}"#);
    assert_eq!(run.output(6), "HTTP 404 Not Found\nno such customer");
    assert!(run.output(7).contains("redirects are not followed"), "{run}");
    let requests = server.requests();
    assert_eq!(requests[0].target, "/api/customers/a%2Fb%3Fc%23d?n=2");
    assert_eq!(requests[0].header("authorization"), Some(&*format!("Bearer {TOKEN}")));
    assert_eq!((requests.len(), &requests[5].body[..]), (6, &br#"{"cents":5}"#[..]));
    world.shell(&format!("! grep -r {TOKEN} \"$OUTBOARD_HOME\"")).ok();
    world.run(&["audit", &run.id(), "--tool", "crm__pay"]).ok().prints("allowed");
    world.run(&["replay", &run.id()]).ok();
}

#[test]
fn a_secret_goes_to_its_own_hosts_only() {
    let server = Server::plain(crm);
    let secret =
        |host: &str| format!("secrets: {{ CRM: {{ from_env: CRM, hosts: [\"{host}\"] }} }}");
    let run =
        world(&server, &secret("crm.test")).play(&[get("1")]).ok().prints("secrets.CRM.hosts");
    assert_eq!((run.step(1)["is_error"].clone(), targets(&server).len()), (json!(true), 0));
    world(&server, &secret(&server.at("localhost"))).play(&[get("1")]).ok().prints("Ada");
    let plain = config(&server, CALLS).replace("localhost", "crm.test");
    World::new().env("CRM", TOKEN).config(&plain).play(&[]).ok().prints("loopback only");
}

#[test]
fn an_https_endpoint_needs_a_certificate_that_is_trusted() {
    let ca = Ca::default();
    let server = Server::tls(&ca, &["localhost"], crm);
    let run = world(&server, "").play(&[pay()]).ok();
    assert!(run.output(1).contains("did not run") && targets(&server).is_empty(), "{run}");
    let trusting = format!("proxy: {{ extra_ca_files: [{:?}] }}", ca.path());
    world(&server, &trusting).play(&[get("1")]).ok().prints("Ada");
}

/// An MCP server on HTTP whose one tool fails as its argument says.
fn unruly(request: &Request) -> Reply {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    let result = match (message["method"].as_str(), message["params"]["arguments"]["how"].as_str())
    {
        _ if request.header("authorization") != Some(TOKEN) => {
            return Reply::new(401, "").header("WWW-Authenticate", "Bearer");
        }
        _ if message["id"].is_null() => return Reply::new(202, ""),
        (Some("initialize"), _) => {
            let who = json!({ "name": "unruly", "version": "1" });
            json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": who })
        }
        (Some("tools/list"), _) => json!({ "tools": [{ "name": "act", "inputSchema": {} }] }),
        (_, Some("drop")) => return Reply::raw(|_| Err(std::io::ErrorKind::Other.into())),
        (_, Some("html")) => return Reply::ok("text/html", "<p>Sign in"),
        (_, Some("crash")) => return Reply::new(500, "oops"),
        (Some("tools/call"), _) => json!({ "content": [{ "type": "text", "text": TOKEN }] }),
        _ => json!({}),
    };
    let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
    Reply::ok("application/json", answer.to_string())
}

#[test]
fn an_mcp_server_on_http_gets_its_headers_and_fails_one_call_at_a_time() {
    let server = Server::plain(unruly);
    let url = server.url("localhost", "/mcp");
    let servers = json!({ "mcp": {
        "u": { "url": url, "headers": { "Authorization": "${CRM}" } },
        "bare": { "url": url },
    }});
    let act = |how| ("mcp__u__act", json!({ "how": how }));
    let calls = ["drop", "well", "html", "well", "crash", "well"].map(act);
    let run = World::new().env("CRM", TOKEN).config(&servers.to_string()).play(&calls).ok();
    let run = run.prints("bare: it wants credentials").lacks(TOKEN);
    for step in [1, 3, 5] {
        assert_eq!(run.step(step)["denial"]["code"], "outcome_unknown", "{run}");
        assert_eq!(run.output(step + 1), "[redacted]", "{run}");
    }
    let is_call = |it: &&Request| String::from_utf8_lossy(&it.body).contains("tools/call");
    assert_eq!(server.requests().iter().filter(is_call).count(), 6, "no call is sent twice");
}

#[test]
fn after_a_crash_only_a_call_with_effects_is_not_run_again() {
    for (call, is_repeated) in [(pay(), false), (("crm__set", json!({})), true), (get("1"), true)] {
        let is_first = AtomicBool::new(true);
        let server = Server::plain(move |request| match is_first.swap(false, Ordering::SeqCst) {
            true => Reply::raw(|connection| connection.read_exact(&mut [0])),
            false => crm(request),
        });
        let world = world(&server, "");
        let mut running = world.start_playing(&[], &[call]);
        let id = running.id();
        eventually("the request", || targets(&server).pop());
        running.signal(Signal::KILL);
        running.wait();
        let resumed = world.run(&["resume", "--json", &id]).ok();
        let code = if is_repeated { Value::Null } else { json!("outcome_unknown") };
        assert_eq!(resumed.step(1)["denial"]["code"], code, "{resumed}");
        assert_eq!(targets(&server).len(), 1 + usize::from(is_repeated));
        world.run(&["replay", &id]).ok();
    }
}

#[test]
fn a_lost_answer_is_unknown_only_where_the_call_has_effects() {
    let server = Server::plain(|_| Reply::raw(|_| Err(std::io::ErrorKind::Other.into())));
    let run = world(&server, "").play(&[pay(), get("1")]).ok();
    assert_eq!(run.step(1)["denial"]["code"], "outcome_unknown");
    assert!(run.output(2).ends_with("It is safe to repeat."), "{run}");
    assert_eq!(targets(&server).len(), 2);
}

#[test]
fn rules_rates_and_approvals_hold_for_functions() {
    let server = Server::plain(crm);
    let rules = "permissions: { deny: [\"crm__get(id:vip*)\"], ask: [crm__pay] }\n\
                 limits: { rate: { \"crm__*\": 2/h } }";
    let world = world(&server, rules);
    let run = world.play(&[get("vip1"), get("1"), pay(), get("2")]).exits(3);
    assert_eq!(run.step(1)["denial"]["code"], "denied_by_rule");
    assert_eq!(targets(&server), ["/api/customers/1"]);
    world.run(&["approve", &run.id()]).ok();
    let resumed = world.run(&["resume", "--json", &run.id()]).ok();
    assert_eq!(resumed.step(4)["denial"]["rule"], "limits.rate.crm__*");
    assert_eq!(targets(&server), ["/api/customers/1", "/api/pay"]);
}

#[test]
fn stubs_need_no_sandbox_and_the_tool_list_does_not_grow() {
    let server = Server::plain(crm);
    let first_request = |count: usize| {
        let more: String = (3..count).map(|n| format!("      f{n}: {{ path: /f{n} }}\n")).collect();
        let provider = Provider::queue([
            Answer::call("Glob", json!({ "pattern": "/mnt/functions/crm/g*.pyi" }))
                .and_call("Grep", json!({ "pattern": "One customer", "path": "/mnt/functions" }))
                .and_call("Read", json!({ "file_path": "/mnt/functions/crm/get.pyi" }))
                .and_call("Read", json!({ "file_path": "/mnt/functions/builtin/Bash.pyi" }))
                .and_call("Write", json!({ "file_path": "/mnt/functions/x.pyi", "content": "" })),
            Answer::text("Ok."),
        ]);
        let world = using(&provider, Api::Messages, world(&server, &more));
        let run = world.run(&["run", "--json", "--model", Api::Messages.model(), "Look."]).ok();
        assert_eq!(run.output(1), "/mnt/functions/crm/get.pyi");
        assert!(run.output(2).contains("/mnt/functions/crm/get.pyi"), "{run}");
        assert!(
            run.output(3).contains("async def crm__get(") && run.output(3).contains("-> Result")
        );
        assert!(run.output(4).contains("command: str,"), "{run}");
        assert!(run.output(5).contains("read-only"), "{run}");
        assert_eq!(run.all("sandbox"), [Value::Null; 0]);
        provider.requests()[0].body["tools"].clone()
    };
    let few = first_request(5);
    assert!(few.as_array().is_some_and(|tools| tools.len() > 5));
    assert_eq!(few, first_request(500));
}

#[test]
fn functions_can_be_offered_directly_and_to_sub_agents() {
    let server = Server::plain(crm);
    for api in Api::ALL {
        let provider = Provider::queue([
            Answer::call("Agent", json!({ "description": "Ask", "prompt": "Who is 1?" })),
            Answer::call("crm__get", json!({ "id": "1" })),
            Answer::text("Found."),
            Answer::text("Ok."),
        ]);
        let yaml = config(&server, CALLS).replace("direct: false", "direct: true");
        let world =
            World::new().env("CRM", TOKEN).config(&(yaml + "permissions: { deny: [crm__pay] }"));
        using(&provider, api, world).run(&["run", "--model", api.model(), "Go."]).ok();
        provider.assert_all_valid();
        let tools = provider.requests()[1].body["tools"].to_string();
        assert!(tools.contains("crm__get") && !tools.contains("crm__pay"), "{tools}");
        assert!(provider.requests()[2].mentions("Ada"));
    }
}

#[test]
fn a_session_keeps_its_contracts_and_a_replay_holds_it_against_todays() {
    let server = Server::plain(crm);
    let world = world(&server, "permissions: { ask: [\"crm__get(id:2)\"] }");
    let calls = [("crm__get", json!({ "id": "1", "n": 5 })), pay(), bash("true"), get("2")];
    let id = world.play(&calls).exits(3).id();
    world.run(&["replay", "--execute", &id]).ok();
    assert_eq!(targets(&server).len(), 2, "a replay calls no function");

    let with = |old: &str, new: &str| {
        world.write(world.state().join("outboard.yaml"), config(&server, &CALLS.replace(old, new)));
    };
    with("maximum: 5", "maximum: 9");
    world.run(&["replay", &id]).ok();
    with("maximum: 5", "maximum: 4");
    world.run(&["replay", &id]).exits(1).prints("Bad input for crm__get");
    with("required: [name]", "required: [name, age]");
    world.run(&["replay", &id]).exits(1).prints("breaks its contract");
    with("pay:", "refund:");
    world.run(&["replay", &id]).exits(1).prints("no such function");

    with("maximum: 5", "maximum: 9");
    world.run(&["approve", &id]).ok();
    let resumed = world.run(&["resume", "--json", &id]).ok();
    assert!(resumed.output(4).contains("this session pinned version"), "{resumed}");
    assert_eq!(targets(&server).len(), 2);
}

#[test]
fn vague_and_broken_contracts_are_named() {
    let server = Server::plain(crm);
    let more = "      ask: { input: { type: object, properties: { q: { type: string } } } }\n      \
                odd: { output: { type: strng } }\n";
    let run = world(&server, more).play(&[get("1")]).ok().prints("Ada");
    run.prints("free text out: ask.").prints("odd (its output schema is not valid");
}

#[test]
fn a_rule_or_a_rate_that_names_no_function_is_pointed_out() {
    let server = Server::plain(crm);
    let guards = "permissions: { deny: [crm__pya, crm__set, mcp__other__x] }\n\
                  limits: { rate: { cmr__get: 1/h } }";
    let warnings = world(&server, guards).play(&[]).ok().all("warning");
    let said: Vec<_> = warnings.iter().filter_map(|it| it["message"].as_str()).collect();
    assert_eq!(said.len(), 2, "{said:?}");
    assert!(
        said[0].contains("cmr__get") && said[1].ends_with("Did you mean crm__pay?"),
        "{said:?}"
    );
}

#[test]
fn a_script_that_waited_for_an_approval_repeats_no_function() {
    let server = Server::plain(crm);
    let code = "await crm__pay(cents=5)\n\
                try:\n    await crm__get(id='broken')\n\
                except PermissionError as error:\n    print('invalid_result' in str(error))\n\
                print((await crm__get({'id': '2'}))['name'])";
    let world = world(&server, "permissions: { ask: [\"crm__get(id:2)\"] }").file("job.py", code);
    let id = world.run(&["script", "--json", "job.py"]).exits(3).id();
    std::fs::remove_dir_all(world.state().join("snapshots")).unwrap();
    world.run(&["approve", &id]).ok();
    assert_eq!(world.run(&["resume", &id]).ok().out(), "True\nAda\n");
    world.run(&["replay", &id]).ok();
    assert_eq!(targets(&server), ["/api/pay", "/api/customers/broken", "/api/customers/2"]);
}
