use crate::{PROJECT, USER, World, hosts};

/// With an index for pip, so that this machine's /etc/pip.conf does not count.
fn world(pip_file: &str) -> World {
    let mut world = World::with(USER, "sandbox: { network: { package_hosts: true } }");
    world.env.insert("PIP_CONFIG_FILE", pip_file.to_owned());
    world
}

#[test]
fn the_public_registries_stand_in_where_the_user_names_none() {
    let world = world("/dev/null");
    world.write("project/.npmrc", "registry=https://project.test/");
    let sandbox = world.config().sandbox;
    let expected = [
        "files.pythonhosted.org",
        "index.crates.io",
        "pypi.org",
        "registry.npmjs.org",
        "registry.yarnpkg.com",
        "static.crates.io",
    ];
    assert_eq!(hosts(&sandbox), expected);
    assert!(sandbox.registry_env.is_empty() && sandbox.cargo_config.is_none());
    world.write(PROJECT, "sandbox: { network: { allowed_hosts: [] } }");
    assert!(hosts(&world.config().sandbox).is_empty());
}

#[test]
fn the_users_registries_are_allowed_and_passed_on_without_credentials() {
    let mut world = world("");
    world.env.insert("NPM_HOST", "npm.test".into());
    world.env.insert("TOKEN", "hunter2".into());
    world.env.insert("PIP_INDEX_URL", "http://u:hunter2@localhost:3141/simple".into());
    world.write(
        ".npmrc",
        "; note\r\nregistry = https://u:${TOKEN}@${NPM_HOST}/r/\r\n@a:registry=https://a.test/${TOKEN}/\r\n\
         //npm.test/:_authToken=hunter2\r\n",
    );
    world.write(
        ".config/pip/pip.conf",
        "[global]\nindex-url = https://overridden.test\nextra-index-url =\n  https://b.test/s?t=hunter2\n  \
         https://c.test/s\n[search]\nextra-index-url = https://no.test\n",
    );
    world.write(
        ".cargo/config.toml",
        "[source.crates-io]\nreplace-with = 'corp'\n\
         [registries.corp]\nindex = 'sparse+https://u:hunter2@cargo.test/i/'\ntoken = 'hunter2'\n",
    );
    let sandbox = world.config().sandbox;
    for host in ["a.test", "b.test", "c.test", "cargo.test", "npm.test"] {
        assert!(hosts(&sandbox).contains(&format!("{host}:443")), "{host}");
    }
    assert_eq!(hosts(&sandbox).len(), 6);
    assert_eq!(sandbox.network.loopback_ports(), [3141]);
    let env = &sandbox.registry_env;
    assert_eq!(env["npm_config_registry"], "https://npm.test/r/");
    assert_eq!(env["PIP_INDEX_URL"], "http://localhost:3141/simple");
    assert_eq!(env["PIP_EXTRA_INDEX_URL"], "https://b.test/s https://c.test/s");
    assert_eq!(env["CARGO_REGISTRIES_CORP_INDEX"], "sparse+https://cargo.test/i/");
    assert!(sandbox.cargo_config.as_ref().unwrap().contains("\"sparse+https://cargo.test/i/\""));
    assert!(!format!("{sandbox:?}").contains("hunter2"));
}

#[test]
fn a_method_rule_for_a_registry_stays_in_force() {
    let world = world("/dev/null");
    let text = "sandbox: { network: { package_hosts: on, allowed_hosts: { host: pypi.org, methods: GET } } }";
    world.write(USER, text);
    let (network, to) = (world.config().sandbox.network, "pypi.org:443".parse().unwrap());
    assert!(network.judge_request(&to, "GET", "/").is_ok());
    assert!(network.judge_request(&to, "POST", "/").is_err());
}
