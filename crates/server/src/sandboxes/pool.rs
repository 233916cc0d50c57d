//! Sandboxes that wait, started, for whoever asks next. One that is taken never comes back.
//!
//! A shelf is for one user and one brief, so no sandbox meets other terms than it was started with.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outboard_runtime::hosted::{Brief, Warm};
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::team::Caller;
use crate::{App, Result, lock};

const MAX_SHELVES: usize = 64;
const MAX_SHELVES_OF_A_USER: usize = 8;
/// A shelf from which nothing is taken for this long is cleared.
const SHELF_LIFE: Duration = Duration::from_mins(30);
/// So that filling a shelf does not slow the first command of the sandbox that was just taken.
const HEAD_START: Duration = Duration::from_millis(25);

pub struct Pool {
    /// The one that was used longest ago is first.
    shelves: Mutex<Vec<Arc<Shelf>>>,
    /// Shelves are filled one sandbox at a time.
    filling: Semaphore,
}

struct Shelf {
    owner: Caller,
    brief: Brief,
    stock: Mutex<VecDeque<Warm>>,
    taken: Notify,
    cleared: CancellationToken,
}

impl Default for Pool {
    fn default() -> Pool {
        Pool { shelves: Mutex::default(), filling: Semaphore::new(1) }
    }
}

/// From the pool, or else started now.
pub async fn take(app: &Arc<App>, owner: &Caller, brief: &Brief) -> Result<Warm> {
    let known = app.sandboxes.pool.find(owner, brief);
    let waiting = known.iter().find_map(|shelf| {
        shelf.taken.notify_one();
        let mut stock = lock(&shelf.stock);
        stock.retain(Warm::is_alive);
        stock.pop_front()
    });
    if let Some(warm) = waiting {
        return Ok(warm);
    }
    let warm = Box::pin(owner.member.warm(brief)).await?;
    // Only now, since this has shown that such a sandbox can start.
    if app.settings.pool > 0 {
        open_shelf(app, owner, brief);
    }
    Ok(warm)
}

impl Shelf {
    fn is_of(&self, owner: &Caller) -> bool {
        self.owner.organization == owner.organization && self.owner.name == owner.name
    }

    async fn keep_full(&self, app: &App) -> Result<()> {
        loop {
            tokio::time::sleep(HEAD_START).await;
            while lock(&self.stock).len() < app.settings.pool {
                let _turn = app.sandboxes.pool.filling.acquire().await;
                let warm = Box::pin(self.owner.member.warm(&self.brief)).await?;
                lock(&self.stock).push_back(warm);
            }
            if tokio::time::timeout(SHELF_LIFE, self.taken.notified()).await.is_err() {
                return Ok(());
            }
        }
    }
}

impl Pool {
    pub fn clear(&self) {
        drop(std::mem::take(&mut *lock(&self.shelves)));
    }

    fn find(&self, owner: &Caller, brief: &Brief) -> Option<Arc<Shelf>> {
        let mut shelves = lock(&self.shelves);
        let index = shelves.iter().position(|it| it.is_of(owner) && it.brief == *brief)?;
        shelves[index..].rotate_left(1);
        shelves.last().cloned()
    }
}

fn open_shelf(app: &Arc<App>, owner: &Caller, brief: &Brief) {
    let mut shelves = lock(&app.sandboxes.pool.shelves);
    let own = Vec::from_iter((0..shelves.len()).filter(|index| shelves[*index].is_of(owner)));
    if own.iter().any(|index| shelves[*index].brief == *brief) {
        return;
    }
    if own.len() >= MAX_SHELVES_OF_A_USER {
        shelves.remove(own[0]).cleared.cancel();
    } else if shelves.len() >= MAX_SHELVES {
        shelves.remove(0).cleared.cancel();
    }
    let (stock, taken, cleared) = (Mutex::default(), Notify::new(), app.stopping.child_token());
    let shelf =
        Arc::new(Shelf { owner: owner.clone(), brief: brief.clone(), stock, taken, cleared });
    shelves.push(Arc::clone(&shelf));
    let (mut rights, app) = (app.rights.subscribe(&owner.organization), Arc::clone(app));
    tokio::spawn(async move {
        tokio::select! {
            biased;
            () = shelf.cleared.cancelled() => {}
            // Its brief may be one that nobody can ask for any more, with secrets in it.
            _ = rights.changed() => {}
            kept = shelf.keep_full(&app) => if let Err(error) = kept {
                (app.settings.log)(&format!("the pool cannot start a sandbox: {}", error.message));
            },
        }
        lock(&app.sandboxes.pool.shelves).retain(|other| !Arc::ptr_eq(other, &shelf));
    });
}
