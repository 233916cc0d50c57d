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
    let status = command
        .status()
        .with_context(|| format!("cannot run {:?}; is it installed?", command.get_program()))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {:?}; is it installed?", command.get_program()))?;
    ensure!(output.status.success(), "{command:?} ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
