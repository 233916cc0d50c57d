//! The sandbox API, in pods.

use crate::cluster::*;
use crate::handle::{COUNTER, assert_counts};
use crate::support::*;

#[test]
fn a_sandbox_of_the_api_is_a_pod_that_pauses_and_goes_when_killed() {
    let site = Installation::shared();
    let server = Server::start(site.configured("", "pool: 0"), &["--pool", "0"]);
    let sandbox = server.admin.sandbox(json!({ "timeout": 3600 }));
    sandbox.upload("/workspace/sent").body(b"there".to_vec()).send().ok();
    assert_eq!(sandbox.run("cat /workspace/sent; echo \" $IMAGE\""), format!("there {IMAGE}"));
    sandbox.run(COUNTER);

    sandbox.post("pause", json!({})).done();
    let sandbox = server.admin.connect(&sandbox.id);
    assert_counts(&sandbox);

    assert_eq!(site.pods().len(), 1);
    sandbox.kill().done();
    in_time("the pod to go", || site.pods().is_empty().then_some(()));
}
