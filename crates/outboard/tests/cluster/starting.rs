//! Nodes that start together, or with the wrong settings.

use crate::rig::*;
use crate::support::*;

#[test]
fn nodes_that_start_together_make_one_schema_and_one_first_key() {
    let rig = Rig::new();
    let worlds = [(); 4].map(|()| rig.world(rig.postgres.port()));
    let mut nodes = worlds.each_ref().map(|it| it.spawn(&["serve", "--json", "--listen", "0"]));
    let lines = nodes.each_mut().map(Running::first_line);
    let keys = Vec::from_iter(lines.iter().filter_map(|line| line["key"].as_str()));
    assert_eq!(keys.len(), 1, "{lines:?}");
    for line in &lines {
        let port = line["url"].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap();
        let admin = Client::new(port, keys[0]);
        assert_eq!(admin.get("/v1/outboard/keys").ok()["data"].as_array().unwrap().len(), 1);
        let sees_all = || admin.get("/metrics").text().contains("\noutboard_nodes 4\n");
        eventually("all nodes", || sees_all().then_some(()));
    }
    assert!(worlds.iter().all(|world| !world.state().join("server.key").exists()));
}

#[test]
fn a_node_without_the_others_secret_key_does_not_start() {
    let rig = Rig::new();
    let _first = rig.node(&[]);
    let world = rig.world(rig.postgres.port()).env("OUTBOARD_SECRET_KEY", "");
    world.run(&["serve", "--listen", "0"]).exits(2).says("OUTBOARD_SECRET_KEY");
}

#[test]
fn an_address_or_a_lease_that_cannot_work_is_refused() {
    let world = World::new();
    for address in ["node-1", "0.0.0.0:7420", "[::]:7420", "http://node-1:7420", ":7420", "a:0"] {
        world.run(&["serve", "--node-address", address]).exits(2).says("a host and a port");
    }
    world.run(&["serve", "--lease", "1s"]).exits(2).says("from 2s");
    let world = world.env("OUTBOARD_NODE_ADDRESS", "node-1");
    world.run(&["serve", "--listen", "0"]).exits(2).says("OUTBOARD_NODE_ADDRESS");
}

#[test]
fn an_address_is_refused_only_while_another_node_lives_at_it() {
    let rig = Rig::new();
    let first = rig.node(&["--lease", "1h"]);
    let (lease, address) = (rig.lease_of(&first), format!("127.0.0.1:{}", first.port));
    let refused = rig.world(rig.postgres.port());
    let refused = refused.run(&["serve", "--listen", "0", "--node-address", &address]);
    refused.exits(1).says(&address).says("--listen").says("--node-address");
    assert_eq!(rig.sql("SELECT id FROM nodes"), lease.unwrap());

    // As after a crash of its machine, the database still has its connections.
    first.cable.cut();
    let next = Server::start(rig.world(rig.postgres.port()), &["--node-address", &address]);
    assert_eq!(next.admin.get("/readyz").status, 200);
    assert_eq!(rig.sql("SELECT count(*) FROM nodes WHERE NOT ended"), "2");
}

#[test]
fn the_lease_records_the_address_that_was_given() {
    let rig = Rig::new();
    let world = rig.world(rig.postgres.port()).env("OUTBOARD_NODE_ADDRESS", "localhost:1");
    let node = Server::start(world, &["--node-address", "localhost:{port}"]);
    let address = eventually("its lease", || {
        Some(rig.sql("SELECT address FROM nodes")).filter(|address| !address.is_empty())
    });
    assert_eq!(address, format!("localhost:{}", node.port));
}
