//! Where Outboard keeps the user's configuration and its own state.

use std::path::PathBuf;

use crate::Error;

/// Looks up a variable of Outboard's own environment.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Home {
    pub config_dir: PathBuf,
    pub state_dir: PathBuf,
}

impl Home {
    /// `OUTBOARD_HOME` for both, else the XDG directories. Nothing is read or created.
    pub fn locate(env: Env) -> Result<Home, Error> {
        if let Some(text) = env("OUTBOARD_HOME").filter(|text| !text.is_empty()) {
            let dir = match text.strip_prefix("~/") {
                Some(rest) => user_dir(env).ok_or(Error::NoHome)?.join(rest),
                None => std::path::absolute(&text).map_err(Error::io("find", text.as_ref()))?,
            };
            return Ok(Home { config_dir: dir.clone(), state_dir: dir });
        }
        let xdg = |variable, fallback| {
            let base = absolute(env, variable).or_else(|| Some(user_dir(env)?.join(fallback)));
            base.map(|base| base.join("outboard")).ok_or(Error::NoHome)
        };
        Ok(Home {
            config_dir: xdg("XDG_CONFIG_HOME", ".config")?,
            state_dir: xdg("XDG_STATE_HOME", ".local/state")?,
        })
    }
}

/// What `~` stands for.
pub(crate) fn user_dir(env: Env) -> Option<PathBuf> {
    absolute(env, "HOME")
}

/// The XDG specification says to ignore a relative path.
pub(crate) fn absolute(env: Env, variable: &str) -> Option<PathBuf> {
    env(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub(crate) fn process_env(variable: &str) -> Option<String> {
    std::env::var(variable).ok()
}
