//! Who has a terminal or a desktop open. Their sessions stay open meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use outboard_core::SessionId;
use tokio_util::sync::CancellationToken;

use crate::cluster::Claim;
use crate::team::Caller;
use crate::{App, Error, Result, lock};

const MAX_SESSIONS_OF_A_USER: usize = 8;

#[derive(Default)]
pub struct Visitors(Mutex<HashMap<SessionId, Visited>>);

#[derive(Default)]
struct Visited {
    /// An organisation and a user, once for each visit.
    by: Vec<(String, String)>,
    let_go: CancellationToken,
}

/// Keeps its session open until it is dropped.
pub struct Hold {
    app: Arc<App>,
    session: SessionId,
    by: (String, String),
    /// Else another node could take the session before its worker here has started.
    _home: Claim,
}

impl Visitors {
    /// It fires when the last of them has left.
    pub fn kept(&self, session: SessionId) -> Option<CancellationToken> {
        lock(&self.0).get(&session).map(|it| it.let_go.clone())
    }
}

impl Hold {
    pub fn new(app: &Arc<App>, caller: &Caller, session: SessionId) -> Result<Hold> {
        let (by, mut all) =
            ((caller.organization.clone(), caller.name.clone()), lock(&app.visitors.0));
        let others = all.iter().filter(|(id, _)| **id != session);
        if others.clone().filter(|(_, it)| it.by.contains(&by)).count() >= MAX_SESSIONS_OF_A_USER {
            return Err(Error::busy(format!(
                "you are in the sandboxes of {MAX_SESSIONS_OF_A_USER} sessions; leave one, and try \
                 again in a minute"
            )));
        }
        if others.count() >= app.settings.capacity {
            return Err(Error::busy("the server has no room for another open sandbox; try later"));
        }
        all.entry(session).or_default().by.push(by.clone());
        Ok(Hold { app: Arc::clone(app), session, by, _home: app.cluster.home(session) })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut all = lock(&self.app.visitors.0);
        let Some(Visited { by, let_go }) = all.get_mut(&self.session) else { return };
        if let Some(index) = by.iter().position(|it| *it == self.by) {
            by.swap_remove(index);
        }
        if by.is_empty() {
            let_go.cancel();
            all.remove(&self.session);
        }
    }
}
