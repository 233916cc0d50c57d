//! Outboard's orders, one after the other.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::mpsc::Receiver;

use outboard_files::change::settle;
use outboard_files::parcel::{Cache, Unpacker};
use outboard_files::scan::Root;
use outboard_plan::{Host, LaunchError, System};
use outboard_wire::launch;
use outboard_wire::remote::{Answer, BATCH, Order, RETURNED, Request, SandboxId};
use outboard_wire::scan::Stat;

use super::home::Run;
use super::request::{self, refusal};
use super::sandbox::Sandbox;
use super::shelf::Shelf;
use super::warden::Warden;
use super::{Links, Site, answer, files};
use crate::{lock, sys};

/// The size of the cache, unless this variable of the remote account gives one in bytes.
const CACHE_LIMIT: (&str, u64) = ("OUTBOARD_SSH_CACHE_BYTES", 10 << 30);

struct Steward<'a> {
    run: &'a Run,
    site: &'a Site,
    links: &'a Links,
    host: Host,
    shelf: Shelf<'a>,
    warden: Option<Warden>,
    sandboxes: HashMap<SandboxId, Sandbox>,
}

pub fn follow(run: &Run, site: &Site, links: &Links, orders: Receiver<Order>) -> io::Result<()> {
    let host = Host::new(std::env::vars_os());
    let limit = host.var(CACHE_LIMIT.0).and_then(|it| it.to_str()?.parse().ok());
    let limit = if site.is_machine { 0 } else { limit.unwrap_or(CACHE_LIMIT.1) };
    let cache = Cache::new(&run.home, limit);
    let mut shelf = Shelf::new(run);
    let placed = receive(run, &cache, &mut shelf, &orders).map_err(|error| {
        io::Error::other(format!("cannot write the files in {}: {error}", run.home.display()))
    });
    let mut placed = placed?;

    let mut steward =
        Steward { run, site, links, host, shelf, warden: None, sandboxes: HashMap::new() };
    for order in orders {
        answer(match order {
            Order::Launch(id, request) => steward.launch(id, *request).unwrap_or_else(refusal),
            Order::Freeze(id) => steward.order(id, launch::Order::Freeze)?,
            Order::Thaw(id) => steward.order(id, launch::Order::Thaw)?,
            Order::Stop(id) => {
                lock(links).remove(&id);
                steward.sandboxes.remove(&id);
                Answer::Done
            }
            Order::Rejoin => {
                files::suspect_all(&run.dir, &mut placed)?;
                Answer::Launched(steward.warden.as_ref().and_then(|it| it.note.clone()))
            }
            Order::Flush => {
                rustix::fs::sync();
                Answer::Done
            }
            Order::Read => Answer::Tally(steward.warden.as_ref().ok_or_else(untimely)?.read()?),
            Order::Return { limit } => {
                steward.sandboxes.clear();
                files::give_back(&run.dir, std::mem::take(&mut placed), &cache, limit)?
            }
            Order::Keep(name) => {
                steward.sandboxes.clear();
                steward.shelf.keep_for_good(&[name]).map(|()| Answer::Done)?
            }
            Order::Hold(_) | Order::Items(_) | Order::Compare | Order::Parts(_) | Order::Finish => {
                return Err(untimely());
            }
        });
    }
    Ok(())
}

/// The files come first. Returns how each of the workspace's looks.
pub fn receive(
    run: &Run,
    cache: &Cache,
    shelf: &mut Shelf,
    orders: &Receiver<Order>,
) -> io::Result<BTreeMap<Vec<u8>, Stat>> {
    let root = Root::open(&run.dir)?;
    let mut unpacker = Unpacker::new(&root, Some(cache), u64::MAX).with_layers();
    let mut drafts = Vec::new();
    loop {
        match orders.recv().map_err(|_| untimely())? {
            Order::Hold(names) => {
                let held: Vec<_> = names.iter().map(|name| shelf.hold(name).is_some()).collect();
                drafts.extend(names.into_iter().zip(&held).filter(|it| !it.1).map(|it| it.0));
                drafts.iter().try_for_each(|name| shelf.draft(name).map(drop))?;
                answer(Answer::Held(held));
            }
            Order::Items(items) => items.into_iter().try_for_each(|item| unpacker.add(item))?,
            Order::Compare => {
                let lacking = unpacker.take_lacking();
                lacking.chunks(BATCH).for_each(|some| answer(Answer::Lacking(some.into())));
                answer(Answer::Done);
            }
            Order::Parts(parts) => parts.iter().try_for_each(|part| unpacker.supply(&part.0))?,
            Order::Finish => break,
            _ => return Err(untimely()),
        }
    }
    let placed = unpacker.finish()?;
    for some in placed.chunks(BATCH) {
        answer(Answer::Placed(some.iter().map(|(_, stat)| *stat).collect()));
    }
    shelf.keep_for_good(&drafts)?;
    cache.trim();
    settle();
    answer(Answer::Done);
    let is_returned =
        |path: &[u8]| path.split(|byte| *byte == b'/').next() == Some(RETURNED.as_bytes());
    Ok(placed
        .into_iter()
        .filter(|it| is_returned(&it.0))
        .filter_map(|(path, stat)| Some((path, stat?)))
        .collect())
}

impl Steward<'_> {
    fn launch(&mut self, id: SandboxId, request: Request) -> Result<Answer, LaunchError> {
        let spec = request::spec(request, self.run, &self.host, &mut self.shelf);
        let mut spec = spec.map_err(|error| LaunchError::io("use what is kept", error))?;
        if let Some(image) = &self.site.image {
            spec.grants.system = System::Image(image.clone());
            spec.root = self.site.root.clone();
        }
        if id == 0 {
            self.warden = Warden::start(&self.host, &spec)?;
        }
        let (first, warden) = (self.sandboxes.get(&0), self.warden.as_ref());
        if id != 0 && first.is_none() {
            return Err(LaunchError::other("the session's own sandbox has ended"));
        }
        let sandbox = Sandbox::start(&self.host, &spec, warden, first)?;
        let link = sandbox.carry(id).map_err(|error| LaunchError::io("carry the link", error))?;
        lock(self.links).insert(id, link);
        self.sandboxes.insert(id, sandbox);
        sys::trim_heap();
        Ok(Answer::Launched(warden.and_then(|it| it.note.clone())))
    }

    fn order(&self, id: SandboxId, order: launch::Order) -> io::Result<Answer> {
        let ended = |_| io::Error::other("the sandbox's first process ended");
        let sandbox = self.sandboxes.get(&id).ok_or_else(untimely)?;
        sandbox.order(&order, None).map(|()| Answer::Done).map_err(ended)
    }
}

pub fn untimely() -> io::Error {
    io::Error::other("an order came out of turn")
}
