//! How many sandboxes are kept, in all and for each user.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::Live;
use crate::cluster::Claim;
use crate::{App, Error, Result, lock};

const WATCHED_PER_PLACE: usize = 3;

/// An organisation, and a name in it.
type User = (String, String);

#[derive(Clone, Default)]
pub struct Places(Arc<Mutex<HashMap<User, usize>>>);

pub struct Place {
    places: Places,
    user: User,
    /// One of the user's on all nodes. A halted sandbox has none, since no other node could evict it.
    pub(super) _seat: Claim,
    /// Fires when the place is given up.
    pub freed: CancellationToken,
}

impl Places {
    /// With no limits, for a sandbox that was accepted before. The error is whether the user's own
    /// limit is the one that was reached.
    pub fn take(&self, user: User, limits: Option<(usize, usize)>) -> Result<Place, bool> {
        let mut counts = lock(&self.0);
        if let Some((in_all, of_user)) = limits {
            let is_own = counts.get(&user).copied().unwrap_or_default() >= of_user;
            if is_own || counts.values().sum::<usize>() >= in_all {
                return Err(is_own);
            }
        }
        *counts.entry(user.clone()).or_default() += 1;
        Ok(Place {
            places: self.clone(),
            user,
            _seat: Claim::default(),
            freed: CancellationToken::new(),
        })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.freed.cancel();
        let mut counts = lock(&self.places.0);
        if let Some(count) = counts.remove(&self.user).filter(|count| *count > 1) {
            counts.insert(self.user.clone(), count - 1);
        }
    }
}

/// For a sandbox that is to run.
pub async fn seat(app: &App, organization: &str, owner: &str) -> Result<Claim> {
    let most = app.settings.sandboxes_per_user;
    let seat = app.cluster.seat(&seats_of(organization, owner), most).await?;
    seat.ok_or_else(|| full(app, owner, true))
}

fn seats_of(organization: &str, owner: &str) -> String {
    format!("sandboxes/{organization}/{owner}")
}

fn full(app: &App, owner: &str, is_own: bool) -> Error {
    let (in_all, of_user) = (app.settings.sandboxes, app.settings.sandboxes_per_user);
    Error::busy(match is_own {
        true => {
            format!(
                "{owner} has {of_user} running sandboxes, which is the most; kill or pause some"
            )
        }
        false => format!("the server runs {in_all} sandboxes, which is its most; try again later"),
    })
    .coded("sandbox_capacity_unavailable")
}

/// For a sandbox that was accepted before, by whichever node.
pub async fn again(app: &App, organization: &str, owner: &str) -> Result<Option<Place>> {
    let user = (organization.to_owned(), owner.to_owned());
    let Ok(mut place) = app.sandboxes.places.take(user, None) else { return Ok(None) };
    let seat = app.cluster.seat(&seats_of(organization, owner), usize::MAX).await?;
    place._seat = seat.unwrap_or_default();
    Ok(Some(place))
}

/// Paused sandboxes that wait for a request or a time have no place, and yet take memory.
pub async fn find_for_new(app: &App, organization: &str, owner: &str) -> Result<Place> {
    let most = app.settings.sandboxes_per_user.saturating_mul(WATCHED_PER_PLACE);
    let is_theirs = |live: &&Arc<Live>| live.owner == owner && live.organization == organization;
    if lock(&app.sandboxes.live).values().filter(is_theirs).count() >= most {
        return Err(Error::busy(format!(
            "{owner} has {most} sandboxes that run, or are paused with autoResume or a retention; kill some"
        )));
    }
    find(app, organization, owner).await
}

/// When there is none, the sandbox that has been halted longest gives up its processes.
pub async fn find(app: &App, organization: &str, owner: &str) -> Result<Place> {
    let (in_all, of_user) = (app.settings.sandboxes, app.settings.sandboxes_per_user);
    // First, so that none is evicted for a sandbox that is then refused.
    let seat = seat(app, organization, owner).await?;
    loop {
        let user = (organization.to_owned(), owner.to_owned());
        let is_own = match app.sandboxes.places.take(user, Some((in_all, of_user))) {
            Ok(mut place) => {
                place._seat = seat;
                return Ok(place);
            }
            Err(is_own) => is_own,
        };
        let all = app.sandboxes.all().into_iter();
        let all = all.filter(|it| !is_own || it.organization == organization && it.owner == owner);
        let mut halted = Vec::from_iter(all.filter_map(|it| Some((it.halted_since()?, it))));
        halted.sort_by_key(|(since, _)| *since);
        if !halted.iter().any(|(_, live)| live.evict()) {
            return Err(full(app, owner, is_own));
        }
    }
}
