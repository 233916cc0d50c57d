//! The console's own files, and what keeps a sandbox's from acting as one of them.

use super::*;

#[test]
fn the_pages_need_no_key_and_come_with_a_strict_policy() {
    let world = World::new();
    let pages = built_pages(&world);
    world.write(world.path("beside.txt"), "canary");
    world.write(world.path("pages/.hidden"), "canary");
    let server = Server::start(world, &["--console", &pages]);
    let browser = server.admin.with_key("");
    for path in ["/", "/console"] {
        assert_eq!(browser.get(path).header("location"), Some("/console/"));
    }
    let paths =
        ["", "sessions/1a2b?step=3", "../beside.txt", "%2e%2e/beside.txt", ".hidden", "a%00"];
    for path in paths.into_iter().chain([server.world.path("beside.txt").to_str().unwrap()]) {
        let page = browser.get(&format!("/console/{path}"));
        assert_eq!(page.text(), "<title>The console</title>", "{path}");
        assert_eq!(page.header("cache-control"), Some("no-cache"));
        assert_eq!(page.header("x-content-type-options"), Some("nosniff"));
        let policy = Vec::from_iter(page.header("content-security-policy").unwrap().split("; "));
        for rule in [
            "default-src 'none'",
            "script-src 'self'",
            "connect-src 'self'",
            "frame-ancestors 'none'",
        ] {
            assert!(policy.contains(&rule), "{policy:?}");
        }
        assert!(policy.iter().all(|rule| !rule.contains(['*', '/'])), "{policy:?}");
    }
    let script = browser.get("/console/assets/app-1a2b.js");
    assert_eq!(script.header("content-type"), Some("text/javascript; charset=utf-8"));
    assert!(script.header("cache-control").unwrap().contains("immutable"));
    // A page in a script's place would be kept for a year.
    browser.get("/console/assets/gone.js").refused(404, "no file");
    browser.get("/console/assets/../../beside.txt").refused(404, "no file");
}

#[test]
fn a_build_serves_its_own_pages_or_says_how_to_add_them() {
    let server = Server::new();
    let get = |path: &str, encoding| {
        server.admin.with_key("").request("GET", path).header("accept-encoding", encoding).send()
    };
    match outboard_console::FILES {
        Ok(files) => {
            let (name, bytes) = files
                .iter()
                .max_by_key(|(name, bytes)| (name.ends_with(".js"), bytes.len()))
                .unwrap();
            assert!(get(&format!("/console/{name}"), "identity").body == *bytes);
            let packed = get(&format!("/console/{name}"), "br, gzip");
            assert_eq!(packed.header("content-encoding"), Some("gzip"));
            server.world.write("packed.gz", &packed.body);
            assert!(server.world.shell("gzip -dc packed.gz").ok().stdout == *bytes);
            assert!(get("/console/", "identity").text().contains("<script"));
        }
        Err(why) => {
            let page = get("/console/", "identity");
            assert!(page.status == 404 && page.text().contains(why), "{page}");
            server.world.run(&["ui", "--no-open"]).exits(1).says(why).says("npm run build");
        }
    }
    server
        .world
        .run(&["serve", "--listen", "0", "--console", "."])
        .exits(2)
        .says("has no index.html");
}

#[test]
fn nothing_from_a_sandbox_is_served_as_a_page() {
    let html = "<script>alert(1)</script>";
    let write = format!(
        "mkdir -p /mnt/session/outputs; echo '{html}' | tee a.html a.svg '<b>.js' /mnt/session/outputs/a.html"
    );
    let server = Server::playing(&[bash(&write)]);
    let admin = &server.admin;
    let id = admin.post(TASKS, json!({ "text": html })).id();
    admin.at_rest(&id);
    let output = admin.all(&format!("/v1/files?scope_id={id}"))[0]["id"].take();
    let files = ["a.html", "a.svg", "%3Cb%3E.js"].map(|name| format!("files/content?path={name}"));
    let others = ["patch", "timeline", "log", "head"].map(str::to_owned);
    let targets = files.into_iter().chain(others).map(|rest| route(&id, &rest));
    for target in targets.chain([format!("/v1/files/{}/content", output.as_str().unwrap())]) {
        let answer = admin.get(&target);
        assert!(answer.status == 200 && answer.text().contains(html), "{target}: {answer}");
        let kind = answer.header("content-type").unwrap();
        assert!(
            ["application/octet-stream", "application/json"].contains(&kind),
            "{target}: {kind}"
        );
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
        // It gives the answer an origin of its own, in which no script runs.
        assert!(answer.header("content-security-policy").unwrap().ends_with("; sandbox"));
        // Neither a link nor a tag can send a key.
        assert_eq!(admin.with_key("").get(&target).status, 401);
    }
}
