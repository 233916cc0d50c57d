//! Whose turn it is. A free place goes to the user who has the fewest, and among equals to the one
//! who was served longest ago.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use outboard_runtime::hosted::cluster::Node;
use tokio_util::sync::CancellationToken;

use crate::team::Caller;
use crate::{Error, Result, lock};

/// While other nodes have all that a user's quota allows.
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// An organisation, and a name in it.
type User = (String, String);

pub struct Line(Arc<Mutex<Places>>, OnceLock<Node>);

#[derive(Default)]
struct Places {
    capacity: usize,
    queue: usize,
    /// Only those with a ticket.
    users: HashMap<User, Share>,
    /// Orders tickets, and the moments at which they are called.
    clock: u64,
}

#[derive(Default)]
struct Share {
    running: usize,
    most: usize,
    waiting: BTreeMap<u64, CancellationToken>,
    served: u64,
    /// A seat was refused a moment ago, so its tickets get no place.
    is_barred: bool,
}

/// A place in the line, and then at work, until it is dropped.
pub struct Ticket {
    places: Arc<Mutex<Places>>,
    user: User,
    number: u64,
    called: CancellationToken,
    /// Fires under the lock of `places`.
    dropped: CancellationToken,
}

/// Once a ticket has its place here, takes one of the user's seats on all nodes, and then calls it.
/// While there is no seat, the place is for others.
fn seat(node: &Node, ticket: &Ticket, most: usize, mut placed: CancellationToken) {
    let (node, places, user) = (node.clone(), Arc::clone(&ticket.places), ticket.user.clone());
    let (number, called, dropped) = (ticket.number, ticket.called.clone(), ticket.dropped.clone());
    let kind = format!("running/{}/{}", user.0, user.1);
    tokio::spawn(dropped.clone().run_until_cancelled_owned(async move {
        loop {
            placed.cancelled().await;
            if let Ok(Some(_seat)) = node.seat(&kind, most).await {
                called.cancel();
                return std::future::pending::<()>().await;
            }
            placed = CancellationToken::new();
            let mut all = lock(&places);
            let Some(share) = all.users.get_mut(&user).filter(|_| !dropped.is_cancelled()) else {
                return;
            };
            share.running -= 1;
            share.waiting.insert(number, placed.clone());
            if !std::mem::replace(&mut share.is_barred, true) {
                tokio::spawn(lift_bar(Arc::clone(&places), user.clone()));
            }
            all.call();
        }
    }));
}

async fn lift_bar(places: Arc<Mutex<Places>>, user: User) {
    tokio::time::sleep(LOOK_AGAIN).await;
    let mut places = lock(&places);
    if let Some(share) = places.users.get_mut(&user) {
        share.is_barred = false;
    }
    places.call();
}

fn user(owner: &Caller) -> (User, usize) {
    let most = owner.quota.running.map_or(usize::MAX, |most| most.get() as usize);
    ((owner.organization.clone(), owner.name.clone()), most)
}

impl Line {
    pub fn new(capacity: usize, queue: usize) -> Line {
        Line(Arc::new(Mutex::new(Places { capacity, queue, ..Places::default() })), OnceLock::new())
    }

    pub fn share_with(&self, node: &Node) {
        self.1.get_or_init(|| node.clone());
    }

    pub fn load(&self) -> (usize, usize) {
        lock(&self.0).load()
    }

    /// For new work, which is refused when the queue is full.
    pub fn admit(&self, owner: &Caller) -> Result<Arc<Ticket>> {
        let (user, most) = user(owner);
        let full =
            || Error::busy("the server is at capacity and its queue is full; try again shortly");
        self.enter(user, most, true).ok_or_else(full)
    }

    /// For work that was accepted before.
    pub fn join(&self, owner: &Caller) -> Arc<Ticket> {
        let (user, most) = user(owner);
        self.enter(user, most, false).expect("only new work is refused")
    }

