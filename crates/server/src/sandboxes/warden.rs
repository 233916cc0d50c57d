//! What happens to a sandbox with no request: its time runs out, or a key that had it ends.

use std::sync::Arc;
use std::time::Duration;

use outboard_core::SessionId;
use outboard_runtime::hosted::Record;

use super::live::Live;
use super::tenancy::{Secrets, Tenancy};
use super::turn::Turn;
use crate::objects::{Kind, now};
use crate::team::{Caller, HOST_USER, Role, SERVER_TENANT, keys};
use crate::{App, Result};

const RETRY: Duration = Duration::from_secs(1);
/// Late enough not to slow a new sandbox's first command.
const SECOND_LOOK: Duration = Duration::from_millis(200);
/// Timers do not count the time for which a machine sleeps.
const LONGEST_NAP: Duration = Duration::from_secs(60);
/// Between looks for sandboxes that no node has, beside the one after a node has gone.
const ROUND: Duration = Duration::from_secs(60);

/// It runs, or waits for a time or a request, and is no private server's.
fn needs_a_node(record: &Record) -> bool {
    record.owner != HOST_USER
        && Tenancy::of(record).is_ok_and(|it| it.end().is_some() || it.resumes())
}

async fn organizations(app: &App) -> Result<Vec<Record>> {
    let directory = app.host.member(SERVER_TENANT, HOST_USER)?;
    Ok(directory.records().list(Kind::Organization.below("")).await?)
}

/// Takes on the sandboxes that no node has. Each starts again, from its files, when it is needed.
pub async fn resume_all(app: &Arc<App>) -> Result<()> {
    // Others of its kind share the database, each with its own sandboxes.
    if app.settings.private.is_some() {
        return Ok(());
    }
    let elsewhere = app.cluster.elsewhere().await?;
    for organization in organizations(app).await? {
        let tenant = app.host.member(&organization.id, HOST_USER)?;
        for record in tenant.records().list(Kind::Sandbox.below("")).await? {
            let is_free =
                |id: &SessionId| !elsewhere.contains(id) && app.sandboxes.get(*id).is_none();
            let Some(id) = record.id.parse().ok().filter(|id| is_free(id) && needs_a_node(&record))
            else {
                continue;
            };
            if let Err(error) = take_on(app, &organization.id, id).await {
                (app.settings.log)(&format!("the sandbox {id} cannot go on: {}", error.message));
            }
        }
    }
    Ok(())
}

/// Never returns if there can be other nodes.
pub async fn keep_resuming(app: &Arc<App>) {
    while app.cluster.node().is_some() {
        _ = tokio::time::timeout(ROUND, app.cluster.look_for_sandboxes.notified()).await;
        if let Err(error) = Box::pin(resume_all(app)).await {
            (app.settings.log)(&format!("cannot look for sandboxes: {}", error.message));
        }
    }
}

/// Unless another node has it.
pub async fn take_on(app: &Arc<App>, organization: &str, id: SessionId) -> Result<()> {
    let home = app.cluster.home(id);
    if home.take().await?.is_some() {
        return Ok(());
    }
    match Turn::take(app, organization, id).await? {
        Some(mut turn) => check_keys(app, &mut turn).await,
        None => Ok(()),
    }
}

/// The organisation whose sandbox this is, if some node ought to have it.
pub async fn keeper(app: &App, id: SessionId) -> Result<Option<String>> {
    for organization in organizations(app).await? {
        let tenant = app.host.member(&organization.id, HOST_USER)?;
        if let Some(record) = tenant.records().get(Kind::Sandbox.name(), &id.to_string()).await? {
            return Ok(needs_a_node(&record).then_some(organization.id));
        }
    }
    Ok(None)
}

pub fn spawn(app: &Arc<App>, live: &Arc<Live>) {
    let (app, live) = (Arc::clone(app), Arc::clone(live));
    let (mut due, mut rights) = (live.due.subscribe(), app.rights.subscribe(&live.organization));
    tokio::spawn(async move {
        loop {
            let left = due.borrow_and_update().map(|due| due.saturating_sub(now()).max(0));
            let left =
                left.map_or(Duration::MAX, |left| Duration::from_micros(left.unsigned_abs()));
            tokio::select! {
                biased;
                () = live.retired.cancelled() => return,
                () = app.stopping.cancelled() => return live.leave_to_others(),
                _ = rights.changed() => {}
                // The key may have been revoked since its request was let in.
                () = live.entrusted.notified() => {
                    if live.retired.run_until_cancelled(tokio::time::sleep(SECOND_LOOK)).await.is_none() {
                        return;
                    }
                }
                _ = due.changed() => continue,
                () = tokio::time::sleep(left.min(LONGEST_NAP)) => if left > LONGEST_NAP { continue },
            }
            if let Err(error) = Box::pin(take_on(&app, &live.organization, live.id)).await {
                if !error.has_lost_a_race() {
                    (app.settings.log)(&format!(
                        "the sandbox {} is not seen to: {}",
                        live.id, error.message
                    ));
                    tokio::time::sleep(RETRY).await;
                }
                rights.mark_changed();
            }
        }
    });
}

/// A token outlasts no key that was given it. The other keys get the new one by connecting.
pub async fn check_keys(app: &App, turn: &mut Turn) -> Result<()> {
    let directory = app.host.member(SERVER_TENANT, HOST_USER)?;
    let mut ends = Vec::new();
    for id in turn.tenancy.holders.keys.clone() {
        let key = directory.records().get(Kind::Key.name(), &id).await?.filter(keys::is_valid);
        ends.extend(key.as_ref().and_then(keys::expiry));
        let holder = match key {
            Some(key) => Caller::named(app, &key.parent, &key.owner).await?,
            None => None,
        };
        let may =
            |it: Caller| it.is_admin() || it.role == Role::Member && it.name == turn.live.owner;
        if !holder.is_some_and(may) {
            turn.secrets = Secrets::new(&turn.tenancy.network, turn.secrets.env.clone());
            turn.tenancy.holders = Default::default();
            return turn.save().await;
        }
    }
    let end = ends.into_iter().min();
    match std::mem::replace(&mut turn.tenancy.holders.end, end) == end {
        true => Ok(()),
        false => turn.save().await,
    }
}
