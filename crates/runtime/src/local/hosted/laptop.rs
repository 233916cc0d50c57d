//! A server for the sessions that commands on this machine have made, each on its own project.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;

use outboard_config::Flags;
use outboard_core::event::{Body, SessionKind};
use outboard_core::{EventId, SessionId, State};
use outboard_store::Error::NotFound;

use super::session::options;
use super::{Brief, Host, Member};
use crate::local::{config_files, person, unobserved};
use crate::service::Options;
use crate::{Error, Result, lock};

const MAX_LINEAGES: usize = 1000;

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
        let (last, summary) = match member.database.latest(id).await {
            Ok(latest) => latest,
            Err(NotFound(_)) => return self.brief_of_new(),
            Err(error) => return Err(error.into()),
        };
        // The server's own --config must not take the place of a session's rules.
        let recalled = config_files::recall(&member.local, &member.lineage(last).await?)?;
        let config_file = recalled.or(self.config_file());
        let flags = Flags { config: config_file.clone(), ..self.flags.clone() };
        let (root, options) = (PathBuf::from(summary.root), Options { flags, ..quiet() });
        let mut config = member.local.config(&root, &options)?;
        config.check_backend().map_err(Error::Usage)?;
        // It keeps the model that it has.
        config.model = None;
        config.memory.project_name.get_or_insert_with(|| outboard_workspace::project_name(&root));
        if summary.kind == SessionKind::Tools {
            config.code_mode.get_or_insert(true);
        }
        Ok(Brief { config, root: Some(root), config_file, ..Brief::default() })
    }

    /// As it is remembered, so that a brief stays the same from then on.
    fn config_file(&self) -> Option<PathBuf> {
        let given = self.flags.config.as_ref()?;
        Some(std::path::absolute(given).unwrap_or_else(|_| given.clone()))
    }

    fn brief_of_new(&self) -> Result<Brief> {
        match self.directory() {
            Some(_) => Ok(Brief {
                config: self.ceiling(&[])?,
                config_file: self.config_file(),
                ..Brief::default()
            }),
            None => Err(Error::Usage(
                "a new session needs a project; start `outboard ui` in one, or with -C DIR".into(),
            )),
        }
    }
}

fn quiet() -> Options {
    options(unobserved())
}

/// By session: the `seq` of its last event then, and its lineage.
pub(super) type Lineages = Mutex<BTreeMap<SessionId, (u64, Vec<SessionId>)>>;

impl Member {
    /// Only for whoever has the session: looking at one must not change its rules.
    pub(super) fn remember_config(&self, id: SessionId, brief: &Brief) -> Result<()> {
        let flags = Flags { config: brief.config_file.clone(), ..Flags::default() };
        config_files::remember(&self.local, id, &Options { flags, ..quiet() })
    }

    /// The session, and then those that it was forked from, though some may have been removed since.
    async fn lineage(&self, EventId { session, seq: last }: EventId) -> Result<Vec<SessionId>> {
        let events = |seq, most| self.database.stretch(EventId { session, seq }, most);
        if events(0, 1).await?.pop().and_then(|first| first.parent).is_none() {
            return Ok(vec![session]);
        }
        let lineages = || lock(&self.lineages);
        let mut known = lineages().get(&session).cloned();
        // Only a rewind changes it.
        if let Some((seen, _)) = known.clone().filter(|(seen, _)| *seen < last) {
            let since = events(seen + 1, last - seen).await?;
            known.take_if(|_| since.iter().any(|it| matches!(it.body, Body::Rewound { .. })));
        }
        let lineage = match known {
            Some((_, lineage)) => lineage,
            None => {
                let state = State::fold(&self.database.history(session).await?);
                [session].into_iter().chain(state.forked_from().iter().rev().copied()).collect()
            }
        };
        let mut all = lineages();
        if all.len() > MAX_LINEAGES {
            all.clear();
        }
        all.insert(session, (last, lineage.clone()));
        Ok(lineage)
    }
}
