//! `export` and `replay`.

use crate::support::*;

#[test]
fn an_export_replays_elsewhere() {
    let world = World::new().file("a.txt", "1\n");
    let id = world.play(&[bash("cat a.txt | tee b.txt")]).ok().id();
    world.run(&["replay", &id[..8]]).ok().prints("the same, 1 step");
    let piped = world.run(&["export", &id]).ok().stdout;
    world.terminal(&format!("$OUTBOARD export {id}")).wait().ok().prints("Wrote");
    assert_eq!(
        std::fs::read(world.project().join(format!("{}.outboard", &id[..8]))).unwrap(),
        piped
    );
    world.run(&["export", &id, "-o", "missing/x"]).exits(1).says("missing/x");

    let elsewhere = World::new().file("x.outboard", piped);
    assert_eq!(
        elsewhere.run(&["replay", "x.outboard", "--execute", "--json"]).ok().last("replay")["status"],
        "same"
    );
}

#[test]
fn in_a_folder_each_recording_passes_or_fails_alone() {
    let world = World::new();
    world.write(world.path("suite/notes.txt"), "");
    world.run(&["replay", "../suite"]).exits(2).says("holds no");

    world.write(world.path("suite/<bad> & \x01.outboard"), "not an export");
    for (name, command) in [("same", "echo 1"), ("random", "cat /proc/sys/kernel/random/uuid")] {
        let id = world.play(&[bash(command)]).ok().id();
        world.run(&["export", &id, "-o", &format!("../suite/{name}.outboard")]).ok();
    }
    let ran =
        world.run(&["replay", "../suite", "--execute", "--junit", "../reports/junit.xml"]).exits(1);
    let ran = ran.prints("same.outboard: the same").prints("random.outboard: differs at step 1");
    ran.prints("<bad> & \\x01.outboard: cannot be replayed")
        .prints("1 the same, 1 different, 1 failed");

    let xml = world.read("../reports/junit.xml");
    assert!(xml.contains(r#"tests="3" failures="1" errors="1""#), "{xml}");
    assert!(xml.contains(r"&lt;bad&gt; &amp; \x01.outboard") && !xml.contains('\x01'), "{xml}");
}
