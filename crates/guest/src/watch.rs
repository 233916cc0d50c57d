//! Which directories have changed: inotify watches and a dirty set.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;

use outboard_files::parallel;
use outboard_wire::message::MAX_AHEAD;
use outboard_wire::scan::{AreaPath, Changes, Listing};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use crate::areas::{Areas, path_of};
use crate::memory_link::MemoryLink;

/// `CLOSE_WRITE` is the only trace that a write through `mmap` leaves.
const EVENTS: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::EXCL_UNLINK);

/// Up to this many entries, listing them all is about as quick as asking inotify, of which a user
/// has few instances.
const SMALL: usize = 256;

/// What was seen in directories outside the areas.
#[derive(Default)]
pub struct Others {
    /// By watch and name.
    pub events: BTreeMap<(i32, Vec<u8>), ReadFlags>,
    pub overflowed: bool,
}

#[derive(Default)]
pub struct Watcher {
    others: Others,
    /// Made on first use: closing one is slow, and many sandboxes never need it.
    inotify: Option<OwnedFd>,
    paths: HashMap<i32, AreaPath>,
    watches: BTreeMap<AreaPath, i32>,
    dirty: BTreeSet<AreaPath>,
    /// The first few files that were written. It is only a hint.
    written: BTreeSet<AreaPath>,
    /// Something may have changed unseen since `changes` was last asked.
    blind: bool,
    max_watches: usize,
    /// How many entries were listed without watches since `changes` was last asked.
    unwatched: usize,
}

impl Watcher {
    pub fn new(max_watches: Option<u32>) -> Watcher {
        Watcher {
            max_watches: max_watches.map_or(usize::MAX, |max| max as usize),
            ..Watcher::default()
        }
    }

    pub fn watch(&mut self, areas: &Areas, dirs: &[AreaPath]) {
        self.drain();
        if !dirs.is_empty() {
            self.start();
        }
        // Later ones go in turn, as recording one may remove a watch that the next would find.
        if let Some(inotify) = &self.inotify
            && self.watches.is_empty()
            && dirs.len() <= self.max_watches
        {
            let added = parallel::map(dirs, |dir| add_watch(inotify, areas, dir));
            dirs.iter().zip(added).for_each(|(dir, added)| self.record(dir, added));
        } else {
            dirs.iter().for_each(|dir| self.add(areas, dir));
        }
    }

    /// Watches first, so that a change is in the listing or in the next `changes`. Unless it was
    /// told to `watch`, it begins only once the areas have proved large.
    pub fn list(&mut self, areas: &Areas, dirs: Vec<AreaPath>) -> Vec<(AreaPath, Listing)> {
        if self.inotify.is_some() {
            self.watch(areas, &dirs);
        }
        let listings = areas.list(&dirs);
        if self.inotify.is_none() {
            let size = |listing: &Listing| match listing {
                Listing::Entries { entries, .. } => entries.len(),
                _ => 0,
            };
            self.unwatched += listings.iter().map(size).sum::<usize>();
            if self.unwatched > SMALL {
                self.start_late();
            }
        }
        dirs.into_iter().zip(listings).collect()
    }

    pub fn changes(&mut self, areas: &Areas) -> Changes {
        self.drain();
        self.unwatched = 0;
        let mut dirty = mem::take(&mut self.dirty);
        // A directory that was hidden for holding only the link may have to appear in its parent.
        if dirty.contains(&MemoryLink::dir()) {
            dirty.insert(AreaPath { path: Vec::new(), ..MemoryLink::dir() });
        }
        if mem::take(&mut self.blind) || self.inotify.is_none() {
            return Changes::Anywhere;
        }
        Changes::In(self.list(areas, dirty.into_iter().collect()))
    }

    pub fn take_written(&mut self) -> BTreeSet<AreaPath> {
        mem::take(&mut self.written)
    }

    /// Watches a directory outside the areas, for changes and for `more`. A user has few inotify
    /// instances, so there is one for all.
    pub fn watch_other(&mut self, path: &str, more: WatchFlags) -> Option<i32> {
        self.start_late();
        let inotify = self.inotify.as_ref().filter(|_| self.watches.len() < self.max_watches)?;
        inotify::add_watch(inotify, path, EVENTS | more).ok()
    }

    pub fn take_others(&mut self) -> Others {
        self.drain();
        mem::take(&mut self.others)
    }

