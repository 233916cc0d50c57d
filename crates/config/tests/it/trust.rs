use std::fs;
use std::os::unix::fs::symlink;

use outboard_config::{Config, SandboxConfig};

use crate::{PROJECT, USER, World, hosts, strictness};

const BASE: &str = "
model: a/b
sandbox:
  memory: 1g
  workspace: ro
  caches: [npm]
  network: { allowed_hosts: ['*.a.test', { host: get.test, methods: GET }] }
profiles: { wide: { network: { allowed_hosts: wide.test } } }
permissions: { default: ask, allow: ['Bash(ls:*)'] }
limits: { turns: 10, cost: 1, rate: { Bash: 10/min, a.test: 10/min } }
prices: { a/b: { input: 3, output: 15 } }
retention: 30d
";

/// Each is a key and a value that would widen [`BASE`].
const WIDENING: [(&str, &str); 31] = [
    ("model", "scripted/x"),
    ("sandbox.memory", "2g"),
    ("sandbox.memory", "none"),
    ("sandbox.timeout", "11m"),
    ("sandbox.max_parallel", "11"),
    ("sandbox.idle", "1h"),
    ("sandbox.ignored_limit", "1t"),
    ("sandbox.cache_expiry", "1y"),
    ("sandbox.workspace", "rw"),
    ("sandbox.env", "{ BASH_ENV: x }"),
    ("sandbox.hide", "['!.env']"),
    ("sandbox.volumes", "['/usr:/data']"),
    ("sandbox.caches", "[pip]"),
    ("sandbox.network.allowed_hosts", "[x.a.test, b.test]"),
    ("sandbox.network.allowed_hosts", "[get.test]"),
    ("sandbox.network.allowed_hosts", "['x.a.test:22']"),
    ("sandbox.network.package_hosts", "true"),
    ("sandbox.security.seccomp_profile", "outboard.yaml"),
    ("profiles.wide", "{ network: { allowed_hosts: '*' } }"),
    ("permissions.allow", "[Bash]"),
    ("permissions.default", "allow"),
    ("permissions.profile", "{ Bash: wide }"),
    ("secrets.S", "{ from_env: ANTHROPIC_API_KEY, hosts: x.a.test }"),
    ("limits.turns", "11"),
    ("limits.rate.Bash", "100/day"),
    ("limits.rate", "{ a.test: 11/min }"),
    ("prices", "{ a/b: { input: 0, output: 0 } }"),
    ("proxy.upstream", "http://p.test"),
    ("proxy.no_upstream", "['*']"),
    ("proxy.extra_ca_files", "[outboard.yaml]"),
    ("retention", "1s"),
];

const NARROWING: [(&str, &str); 15] = [
    ("sandbox.memory", "512m"),
    ("sandbox.cpus", "1"),
    ("sandbox.timeout", "1m"),
    ("sandbox.max_parallel", "1"),
    ("sandbox.hide", "['*.pem']"),
    ("sandbox.caches", "[]"),
    ("sandbox.network.allowed_hosts", "[x.a.test]"),
    ("sandbox.network.allowed_hosts", "[]"),
    ("sandbox.network.blocked_ports", "[443]"),
    ("permissions.deny", "['Bash(ls -l)']"),
    ("permissions.ask", "['Bash(ls -a)', 'Bash(other)', Edit]"),
    ("permissions.default", "deny"),
    ("limits.turns", "9"),
    ("limits.rate.Bash", "5/min"),
    ("limits.rate.Read", "100/s"),
];

/// A file with these settings. Of two for the same key, the first stays.
fn file(settings: &[(&str, &str)]) -> String {
    let mut heads: Vec<&str> =
        settings.iter().map(|(key, _)| key.split('.').next().unwrap()).collect();
    heads.sort_unstable();
    heads.dedup();
    let entry = |head: &&str| match settings.iter().find(|(key, _)| key == head) {
        Some((_, value)) => format!("{head}: {value}"),
        None => {
            let below = settings.iter().filter_map(|(key, value)| {
                Some((key.strip_prefix(head)?.strip_prefix('.')?, *value))
            });
            format!("{head}: {}", file(&below.collect::<Vec<_>>()))
        }
    };
    format!("{{ {} }}", heads.iter().map(entry).collect::<Vec<_>>().join(", "))
}

#[test]
fn what_widens_has_no_effect_and_is_named_until_it_is_trusted() {
    for (key, value) in WIDENING {
        let world = World::with(USER, BASE);
        let base = world.config();
        world.write(PROJECT, file(&[(key, value)]));
        let loaded = world.load().unwrap();
        assert_eq!(loaded.config, base, "{key}");
        let warning = loaded.warnings.concat();
        assert!(warning.contains(key) && warning.contains("`outboard trust`"), "{key}: {warning}");
        assert!(world.trust()[0].starts_with(key));
        assert_ne!(world.load().unwrap().config, base, "{key}");
    }
}

#[test]
fn what_narrows_needs_no_trust() {
    let world = World::with(USER, BASE);
    let base = world.config();
    for setting in NARROWING {
        world.write(PROJECT, file(&[setting]));
        assert_ne!(world.config(), base, "{setting:?}");
    }
}

