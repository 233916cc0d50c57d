//! Each reason why there can be no pod is named with its fix, and leaves none.

use crate::cluster::*;
use crate::support::*;

#[track_caller]
fn check(site: &Installation, keys: &str, more: &str, words: &[&str]) {
    let ran = site.configured(keys, more).run(&["exec", "--", "echo", "it ran"]);
    words.iter().fold(ran.exits(125).lacks("it ran"), |ran, words| ran.says(words));
    assert_eq!(site.pods(), [Value::Null; 0]);
}

#[test]
fn an_image_that_cannot_be_used() {
    let (site, missing) = (Installation::shared(), "localhost/missing:1");
    let (pull, helper) = ("cannot pull localhost/missing:1", "sandbox.kubernetes.helper_image");
    check(&site, &format!("image: {missing}"), "", &[pull, "sandbox.image", "pull_secrets"]);
    check(&site, "", &format!("helper_image: {missing}"), &[pull, helper]);
    check(&site, "", "helper_image: localhost/bare:test", &["did not start", helper, "a shell"]);
}

#[test]
fn a_pod_that_no_node_takes() {
    let site = Installation::shared();
    check(&site, "memory: 1000g", "schedule_timeout: 1s", &["no node", "Insufficient memory"]);
    check(&site, "runtime: nothing", "", &["RuntimeClass", "sandbox.runtime"]);
    let never = "node_selector: { a: b }, schedule_timeout: 1h, start_timeout: 1s";
    check(&site, "", never, &["did not start within 1s", "start_timeout"]);
}

#[test]
fn a_quota_and_missing_rights() {
    let site = Installation::apart();
    site.kubectl("create quota small --hard=limits.memory=200Mi");
    in_time("the quota to hold", || {
        Some(()).filter(|()| site.kubectl("get quota -o json").contains("used"))
    });
    check(&site, "", "", &["must specify limits.memory", "Set sandbox.memory"]);
    check(&site, "memory: 1g", "", &["exceeded quota: small", "ResourceQuota"]);
    check(&site, "", "namespace: default", &["cannot create resource \"pods\"", "Grant create"]);

    site.kubectl("delete quota small");
    site.kubectl(r#"patch role outboard --type json -p [{"op":"remove","path":"/rules/1"}]"#);
    check(&site, "", "", &["cannot get resource \"pods/exec\"", "Grant create"]);
}

#[test]
fn no_cluster() {
    let site = Installation::shared();
    let world = World::new().config(&site.config("", ""));
    world.run(&["exec", "--", "true"]).exits(125).says("no Kubernetes cluster").says("KUBECONFIG");
    world.run(&["doctor"]).exits(1).prints("no Kubernetes cluster");
    check(&site, "", "context: other", &["other", "sandbox.kubernetes.context"]);

    let (world, path) = (site.configured("", ""), "../home/.kube/config");
    let kubeconfig = world.read(path);
    world.write(path, kubeconfig.replace("\"token\":\"", "\"token\":\"x"));
    world.run(&["exec", "--", "true"]).exits(125).says("Sign in again");
    // Nothing listens there, in the cluster's own network.
    world.write(path, kubeconfig.replace(":6443", ":9"));
    let ran = world.run(&["exec", "--", "true"]).exits(125);
    ran.says("cannot reach the cluster at https://127.0.0.1:9").says("Connection refused");
}
