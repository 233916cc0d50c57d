//! What a pod is made of.

use crate::cluster::*;
use crate::suite::attach::{sh, thinking};
use crate::support::*;

#[test]
fn a_pod_is_restricted_has_the_operators_settings_and_holds_no_credential() {
    let site = Installation::shared();
    let class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
        "metadata": { "name": site.name }, "handler": "runc",
    });
    kubectl("create -f -", &class.to_string());
    let keys = format!(
        "runtime: {}, memory: 256m, cpus: 0.5, disk: 64m, env: {{ PLAIN: canary-variable }}",
        site.name
    );
    let more = "user: 4321, storage: 1g, labels: { team: tools }, annotations: { note: 1 }, \
                pull_secrets: [registry], node_selector: { kubernetes.io/os: linux }, \
                tolerations: [{ key: agents, operator: Exists }]";
    let secrets = "secrets: { TOKEN: { from_env: REAL, hosts: [example.test] } }";
    let world = site.new_world().env("REAL", "canary-secret").file("a", "canary-file\n");
    let world = world.config(&format!("{}\n{secrets}", site.config(&keys, more)));
    // A project that is not trusted has no say.
    let theirs = "namespace: default, user: 7, labels: { team: theirs }, node_selector: { a: b }";
    world.write(
        "outboard.yaml",
        format!("sandbox: {{ runtime: none, kubernetes: {{ {theirs} }} }}"),
    );
    let (_owner, id) = thinking(&world, &[bash("cat a")]);

    let [pod] = <[Value; 1]>::try_from(site.pods()).unwrap();
    let (spec, sandbox) = (&pod["spec"], &pod["spec"]["containers"][0]);
    let labels =
        json!({ "outboard/installation": site.name, "outboard/role": "sandbox", "team": "tools" });
    assert_eq!(pod["metadata"]["labels"], labels);
    assert_eq!(pod["metadata"]["annotations"]["note"], "1");
    assert_eq!([&spec["automountServiceAccountToken"], &spec["enableServiceLinks"]], [false; 2]);
    assert_eq!(spec["runtimeClassName"], site.name);
    assert_eq!(spec["imagePullSecrets"], json!([{ "name": "registry" }]));
    assert_eq!(spec["nodeSelector"], json!({ "kubernetes.io/os": "linux" }));
    assert_eq!(spec["tolerations"][0], json!({ "key": "agents", "operator": "Exists" }));
    assert_eq!(sandbox["resources"]["limits"], json!({ "cpu": "500m", "memory": "369098752" }));
    let volumes = json!([
        { "name": "files", "emptyDir": { "sizeLimit": "1140850688" } },
        { "name": "scratch", "emptyDir": { "medium": "Memory", "sizeLimit": "67108864" } },
    ]);
    assert_eq!(spec["volumes"], volumes);
    assert!(!pod.to_string().contains("canary") && sandbox["env"].is_null(), "{pod}");
    // What a pod prints stays on its node, for whoever collects logs.
    let name = pod["metadata"]["name"].as_str().unwrap();
    assert_eq!(site.kubectl(&format!("logs --all-containers {name}")), "");

    let look = "id; echo $PLAIN $IMAGE; env | grep KUBERNETES; ls /var/run/secrets; exit 0";
    let seen = sh(&world, &id, look).ok().out();
    assert_eq!(
        seen,
        format!("uid=4321(agent) gid=4321(agent) groups=4321(agent)\ncanary-variable {IMAGE}\n")
    );
}

#[test]
fn an_image_needs_no_shell() {
    let world =
        Installation::shared().configured("image: localhost/bare:test", "").file("a", "one");
    world.run(&["exec", "--", "env"]).ok().prints("IMAGE=localhost/bare:test");
    let run = world.play(&[("Read", json!({ "file_path": "a" })), bash("true")]).ok();
    assert!(run.output(1).contains("one") && run.step(2)["is_error"] == true, "{run}");
}

#[test]
fn commands_cannot_end_their_guest_or_save_to_read_only_memory() {
    let site = Installation::shared();
    let config = format!("{}\nmemory: {{ team: ro }}", site.config("disk: 64m", ""));
    let (world, rules) = (site.new_world().config(&config), "/mnt/memory/team/rules.md");
    world.run_with_input(&["memory", "put", rules], "rule\n").ok();
    let run = world.play(&[
        bash("touch /tmp/first; kill -9 -1; kill -9 1; kill -STOP 1; mkdir -m 0 closed"),
        bash("echo mine | tee $(find /.outboard/files/mirror -name rules.md); cat /mnt/memory/team/*"),
        bash(&format!("ls /tmp/first; cat {rules}")),
    ]);
    let run = run.ok().lacks("\"died\"");
    assert!(run.output(2).starts_with("mine\nmine"), "{run}");
    assert_eq!(run.output(3), "/tmp/first\nrule", "{run}");
    assert_eq!(world.run(&["memory", "cat", rules]).ok().out(), "rule\n");
}

#[test]
fn git_has_its_history_and_what_was_built_outlives_a_pod() {
    let world = Installation::shared().configured("", "").file(".gitignore", "out\n").committed();
    let objects = "find $(cat .git/objects/info/alternates) -type f | wc -l";
    let first = [bash(objects), bash("mkdir out; echo built > out/a")];
    let script = crate::suite::in_parts(&world, &[&first, &[bash("cat out/a")]]);
    let run = world.run(&["run", "--json", "--model", &script, "Go."]).ok();
    assert_eq!(run.output(1), "3");
    assert_eq!(world.run(&["resume", "--json", &run.id(), "More."]).ok().output(3), "built");
}

#[test]
fn files_can_grow_again_once_a_full_disk_is_cleared() {
    let write = || bash("head -c 2000000 /dev/zero > small && echo written");
    let fill = bash("fallocate -l 99m a; fallocate -l 99m b");
    // The files are ignored, so that no checkpoint takes them.
    let world = Installation::shared().configured("disk: 100m", "").file(".gitignore", "a\nb\n");
    let run = world.committed().play(&[fill, write(), bash("rm a b"), write()]).ok();
    assert!(run.output(1).contains("no file can grow past"), "{run}");
    assert!(!run.output(2).contains("written") && run.output(4).starts_with("written"), "{run}");
}
