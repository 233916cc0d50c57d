//! Three nodes and many sessions that share memory, under one fault after another.
//! `cargo xtask cluster` runs the long form.

mod check;
mod faults;
mod load;

use std::sync::atomic::Ordering;

use outboard_testkit::postgres::Postgres;
use outboard_testkit::s3::S3;

use self::check::Evidence;
use self::faults::{FAULTS, Scene};
use self::load::{LEDGERS, Load};
use crate::rig::*;
use crate::support::*;

fn setting(name: &str, usual: usize) -> usize {
    std::env::var(name).map_or(usual, |text| text.parse().expect(name))
}

#[test]
fn no_fault_loses_an_event_or_a_write_or_repeats_an_effect() {
    let sessions = setting("OUTBOARD_CLUSTER_SESSIONS", 12);
    let lease = format!("{}s", setting("OUTBOARD_CLUSTER_LEASE", 3));
    let (postgres, s3) = (Postgres::start(), S3::start());
    let (mut rig, bucket) = (Rig::on(&postgres), s3.bucket());
    rig.variables.extend(s3.env(&bucket));
    // With room for all on any node, no takeover waits in line.
    let capacity = sessions.to_string();
    let flags = ["--lease", &lease, "--capacity", &capacity];
    let mut nodes = [(); 3].map(|()| rig.node(&flags));
    let load = Load::new(&nodes, sessions);

    let mut strikes = Vec::new();
    let sent = std::thread::scope(|scope| {
        let (drivers, _finish) = (load.start(scope, &rig), load.finish_on_drop());
        let schedule = (0..setting("OUTBOARD_CLUSTER_ROUNDS", 1)).flat_map(|_| FAULTS);
        for fault in schedule {
            let scene = Scene { rig: &rig, s3: &s3, load: &load };
            strikes.push(scene.strike(fault, &mut nodes));
        }
        load.is_over.store(true, Ordering::SeqCst);
        let sent = drivers.into_iter().flat_map(|driver| driver.join().unwrap());
        sent.collect()
    });

    let (admin, laptop) = (&nodes[0].admin, nodes[0].laptop(&nodes[0].admin));
    load.sessions.iter().for_each(|id| drop(admin.settled(id)));
    let ledger = |n| laptop.run(&["memory", "cat", &load::ledger(n)]).ok().out();
    let verified = admin.post("/v1/outboard/audit/verify", json!({})).ok();
    let evidence = Evidence {
        sent,
        seen: load.seen.lock().unwrap().clone(),
        logs: load.sessions.iter().map(|id| (id.clone(), admin.log_of(id))).collect(),
        memory: (0..LEDGERS).map(ledger).collect(),
        effects: rig.effects(),
        broken_chains: verified["faults"].as_array().unwrap().clone(),
    };
    let objects = s3.keys(&bucket).len();
    println!("{}, {objects} objects in S3", evidence.summary());
    let missed = faults::report(&strikes, &evidence);
    assert_eq!(evidence.complaints(), [""; 0]);
    assert!(missed.is_empty(), "no session was taken over after {missed:?}");
    // A new node has nothing in its cache.
    let memory = Vec::from_iter((0..LEDGERS).map(ledger)).join("\n");
    let files = load.read_large_files(&rig.node(&flags).admin, &memory);
    println!("{files} large files were read back");
    assert!(objects > 0 && files > 0, "nothing went to S3");
    rig.provider.assert_all_valid();
    evidence.assert_that_damage_would_show();
}
