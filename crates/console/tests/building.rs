//! The real build script, on machines that lack what it needs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

#[test]
fn without_node_the_build_goes_on_and_says_how_to_add_the_console() {
    let dir =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("console-{}", std::process::id()));
    fs::create_dir_all(&dir).unwrap();
    let (script, source) = (dir.join("script"), env!("CARGO_MANIFEST_DIR"));
    let mut rustc = Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.env("CARGO_MANIFEST_DIR", source).current_dir(source);
    assert!(
        rustc.args(["--edition=2024", "build.rs", "-o"]).arg(&script).status().unwrap().success()
    );
    // What it printed, and the code that it made if it passed.
    let build = |choice: &str| {
        let mut command = Command::new(&script);
        command.env_clear().env("PATH", &dir).env("OUT_DIR", &dir).env("OUTBOARD_CONSOLE", choice);
        let output = command.output().unwrap();
        let code =
            output.status.success().then(|| fs::read_to_string(dir.join("files.rs")).unwrap());
        (String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), code)
    };
    let is_left_out = |why: &str| {
        let (said, code) = build("");
        assert!(said.contains("cargo::warning=") && said.contains("To add it"), "{said}");
        assert!(
            code.as_ref().is_some_and(|it| it.starts_with("Err(") && it.contains(why)),
            "{code:?}"
        );
        let (said, code) = build("required");
        assert!(said.contains(why) && code.is_none(), "{said}");
    };
    let install = |name: &str, line: &str| {
        fs::write(dir.join(name), format!("#!/bin/sh\n{line}\n")).unwrap();
        fs::set_permissions(dir.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    };
    is_left_out("there is no `node`");
    install("node", "echo v18.20.4");
    is_left_out("`node` is v18.20.4");
    install("node", "echo v22.1.0");
    is_left_out("`npm` cannot be run");
    install("npm", "exit 1");
    is_left_out("`npm ci` failed");

    let (said, code) = build("none");
    assert!(!said.contains("warning") && code.unwrap().starts_with("Err("), "{said}");
    assert_eq!(build("dist").1, None);
    let pages = dir.join("pages");
    fs::create_dir_all(pages.join("assets")).unwrap();
    ["index.html", "assets/a.js"].iter().for_each(|name| fs::write(pages.join(name), "").unwrap());
    assert!(
        build(pages.to_str().unwrap())
            .1
            .unwrap()
            .starts_with(r#"Ok(&[("assets/a.js", include_bytes!"#)
    );
    fs::remove_dir_all(&dir).unwrap();
}
