//! The warm pool.

use std::collections::BTreeSet;

use crate::handle::*;
use crate::support::*;

fn wait_for(server: &Server, count: usize) -> Vec<u32> {
    eventually("so many sandboxes", || Some(sandboxes_of(server)).filter(|all| all.len() == count))
}

/// The sandbox's network namespace, as it names it itself.
fn namespace(sandbox: &Sandbox) -> String {
    sandbox.run("readlink /proc/self/ns/net")
}

/// Those of all that the server has started.
fn namespaces(server: &Server) -> Vec<String> {
    let of = |pid: u32| std::fs::read_link(format!("/proc/{pid}/ns/net")).ok();
    descendants(server.pid())
        .into_iter()
        .filter_map(of)
        .map(|it| it.display().to_string())
        .collect()
}

#[test]
fn a_sandbox_comes_from_the_pool_and_never_goes_back() {
    let server = Server::start(World::new(), &["--pool", "2"]);
    server.admin.sandbox(json!({})).kill().done();
    let mut boots = BTreeSet::new();
    for _ in 0..6 {
        // The second has begun to start, so the first is on the shelf.
        wait_for(&server, 2);
        let waiting = namespaces(&server);
        let sandbox = server.admin.sandbox(json!({}));
        // Only root may look into a guest.
        assert!(waiting.contains(&namespace(&sandbox)) || !rustix::process::geteuid().is_root());
        assert_eq!(
            sandbox
                .run("ls -A . /var/tmp /dev/shm /mnt/session/outputs | grep -c '^[^/.]' || true"),
            "0"
        );
        sandbox.run("touch a /var/tmp/a /dev/shm/a /mnt/session/outputs/a");
        assert!(boots.insert(sandbox.run("cat /proc/sys/kernel/random/boot_id")));
        sandbox.kill().done();
    }
    assert_eq!(server.world.run(&["sessions", "--json"]).ok().json().len(), 7);
}

#[test]
fn each_user_and_environment_has_its_own_and_a_new_policy_empties_it() {
    let server = Server::start(World::new(), &["--pool", "1"]);
    let bob = server.user("bob", "member");
    let policy =
        |yaml: &str| server.admin.post("/v1/outboard/policy", json!({ "yaml": yaml })).ok();
    policy("sandbox: { env: { A: old }, network: { allowed_hosts: [a.test] } }");
    let closed = json!({ "type": "cloud", "networking": { "type": "limited" } });
    server.admin.post("/v1/environments", json!({ "name": "closed", "config": closed })).ok();
    for (client, template) in [(&server.admin, "base"), (&server.admin, "closed"), (&bob, "base")] {
        client.sandbox(json!({ "templateID": template })).kill().done();
    }
    wait_for(&server, 3);
    policy("sandbox: { env: { A: new } }");
    assert_eq!(bob.sandbox(json!({})).run("echo $A"), "new");
    wait_for(&server, 2);
}

#[test]
fn a_sandbox_that_died_in_the_pool_is_passed_over() {
    let server = Server::start(World::new(), &["--pool", "2"]);
    server.admin.sandbox(json!({})).kill().done();
    for monitor in wait_for(&server, 2) {
        // One that is killed as it starts takes the whole shelf with it.
        eventually("its end", || {
            // A later child only makes a user namespace, and leaves.
            if let Some(&guest) = children(monitor).first() {
                let guest = rustix::process::Pid::from_raw(guest as i32).unwrap();
                _ = rustix::process::kill_process(guest, Signal::KILL);
            }
            process_state(monitor).is_none().then_some(())
        });
    }
    assert_eq!(server.admin.sandbox(json!({})).run("echo ok"), "ok");
}

#[test]
fn small_sandboxes_take_no_inotify_instance() {
    let server = serve("", &[]);
    let sandbox = server.admin.sandbox(json!({}));
    let instances = || {
        let descriptors = descendants(server.pid())
            .into_iter()
            .flat_map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")));
        let targets =
            descriptors.flatten().flatten().flat_map(|entry| std::fs::read_link(entry.path()));
        targets.filter(|target| target.to_string_lossy().contains("inotify")).count()
    };
    sandbox.run("touch $(seq 10)");
    assert_eq!(instances(), 0);
    for script in ["touch $(seq 300)", "mkdir d; touch d/a", "echo late > d/a"] {
        sandbox.run(script);
    }
    assert!(instances() == 1 || !rustix::process::geteuid().is_root());
    let file =
        format!("/v1/outboard/sessions/{}/files/content?path=/workspace/d/a", sandbox.session());
    assert_eq!(server.admin.get(&file).text(), "late\n");
}
