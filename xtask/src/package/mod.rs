//! The release: an archive, a Debian package and a wheel of one binary, each tried in a clean root.

mod binary;
mod formats;
mod notices;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use binary::Binary;

use crate::shell::{checkout, output, run};

const USAGE: &str = "usage: cargo xtask package [--binary FILE] [--out DIR]";
const SUMS: &str = "SHA256SUMS";

pub fn task(arguments: &[String]) -> Result<()> {
    let (mut given, mut out) = (None, checkout().join("dist"));
    for pair in arguments.chunks(2) {
        match pair {
            [flag, path] if flag == "--binary" => given = Some(std::path::absolute(path)?),
            [flag, path] if flag == "--out" => out = std::path::absolute(path)?,
            _ => bail!(USAGE),
        }
    }
    let work = target_dir().join("package");
    run(Command::new("rm").args(["-rf", "--one-file-system"]).arg(&work))?;
    let (prefix, packages) = (work.join("prefix"), work.join("packages"));
    fs::create_dir_all(&packages)?;

    run(&mut script(".ci/suites/licences"))?;
    let notices = notices::gather(&work)?;
    let built = given.map_or_else(binary::build, Ok)?;
    let binary = Binary::install(&built, &prefix.join("bin/outboard"))?;
    add_shared_files(&binary, &prefix.join("share"), &notices)?;
    let files = formats::pack_all(&binary, &prefix, &packages)?;
    run(script("xtask/src/package/trial.sh").args(&files))?;

    // Only what has passed leaves the target directory.
    let names = Vec::from_iter(files.iter().filter_map(|file| file.file_name()));
    let sums = output(Command::new("sha256sum").args(&names).current_dir(&packages))?;
    fs::create_dir_all(&out)?;
    run(Command::new("mv").args(&files).arg(&out))?;
    write(&out.join(SUMS), &sums)?;
    println!("{sums}are in {}", out.canonicalize()?.display());
    Ok(())
}

/// Runs `deploy/tests` on what `package` has made.
pub fn deploy(arguments: &[String]) -> Result<()> {
    let dir = arguments.first().map_or(Ok(checkout().join("dist")), std::path::absolute)?;
    let sums = read(&dir.join(SUMS)).context("run `cargo xtask package` first")?;
    for (test, ending) in [("compose", ".tar.gz"), ("systemd", ".deb"), ("chart", ".tar.gz")] {
        let name = sums.split_whitespace().find(|name| name.ends_with(ending));
        let name = name.with_context(|| format!("{SUMS} lists no {ending}"))?;
        println!("== {test}");
        run(script(&format!("deploy/tests/{test}.sh")).arg(dir.join(name)))?;
    }
    Ok(())
}

fn script(path: &str) -> Command {
    let mut bash = Command::new("bash");
    bash.arg(path).current_dir(checkout());
    bash
}

fn target_dir() -> PathBuf {
    checkout().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// What every package has beside the binary.
fn add_shared_files(binary: &Binary, share: &Path, notices: &str) -> Result<()> {
    output(binary.command().arg("manual").arg(share.join("man/man1")))?;
    for (shell, path) in [
        ("bash", "bash-completion/completions/outboard"),
        ("fish", "fish/vendor_completions.d/outboard.fish"),
        ("zsh", "zsh/site-functions/_outboard"),
    ] {
        write(&share.join(path), &output(binary.command().args(["completions", shell]))?)?;
    }
    let doc = share.join("doc/outboard");
    write(&doc.join("THIRD-PARTY"), notices)?;
    run(Command::new("cp")
        .args(["-r", "LICENSE", "README.md", "docs"])
        .arg(doc)
        .current_dir(checkout()))
}

fn read(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn write(path: &Path, text: &str) -> Result<()> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all);
    made.and_then(|()| fs::write(path, text))
        .with_context(|| format!("cannot write {}", path.display()))
}
