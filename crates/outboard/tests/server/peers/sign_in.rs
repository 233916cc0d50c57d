//! Signing in through `oidc-provider`, with curl as the browser.

use super::{peer, script};
use crate::support::*;

const ADA: &str = "1 Ada@Example.test yes";

struct Site {
    server: Server,
    _provider: Running,
}

impl Site {
    /// `claims_in` is where the provider puts the address: `token` or `userinfo`.
    fn start(claims_in: &str, flags: &[&str]) -> Site {
        let world = World::new().env("OUTBOARD_OIDC_CLIENT_SECRET", "its secret");
        let mut node = std::process::Command::new("node");
        let mut provider =
            Running::start(node.args([&script("provider.mjs"), &peer(""), claims_in]));
        let issuer = provider.first_line()["issuer"].take();
        let issuer = issuer.as_str().unwrap();
        let own = [
            "--oidc-issuer",
            issuer,
            "--oidc-client-id",
            "outboard",
            "--public-url",
            "http://127.0.0.1:{port}",
        ];
        let server = Server::start(world, &[&own, flags].concat());
        provider.send(&format!("{}/v1/outboard/login/callback\n", server.url())).expect("ready");
        Site { server, _provider: provider }
    }

    fn laptop(&self) -> World {
        self.server.laptop(&self.server.admin.with_key(""))
    }

    /// `login`, on a laptop whose browser is signed in to the provider as this person.
    fn login(&self, laptop: &World, person: &str, flags: &str) -> Ran {
        laptop.write(
            "browser",
            format!("#!/bin/sh\nexec curl -sL -b '' -H 'X-Person: {person}' \"$1\"\n"),
        );
        laptop.shell(&format!("cp browser b; chmod +x b; BROWSER=./b $OUTBOARD login {flags}"))
    }

    /// The last page, and on a last line its URL.
    fn browse(&self, person: &str, url: &str) -> String {
        let mut curl = self.server.world.program("curl");
        curl.args([
            "-sL",
            "-b",
            "",
            "-H",
            &format!("X-Person: {person}"),
            "-w",
            "\n%{url_effective}",
            url,
        ]);
        Running::start(&mut curl).finish().ok().out()
    }
}

#[test]
fn a_user_signs_in_and_out_and_nobody_else_gets_in() {
    let site = Site::start("userinfo", &[]);
    let (laptop, admin) = (site.laptop(), &site.server.admin);
    site.login(&laptop, ADA, "").exits(1).says("ask an admin to add you");
    admin.post("/v1/outboard/users", json!({ "name": "ada@example.test", "role": "viewer" })).ok();
    site.login(&laptop, "2 ada@example.test no", "").exits(1).says("no verified email");
    site.login(&laptop, "2 ada@example.test unsaid", "").exits(1).says("no verified email");
    site.login(&laptop, "declines", "").exits(1).says("access_denied");
    site.login(&laptop, ADA, "").ok().prints("as ada@example.test, viewer of local");
    site.login(&site.laptop(), "2 ada@example.test yes", "").exits(1).says("another account");

    let keys = laptop.run(&["token", "ls", "--json"]).ok().json();
    assert!(keys.len() == 1 && keys[0]["expires_at"].is_string());
    laptop.run(&["logout"]).ok();
    assert!(!admin.get("/v1/outboard/keys").text().contains(keys[0]["id"].as_str().unwrap()));

    site.server.organization("acme").colleague("ada@example.test", "admin");
    site.login(&laptop, ADA, "--organization acme").ok().prints("admin of acme");
    site.login(&laptop, ADA, "--organization nobody").exits(1).says("no user of nobody");
}

#[test]
fn a_domains_people_join_by_themselves_until_they_are_offboarded() {
    let site = Site::start("token", &["--oidc-domain", "example.test", "--oidc-trust-email"]);
    let laptop = site.laptop();
    for outsider in ["2 bob@not-example.test yes", "2 example.test yes", "2 bob@example.test no"] {
        site.login(&laptop, outsider, "").exits(1);
    }
    site.login(&laptop, "1 ada@example.test unsaid", "").ok().prints("member of local");
    site.server.organization("acme");
    site.login(&laptop, ADA, "--organization acme").exits(1).says("no user of acme");
    site.server.world.run(&["user", "offboard", "ada@example.test"]).ok();
    assert_ne!(laptop.run(&["user", "show"]).says("revoked").code, 0);
    site.login(&laptop, ADA, "").exits(1).says("no user of local");
}

#[test]
fn a_code_can_be_pasted_from_a_browser_elsewhere() {
    let site = Site::start("token", &["--oidc-domain", "example.test"]);
    let laptop = site.laptop().file("said", "");
    let mut login =
        Running::start(laptop.program("sh").args(["-c", "$OUTBOARD login --paste 2> said"]));
    let link = eventually("the link", || laptop.read("said").lines().nth(1).map(str::to_owned));
    let page = site.browse(ADA, &link);
    login.send(page.lines().nth(2).unwrap());
    login.finish().ok().prints("as ada@example.test");
    let (_, callback) = page.rsplit_once('\n').unwrap();
    assert!(site.browse(ADA, callback).contains("did not confirm"));
    assert!(site.browse(ADA, &callback.replace("state=", "state=AAAA")).contains("state is wrong"));
    assert!(!site.server.log().contains("code="));
}

#[test]
fn a_page_of_the_server_gets_a_code_that_gives_one_key_and_only_to_that_page() {
    // The example of RFC 7636.
    const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
    const BEGIN: &str =
        "/v1/outboard/login/begin?challenge=E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";
    let mut site = Site::start("token", &["--oidc-domain", "example.test"]);
    let nobody = site.server.admin.with_key("");
    for elsewhere in
        ["https://other.test/", "//other.test", "/%5Cother.test", "http://localhost@other.test"]
    {
        nobody.get(&format!("{BEGIN}&return_to={elsewhere}")).refused(400, "return_to");
    }
    let page = site.browse(ADA, &format!("{}{BEGIN}&return_to=/console", site.server.url()));
    let (_, code) = page.rsplit_once("/console/?code=").unwrap();
    site.server.kill();
    site.server.start_again();
    let claim =
        |verifier| nobody.post("/v1/outboard/login", json!({ "code": code, "verifier": verifier }));
    claim("another").refused(401, "code is wrong");
    let ada = nobody.with_key(claim(VERIFIER).ok()["key"].as_str().unwrap());
    assert_eq!(ada.get("/v1/outboard/me").ok()["id"], "ada@example.test");
    claim(VERIFIER).refused(401, "used");
}
