//! A server that one program has to itself. It shares the database with other commands and
//! servers, and has one caller, whose key is never stored.

use std::sync::{Arc, Mutex};

use outboard_runtime::hosted::{Host, Own};

use super::{Caller, FIRST_ORGANIZATION, HOST_USER, Role, keys};
use crate::seal::{hex, random, sha256};
use crate::{App, Error, Result, lock};

#[derive(Clone)]
pub struct Private {
    pub(crate) own: Own,
    pub(crate) key: String,
    /// The program is a browser, and the sessions are those of this machine's commands.
    pub(crate) is_laptop: bool,
    /// The hash of what a browser can exchange for the key, until one has.
    ticket: Arc<Mutex<Option<String>>>,
}

impl Private {
    pub fn new(own: Own) -> Private {
        Private { own, key: keys::new_secret(), is_laptop: false, ticket: Arc::default() }
    }

    /// With a ticket for the key.
    pub fn for_laptop(own: Own) -> (Private, String) {
        let text = hex(&random::<16>());
        let ticket = Arc::new(Mutex::new(Some(sha256(text.as_bytes()))));
        (Private { is_laptop: true, ticket, ..Private::new(own) }, text)
    }

    pub(crate) fn redeem(&self, ticket: &str) -> Option<&str> {
        let used = lock(&self.ticket).take_if(|hash| *hash == sha256(ticket.as_bytes()));
        used.map(|_| self.key.as_str())
    }

    /// The database's keys are a team's, and must not reach the program's settings.
    pub(super) fn authenticate(&self, app: &App, key: &str) -> Result<Caller> {
        match sha256(key.as_bytes()) == sha256(self.key.as_bytes()) {
            true => person(app),
            false => Err(Error::unauthenticated("this server takes only the key that it printed")),
        }
    }
}

/// The person at this machine. No team server runs the sessions that have their name.
pub(super) fn person(app: &App) -> Result<Caller> {
    Ok(Caller {
        organization: FIRST_ORGANIZATION.to_owned(),
        name: if app.is_laptop() { Host::person_in_logs() } else { HOST_USER.to_owned() },
        role: Role::Admin,
        quota: Default::default(),
        key: None,
        member: app.host.member(FIRST_ORGANIZATION, &app.host.person())?,
    })
}
