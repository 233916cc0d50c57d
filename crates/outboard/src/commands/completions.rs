//! `completions`.

use clap_complete::Shell;

use crate::cli::Cli;
use crate::exit::{Failure, Status};
use crate::{Result, term};

#[derive(clap::Args)]
pub struct Args {
    /// [default: the one in $SHELL]
    shell: Option<Shell>,
}

impl Args {
    pub fn run(self) -> Result {
        let unknown = || Failure::usage("name a shell: bash, elvish, fish, powershell or zsh");
        let shell = self.shell.or_else(Shell::from_env).ok_or_else(unknown)?;
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::definition(), "outboard", &mut script);
        term::verbatim(&String::from_utf8_lossy(&script))?;
        Ok(Status::DONE)
    }
}
