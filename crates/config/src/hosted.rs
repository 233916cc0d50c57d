//! A server's configuration: its own files, with an organisation's policy over them.

use outboard_policy::net::HostPattern;

use crate::home::process_env;
use crate::layer::Context;
use crate::registries::Registries;
use crate::source::Source;
use crate::{Config, Error, Flags, Home, load};

/// Text in the form of `outboard.yaml` that is kept in a database.
pub struct Policy<'a> {
    /// For messages.
    pub name: &'a str,
    pub text: &'a str,
    /// If not, it may only narrow, and anything else in it is an error.
    pub is_trusted: bool,
}

/// The user's file, `--config` and the flags, and then each policy. No project's file is read.
pub fn load_hosted(home: &Home, flags: &Flags, policies: &[Policy]) -> Result<Config, Error> {
    let context = Context { home, project_root: &home.config_dir, env: &process_env };
    let (mut draft, _) = load::start(context)?;
    if let Some(path) = &flags.config {
        Source::named(path)?.lay_over(&mut draft, context, true)?;
    }
    load::apply_flags(&mut draft.config, flags)?;
    for policy in policies.iter().filter(|policy| !policy.text.trim().is_empty()) {
        let source = Source::new(policy.name.into(), policy.text.as_bytes())?;
        let withheld = source.lay_over(&mut draft, context, policy.is_trusted)?.withheld;
        if !withheld.is_empty() {
            let message = format!(
                "it may only narrow, and these widen: {}. Ask the server's operator to grant them",
                withheld.join(", ")
            );
            return Err(Error::File { path: source.path, message });
        }
    }
    let mut config = load::finish(draft, context)?;
    crate::desktop::settle(&mut config);
    Ok(config)
}

/// The hosts that `package_hosts` stands for.
pub fn package_hosts() -> Result<Vec<HostPattern>, Error> {
    Ok(Registries::discover(&process_env)?.hosts.into_iter().collect())
}