    fn enter(&self, user: User, most: usize, is_new: bool) -> Option<Arc<Ticket>> {
        let mut places = lock(&self.0);
        if is_new && !places.has_room(&user, most) {
            return None;
        }
        places.clock += 1;
        let (number, placed) = (places.clock, CancellationToken::new());
        let share = places.users.entry(user.clone()).or_default();
        share.most = most;
        share.waiting.insert(number, placed.clone());
        places.call();
        drop(places);
        let (places, dropped) = (Arc::clone(&self.0), CancellationToken::new());
        let mut ticket = Ticket { places, user, number, called: placed.clone(), dropped };
        if let Some(node) = self.1.get().filter(|_| most < usize::MAX) {
            ticket.called = CancellationToken::new();
            seat(node, &ticket, most, placed);
        }
        Some(Arc::new(ticket))
    }
}

impl Places {
    fn load(&self) -> (usize, usize) {
        self.users.values().fold((0, 0), |sum, it| (sum.0 + it.running, sum.1 + it.waiting.len()))
    }

    /// A full queue still takes a user's equal part of it, so nobody can shut the others out.
    fn has_room(&self, user: &User, most: usize) -> bool {
        let (running, waiting) = self.load();
        let own = self.users.get(user).map_or((0, 0), |it| (it.running, it.waiting.len()));
        let others = self.users.iter().filter(|(name, it)| *name != user && !it.waiting.is_empty());
        let is_barred = self.users.get(user).is_some_and(|it| it.is_barred);
        running < self.capacity && own.0 < most && !is_barred
            || waiting < self.queue
            || own.1 < self.queue / (others.count() + 1)
    }

    fn call(&mut self) {
        for _ in self.load().0..self.capacity {
            let ready = self
                .users
                .values_mut()
                .filter(|it| it.running < it.most && !it.is_barred && !it.waiting.is_empty());
            let next =
                ready.min_by_key(|it| (it.running, it.served, it.waiting.keys().next().copied()));
            let Some(share) = next else { return };
            self.clock += 1;
            (share.running, share.served) = (share.running + 1, self.clock);
            share.waiting.pop_first().into_iter().for_each(|(_, called)| called.cancel());
        }
    }
}

impl Ticket {
    pub fn is_called(&self) -> bool {
        self.called.is_cancelled()
    }

    pub async fn called(&self) {
        self.called.cancelled().await;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut places = lock(&self.places);
        self.dropped.cancel();
        let Some(share) = places.users.get_mut(&self.user) else { return };
        if share.waiting.remove(&self.number).is_none() {
            share.running -= 1;
        }
        if share.running == 0 && share.waiting.is_empty() {
            places.users.remove(&self.user);
        }
        places.call();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: usize) -> User {
        (String::new(), name.to_string())
    }

    #[test]
    fn one_users_backlog_does_not_keep_another_waiting() {
        let line = Line::new(1, 4);
        let mut first = Vec::from_iter((0..9).map_while(|_| line.enter(named(0), 9, true)));
        assert_eq!(first.len(), 5);
        let second = Vec::from_iter((0..9).map_while(|_| line.enter(named(1), 9, true)));
        assert_eq!(second.len(), 2);
        first.remove(0);
        assert!(second[0].is_called() && !first[0].is_called());
    }

    #[test]
    fn no_limit_is_passed_and_no_place_is_left_idle() {
        for seed in 0..200 {
            let mut chance = fastrand::Rng::with_seed(seed);
            let capacity = chance.usize(1..6);
            let (line, mut tickets) = (Line::new(capacity, chance.usize(0..9)), Vec::new());
            for _ in 0..100 {
                let user = chance.usize(0..4);
                match chance.u8(0..5) {
                    0 | 1 if !tickets.is_empty() => {
                        drop(tickets.swap_remove(chance.usize(..tickets.len())))
                    }
                    _ => tickets.extend(line.enter(named(user), user + 1, true)),
                }
                let of = |user| tickets.iter().filter(move |it| it.user == named(user));
                let called = |user| of(user).filter(|it| it.is_called()).count();
                assert!((0..4).all(|user| called(user) <= user + 1), "seed {seed}");
                let able: usize = (0..4).map(|user| of(user).count().min(user + 1)).sum();
                assert_eq!((0..4).map(called).sum::<usize>(), able.min(capacity), "seed {seed}");
            }
            drop(tickets);
            assert!(lock(&line.0).users.is_empty());
        }
    }
}
