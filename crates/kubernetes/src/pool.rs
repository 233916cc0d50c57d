//! Pods that wait, started, for whichever session asks next. One that is taken never comes back.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use outboard_wire::remote::BEAT_SECONDS;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::lock;
use crate::manifest::Shape;
use crate::site::{Ready, Site};

const MAX_SHELVES: usize = 8;
/// A shelf from which nothing is taken for this long is cleared.
const SHELF_LIFE: Duration = Duration::from_mins(30);
/// So that a new pod does not slow the first command of the one that was just taken.
const HEAD_START: Duration = Duration::from_millis(250);
/// After a pod could not be started. The session that next needs one is told why.
const RETRY: Duration = Duration::from_secs(30);

/// The shelf that was used longest ago is first.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Shelf>>);

struct Shelf {
    shape: Shape,
    stock: Arc<Mutex<Stock>>,
    /// Each keeps one pod. Dropping them deletes those.
    keepers: JoinSet<()>,
}

struct Stock {
    /// A keeper that is given a sender answers with its pod.
    offers: VecDeque<oneshot::Sender<oneshot::Sender<Ready>>>,
    used: Instant,
}

impl Pool {
    pub async fn take(&self, shape: &Shape) -> Option<Ready> {
        let stock = {
            let mut shelves = lock(&self.0);
            let index = shelves.iter().position(|shelf| shelf.shape == *shape)?;
            shelves[index..].rotate_left(1);
            Arc::clone(&shelves.last()?.stock)
        };
        lock(&stock).used = Instant::now();
        loop {
            let (offer, (sender, pod)) = (lock(&stock).offers.pop_front()?, oneshot::channel());
            if offer.send(sender).is_ok()
                && let Ok(pod) = pod.await
            {
                return Some(pod);
            }
        }
    }

    /// For a shape of which a pod has just started, and so others can.
    pub fn keep_full(&self, site: &Arc<Site>, shape: &Shape) {
        let mut shelves = lock(&self.0);
        shelves.retain_mut(|shelf| shelf.keepers.try_join_next().is_none());
        if site.settings.pool == 0 || shelves.iter().any(|shelf| shelf.shape == *shape) {
            return;
        }
        if shelves.len() >= MAX_SHELVES {
            shelves.remove(0);
        }
        let stock = Arc::new(Mutex::new(Stock { offers: VecDeque::new(), used: Instant::now() }));
        let keeper = |_| keep(Arc::clone(site), shape.clone(), Arc::clone(&stock));
        let keepers = (0..site.settings.pool).map(keeper).collect();
        shelves.push(Shelf { shape: shape.clone(), stock, keepers });
    }
}

async fn keep(site: Arc<Site>, shape: Shape, stock: Arc<Mutex<Stock>>) {
    let is_wanted = || lock(&stock).used.elapsed() < SHELF_LIFE;
    while is_wanted() {
        sleep(HEAD_START).await;
        let Ok(mut ready) = site.make(&shape).await else {
            sleep(RETRY).await;
            continue;
        };
        let (offer, mut asked) = oneshot::channel();
        lock(&stock).offers.retain(|offer| !offer.is_closed());
        lock(&stock).offers.push_back(offer);
        while is_wanted() {
            if let Ok(taker) = timeout(Duration::from_secs(BEAT_SECONDS), &mut asked).await {
                // A taker that has gone drops the pod, which deletes it.
                let _ = taker.map(|taker| taker.send(ready).is_ok());
                break;
            }
            // It may have been deleted, or its policy. Without a word from us, it would end.
            if !matches!(ready.pod.line.probe(ready.target.as_slice()).await, Ok(None)) {
                break;
            }
            let site = Arc::clone(&site);
            tokio::spawn(async move { site.sweep_if_due().await });
        }
    }
}
