//! The gate for connections out of a sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outboard_core::event::{Body, Denial, HostGrant};
use outboard_policy::net::{Endpoint, Refusal, RefusalKind};

use crate::ports::Signal;
use crate::service::Person;
use crate::{Journal, Result};

/// The most distinct refusals logged and reported for one call. Further ones are only enforced.
const MAX_REFUSALS: usize = 50;
/// So that the requests refused at one host leave room for other hosts.
const MAX_REFUSALS_OF_HOST: usize = 10;

/// A profile, or none for the main sandbox, and a host. An answer for one sandbox's rights says
/// nothing of another's, which may hold other secrets and volumes.
type Question = (Option<String>, String);

pub struct Connections {
    person: Option<Arc<dyn Person>>,
    open: BTreeMap<u64, String>,
    /// Unlisted hosts that a person allowed for the session.
    granted: BTreeSet<Question>,
    /// Their answers about other hosts, which hold until the present call ends.
    answered: BTreeMap<Question, bool>,
    /// Hosts whose first connection in the present call is durable.
    committed: BTreeSet<String>,
    refused: Vec<Refusal>,
}

impl Connections {
    pub fn new(person: Option<Arc<dyn Person>>) -> Connections {
        let (open, granted, answered, committed, refused) = Default::default();
        Connections { person, open, granted, answered, committed, refused }
    }

    pub async fn handle(&mut self, journal: &mut Journal, signal: Signal) -> Result<()> {
        match signal {
            Signal::Connect { connection, to, profile, verdict, reply } => {
                let verdict = self.overrule(journal, &to, profile, verdict).await;
                match &verdict {
                    Ok(()) => self.open(journal, connection, to.to_string()).await?,
                    Err(refusal) => self.refuse(journal, refusal.clone()),
                }
                // If the client has gone, the proxy reports the connection as closed.
                drop(reply.send(verdict));
            }
            Signal::Closed { connection } => {
                if self.open.remove(&connection).is_some() {
                    journal.record(Body::Disconnected { connection });
                }
            }
            Signal::Refused(refusal) => self.refuse(journal, refusal),
        }
        Ok(())
    }

    /// Calls begin, or have ended. Returns what was refused since the last such border.
    pub fn cross_border(&mut self) -> Vec<Denial> {
        self.answered.clear();
        self.committed.clear();
        self.refused.drain(..).map(Denial::from).collect()
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }

    pub fn catch_up(&mut self, journal: &mut Journal) {
        self.granted.extend(journal.state().granted_hosts().iter().cloned());
        let logged = journal.state().connections().clone();
        for &connection in logged.keys().filter(|id| !self.open.contains_key(id)) {
            journal.record(Body::Disconnected { connection });
        }
        for (&connection, host) in self.open.iter().filter(|(id, _)| !logged.contains_key(id)) {
            journal.record(Body::Connected { connection, host: host.clone() });
        }
    }

    /// A person can allow a host that is merely not listed.
    async fn overrule(
        &mut self,
        journal: &mut Journal,
        to: &Endpoint,
        profile: Option<String>,
        verdict: Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let Err(Refusal { kind: RefusalKind::NotListed, .. }) = &verdict else { return verdict };
        let question = (profile, to.to_string());
        // Between calls the terminal belongs to the model's text or to the person's typing.
        let in_call = journal.state().open_calls().any(|open| open.attempts > 0);
        if let Some(person) = self.person.as_ref().filter(|_| in_call)
            && !self.granted.contains(&question)
            && !self.answered.contains_key(&question)
            && self.refused.len() < MAX_REFUSALS
        {
            let (profile, host) = question.clone();
            let grant = person.allow_host(&host, profile.as_deref()).await;
            journal.record(Body::HostAnswered { host, grant, profile, by: person.name() });
            self.answered.insert(question.clone(), grant.is_some());
            if matches!(grant, Some(HostGrant::Session | HostGrant::Saved)) {
                self.granted.insert(question.clone());
            }
        }
        match self.answered.get(&question) {
            _ if self.granted.contains(&question) => Ok(()),
            Some(true) => Ok(()),
            Some(false) => verdict.map_err(|refusal| Refusal {
                kind: RefusalKind::Denied,
                reason: format!("{}, and the user did not allow it", refusal.reason),
                ..refusal
            }),
            None => verdict,
        }
    }

    async fn open(&mut self, journal: &mut Journal, connection: u64, host: String) -> Result<()> {
        journal.record(Body::Connected { connection, host: host.clone() });
        self.open.insert(connection, host.clone());
        // After a crash, this is the proof that the call may have touched the world.
        if self.committed.insert(host) {
            journal.flush().await?;
        }
        Ok(())
    }

    fn refuse(&mut self, journal: &mut Journal, refusal: Refusal) {
        let mut of_host = self.refused.iter().filter(|seen| seen.target == refusal.target);
        if self.refused.len() < MAX_REFUSALS
            && of_host.clone().count() < MAX_REFUSALS_OF_HOST
            && of_host.all(|seen| seen.reason != refusal.reason)
        {
            let (host, denial) = (refusal.target.clone(), Denial::from(refusal.clone()));
            journal.record(Body::ConnectionRefused { host, denial });
            self.refused.push(refusal);
        }
    }
}
