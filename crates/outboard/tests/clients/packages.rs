//! Package managers, told of nothing but their registry.

use std::process::Command;

use outboard_testkit::web::{Server, cargo_registry, npm_registry, pip_registry};

use crate::island::{Island, allowing, assert_has, on_island, secret_for};
use crate::support::{World, bash};

const USE_PAD: &str = "const _: () = assert!(demo_pad::WORD.len() == 6);";

/// Puts a tool's real directory first in `PATH`, since version managers' shims need the real home.
fn world_with(find_dir: &str) -> World {
    let found = Command::new("bash").args(["-c", find_dir]).output().unwrap();
    assert!(found.status.success(), "this test needs `{find_dir}` to work");
    let dir = String::from_utf8(found.stdout).unwrap();
    World::new().env("PATH", &format!("{}:{}", dir.trim(), std::env::var("PATH").unwrap()))
}

fn rust_project(server: &Server) -> World {
    let index = server.url("one.test", "/index/");
    world_with("sysroot=$(rustc --print sysroot) && echo $sysroot/bin")
        .file(".cargo/config.toml", format!("registries.reg.index = 'sparse+{index}'"))
        .file("Cargo.toml", "[package]\nname = 'user'\nedition = '2021'\n[workspace]\n")
        .file("src/lib.rs", USE_PAD)
        .file(".gitignore", "target\n")
}

/// Once tunnelled, and once with TLS opened for a secret.
fn both_ways(island: &Island, server: &Server, world: impl Fn() -> World, command: &str) {
    let at = server.at("one.test");
    for secret in [String::new(), secret_for(&[&at])] {
        let world = island.configure(world(), &(allowing(&[&at]) + &secret));
        let run = world.play(&[bash(command)]).ok();
        assert!(run.step(1)["exit_code"] == 0 && run.output(1).contains("padded"), "{run}");
    }
}

#[test]
fn pip_installs_into_a_virtualenv() {
    on_island(|island| {
        let server = island.https(pip_registry());
        let command = format!(
            "python3 -m venv --system-site-packages --without-pip .venv && . .venv/bin/activate &&
             python -m pip install --disable-pip-version-check -i {} demo-pad &&
             ls .venv/lib/*/site-packages/demo_pad.py && python -c 'import demo_pad; print(demo_pad.WORD)'",
            server.url("one.test", "/simple/")
        );
        let python = "python3 -c 'import os, pip, sys; print(os.path.dirname(sys.executable))'";
        both_ways(island, &server, || world_with(python), &command);
    });
}

#[test]
fn npm_installs_and_a_cache_then_serves_a_new_sandbox_offline() {
    on_island(|island| {
        let server = island.https(npm_registry());
        let world = || {
            let npmrc = format!("registry={}\naudit=false", server.url("one.test", "/"));
            let world = world_with("node -p 'path.dirname(process.execPath)'");
            world.file(".npmrc", npmrc).file("package.json", "{}")
        };
        let install =
            "npm install --no-update-notifier @demo/pad $0 && node -p 'require(\"@demo/pad\")'";
        both_ways(island, &server, world, &install.replace("$0", ""));

        let config = allowing(&[&server.at("one.test")]) + "  caches: [npm]";
        let world = island.configure(world(), &config);
        let exec = |flag| world.run(&["exec", "--", "bash", "-c", install, flag]);
        exec("--offline").exits(1);
        exec("--prefer-online").ok();
        exec("--offline").ok().prints("padded");
    });
}

#[test]
fn cargo_adds_and_fetches_over_a_registry_of_the_hosts_that_stays_as_it_is() {
    on_island(|island| {
        let server = island.https(cargo_registry());
        let world = || rust_project(&server).file("../home/.cargo/registry/CACHEDIR.TAG", "");
        let command = "cargo add --registry reg demo-pad && cargo fetch && cargo check --offline &&
                       cat ~/.cargo/registry/src/*/demo-pad-1.0.0/src/lib.rs";
        both_ways(island, &server, world, command);

        let world = island.configure(world(), &allowing(&[&server.at("one.test")]));
        world.run(&["exec", "--", "bash", "-c", command]).ok();
        assert_eq!(world.shell("ls ~/.cargo/registry").out(), "CACHEDIR.TAG\n");
    });
}

#[test]
fn cargo_builds_offline_from_the_hosts_registry_with_or_without_a_cache() {
    on_island(|island| {
        let server = island.https(cargo_registry());
        let world = rust_project(&server);
        let trust = format!("export CARGO_HTTP_CAINFO={:?}", island.ca.path());
        world.shell(&format!("{trust}; cargo add --registry reg demo-pad && cargo fetch")).ok();
        let requests = server.requests().len();
        let check = ["exec", "--", "cargo", "check", "--offline"];
        world.run(&check).ok();
        world.config("sandbox: { caches: [cargo] }").run(&check).ok();
        assert_eq!(server.requests().len(), requests);
    });
}

#[test]
fn what_cargo_fetches_under_a_profile_serves_the_main_sandbox_and_the_next_session() {
    on_island(|island| {
        let server = island.https(cargo_registry());
        let config = format!(
            "sandbox: {{ caches: [cargo] }}
profiles: {{ fetch: {{ network: {{ allowed_hosts: [{:?}] }} }} }}
permissions: {{ profile: {{ 'Bash(cargo add:*)': fetch, 'Bash(cargo fetch)': fetch }} }}",
            server.at("one.test")
        );
        let world = island.configure(rust_project(&server), &config);
        let (add, check) = ("cargo add --registry reg demo-pad", "cargo check --offline");
        let run = world.play(&[bash(add), bash("cargo fetch"), bash(check)]).ok();
        assert_has(&run.output(3), &["Finished"]);
        world.run(&["apply", &run.id()]).ok();

        assert_has(&world.play(&[bash(check)]).output(1), &["Checking demo-pad", "Finished"]);
        world.run(&["cache", "clear"]).ok();
        assert_eq!(world.play(&[bash(check)]).step(1)["exit_code"], 101);
    });
}

#[test]
fn cargo_uses_the_users_mirror_of_crates_io_without_its_password() {
    on_island(|island| {
        let server = island.https(cargo_registry());
        for (user, key) in [
            ("", "source.corp.registry"),
            ("ada:hunter2@", "source.corp.registry"),
            ("ada:hunter2@", "registries.corp.index"),
        ] {
            let index = format!("sparse+https://{user}{}/index/", server.at("one.test"));
            let own = format!("source.crates-io.replace-with = 'corp'\n{key} = '{index}'");
            let world = rust_project(&server)
                .file(".cargo/config.toml", "")
                .file("../home/.cargo/config.toml", own);
            world.write("Cargo.toml", world.read("Cargo.toml") + "[dependencies]\ndemo-pad = '1'");
            let world = island.configure(world, "sandbox: { network: { package_hosts: true } }");
            let command = "cargo fetch && env && cat /.cargo/config.toml ~/.cargo/config.toml";
            world.run(&["exec", "--", "sh", "-c", command]).ok().says("demo-pad").lacks("hunter2");
        }
    });
}
