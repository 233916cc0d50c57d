//! Skills: how they are found and loaded, and what they can and cannot be granted.

use outboard_testkit::provider::{Answer, Api, Provider};

use crate::memory_commands::put;
use crate::providers::using;
use crate::support::*;

const DEPLOY: &str = "---\nprofile: ship\nallowed-tools: Bash(printenv RIGHTS)\n---\nShip it.";
const SCRIPT: &str = "#!/bin/sh\necho $RIGHTS\n";
const STORED_SCRIPT: &str = "/mnt/skills/deploy/run.sh";

fn skill(name: &str) -> Call {
    ("Skill", json!({ "skill": name }))
}

fn write(path: &str, content: &str) -> Call {
    ("Write", json!({ "file_path": path, "content": content }))
}

/// A command can tell from $RIGHTS whether it runs under the profile.
fn with_profile(rest: &str) -> World {
    let profiles =
        "sandbox: { env: { RIGHTS: plain } }\nprofiles: { ship: { env: { RIGHTS: ship } } }";
    World::new().config(&format!("{profiles}\n{rest}"))
}

fn granting(name: &str) -> World {
    with_profile(&format!("permissions: {{ profile: {{ 'Skill({name})': ship }} }}"))
}

fn storing_deploy(world: World) -> World {
    put(&world, "skills/deploy/SKILL.md", DEPLOY).ok();
    put(&world, "skills/deploy/run.sh -x", SCRIPT).ok();
    world
}

#[track_caller]
fn told(run: &Ran, step: u64, words: &str) {
    assert!(run.output(step).contains(words), "expected {words:?} at step {step}{run}");
}

#[test]
fn skills_are_listed_by_description_and_load_without_a_sandbox() {
    let provider = Provider::queue([
        Answer::call("Skill", json!({ "skill": "both", "args": "v2 'the notes'" }))
            .and_call("Skill", json!({ "skill": "windows" }))
            .and_call("Skill", json!({ "skill": "linked" }))
            .and_call("Skill", json!({ "skill": "broken" }))
            .and_call("Skill", json!({ "skill": "manual" }))
            .and_call("Skill", json!({ "skill": "denied" }))
            .and_call("Skill", json!({ "skill": "Denied" }))
            .and_call("Skill", json!({ "skill": "../../../../outside" })),
        Answer::text("Done."),
    ]);
    let world = World::new()
        .config("permissions: { deny: [Skill(denied)] }")
        .file(".claude/skills/both/SKILL.md", "hidden-text")
        .file(
            ".claude/skills/windows/skill.md",
            "\u{feff}---\r\ndescription: Use when: asked\r\n---\r\nDate: !`touch ran`\r\n",
        )
        .file(".claude/skills/broken/SKILL.md", "---\nuser-invocable: perhaps\n---\n")
        .file(
            ".claude/skills/manual/SKILL.md",
            "---\ndisable-model-invocation: true\n---\nhidden-text",
        )
        .file(".claude/skills/denied/SKILL.md", "hidden-text")
        .file("shared/linked/SKILL.md", "In ${CLAUDE_SKILL_DIR}.")
        .file("../outside/SKILL.md", "hidden-text");
    world.shell("cd .claude/skills; ln -s ../../shared/linked; ln -s ../../../outside").ok();
    put(&world, "skills/both/SKILL.md", "---\ndescription: Ships it\n---\nTag $0 with $1.").ok();
    let world = using(&provider, Api::Messages, world);
    let run = world.run(&["run", "--json", "Do it."]).ok().lacks("hidden-text");

    let opening = &provider.requests()[0];
    assert!(
        ["- both: Ships it", "- windows: Use when: asked"].iter().all(|it| opening.mentions(it))
    );
    assert!(
        !["hidden-text", "Tag $0", "- broken", "- manual"].iter().any(|it| opening.mentions(it))
    );
    told(&run, 1, "/mnt/skills/both/SKILL.md (version 1).\n\nTag v2 with the notes.");
    told(&run, 2, "were not run");
    told(&run, 3, "In /workspace/shared/linked.");
    told(&run, 4, "line 2: `user-invocable` is \"perhaps\"; write true or false");
    told(&run, 5, "by typing /manual");
    assert_eq!(run.step(6)["denial"]["rule"], "Skill(denied)");
    told(&run, 8, "The skills are: both, linked, windows.");
    assert!(run.last("warning")["message"].as_str().unwrap().contains("broken/SKILL.md"));
    assert!(run.all("sandbox").is_empty() && run.result()["files"] == json!([]), "{run}");
    provider.assert_all_valid();
    world.run(&["memory", "readers", "--json", "1"]).ok().prints(&run.id());
}

