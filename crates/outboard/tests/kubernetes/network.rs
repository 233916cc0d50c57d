//! No command runs in a pod that is not cut off.

use std::net::TcpListener;

use crate::cluster::*;
use crate::support::*;

const ACCEPT: &str = "accept: [unenforced-network-policy]";

/// Says whether a command reaches the API server without the proxy.
fn go_around(world: &World) -> Running {
    let (host, port) = API_SERVER;
    let script = format!("nc -w 2 {host} {port} -e true && echo reached || echo cut off");
    world.spawn(&["exec", "--", "sh", "-c", &script])
}

fn set_filter(site: &Installation, state: &str) {
    site.kubectl(&format!("label --overwrite namespace {} packet-filter={state}", site.namespace));
}

#[test]
fn a_policy_that_is_not_enforced_is_refused_unless_the_operator_accepts_it() {
    let site = Installation::apart();
    set_filter(&site, "off");
    let world = site.configured("", "");
    world.write("outboard.yaml", format!("sandbox: {{ kubernetes: {{ {ACCEPT} }} }}"));
    let (refused, examined) = (go_around(&world), world.spawn(&["doctor"]));
    let accepted = site.configured("", ACCEPT);
    go_around(&accepted).finish().ok().prints("reached");
    accepted.play(&[bash("true")]).ok().prints("Nothing has shown that the pod is cut off");

    let refused = refused.finish().exits(125).says("is not cut off").says("10.96.0.1:443");
    let refused = refused.says("add `unenforced-network-policy` to sandbox.kubernetes.accept");
    assert_eq!(refused.out(), "");
    examined.finish().exits(1).prints("is not cut off");
    assert_eq!(site.pods(), [Value::Null; 0]);
}

#[test]
fn a_policy_that_is_enforced_late_is_waited_for() {
    let site = Installation::apart();
    set_filter(&site, "off");
    let target = TcpListener::bind((API_SERVER.0, 0)).unwrap();
    target.set_nonblocking(true).unwrap();
    let probe = format!("probe: '{}'", target.local_addr().unwrap());
    let world = site.configured("", &probe);
    let running = go_around(&world);
    let caller = || target.accept().ok().map(|(_, peer)| peer.ip());
    let control = eventually("the control pod to call", caller);
    eventually("the sandbox's pod to get through", || caller().filter(|it| *it != control));
    set_filter(&site, "on");
    running.finish().ok().prints("cut off");
}

#[test]
fn a_target_that_answers_nobody_proves_nothing() {
    let site = Installation::shared();
    let world = site.configured("", &format!("probe: '{}:9'", API_SERVER.0));
    go_around(&world).finish().exits(125).says("cannot tell whether").says("10.88.0.1:9");
    assert_eq!(site.pods(), [Value::Null; 0]);
}

#[test]
fn a_target_that_stops_answering_proves_nothing() {
    let site = Installation::apart();
    set_filter(&site, "off");
    let target = TcpListener::bind((API_SERVER.0, 0)).unwrap();
    target.set_nonblocking(true).unwrap();
    let world = site.configured("", &format!("probe: '{}'", target.local_addr().unwrap()));
    let running = go_around(&world);
    eventually("the control pod to call", || target.accept().ok());
    drop(target);
    assert_eq!(running.finish().exits(125).says("cannot tell whether").out(), "");
    assert_eq!(site.pods(), [Value::Null; 0]);
}

#[test]
fn an_address_that_is_no_longer_the_api_servers_is_not_relied_on() {
    let site = Installation::apart();
    set_filter(&site, "off");
    let world = site.configured("", "");
    world
        .shell(&format!("echo {}:9 > ../state/kubernetes/$(ls ../state/kubernetes)", API_SERVER.0))
        .ok();
    assert_eq!(go_around(&world).finish().exits(125).says("is not cut off").out(), "");
}

#[test]
fn doctor_reports_on_the_cluster() {
    let site = Installation::shared();
    let ran = site.stranger().config(&site.config("", "")).run(&["doctor"]).ok();
    let ran = ran.prints("Kubernetes v1.").prints("enforces the restricted standard");
    ran.prints("does not reach 10.96.0.1:443, which other pods do");
    assert_eq!(site.pods(), [Value::Null; 0]);
}
