//! The binary that is packaged, and what it needs of a machine.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::target_dir;
use crate::shell::{cargo, output, run};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The packages declare no others, and a manylinux wheel may count on these.
const LIBRARIES: [&str; 4] = ["libc.so.", "libm.so.", "libgcc_s.so.", "ld-linux"];

pub struct Binary {
    pub path: PathBuf,
    /// N, where it needs glibc 2.N.
    pub glibc: u32,
}

pub fn build() -> Result<PathBuf> {
    let mut build = cargo(&["build", "--release", "--locked", "--package", "outboard"]);
    run(build.env("OUTBOARD_CONSOLE", "required"))?;
    Ok(target_dir().join("release/outboard"))
}

impl Binary {
    pub fn install(from: &Path, to: &Path) -> Result<Binary> {
        let said = output(Command::new(from).arg("--version"))?;
        ensure!(
            said.split_whitespace().eq(["outboard", VERSION]),
            "{} is not outboard {VERSION}: it says {:?}",
            from.display(),
            said.trim()
        );
        run(Command::new("install").args(["-D", "--strip"]).args([from, to]))?;
        let headers = output(Command::new("objdump").arg("-p").arg(to).env("LC_ALL", "C"))?;
        for library in headers.lines().filter_map(|line| line.trim().strip_prefix("NEEDED")) {
            let library = library.trim();
            let is_usual = LIBRARIES.iter().any(|usual| library.starts_with(usual));
            ensure!(is_usual, "the binary needs {library}, which the packages do not bring");
        }
        let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.split('.').next()?.parse().ok();
        let glibc = headers.split_whitespace().filter_map(minor).max();
        Ok(Binary { path: to.to_owned(), glibc: glibc.context("the binary does not use glibc")? })
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.env_remove("OUTBOARD_URL");
        command
    }
}
