//! Who gets through each route. The routes come from the server's own table, so none is missed.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;
use crate::table::{Route, Things, routes};

/// Gives each parameter of each query an id of `theirs`, and returns the requests whose answers show
/// a canary. Paths name what is in `own`.
fn leaks(client: &Client, routes: &[Route], own: &Things, theirs: &Things) -> Vec<String> {
    let (session, store) =
        (theirs.id("session_id"), format!("store:{}", theirs.id("memory_store_id")));
    let ids =
        [session, &session["sesn_".len()..], &store, theirs.id("agent_id"), theirs.id("file_id")];
    let mut targets = Vec::new();
    for route in
        routes.iter().filter(|route| route.method == "GET" && !route.path.ends_with("stream"))
    {
        let in_query =
            route.about["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "query");
        let names = in_query.map(|parameter| parameter["name"].as_str().unwrap());
        for name in names
            .filter(|name| !["limit", "page"].contains(name) && !name.starts_with("created_at"))
        {
            targets
                .extend(ids.map(|id| format!("{}?{name}={id}", route.target(|name| own.id(name)))));
        }
    }
    targets.retain(|target| client.get(target).text().contains("canary"));
    targets
}

#[test]
fn no_route_reaches_another_organisation() {
    let server = Server::new();
    let (owner, stranger) = (server.organization("acme"), server.organization("rival"));
    let own = Things::of(&stranger, "own");
    // Each organisation counts its own versions of memory, so the owner's must be ahead.
    Things::of(&owner, "canary");
    let mut theirs = Things::of(&owner, "canary");
    for route in routes(&server).iter().filter(|route| !route.parameters().is_empty()) {
        let is_operators = route.needs() == "operator";
        for stranger in
            [&stranger, &server.admin].into_iter().take(if is_operators { 1 } else { 2 })
        {
            let answer = route.call(stranger, |name| theirs.id(name));
            assert!(answer.status == 404, "{route}: {answer}");
        }
        for foreign in route.parameters() {
            let answer =
                route.call(&stranger, |name| if name == foreign { &theirs } else { &own }.id(name));
            assert!(answer.status == 404, "{route}, with only {foreign} foreign: {answer}");
        }
        let answer =
            route.call(if is_operators { &server.admin } else { &owner }, |name| theirs.id(name));
        assert!(
            [200, 201, 204, 400, 409].contains(&answer.status),
            "{route}, for its owner: {answer}"
        );
        let may_be_gone = route.method == "DELETE" || route.path.ends_with("archive");
        if may_be_gone {
            theirs = Things::of(&owner, "canary");
        }
    }
}

#[test]
fn no_list_shows_another_organisation_and_no_body_can_name_its_things() {
    let server = Server::new();
    let (owner, stranger) = (server.organization("acme"), server.organization("rival"));
    let (own, theirs) = (Things::of(&stranger, "own"), Things::of(&owner, "canary"));
    owner.turn(theirs.id("session_id"), "canary");
    let mut telling = 0;
    for route in routes(&server).iter().filter(|route| route.method == "GET") {
        if route.parameters().is_empty() {
            telling += usize::from(route.call(&owner, |_| "").text().contains("canary"));
            assert!(!route.call(&server.admin, |_| "").text().contains("canary"), "{route}");
        }
        assert!(!route.call(&stranger, |name| own.id(name)).text().contains("canary"), "{route}");
    }
    assert!(telling >= 10, "{telling}");
    let routes = routes(&server);
    assert_eq!(leaks(&stranger, &routes, &own, &theirs), [""; 0]);
    let audit = format!("/v1/outboard/audit?session={}", theirs.id("session_id"));
    assert!(leaks(&owner, &routes, &theirs, &theirs).contains(&audit));

    let session = |id: &dyn Fn(&str) -> String| {
        let resources = json!([
            { "type": "file", "file_id": id("file_id") },
            { "type": "memory_store", "memory_store_id": id("memory_store_id") },
        ]);
        let (agent, environment, vaults) = (id("agent_id"), id("environment_id"), [id("vault_id")]);
        let asked = json!({ "agent": agent, "environment_id": environment, "vault_ids": vaults, "resources": resources });
        stranger.post("/v1/sessions", asked)
    };
    session(&|name| own.id(name).to_owned()).ok();
    for foreign in ["agent_id", "environment_id", "vault_id", "file_id", "memory_store_id"] {
        let answer =
            session(&|name| if name == foreign { &theirs } else { &own }.id(name).to_owned());
        answer.refused(404, theirs.id(foreign));
    }
    let agent = |things: &Things| {
        let skills = json!([{ "type": "custom", "skill_id": things.id("skill_id") }]);
        stranger.post(
            "/v1/agents",
            json!({ "name": "a", "model": "claude-sonnet-5-6", "skills": skills }),
        )
    };
    agent(&own).ok();
    agent(&theirs).refused(404, "skill");
    stranger
        .post("/v1/outboard/keys", json!({ "user": theirs.id("user_id") }))
        .refused(404, "user");
}

#[test]
fn a_colleague_reaches_no_private_session_or_vault() {
    let server = Server::new();
    let (bob, things) = (server.user("bob", "member"), Things::of(&server.admin, "thing"));
    let (routes, session) = (routes(&server), things.id("session_id"));
    let is_private = |route: &&Route| {
        ["session_id", "sandbox_id", "vault_id", "key_id"].iter().any(|it| route.path.contains(it))
    };
    for route in routes.iter().filter(is_private) {
        let answer = route.call(&bob, |name| things.id(name));
        assert!(answer.status == 404, "{route}: {answer}");
    }
    let lists =
        routes.iter().filter(|route| route.method == "GET" && route.parameters().is_empty());
    for route in lists {
        let answer = route.call(&bob, |_| "").text();
        assert!(
            !answer.contains(&session["sesn_".len()..]) && !answer.contains(things.id("vault_id")),
            "{route}"
        );
    }
    let secret = server.admin.session();
    server.admin.turn(&secret, "canary");
    let mut theirs = Things::of(&server.admin, "shared");
    theirs.0.insert("session_id", secret);
    let mut own = Things::of(&server.admin, "shared");
    own.0.insert("session_id", bob.session());
    assert_eq!(leaks(&bob, &routes, &own, &theirs), [""; 0]);

    server
        .admin
        .post(&format!("/v1/outboard/sessions/{session}/sharing"), json!({ "shared": true }))
        .ok();
    bob.get(&format!("/v1/sessions/{session}")).ok();
    bob.delete(&format!("/v1/sessions/{session}")).refused(403, "who made it");
}

#[test]
fn each_route_asks_for_a_key_a_role_and_a_scope() {
    let server = Server::new();
    let (routes, things) = (routes(&server), Things::of(&server.admin, "a"));
    for session in [things.id("session_id"), &format!("sesn_{}", things.id("sandbox_id"))] {
        let sharing = format!("/v1/outboard/sessions/{session}/sharing");
        server.admin.post(&sharing, json!({ "shared": true })).ok();
    }
    let (viewer, member) = (server.user("vi", "viewer"), server.user("bob", "member"));
    let other_admin = server.organization("acme");
    let areas =
        BTreeSet::from_iter(routes.iter().map(|route| route.about["tags"][0].as_str().unwrap()));
    let scoped = |scopes: Vec<String>| {
        let key = server.admin.post("/v1/outboard/keys", json!({ "scopes": scopes })).ok();
        server.admin.with_key(key["key"].as_str().unwrap())
    };
    let without = |area| {
        scoped(areas.iter().filter(|it| **it != area).map(|it| format!("{it}:write")).collect())
    };
    let without = BTreeMap::from_iter(areas.iter().map(|area| (*area, without(*area))));
    let reader = scoped(vec!["*:read".to_owned()]);

    let (mut open, mut viewers_writes) = (Vec::new(), Vec::new());
    for route in &routes {
        let status = |client: &Client| route.call(client, |name| things.id(name)).status;
        if route.needs() == "anyone" {
            open.push(route.path.as_str());
            continue;
        }
        for key in ["", "obk_of-nobody"] {
            assert_eq!(status(&server.admin.with_key(key)), 401, "{route}");
        }
        let below: &[&Client] = match route.needs() {
            "key" => continue,
            "viewer" => &[],
            "member" => &[&viewer],
            "owner" | "admin" => &[&viewer, &member],
            _ => &[&viewer, &member, &other_admin],
        };
        let is_hidden =
            route.path.contains("{vault_id}") || route.path.contains("{organization_id}");
        for client in below {
            assert_eq!(status(client), if is_hidden { 404 } else { 403 }, "{route}");
        }
        assert_eq!(status(&without[route.about["tags"][0].as_str().unwrap()]), 403, "{route}");
        let writes = route.method != "GET" || route.path.ends_with("/terminal");
        assert_eq!(status(&reader) == 403, writes, "{route}");
        viewers_writes
            .extend((below.is_empty() && route.method != "GET").then_some(route.path.as_str()));
    }
    open.retain(|path| !path.starts_with("/v1/outboard/login"));
    assert_eq!(open, ["/v1/outboard/openapi.json", "/healthz", "/readyz"]);
    viewers_writes.retain(|path| !path.starts_with("/v1/outboard/keys"));
    assert_eq!(viewers_writes, [""; 0]);
}

#[test]
fn no_page_of_another_site_can_use_any_route() {
    let server = Server::start(World::new(), &["--public-url", "https://agents.example.test"]);
    let own = format!("127.0.0.1:{}", server.port);
    let foreign = [
        ("origin", "https://other.example.test".to_owned()),
        ("origin", "null".to_owned()),
        ("origin", "http://127.0.0.1:1".to_owned()),
        ("origin", "http://agents.example.test".to_owned()),
        ("host", format!("rebound.example.test:{}", server.port)),
        ("host", "agents.example.test.other.example.test".to_owned()),
        ("host", format!("other.example.test@{own}")),
    ];
    for route in routes(&server) {
        for (name, value) in &foreign {
            let request = server.admin.request(&route.method, &route.target(|_| "x"));
            request.header(name, value).send().refused(403, "header names another");
        }
    }
    let me = || server.admin.request("GET", "/v1/outboard/me");
    let upgrade = me().header("connection", "upgrade").header("upgrade", "websocket");
    upgrade.header("origin", "https://other.example.test").send().refused(403, "Origin");
    me().header("origin", &server.url()).send().ok();
    me().header("host", "localhost").send().ok();
    let answer = me()
        .header("host", "agents.example.test")
        .header("origin", "https://agents.example.test")
        .send();
    assert_eq!(answer.ok()["id"], "admin");
    assert_eq!(answer.header("access-control-allow-origin"), None);
}

#[test]
fn each_of_outboards_own_routes_is_described() {
    let is_bare = |route: &Route| {
        let answer = &route.about["responses"]["200"]["content"]["application/json"];
        route.about["summary"].is_null() || *answer == json!({})
    };
    let own =
        routes(&Server::new()).into_iter().filter(|route| route.path.starts_with("/v1/outboard/"));
    assert_eq!(Vec::from_iter(own.filter(is_bare).map(|route| route.to_string())), [""; 0]);
}

#[test]
fn an_id_that_no_database_can_hold_is_refused() {
    let server = Server::new();
    let things = Things::of(&server.admin, "thing");
    for route in routes(&server).iter().filter(|route| !route.parameters().is_empty()) {
        assert_eq!(route.call(&server.admin, |_| "a%00").status, 400, "{route}");
    }
    let (agent, environment) = (things.id("agent_id"), things.id("environment_id"));
    let bodies = [
        ("/v1/sessions", json!({ "agent": "a\0", "environment_id": environment })),
        ("/v1/sessions", json!({ "agent": agent, "environment_id": "a\0" })),
        (
            "/v1/sessions",
            json!({ "agent": agent, "environment_id": environment, "vault_ids": ["a\0"] }),
        ),
        ("/v1/outboard/keys", json!({ "user": "a\0" })),
    ];
    for (path, body) in bodies {
        server.admin.post(path, body).refused(404, "there is no");
    }
    let page = "WzAsIlx1MDAwMCJd"; // [0,"\u0000"]
    assert!(server.admin.get(&format!("/v1/agents?page={page}")).status < 500);
}