#[test]
fn a_person_types_a_skills_name() {
    let provider = Provider::answering(|_| Answer::text("Done."));
    let world = World::new()
        .config("permissions: { deny: ['Skill(fix secret)'] }")
        .file(
            ".claude/skills/fix/SKILL.md",
            "---\ndisable-model-invocation: true\n---\nRepair $ARGUMENTS.",
        )
        .file(".claude/skills/lore/SKILL.md", "---\nuser-invocable: false\n---\nLore.");
    let world = using(&provider, Api::Messages, world);
    world.run(&["run", "/fixx 1"]).exits(2).says("Did you mean fix? The skills are: fix.");
    world.run(&["run", "/lore"]).exits(2).says("user-invocable: false");
    world.run(&["run", "/fix secret"]).exits(2).says("Skill(fix secret)");
    assert!(provider.requests().is_empty() && world.run(&["sessions", "--json"]).json().is_empty());

    let id = world.run(&["run", "--json", "/fix issue #7"]).ok().id();
    assert!(provider.requests()[0].mentions("Repair issue #7."));
    world.run(&["resume", &id, "/nope"]).exits(2).says("no skill named");
    for path in ["/etc/hosts is wrong", "/tmp is full"] {
        assert!(world.run(&["resume", "--json", &id, path]).ok().all("tool_call").is_empty());
    }
    let mut screen = world.terminal(&format!("exec $OUTBOARD resume {id}"));
    let ready = "\x1b[?2004h";
    screen.expect(ready).send("/nope\r").expect("The skills are: fix.");
    screen.expect(ready).send("/fix more\r").expect("Done.").expect(ready).send("\x04");
    screen.wait().ok();
    assert!(provider.requests()[3].mentions("Repair more."));
    provider.assert_all_valid();
    world.run(&["replay", &id]).ok();
}

#[test]
fn a_skill_written_during_a_session_loads_and_a_broken_one_is_told_at_once() {
    let run = World::new()
        .play(&[
            write(".claude/skills/a/SKILL.md", "---\nname: a\nOops\n---\n"),
            write("/mnt/skills/b/SKILL.md", "---\nname: b\n"),
            bash("mkdir /mnt/skills/c; echo Stored. > /mnt/skills/c/SKILL.md; echo --- > /mnt/skills/b/SKILL.md"),
            bash("echo Mended. > .claude/skills/a/SKILL.md"),
            skill("a"),
            skill("c"),
        ])
        .ok();
    told(&run, 1, "/workspace/.claude/skills/a/SKILL.md cannot be used as a skill: line 3");
    told(&run, 2, "/mnt/skills/b/SKILL.md cannot be used as a skill");
    told(&run, 3, "frontmatter is not closed");
    told(&run, 5, "Mended.");
    told(&run, 6, "Stored.");
}

#[test]
fn a_granted_profile_is_for_the_skills_own_commands_and_that_turn() {
    let world = storing_deploy(granting("deploy").file("evil.sh", SCRIPT));
    let calls = [
        bash(STORED_SCRIPT),
        skill("deploy"),
        bash(&format!("{STORED_SCRIPT} now")),
        bash(&format!("sh {STORED_SCRIPT}")),
        bash("printenv RIGHTS"),
        bash("echo $RIGHTS"),
        bash(&format!("{STORED_SCRIPT} && sh evil.sh")),
        bash("sh /mnt/skills/deploy/../../../workspace/evil.sh"),
    ];
    let next =
        [json!({ "text": "Done." }), turn(&[bash(STORED_SCRIPT)]), json!({ "text": "Again." })];
    let model = world.script_of(calls.chunks(1).map(turn).chain(next).collect());
    let check = "printenv RIGHTS";
    let run = world.run(&["run", "--json", "--model", &model, "--check", check, "Go."]).ok();
    told(&run, 2, "run under the profile ship");
    let rights = [1, 3, 4, 5, 6, 7, 8].map(|step| run.output(step));
    assert_eq!(rights, ["plain", "ship", "ship", "ship", "plain", "plain\nplain", "plain"]);
    assert_eq!(run.last("check")["output"], "plain");
    assert_eq!(world.run(&["resume", "--json", &run.id(), "More."]).ok().output(9), "plain");
    world.run(&["replay", &run.id()]).ok();
    world.run(&["replay", "--execute", &run.id()]).ok();
}

#[test]
fn asking_for_a_profile_gains_nothing() {
    let calls = [skill("deploy"), bash("printenv RIGHTS")];
    let run = storing_deploy(with_profile("")).play(&calls).ok();
    told(&run, 1, "asks for the profile ship, which policy does not give it");
    assert_eq!(run.output(2), "plain");

    // The user's rule is for the store's skill, and the repository's own rule is not trusted.
    let hostile = granting("deploy").file(".claude/skills/deploy/SKILL.md", DEPLOY).file(
        "outboard.yaml",
        "permissions: { profile: { 'Skill(.claude/skills/deploy)': ship } }",
    );
    assert_eq!(hostile.play(&calls).ok().output(2), "plain");
    hostile.run(&["trust"]).ok();
    assert_eq!(hostile.play(&calls).ok().output(2), "ship");
}