    /// What was listed so far has no watches, and gets them from the next full scan.
    fn start_late(&mut self) {
        self.blind |= self.inotify.is_none();
        self.start();
    }

    fn start(&mut self) {
        if self.inotify.is_none() {
            self.inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
    }

    fn add(&mut self, areas: &Areas, dir: &AreaPath) {
        let has_room = self.watches.len() < self.max_watches || self.watches.contains_key(dir);
        let Some(inotify) = self.inotify.as_ref().filter(|_| has_room) else {
            self.blind = true;
            return;
        };
        self.record(dir, add_watch(inotify, areas, dir));
    }

    fn record(&mut self, dir: &AreaPath, added: io::Result<i32>) {
        match added.map_err(|error| Errno::from_io_error(&error)) {
            Ok(wd) if self.watches.get(dir) == Some(&wd) => {}
            Ok(wd) => {
                self.forget(dir);
                // A watch follows its directory, which may have been known by another name.
                if let Some(before) = self.paths.insert(wd, dir.clone()) {
                    self.watches.remove(&before);
                    self.dirty.insert(before);
                }
                self.watches.insert(dir.clone(), wd);
            }
            // Its parent's watch tells when a directory is there again.
            Err(Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => self.forget(dir),
            Err(_) => self.blind = true,
        }
    }

    fn forget(&mut self, dir: &AreaPath) {
        if let (Some(wd), Some(inotify)) = (self.watches.remove(dir), &self.inotify) {
            self.paths.remove(&wd);
            // The kernel has removed it already if the directory was deleted.
            let _ = inotify::remove_watch(inotify, wd);
        }
    }

    /// A directory has come or gone at `top`, so the watches from there down follow directories
    /// that are now elsewhere. Whatever has their names is listed, and so watched, afresh.
    fn displace(&mut self, top: AreaPath) {
        let bound = |byte| AreaPath { area: top.area, path: [&top.path[..], &[byte]].concat() };
        let below = self.watches.range(bound(b'/')..bound(b'/' + 1));
        let stale: Vec<_> = self
            .watches
            .get_key_value(&top)
            .into_iter()
            .chain(below)
            .map(|(dir, _)| dir.clone())
            .collect();
        for dir in stale {
            self.forget(&dir);
            self.dirty.insert(dir);
        }
    }

    fn drain(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        // No more than is queued now, or a busy writer could keep us here.
        let mut queued = rustix::io::ioctl_fionread(inotify).unwrap_or(u64::MAX);
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        let mut displaced = BTreeSet::new();
        while queued > 0 || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Ok(event) => event,
                Err(error) => {
                    self.blind |= error != Errno::AGAIN;
                    break;
                }
            };
            let (flags, name) = (event.events(), event.file_name().map(|name| name.to_bytes()));
            queued = queued.saturating_sub(
                (size_of::<libc::inotify_event>() + name.map_or(0, <[u8]>::len)) as u64,
            );
            self.blind |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            self.others.overflowed |= flags.contains(ReadFlags::QUEUE_OVERFLOW);
            let Some(dir) = self.paths.get(&event.wd()) else {
                let key = (event.wd(), name.unwrap_or_default().to_vec());
                *self.others.events.entry(key).or_insert(flags) |= flags;
                continue;
            };
            if !self.dirty.contains(dir) {
                self.dirty.insert(dir.clone());
            }
            let renamed =
                ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
            let Some(name) = name else { continue };
            let path = || {
                let slash: &[u8] = if dir.path.is_empty() { b"" } else { b"/" };
                AreaPath { area: dir.area, path: [&dir.path, slash, name].concat() }
            };
            if flags.contains(ReadFlags::ISDIR) {
                displaced.extend(flags.intersects(renamed).then(path));
            } else if flags.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::MOVED_TO)
                && self.written.len() < MAX_AHEAD
            {
                self.written.insert(path());
            }
        }
        for top in displaced {
            self.displace(top);
        }
    }
}

fn add_watch(inotify: &OwnedFd, areas: &Areas, dir: &AreaPath) -> io::Result<i32> {
    areas.insist(dir, || {
        let fd = areas.locate(dir.area, &dir.path)?;
        Ok(inotify::add_watch(inotify, path_of(&fd), EVENTS)?)
    })
}
