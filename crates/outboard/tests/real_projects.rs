//! The main job on real source packages from the registries: `cargo xtask real-projects`.
//!
//! Each has one function broken. A scripted session finds and mends it, the project's own tests
//! pass inside the sandbox, and `apply` leaves exactly that change.

#[path = "it/support.rs"]
pub mod support;

use std::path::Path;
use std::process::Command;

use support::*;

struct Project {
    /// Unpacks the package into the present directory, with its dependencies.
    fetch: &'static str,
    ignored: &'static str,
    file: &'static str,
    sound: &'static str,
    broken: &'static str,
    tests: &'static str,
}

/// Runs as the real user, whose settings know the registries.
fn set_up(dir: &Path, command: &str) {
    let status = Command::new("bash").args(["-ec", command]).current_dir(dir).status().unwrap();
    assert!(status.success(), "this failed, and needs pip, npm and cargo: {command}");
}

fn mend(project: &Project) {
    as_each_user(|world| {
        set_up(&world.project(), project.fetch);
        // The world's user gets the Rust toolchain in their own home, as rustup installs it.
        let give = "r=${RUSTUP_HOME:-~/.rustup} c=${CARGO_HOME:-~/.cargo}; mkdir home/.cargo; \
            link() { cp -al \"$1\" \"$2\" 2>/dev/null || cp -aT \"$1\" \"$2\"; }; \
            link $r home/.rustup; link $c/bin home/.cargo/bin; link $c/registry home/.cargo/registry; \
            chown -R --reference=home project; find home -type d -exec chown --reference=home {} +";
        set_up(&world.path(""), give);
        let path = format!("{}/.cargo/bin:/usr/local/bin:/usr/bin:/bin", world.home().display());
        let world = world.env("PATH", &path).file(".gitignore", project.ignored);

        let original = world.read(project.file);
        assert_eq!(original.matches(project.sound).count(), 1);
        let world =
            world.file(project.file, original.replace(project.sound, project.broken)).committed();

        let run = world
            .play_with(
                &["--check", project.tests],
                &[
                    bash(project.tests),
                    ("Grep", json!({ "pattern": literal(project.broken) })),
                    ("Read", json!({ "file_path": project.file })),
                    ("Edit", json!({ "file_path": project.file, "old_string": project.broken, "new_string": project.sound })),
                    bash(project.tests),
                ],
            )
            .ok();
        assert_eq!([&run.step(1)["is_error"], &run.step(5)["is_error"]], [true, false], "{run}");
        assert!(run.output(2).contains(project.file), "{run}");
        assert_eq!(world.git(&["status", "--short"]), "");

        world.run(&["apply", &run.id()]).ok();
        assert_eq!(world.git(&["status", "--short"]), format!(" M {}\n", project.file));
        assert_eq!(world.read(project.file), original);
    });
}

/// A regular expression for exactly this text.
fn literal(text: &str) -> String {
    text.bytes().map(|byte| format!("\\x{byte:02x}")).collect()
}

#[test]
fn python_idna() {
    mend(&Project {
        fetch: "python3 -m pip download -q --no-deps --no-binary idna idna==3.10; \
                tar xf idna-*.tar.gz --strip-components=1; rm idna-*.tar.gz",
        ignored: "__pycache__/\n",
        file: "idna/core.py",
        sound: "if len(label) > 63:",
        broken: "if len(label) > 64:",
        tests: "python3 -m unittest -q",
    });
}

#[test]
fn node_minimist() {
    mend(&Project {
        fetch: "tar xf $(npm pack --silent minimist@1.2.8) --strip-components=1; rm minimist-*.tgz; \
                npm install --silent --no-save --no-package-lock --ignore-scripts --prefix deps tape@5; \
                mv deps/node_modules .; rm -r deps",
        ignored: "node_modules/\n",
        file: "index.js",
        sound: "/^0x[0-9a-f]+$/i",
        broken: "/^0y[0-9a-f]+$/i",
        tests: "npx tape 'test/**/*.js'",
    });
}

#[test]
fn rust_semver() {
    mend(&Project {
        fetch: "cargo info -q semver@1.0.23 > /dev/null; \
                tar xf $(ls ${CARGO_HOME:-~/.cargo}/registry/cache/*/semver-1.0.23.crate | head -1) --strip-components=1; \
                cargo fetch -q",
        ignored: "/target\n",
        file: "src/eval.rs",
        sound: "return ver.major > cmp.major;",
        broken: "return cmp.major > ver.major;",
        tests: "cargo test --offline -q",
    });
}
