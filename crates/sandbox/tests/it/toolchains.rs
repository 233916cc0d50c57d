use std::os::unix::fs::symlink;

use outboard_wire::launch::What;

use crate::fixture::*;

const TOOL: &str = "#!/bin/sh\ncat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/data\"\n";

#[tokio::test]
async fn scratch_toolchains_run_without_their_credentials() {
    let mut fixture = Fixture::new();
    let prefixes = [
        "home/.nvm/versions/node/v22",
        "home/.pyenv/versions/3.13",
        "home/.local",
        "home/apps/thing",
    ];
    for (index, prefix) in prefixes.iter().enumerate() {
        fixture.write(&format!("{prefix}/bin/tool{index}"), TOOL);
        fixture.write(&format!("{prefix}/lib/data"), &index.to_string());
    }
    fixture.write("home/.cargo/registry/index/entry", "public");
    for secret in [
        ".cargo/credentials.toml",
        ".npmrc",
        ".netrc",
        ".config/pip/pip.conf",
        ".nvm/versions/node/v22/etc/npmrc",
        ".pyenv/versions/3.13/pip.conf",
        ".local/share/keyrings/login",
        "apps/thing/notes",
        "bin/.netrc",
        "lib/notes",
    ] {
        fixture.write(&format!("home/{secret}"), "canary");
    }
    let home = fixture.root.join("home");
    symlink(home.join("apps/thing"), home.join("current")).unwrap();
    let mut path: Vec<_> =
        prefixes[..3].iter().map(|prefix| fixture.root.join(prefix).join("bin")).collect();
    path.extend([
        home.join("current/bin"),
        home.join("bin"),
        home,
        fixture.root.clone(),
        "/".into(),
        ".".into(),
    ]);
    fixture.set("PATH", std::env::join_paths(path).unwrap());
    let sandbox = fixture.launch().await;

    assert_eq!(
        ok(&sandbox, "tool0; tool1; tool2; tool3; cat ~/.cargo/registry/index/entry").await,
        "0123public"
    );
    assert_eq!(
        run(&sandbox, &format!("grep -rl canary {}", fixture.root.display())).await,
        (1, String::new())
    );
    refused(&sandbox, "touch ~/.pyenv/new", "Read-only").await;
    ok(&sandbox, "touch ~/.cargo/.package-cache").await;
}

#[tokio::test]
async fn scratch_configuration_keeps_only_what_holds_no_secret() {
    let mut fixture = Fixture::new();
    let config = r#"
        env.KEY = "canary"
        registry.token = "canary"
        registries.work = { index = "sparse+https://work.example/", token = "canary" }
        source.crates-io.replace-with = "work"
        source.mirror.registry = "https://me:canary@mirror.example/"
    "#;
    fixture.write("elsewhere/cargo/config.toml", config);
    fixture.write("elsewhere/cargo/credentials.toml", "canary");
    fixture.write("elsewhere/cargo/bin/tool", "");
    fixture.set("CARGO_HOME", fixture.root.join("elsewhere/cargo"));
    fixture.write(
        "home/.gitconfig",
        "[User]\r\n name = \"A; B\" # me\r\n[include]\npath = more\n[github]\ntoken = canary\n",
    );
    fixture.write("home/more", "[user] email = a@b.example");
    let sandbox = fixture.launch().await;

    let seen = ok(&sandbox, "ls $CARGO_HOME/bin/tool && cat $CARGO_HOME/*.toml ~/.gitconfig").await;
    assert!(
        seen.contains("https://work.example/")
            && seen.contains("replace-with")
            && !seen.contains("canary"),
        "{seen}"
    );
    assert_eq!(
        ok(&sandbox, "git config user.name; git config user.email").await,
        "A; B\na@b.example\n"
    );
}

#[test]
fn a_projects_own_tools_come_from_the_workspace() {
    let mut fixture = Fixture::new();
    let venv = fixture.write("project/.venv/pyvenv.cfg", "").with_file_name("");
    let bin = fixture.write("project/.venv/bin/python", "").with_file_name("");
    fixture.set("VIRTUAL_ENV", venv);
    fixture.set("PATH", bin);
    let plan = fixture.native().plan(&fixture.spec).unwrap();
    let in_project = plan
        .mounts
        .iter()
        .filter(|mount| std::path::Path::new(&mount.target).starts_with(&fixture.spec.project));
    assert_eq!(
        in_project.map(|mount| &mount.what).collect::<Vec<_>>(),
        [&What::WorkspaceAlias],
        "{plan}"
    );
    assert!(
        plan.env
            .iter()
            .any(|(name, value)| name == "PATH" && value.to_str().unwrap().contains(".venv/bin"))
    );
}

#[tokio::test]
async fn the_hosts_real_toolchains_work() {
    let mut fixture = Fixture::new();
    fixture.host_env = std::env::vars_os().collect();
    let sandbox = fixture.launch().await;
    assert!(
        ok(&sandbox, "cargo new -q --lib demo && cd demo && cargo test --offline --lib")
            .await
            .contains("1 passed")
    );
    for text in [
        "python3 -c 'import multiprocessing, pty, ssl, sys; pty.openpty(); multiprocessing.Lock(); print(sys.version)'",
        "node -e 'require(\"fs\").promises.readdir(\"/\").then(() => console.log(process.version))'",
    ] {
        let outside =
            std::process::Command::new("sh").args(["-c", text]).current_dir("/").output().unwrap();
        if outside.status.success() {
            assert_eq!(ok(&sandbox, text).await.as_bytes(), outside.stdout);
        }
    }
}

#[tokio::test]
async fn the_workspace_stands_in_for_a_project_among_the_hosts_tools() {
    let mut fixture = Fixture::new();
    std::fs::write(fixture.workspace().join("copied"), "").unwrap();
    fixture.spec.project = "/opt".into();
    assert_eq!(ok(&fixture.launch().await, "ls -A /opt").await.trim(), "copied");
}
