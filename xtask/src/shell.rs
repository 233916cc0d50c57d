//! Running other programs.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn checkout() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or(env!("CARGO").into()));
    command.args(arguments).current_dir(checkout());
    command
}

/// A test of this binary. Without one, the test itself is built for release, which takes longer.
pub fn release_test(target: &str, binary: Option<&String>) -> Result<Command> {
    let mut test = cargo(&["test", "--workspace", "--all-features", "--test", target]);
    match binary {
        Some(binary) => {
            let found = std::fs::canonicalize(binary).with_context(|| format!("no {binary}"))?;
            test.env("OUTBOARD_TEST_BINARY", found)
        }
        None => test.arg("--release"),
    };
    Ok(test)
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = without_our_package(command)
        .status()
        .with_context(|| format!("cannot run {:?}; is it installed?", command.get_program()))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = without_our_package(command)
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {:?}; is it installed?", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// `cargo run` describes this package in variables, which ring's build script watches. Passed on, they
/// would have all above ring built again at each change between a task and a plain `cargo test`.
fn without_our_package(command: &mut Command) -> &mut Command {
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        command.env_remove(name);
    }
    command
}
