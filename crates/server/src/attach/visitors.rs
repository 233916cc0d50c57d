//! Who has a terminal or a desktop open. Their sessions stay open meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use outboard_core::SessionId;
use tokio_util::sync::CancellationToken;

use crate::cluster::Claim;
use crate::team::Caller;
use crate::{App, Error, Result, lock};

const MAX_SESSIONS_OF_A_USER: usize = 8;
/// In one session, which takes 32 attachments. So viewers leave room for members, and both for the owner.
const MAX_SOCKETS_OF_A_USER: usize = 8;
const MAX_SOCKETS_OF_VIEWERS: usize = 16;
const MAX_SOCKETS_OF_GUESTS: usize = 24;

#[derive(Default)]
pub struct Visitors {
    held: Mutex<HashMap<SessionId, Visited>>,
    sockets: Mutex<Vec<Occupant>>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Standing {
    Viewer,
    Member,
    Owner,
}

#[derive(Clone, PartialEq)]
struct Occupant {
    session: SessionId,
    user: String,
    standing: Standing,
}

/// Counts as one of a session's sockets until it is dropped.
pub struct Place(Arc<App>, Occupant);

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
        lock(&self.held).get(&session).map(|it| it.let_go.clone())
    }
}

impl Place {
    pub fn new(
        app: &Arc<App>,
        user: &str,
        session: SessionId,
        standing: Standing,
    ) -> Result<Place> {
        let mut all = lock(&app.visitors.sockets);
        let here = all.iter().filter(|it| it.session == session);
        if here.clone().filter(|it| it.user == user).count() >= MAX_SOCKETS_OF_A_USER {
            return Err(Error::busy(format!(
                "you have {MAX_SOCKETS_OF_A_USER} terminals and desktops open in this session; close one"
            )));
        }
        let is_full = |(top, most): (Standing, usize)| {
            standing <= top && here.clone().filter(|it| it.standing <= top).count() >= most
        };
        let shares =
            [(Standing::Viewer, MAX_SOCKETS_OF_VIEWERS), (Standing::Member, MAX_SOCKETS_OF_GUESTS)];
        if shares.into_iter().any(is_full) {
            return Err(Error::busy("too many others are in this session's sandbox; try later"));
        }
        let occupant = Occupant { session, user: user.to_owned(), standing };
        all.push(occupant.clone());
        Ok(Place(Arc::clone(app), occupant))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut all = lock(&self.0.visitors.sockets);
        if let Some(index) = all.iter().position(|it| *it == self.1) {
            all.swap_remove(index);
        }
    }
}

impl Hold {
    pub fn new(app: &Arc<App>, caller: &Caller, session: SessionId) -> Result<Hold> {
        let (by, mut all) =
            ((caller.organization.clone(), caller.name.clone()), lock(&app.visitors.held));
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
        let mut all = lock(&self.app.visitors.held);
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
