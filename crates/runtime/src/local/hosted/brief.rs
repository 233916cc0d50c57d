//! What a hosted session has in place of a project's `outboard.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use outboard_config::Config;
use outboard_core::event::Terms;
use outboard_core::function::{Contract, Functions};
use outboard_core::memory::{Mount, Mounts, mounts};

use crate::local::session::terms;
use crate::memory::mount_table;
use crate::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Brief {
    pub config: Config,
    /// The project on this machine that it began in, if a command began it. It then keeps its check.
    pub root: Option<PathBuf>,
    /// The `--config` that went into `config`. A session that runs under it keeps it.
    pub config_file: Option<PathBuf>,
    /// Follows Outboard's own system prompt.
    pub system: String,
    /// A command that must pass before a task is done.
    pub check: Option<String>,
    /// The user is `user`, whose home is the workspace. Only the native backend can do that.
    pub has_account: bool,
    /// Functions that the client answers.
    pub custom_tools: Vec<Contract>,
    /// Mounted beside the team's and the user's memory.
    pub stores: Vec<Mount>,
    /// Others can read it and direct it, so it does not get its owner's own memory.
    pub is_shared: bool,
    /// `config` has secrets that its owner does not lend to those others.
    pub has_owners_secrets: bool,
    /// By the name of a built-in tool.
    pub tools: BTreeMap<String, Gate>,
    /// By server: the gate of its functions, and the exceptions by name.
    pub servers: BTreeMap<String, (Gate, BTreeMap<String, Gate>)>,
}

/// What is added to the config's rules for one tool. It can only narrow them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Open,
    Ask,
    Shut,
}

impl Brief {
    pub(super) fn mounts(&self, root: &Path, person: &str) -> Mounts {
        let Mounts(mut table) = mount_table(root, &self.config.memory, person).for_agent();
        // Without a name, the project would be the member's empty directory.
        table.retain(|mount| {
            mount.path != mounts::PROJECT || self.config.memory.project_name.is_some()
        });
        table.retain(|mount| mount.path != mounts::USER || !self.is_shared);
        table.extend(self.stores.iter().cloned());
        Mounts(table)
    }

    pub(super) fn terms(
        &self,
        model: Option<&str>,
        mounts: Mounts,
        functions: &Functions,
    ) -> Result<Terms> {
        let mut terms = Terms { mounts, ..terms(&self.config, model, self.check.clone())? };
        terms.code_mode |= self.config.code_mode.is_none() && !functions.is_empty();
        if self.has_account {
            (terms.home, terms.home_is_workspace) = (super::ACCOUNT_HOME.to_owned(), true);
        }
        let of_functions = functions.iter().filter_map(|contract| {
            let (usual, exceptions) = self.servers.get(&contract.server)?;
            Some((&contract.call, exceptions.get(&contract.name).unwrap_or(usual)))
        });
        for (tool, gate) in self.tools.iter().chain(of_functions) {
            let rules = match gate {
                Gate::Open => continue,
                Gate::Ask => &mut terms.permissions.ask_if_allowed,
                Gate::Shut => &mut terms.permissions.deny,
            };
            rules.push(tool.parse().map_err(|error| Error::Usage(format!("{error}")))?);
        }
        Ok(terms)
    }
}