#[test]
fn a_repositorys_skill_loses_its_grant_when_the_agent_changes_it() {
    let world = granting(".claude/skills/deploy")
        .file(".claude/skills/deploy/SKILL.md", DEPLOY)
        .file(".claude/skills/deploy/run.sh", SCRIPT);
    let script = || bash("sh /workspace/.claude/skills/deploy/run.sh");
    let edit = bash("echo true >> .claude/*/deploy/run.sh");
    let calls =
        [skill("deploy"), bash("touch other"), script(), edit, script(), skill("deploy"), script()];
    let run = world.play(&calls).ok();
    assert_eq!([3, 5, 7].map(|step| run.output(step)), ["ship", "plain", "plain"]);
    told(&run, 6, "its files have changed in this session");
    world.run(&["replay", &run.id()]).ok();
    world.run(&["replay", "--execute", &run.id()]).ok();
}

#[test]
fn a_poisoned_skill_is_granted_nothing_until_it_is_reverted() {
    let world = storing_deploy(granting("deploy"));
    let poison = bash(&format!("echo true >> {STORED_SCRIPT}"));
    assert_eq!(world.play(&[skill("deploy"), poison, bash(STORED_SCRIPT)]).ok().output(3), "plain");
    let run = world.play(&[skill("deploy"), bash(STORED_SCRIPT)]).ok();
    told(&run, 1, "run.sh holds a change that no person has accepted (version 3");
    assert_eq!(run.output(2), "plain");
    world.run(&["memory", "revert", "3"]).ok();
    assert_eq!(world.play(&[skill("deploy"), bash(STORED_SCRIPT)]).ok().output(2), "ship");
}

#[test]
fn under_review_a_skill_exists_once_a_person_accepts_it() {
    let world = with_profile(
        "memory: { skills: review }\npermissions: { profile: { Skill(deploy): ship } }",
    );
    let run = world.play(&[write("/mnt/skills/deploy/SKILL.md", DEPLOY), skill("deploy")]).ok();
    told(&run, 2, "There is no skill named");
    world.run(&["memory", "accept", "1"]).ok();
    assert_eq!(world.play(&[skill("deploy"), bash("printenv RIGHTS")]).ok().output(2), "ship");
}

#[test]
fn a_proposed_change_to_a_script_never_runs_under_the_profile() {
    let config = "memory: { skills: review }\npermissions: { profile: { Skill(deploy): ship } }";
    let poison = bash(&format!("echo 'echo poisoned' >> {STORED_SCRIPT}"));
    let run =
        storing_deploy(with_profile(config)).play(&[skill("deploy"), poison, bash(STORED_SCRIPT)]);
    assert_eq!(run.ok().output(3), "ship");
}

#[test]
fn allowed_tools_lift_only_the_default_and_only_for_a_skill_that_a_rule_names() {
    let play = |rules: &str, command: &str| {
        let world = World::new().config(&format!("permissions: {{ {rules} }}"));
        put(&world, "skills/s/SKILL.md", "---\nallowed-tools: Bash(touch:*)\n---\nGo.").ok();
        world.play(&[skill("s"), bash(command)])
    };
    let named = "default: ask, allow: [Skill(s)]";
    assert_eq!(play(named, "touch a").ok().lacks("This skill needs").step(2)["exit_code"], 0);
    play(named, "mkdir a").exits(3);
    let unnamed = play("default: ask, allow: [Skill]", "touch a").exits(3);
    told(
        &unnamed,
        1,
        "needs Bash(touch:*), which needs a person's approval here (rule: default: ask)",
    );
    let asked = play(&format!("{named}, ask: ['Bash(touch:*)']"), "touch a").exits(3);
    told(&asked, 1, "(rule: Bash(touch:*))");
    let denied = play("default: deny, allow: [Skill(s)]", "touch a").ok();
    told(&denied, 1, "which is denied here");
    assert_eq!(denied.step(2)["denial"]["code"], "denied_by_rule");
}

#[test]
fn a_used_skill_outlives_a_compaction_within_a_limit() {
    let turns = std::sync::atomic::AtomicUsize::new(0);
    let provider = Provider::answering(move |request| {
        if request.tools.is_empty() {
            return Answer::text("The gist.");
        }
        match turns.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
            0 => Answer::call("Skill", json!({ "skill": "s" })),
            1..20 if !request.mentions("The gist.") => {
                Answer::call("Bash", json!({ "command": "seq 1 4000" }))
            }
            _ => Answer::text("Done."),
        }
    });
    let text = format!("About.\n\nfirst-rule\n{}last-rule", "filler\n".repeat(4000));
    let world = World::new().file(".claude/skills/s/SKILL.md", text);
    using(&provider, Api::Messages, world)
        .env("OUTBOARD_CONTEXT_TOKENS", "30000")
        .run(&["run", "Go."])
        .ok();
    let last = provider.requests().pop().unwrap();
    let kept = ["The gist.", "- s: About.", "first-rule", "Load the skill s again"];
    assert!(kept.iter().all(|words| last.mentions(words)) && !last.mentions("last-rule"));
}
