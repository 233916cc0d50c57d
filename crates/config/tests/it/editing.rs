use std::fs;
use std::path::PathBuf;

use outboard_config::{Cache, Config, Error, init, save_allowed_host};

use crate::{PROJECT, USER, World, hosts, texts, utf16};

fn save(world: &World) -> Result<PathBuf, Error> {
    save_allowed_host(&world.home, &world.project, "new.test")
}

#[test]
fn a_saved_host_keeps_the_files_layout_and_its_trust() {
    for (before, after) in [
        ("# é", "# é\nsandbox:\n  network:\n    allowed_hosts: [\"new.test\"]\n"),
        ("{}", "{ sandbox: { network: { allowed_hosts: [\"new.test\"] } }}"),
        ("sandbox: # c\n", "sandbox: { network: { allowed_hosts: [\"new.test\"] } } # c\n"),
        (
            "sandbox:\r\n    # c\r\n    pids: 9\r\n",
            "sandbox:\r\n    network:\r\n      allowed_hosts: [\"new.test\"]\r\n    # c\r\n    pids: 9\r\n",
        ),
        (
            "# é\nsandbox:\n  network:\n    allowed_hosts:\n    - a.test # c\n",
            "# é\nsandbox:\n  network:\n    allowed_hosts:\n    - \"new.test\"\n    - a.test # c\n",
        ),
        (
            "sandbox: { network: { allowed_hosts: [a.test] } } # c",
            "sandbox: { network: { allowed_hosts: [\"new.test\", a.test] } } # c",
        ),
        (
            "sandbox: { network: { allowed_hosts: 'a.test' } }",
            "sandbox: { network: { allowed_hosts: [\"new.test\", \"a.test\"] } }",
        ),
    ] {
        for encode in
            [|text: &str| text.as_bytes().to_vec(), |text: &str| utf16(&format!("\u{feff}{text}"))]
        {
            let world = World::with(PROJECT, encode(before));
            world.trust();
            for _ in 0..2 {
                let saved = fs::read(save(&world).unwrap()).unwrap();
                assert!(saved == encode(after), "{}", String::from_utf8_lossy(&saved));
            }
            assert_eq!(hosts(&world.config().sandbox)[0], "new.test");
        }
    }
}

#[test]
fn saving_a_host_trusts_nothing_else() {
    let world = World::with(PROJECT, "sandbox: { volumes: '/usr:/data' }");
    assert_eq!(save(&world).unwrap(), world.root.join(USER));
    let sandbox = world.load().unwrap().config.sandbox;
    assert_eq!((hosts(&sandbox), sandbox.volumes), (vec!["new.test".to_owned()], vec![]));
    world.write(PROJECT, "sandbox: { network: { allowed_hosts: [] } }");
    assert!(save(&world).unwrap_err().to_string().contains("not trusted"));
}

#[test]
fn a_saved_host_joins_the_list_in_force() {
    let world = World::new();
    assert_eq!(save(&world).unwrap(), world.root.join(PROJECT));
    assert_eq!(hosts(&world.config().sandbox), ["new.test"]);
    let world = World::with(USER, "sandbox: { network: { allowed_hosts: [a.test] } }");
    assert_eq!(save(&world).unwrap(), world.root.join(USER));
    assert_eq!(hosts(&world.config().sandbox), ["new.test", "a.test"]);
}

#[test]
fn a_first_file_for_an_empty_project_changes_nothing() {
    let world = World::new();
    let initial = init(&world.project).unwrap();
    assert!(initial.not_carried.is_empty());
    world.write(PROJECT, initial.text);
    assert_eq!(world.config(), Config::default());
}

#[test]
fn a_first_file_carries_what_it_can_and_lists_the_rest() {
    let world = World::with("project/web/package-lock.json", "");
    world.write("project/Cargo.lock", "");
    world.write("project/.git", "gitdir: ../main/.git/worktrees/w\n");
    world.write("main/.git/worktrees/w/commondir", "../..\n");
    world.write(
        "main/.git/config",
        "[remote \"a\"]\n\turl = git@a.test:me/x.git\n[remote \"b\"]\n\turl = https://u:hunter2@b.test:8443/x\n\
         [remote \"c\"]\n\turl = ssh://git@c.test:22/x\n[remote \"d\"]\n\turl = ../d\n",
    );
    world.write(
        "project/.claude/settings.json",
        r#"{ "permissions": { "deny": ["Bash(echo \"a: #b\")", "WebSearch"], "defaultMode": "plan",
                              "allow": ["WebFetch(domain:d.test)", "mcp__x"] },
             "env": { "CI": "1", "API_KEY": "hunter2" }, "hooks": {},
             "sandbox": { "network": { "allowedDomains": ["*.e.test"] } } }"#,
    );
    let local = r#"{ "permissions": { "allow": ["Bash(login hunter2)"], "ask": ["Edit"] } }"#;
    world.write("project/.claude/settings.local.json", local);
    let initial = init(&world.project).unwrap();
    assert!(!format!("{initial:?}").contains("hunter2"));
    let left = initial.not_carried.join("\n");
    for name in ["WebSearch", "defaultMode", "env.API_KEY", "hooks", "allow rules"] {
        assert!(left.contains(name), "{name} in {left}");
    }

    fs::remove_dir_all(world.project.join(".claude")).unwrap();
    world.write(PROJECT, initial.text);
    world.trust();
    let config = world.config();
    assert_eq!(config.sandbox.caches, [Cache::Npm, Cache::Cargo].into());
    let hosts = hosts(&config.sandbox);
    assert_eq!(hosts[..5], ["a.test", "b.test:8443", "c.test", "d.test", "*.e.test"]);
    assert!(hosts.contains(&"registry.npmjs.org".to_owned()));
    assert_eq!(config.sandbox.env["CI"], "1");
    assert_eq!(texts(&config.permissions.deny), ["Bash(echo \"a: #b\")"]);
    assert_eq!(texts(&config.permissions.ask), ["Edit"]);
    assert!(texts(&config.permissions.allow).contains(&"mcp__x".to_owned()));
}

#[test]
fn a_first_file_offers_to_hide_what_may_not_be_read() {
    let rules = r#"{ "permissions": { "deny": ["Read(./.env.*)", "Read(~/.ssh/**)"] } }"#;
    let world = World::with("project/.claude/settings.json", rules);
    world.write(PROJECT, init(&world.project).unwrap().text.replace("# hide:", "hide:"));
    assert_eq!(world.config().sandbox.hide.last().unwrap(), "/.env.*");
}

#[test]
fn no_first_file_is_made_beside_one_of_the_other_name() {
    let world = World::with("project/outboard.yml", "");
    assert!(init(&world.project).unwrap_err().to_string().contains("outboard.yml: it exists"));
}
