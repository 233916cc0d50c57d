//! `approvals`, `approve` and `deny`.

use crate::support::*;

pub const ASK: &str = "permissions: { ask: ['Bash(touch:*)'] }";

#[test]
fn with_nobody_there_a_call_waits_until_it_is_approved() {
    let world = World::new().config(ASK);
    let model = world.script(&[bash("touch made")]);
    let ran = world.run(&["run", "--model", &model, "Go."]).exits(3).says("touch made");
    let waiting = world.run(&["approvals", "--json"]).ok();
    let (id, approval) =
        (waiting.id(), waiting.last("approval")["approval_id"].as_str().unwrap().to_owned());
    let ran = ran
        .says(&format!("outboard approve {approval}"))
        .says(&format!("outboard deny {approval}"));
    ran.says(&format!("outboard resume {}", &id[..8]));
    world.run(&["approvals"]).ok().prints(&approval).prints("touch made").prints("Bash(touch:*)");
    world.run(&["sessions"]).ok().prints("waiting");
    assert_eq!(
        world.run(&["resume", &id, "--json"]).exits(3).result()["approval"]["approval_id"],
        approval
    );

    world.run(&["approve", &approval]).ok().prints("Approved").prints("outboard resume");
    assert_eq!(world.run(&["approvals"]).ok().out(), "");
    world.run(&["resume", &id, "--apply"]).ok();
    assert!(world.exists("made"));
}

#[test]
fn a_denial_carries_its_message_to_the_model() {
    let world = World::new().config(ASK);
    let id = world.play(&[bash("touch made")]).exits(3).id();
    assert_eq!(
        world.run(&["deny", &id, "Not today.", "--json"]).ok().last("answer")["approved"],
        false
    );
    let ran = world.run(&["resume", &id, "--json"]).ok();
    assert_eq!(ran.step(1)["denial"]["code"], "denied_by_user");
    assert!(ran.output(1).contains("Not today."));
    world.run(&["show", &id]).ok().prints("⊘ denied");
    assert_ne!(world.run(&["approve", &id]).code, 0);
}

#[test]
fn the_rules_of_a_config_flag_hold_after_a_resume_that_does_not_repeat_it() {
    let world = World::new();
    world.write("../strict.yaml", "permissions: { ask: ['Bash(touch:*)'] }");
    let calls = [bash("touch a"), bash("touch b")];
    let id = world.play_with(&["--config", "../strict.yaml"], &calls).exits(3).id();
    world.run(&["approve", &id]).ok();
    world.run(&["resume", &id]).exits(3).says("touch b");
    let fork = world.run(&["fork", &id, "--at", "1"]).ok().out();
    world.run(&["resume", fork.lines().last().unwrap()]).exits(3);

    world.run(&["approve", &id]).ok();
    std::fs::remove_file(world.project().join("../strict.yaml")).unwrap();
    world.run(&["resume", &id]).exits(2).says("strict.yaml");
    world.run(&["resume", &id, "--config", "/dev/null"]).ok();
    world.run(&["resume", &id, "More."]).ok();
}
