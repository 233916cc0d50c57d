//! A server for the sessions that commands on this machine have made, each on its own project.

use std::path::PathBuf;

use outboard_config::Flags;
use outboard_core::event::SessionKind;
use outboard_core::{EventId, SessionId, State};
use outboard_store::Error::NotFound;

use super::session::options;
use super::{Brief, Host, Member};
use crate::local::{config_files, person, unobserved};
use crate::service::Options;
use crate::{Error, Result};

impl Host {
    /// How the log names the person at this machine.
    pub fn person_in_logs() -> String {
        person()
    }

    /// Where new sessions work, if on a directory of this machine.
    pub fn directory(&self) -> Option<PathBuf> {
        let project = self.own.as_ref()?.project.as_ref()?;
        Some(project.root.join(&project.subdir).components().collect())
    }

    /// What `outboard resume` would give the session, or `outboard run` one that has yet to begin.
    pub async fn brief_of_own(&self, member: &Member, id: SessionId) -> Result<Brief> {
        let summary = match member.database.latest(id).await {
            Ok((_, summary)) => summary,
            Err(NotFound(_)) => return self.brief_of_new(),
            Err(error) => return Err(error.into()),
        };
        // The server's own --config must not take the place of a session's rules.
        let recalled = config_files::recall(&member.local, &lineage(member, id).await?)?;
        let is_new = recalled.is_none();
        let flags = Flags { config: recalled.or(self.flags.config.clone()), ..self.flags.clone() };
        let (root, options) = (PathBuf::from(summary.root), Options { flags, ..quiet() });
        let mut config = member.local.config(&root, &options)?;
        config.check_backend().map_err(Error::Usage)?;
        if is_new {
            config_files::remember(&member.local, id, &options)?;
        }
        // It keeps the model that it has.
        config.model = None;
        config.memory.project_name.get_or_insert_with(|| outboard_workspace::project_name(&root));
        if summary.kind == SessionKind::Tools {
            config.code_mode.get_or_insert(true);
        }
        Ok(Brief { config, root: Some(root), ..Brief::default() })
    }

    fn brief_of_new(&self) -> Result<Brief> {
        match self.directory() {
            Some(_) => Ok(Brief { config: self.ceiling(&[])?, ..Brief::default() }),
            None => Err(Error::Usage(
                "a new session needs a project; start `outboard ui` in one, or with -C DIR".into(),
            )),
        }
    }
}

fn quiet() -> Options {
    options(unobserved())
}

/// The session, and then those that it was forked from, though some may have been removed since.
async fn lineage(member: &Member, id: SessionId) -> Result<Vec<SessionId>> {
    let first = member.database.stretch(EventId { session: id, seq: 0 }, 1).await?.pop();
    let history = match first.and_then(|event| event.parent) {
        Some(_) => member.database.history(id).await?,
        None => return Ok(vec![id]),
    };
    let state = State::fold(&history);
    Ok([id].into_iter().chain(state.forked_from().iter().rev().copied()).collect())
}
