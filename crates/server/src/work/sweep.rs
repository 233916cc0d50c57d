//! Finding the work that no request to this process has announced: what was left at the last stop,
//! what a failed request had committed, what a node that has gone had, and input whose notice was lost.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{SessionKey, log_id, wake};
use crate::cluster::TAKEOVERS;
use crate::objects::Kind;
use crate::team::{HOST_USER, SERVER_TENANT};
use crate::{App, Result, lock};

const PAUSE: Duration = Duration::from_secs(3);

/// Knows when each session with work last got input.
#[derive(Default)]
pub struct Sweeper(HashMap<SessionKey, i64>);

impl Sweeper {
    /// Its cost follows the organisations and the work, not the sessions.
    /// A private server's sessions go on only when their program asks, and it takes on no others.
    pub async fn sweep(&mut self, app: &Arc<App>) -> Result<()> {
        if app.settings.private.is_some() {
            return Ok(());
        }
        let (directory, mut seen) = (app.host.member(SERVER_TENANT, HOST_USER)?, HashMap::new());
        let elsewhere = app.cluster.elsewhere().await?;
        for organization in directory.records().list(Kind::Organization.below("")).await? {
            let tenant = app.host.member(&organization.id, HOST_USER)?;
            let marks = tenant.records().list(Kind::Work.below("")).await?;
            for mark in marks.into_iter().filter(|mark| mark.owner != HOST_USER) {
                let key = SessionKey::new(&organization.id, log_id(&mark)?);
                let has_desk = lock(&app.workers.desks).contains_key(&key);
                // Taken here, one at a time, so that the nodes that sweep together each get some.
                let home = app.cluster.home(key.session);
                if elsewhere.contains(&key.session) || home.take().await?.is_some() {
                    continue;
                }
                if !has_desk && app.cluster.node().is_some() {
                    app.telemetry.metrics.count(TAKEOVERS, &[], 1);
                }
                if !has_desk || self.0.get(&key) != Some(&mark.updated) {
                    wake(app, key.clone(), None);
                }
                seen.insert(key, mark.updated);
            }
        }
        self.0 = seen;
        Ok(())
    }

    /// Never returns.
    pub async fn keep_sweeping(mut self, app: &Arc<App>) {
        let mut was_failing = false;
        loop {
            _ = tokio::time::timeout(PAUSE, app.cluster.look_for_work.notified()).await;
            let swept = self.sweep(app).await;
            if let (Err(error), false) = (&swept, was_failing) {
                (app.settings.log)(&format!("cannot look for waiting work: {}", error.message));
            }
            was_failing = swept.is_err();
        }
    }
}
