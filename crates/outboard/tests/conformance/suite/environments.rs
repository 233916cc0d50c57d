//! `setup`.

use outboard_config::backend::{CACHES, SETUP};
use outboard_testkit::web::{Server, echo};

use super::*;

fn with_setup(fixture: &dyn Fixture, world: World, setup: Value) -> World {
    configure(fixture, world, &format!("setup: {setup}"), "")
}

pub fn setup_runs_once_with_its_own_network(fixture: &dyn Fixture) {
    let registry = Server::plain(echo);
    let fetch = network::get(registry.port(), true).1["command"].as_str().unwrap().to_owned();
    let install = "mkdir -p deps/bin; cd deps; cp ../package.json lib; ln -s ../lib bin/link; \
                   echo 'echo tool' > bin/tool; chmod +x bin/tool";
    let setup = json!({
        "commands": [install, fetch, "echo nested > sub/made.log"],
        "network": { "allowed_hosts": [registry.at("localhost")] },
    });
    let world = fixture.world().file(".gitignore", "deps\n*.log\n").file("package.json", "v1\n");
    let world = world.file("sub/a", "").committed().file("deps/users", "");
    let Some(world) = unless_refused(fixture, SETUP, with_setup(fixture, world, setup)) else {
        return;
    };
    let look = "ls deps; cat deps/bin/link sub/made.log; deps/bin/tool";
    let first = [bash(look), network::get(registry.port(), true), bash("echo mine > deps/lib")];
    let script = in_parts(&world, &[&first, &[bash("cat deps/lib sub/made.log")]]);
    let run = world.run(&["run", "--json", "--model", &script, "Go."]).ok();
    is(&run, 1, "bin\nlib\nv1\nnested\ntool");
    has(&run, 2, &["network_denied"]);
    assert_eq!(world.run(&["diff", &run.id()]).ok().out(), "");

    // Neither another file's change nor another session's reaches it.
    world.write("sub/a", "edited");
    world.run(&["exec", "--", "sh", "-c", look]).ok().prints("bin\nlib\nv1\nnested\ntool");
    assert_eq!(registry.requests().len(), 1);

    world.write("package.json", "v2\n");
    is(&world.play(&[bash("cat deps/lib")]).ok(), 1, "v2");
    let resumed = world.run(&["resume", "--json", &run.id(), "More."]).ok();
    has(&resumed, 4, &["nested"]);
    if fixture.backend().declaration().shares_files {
        is(&resumed, 4, "mine\nnested");
    }
    assert_eq!(registry.requests().len(), 2);
    world.run(&["audit"]).ok().prints(&registry.at("localhost"));

    world.run(&["cache", "clear"]).ok().prints("Removed 2 caches");
    world.run(&["gc"]).ok();
    assert_eq!([fixture.running(&world), fixture.kept(&world)].concat(), [""; 0]);
}

pub fn setup_changes_an_images_root(fixture: &dyn Fixture) {
    let install = "echo 'echo installed' > /bin/tool && chmod +x /bin/tool && rm /bin/sync && \
                   chown 7:7 /bin/tool && id -u > /etc/installer";
    let world = with_setup(fixture, fixture.world(), json!([install]));
    let Some(world) = unless_refused(fixture, SETUP, world) else { return };
    if !fixture.builds_roots() {
        world.run(&["exec", "--", "true"]).exits(125).says("Read-only file system");
        return;
    }
    let look = "tool; cat /etc/installer; ls /bin/sync 2> /dev/null; rm /bin/tool 2> /dev/null || echo fixed";
    is(&world.play(&[bash(look)]).ok(), 1, "installed\n0\nfixed");
    world.run(&["exec", "--", "tool"]).ok().prints("installed").lacks("setup");

    let world = configure(fixture, world, "", "");
    world.run(&["exec", "--", "sh", "-c", "ls /bin/sync; tool"]).exits(127).prints("/bin/sync");
    world.run(&["cache", "clear"]).ok();
    world.run(&["gc"]).ok();
    assert_eq!(fixture.kept(&world), [""; 0]);
}

pub fn setup_fills_a_cache(fixture: &dyn Fixture) {
    let keys =
        "caches: [cargo], setup: ['mkdir -p ~/.cargo/registry; echo crate > ~/.cargo/registry/a']";
    let world = configure(fixture, fixture.world(), keys, "");
    let Some(world) = unless_refused(fixture, CACHES, world) else { return };
    is(&world.play(&[bash("cat ~/.cargo/registry/a")]).ok(), 1, "crate");
}

pub fn a_failed_or_killed_setup_leaves_nothing(fixture: &dyn Fixture) {
    let world = fixture.world().file(".gitignore", "deps\n").committed();
    let world = with_setup(fixture, world, json!(["mkdir deps; echo broken; false", "true"]));
    let Some(world) = unless_refused(fixture, SETUP, world) else { return };
    let failing: Vec<_> = (0..5).map(|_| world.start_playing(&[], &[bash("true")])).collect();
    for running in failing {
        running.finish().exits(1).says("`mkdir deps; echo broken; false` failed").says("\nbroken");
    }
    assert_eq!(world.run(&["cache", "--json"]).ok().out(), "");
    assert_eq!([fixture.running(&world), fixture.kept(&world)].concat(), [""; 0]);

    let waiting = Server::plain(echo);
    let tell = network::get(waiting.port(), true).1["command"].as_str().unwrap().to_owned();
    let setup = json!({
        "commands": ["mkdir deps", format!("{tell}\n[ -e go ] || sleep 600")],
        "network": { "allowed_hosts": [waiting.at("localhost")] },
    });
    let world = with_setup(fixture, world, setup);
    let running = world.start_playing(&[], &[bash("true")]);
    eventually("setup to be under way", || (!waiting.requests().is_empty()).then_some(()));
    let pids = descendants(running.pid());
    running.signal(Signal::KILL);
    running.finish();
    life::all_end(fixture, &world, &pids);
    world.run(&["gc"]).ok();
    assert_eq!(world.run(&["cache", "--json"]).ok().out(), "");
    assert_eq!(fixture.kept(&world), [""; 0]);

    world.write("go", "");
    world.run(&["exec", "--", "ls", "-d", "deps"]).ok().prints("deps");
}