fn assert_sandbox_within(new: &SandboxConfig, old: &SandboxConfig) {
    for to in ["x.a.test:443", "y.a.test:443", "b.test:443", "get.test:443", "pypi.org:443"] {
        let allows = |s: &SandboxConfig| s.network.judge_request(&to.parse().unwrap(), "PUT", "/");
        assert!(allows(new).is_err() || allows(old).is_ok(), "{to}");
    }
    assert!(new.memory.unwrap() <= old.memory.unwrap() && new.max_parallel <= old.max_parallel);
    assert!(new.workspace_read_only && new.caches.is_subset(&old.caches));
    assert!(new.hide.starts_with(&old.hide) && !new.hide.concat().contains('!'));
    assert_eq!((&new.env, &new.volumes, &new.secrets), (&old.env, &old.volumes, &old.secrets));
    assert_eq!(new.seccomp_profile, old.seccomp_profile);
}

fn assert_within(new: &Config, old: &Config) {
    assert_sandbox_within(&new.sandbox, &old.sandbox);
    assert_sandbox_within(&new.profiles["wide"], &old.profiles["wide"]);
    for command in ["ls", "ls -a", "ls > f", "ls -a; other", "other", "$x", "ls 'open"] {
        assert!(strictness(new, command) >= strictness(old, command), "{command}");
    }
    assert!(new.limits.turns.unwrap() <= old.limits.turns.unwrap());
    assert!(new.limits.tool_rates["Bash"].is_within(&old.limits.tool_rates["Bash"]));
    assert_eq!((&new.model, &new.prices, &new.proxy), (&old.model, &old.prices, &old.proxy));
    assert_eq!(
        (new.retention, &new.permissions.profile),
        (old.retention, &old.permissions.profile)
    );
}

#[test]
fn no_untrusted_file_widens() {
    let mut random = fastrand::Rng::with_seed(19);
    let mut pool = [&WIDENING[..], &NARROWING].concat();
    for default in ["allow", "ask", "deny"] {
        let world = World::with(USER, BASE.replace("default: ask", &format!("default: {default}")));
        let base = world.config();
        for _ in 0..60 {
            random.shuffle(&mut pool);
            world.write(PROJECT, file(&pool[..random.usize(1..pool.len())]));
            assert_within(&world.load().unwrap().config, &base);
        }
    }
}

#[test]
fn an_untrusted_ask_rule_tightens_but_never_lifts_a_default_of_deny() {
    let world = World::with(USER, "permissions: { default: deny, allow: 'Bash(git:*)' }");
    world.write(PROJECT, "permissions: { ask: ['Bash(git push)', 'Bash(curl)'] }");
    let verdicts =
        || ["git log", "git push", "curl"].map(|command| strictness(&world.config(), command));
    assert_eq!(verdicts(), [0, 1, 2]);
    world.trust();
    assert_eq!(verdicts(), [0, 1, 1]);
}

#[test]
fn trust_is_for_that_content_at_that_place() {
    let text = "sandbox: { volumes: ['data:/data'], security: { seccomp_profile: p.json } }";
    let mut world = World::with(PROJECT, text);
    world.write("project/p.json", "{}");
    let data = world.project.join("data");
    symlink("/usr", &data).unwrap();
    let is_trusted = |world: &World| {
        let loaded = world.load().unwrap();
        assert_eq!(loaded.warnings.is_empty(), !loaded.config.sandbox.volumes.is_empty());
        loaded.warnings.is_empty()
    };
    let changes: [&dyn Fn(); 4] = [
        &|| drop(world.write(PROJECT, format!("{text} # edited"))),
        &|| drop(world.write("project/p.json", "{ }")),
        &|| fs::remove_file(&data).and_then(|()| symlink("/etc", &data)).unwrap(),
        &|| {
            let record = fs::read_dir(world.home.state_dir.join("trust")).unwrap().next();
            let record = record.unwrap().unwrap().path();
            let newer = fs::read_to_string(&record).unwrap().replace("\": 1", "\": 2");
            fs::write(record, newer).unwrap();
        },
    ];
    for change in changes {
        world.trust();
        assert!(is_trusted(&world));
        change();
        assert!(!is_trusted(&world));
    }
    world.trust();
    let moved = world.root.join("moved");
    fs::rename(&world.project, &moved).unwrap();
    world.project = moved;
    assert!(!is_trusted(&world));
}

#[test]
fn a_file_with_a_mistake_cannot_be_trusted() {
    let world = World::with(PROJECT, "permissions: { profile: { Bash: missing } }");
    assert!(outboard_config::trust(&world.home, &world.project).is_err());
    assert!(!world.home.state_dir.exists());
}

#[test]
fn the_projects_file_is_trusted_when_it_is_named() {
    let mut world = World::with(PROJECT, "sandbox: { network: { allowed_hosts: a.test } }");
    world.flags.config = Some(world.root.join(PROJECT));
    assert_eq!(hosts(&world.config().sandbox), ["a.test"]);
}
