//! The guest's main loop, and the answer to each request.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use outboard_wire::disk::Action;
use outboard_wire::file::{FileCall, FileReply};
use outboard_wire::frame::{self, Body, MAX_FRAME, MAX_MESSAGE, VERSION};
use outboard_wire::memory::{BATCH_BYTES, Finding, Found, Setup};
use outboard_wire::message::{
    Listed, MAX_AHEAD_BYTES, MAX_LISTED, MAX_LISTED_MESSAGE, Reply, Request,
};
use outboard_wire::process::Program;
use outboard_wire::scan::{AreaPath, Changes, Kind, Listing};
use rustix::event::{PollFd, PollFlags, poll};

use crate::areas::Areas;
use crate::bounds::Bounds;
use crate::link::{CHUNK, Cancelled, Channel, Link};
use crate::memory_link::MemoryLink;
use crate::mirror::{Doors, Mirror};
use crate::process::{self, Children};
use crate::relay::Relay;
use crate::watch::Watcher;
use crate::workers::Workers;
use crate::{disk, lock, screen, sys};

pub type Env = Vec<(OsString, OsString)>;

struct Guest {
    env: Env,
    children: Children,
    bounds: Bounds,
    areas: Areas,
    /// Locked before `watcher`.
    mirror: Mutex<Mirror>,
    watcher: Mutex<Watcher>,
    relay: Relay,
}

/// Serves until the host closes the link.
pub fn run(env: Env, max_watches: Option<u32>, bounds: Bounds, doors: Doors) -> ExitCode {
    match serve(env, max_watches, bounds, doors) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
            eprintln!("outboard-guest: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn serve(env: Env, max_watches: Option<u32>, bounds: Bounds, doors: Doors) -> io::Result<()> {
    sys::default_signals();
    sys::keep_freed_buffers();
    // The file tools expand `~` as the commands' shell does.
    // In a pod other threads run by now, and so that was done before them.
    if let Some((_, home)) = env.iter().find(|(name, _)| name == "HOME")
        && std::env::var_os("HOME").as_ref() != Some(home)
    {
        sys::set_home(home);
    }
    let child_ended = sys::child_signals()?;
    let watcher = Mutex::new(Watcher::new(max_watches));
    let guest = Arc::new(Guest {
        env,
        children: Children::default(),
        bounds,
        areas: Areas::open()?,
        mirror: Mutex::new(Mirror::new(doors)),
        watcher,
        relay: Relay::default(),
    });
    let mut input = BufReader::new(File::from(io::stdin().as_fd().try_clone_to_owned()?));
    let (link, workers) = (Arc::<Link>::default(), Workers::default());
    link.send(0, Body::Hello { version: VERSION });

    loop {
        if input.buffer().is_empty() {
            let mut ready = [
                PollFd::new(input.get_ref(), PollFlags::IN),
                PollFd::new(&child_ended, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
            if rustix::io::read(&child_ended, &mut [0; 128]).is_ok() {
                guest.children.reap();
            }
            if ready[0].revents().is_empty() {
                continue;
            }
        }
        if let Some(channel) = link.deliver(frame::read(&mut input, MAX_FRAME)?) {
            let guest = guest.clone();
            workers.run(move || guest.answer(channel))?;
        }
    }
}

impl Guest {
    fn answer(&self, mut channel: Channel) {
        let Some(request) = channel.request() else { return };
        let mut large = false;
        let last = match request {
            Request::Spawn { command, env } => {
                if let Program::Shell(text) = &command.program {
                    self.link_memory(&[text, &command.cwd]);
                }
                let added = env.into_iter().map(|(name, value)| (name.into(), value.into()));
                let env = self.env.iter().cloned().chain(added).collect();
                return process::run(&command, &env, &self.bounds, &self.children, channel);
            }
            Request::Accept => return self.relay.carry_next(channel),
            Request::Dial(port) => return crate::dial::run(port, channel),
            Request::Listen(ports) => {
                Ok(self.relay.listen(&ports).map_or_else(failed, |()| Reply::Done))
            }
            Request::File { call, cwd, guarded, audience } => {
                large = true;
                self.link_memory(&[&cwd, content_of(&call)]);
                let is_search = matches!(call, FileCall::Grep(_));
                if is_search {
                    lock(&self.mirror).begin_search(&mut lock(&self.watcher));
                }
                let reply = outboard_files::perform(
                    &call,
                    Path::new(&cwd),
                    &guarded,
                    audience,
                    channel.cancelled(),
                );
                if is_search {
                    lock(&self.mirror).end_search(&mut lock(&self.watcher));
                }
                Ok(Reply::File(bounded(reply)))
            }
            Request::Busy => {
                let is_busy = self.children.reap();
                // The host asks before it freezes the sandbox.
                if !is_busy {
                    sys::shrink();
                }
                Ok(Reply::Busy(is_busy))
            }
            Request::Watch(dirs) => {
                large = true;
                lock(&self.watcher).watch(&self.areas, &dirs);
                Ok(Reply::Done)
            }
            Request::List(dirs) => {
                large = true;
                let listings = lock(&self.watcher).list(&self.areas, dirs);
                send_listings(&mut channel, listings)
            }
            Request::Changes => {
                let touched = lock(&self.mirror).is_touched(&mut lock(&self.watcher));
                if touched && channel.send(&Reply::MemoryTouched).is_err() {
                    return;
                }
                let changes = lock(&self.watcher).changes(&self.areas);
                let written = lock(&self.watcher).take_written();
                match changes {
                    Changes::In(listings) => written
                        .into_iter()
                        .filter(|path| is_small_file(path, &listings))
                        .filter_map(|path| self.read_ahead(path))
                        .try_for_each(|file| channel.send(&file))
                        .and_then(|()| send_listings(&mut channel, listings)),
                    Changes::Anywhere => Ok(Reply::Anywhere),
                }
            }
            Request::Mirror(setup) => {
                Ok(self.set_up_memory(setup).map_or_else(failed, |()| Reply::Done))
            }
            Request::Refresh(puts) => {
                large = true;
                Ok(Reply::Skipped(lock(&self.mirror).refresh(&mut lock(&self.watcher), puts)))
            }
            Request::Collect { last } => {
                large = true;
                let found = lock(&self.mirror).collect(&mut lock(&self.watcher), last);
                send_found(&mut channel, found)
            }
            Request::Input(input) => Ok(screen::act(&input)),
            Request::Picture => screen::photograph(&mut channel),
            Request::Fetch(path) => {
                let file = self.areas.open_file(&path);
                send_bytes(&mut channel, file.and_then(|file| Ok((file.metadata()?.len(), file))))
            }
            Request::Disk(call) => {
                large = matches!(call.action, Action::List { .. } | Action::Watch { .. });
                self.link_memory(&[&call.path]);
                Ok(disk::perform(call, &mut channel).unwrap_or_else(failed))
            }
            Request::ReadLink(path) => {
                Ok(self.areas.read_link(&path).map_or_else(failed, Reply::Bytes))
            }
        };
        if let Ok(reply) = last {
            channel.finish(&reply);
        }
        if large {
            sys::trim_heap();
        }
    }

    fn read_ahead(&self, path: AreaPath) -> Option<Reply> {
        let file = self.areas.open_file(&path).ok()?;
        let size = file.metadata().ok().filter(|it| it.len() <= MAX_AHEAD_BYTES as u64)?.len();
        let mut bytes = Vec::with_capacity(size as usize);
        file.take(size).read_to_end(&mut bytes).ok()?;
        Some(Reply::Ahead(path, bytes))
    }

    fn set_up_memory(&self, Setup { dirs, link }: Setup) -> io::Result<()> {
        if let Some(target) = link {
            self.areas.memory_link.get_or_init(|| MemoryLink::new(target));
        }
        lock(&self.mirror).open(&dirs)
    }

    fn link_memory(&self, call: &[&str]) {
        if self.areas.plant_memory_link(call) {
            lock(&self.watcher).watch(&self.areas, &[MemoryLink::dir()]);
        }
    }
}

/// Merely opening a named pipe would release whoever waits at its other end.
fn is_small_file(file: &AreaPath, listings: &[(AreaPath, Listing)]) -> bool {
    let mut parts = file.path.rsplitn(2, |byte| *byte == b'/');
    let (name, parent) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let listing = listings.iter().find(|(dir, _)| dir.area == file.area && dir.path == parent);
    let Some((_, Listing::Entries { entries, .. })) = listing else { return false };
    let found = entries.iter().find(|entry| entry.name == name);
    found.is_some_and(|it| it.stat.kind == Kind::File && it.stat.size <= MAX_AHEAD_BYTES as u64)
}

/// What a call writes, which may be a script that uses memory.
fn content_of(call: &FileCall) -> &str {
    match call {
        FileCall::Write(input) => &input.content,
        FileCall::Edit(input) => &input.new_string,
        _ => "",
    }
}

fn failed(error: io::Error) -> Reply {
    Reply::Failed(error.into())
}

/// The host takes an oversized reply for an attack, so an honest one becomes an error first.
fn bounded(reply: FileReply) -> FileReply {
    let size = match &reply {
        FileReply::Text(text) | FileReply::Error(text) => text.len(),
        FileReply::Image(bytes) => bytes.len(),
    };
    if size + 16 > MAX_MESSAGE {
        return FileReply::Error(format!("The result is too large ({size} bytes). Ask for less."));
    }
    reply
}

/// Sends a file's bytes, and returns the reply that ends them.
pub fn send_bytes(
    channel: &mut Channel,
    opened: io::Result<(u64, impl Read)>,
) -> Result<Reply, Cancelled> {
    let (size, file) = match opened {
        Ok(opened) => opened,
        Err(error) => return Ok(failed(error)),
    };
    channel.send(&Reply::Opened { size })?;
    // A file that keeps growing still ends.
    let mut file = file.take(size);
    loop {
        let mut bytes = vec![0; file.limit().min(CHUNK as u64) as usize];
        match file.read(&mut bytes) {
            Ok(0) => return Ok(Reply::Done),
            Ok(read) => bytes.truncate(read),
            Err(error) => return Ok(failed(error)),
        }
        channel.send(&Reply::Bytes(bytes))?;
    }
}

/// Sends memory files in batches, and returns the reply that ends them.
fn send_found(channel: &mut Channel, found: Vec<Found>) -> Result<Reply, Cancelled> {
    let mut found = found.into_iter().peekable();
    while found.peek().is_some() {
        let (mut batch, mut size) = (Vec::new(), 0);
        while let Some(item) = found.next_if(|_| size < BATCH_BYTES) {
            size += item.path.len() + size_of::<Found>();
            if let Finding::Written(content) = &item.what {
                size += content.bytes.len();
            }
            batch.push(item);
        }
        channel.send(&Reply::Found(batch))?;
    }
    Ok(Reply::Done)
}

/// Sends listings in batches, and returns the reply that ends them.
fn send_listings(
    channel: &mut Channel,
    listings: Vec<(AreaPath, Listing)>,
) -> Result<Reply, Cancelled> {
    /// The most that a directory or an entry takes beside its name.
    const OVERHEAD: usize = 128;
    let mut room = MAX_LISTED.saturating_sub(listings.len());
    let (mut batch, mut size) = (Vec::new(), 0);
    for (dir, mut listing) in listings {
        let mut entries = match &mut listing {
            Listing::Entries { entries, .. } => std::mem::take(entries),
            _ => Vec::new(),
        };
        if entries.len() > room {
            listing = Listing::Unreadable(format!("more than {MAX_LISTED} entries in one scan"));
            entries.clear();
        }
        room -= entries.len();
        let entries = entries.into_iter().map(|entry| (entry.name.len(), Listed::Entry(entry)));
        for (name, item) in [(dir.path.len(), Listed::Dir(dir, listing))].into_iter().chain(entries)
        {
            batch.push(item);
            size += name + OVERHEAD;
            if size > MAX_LISTED_MESSAGE / 8 {
                channel.send(&Reply::Listed(std::mem::take(&mut batch)))?;
                size = 0;
            }
        }
    }
    if !batch.is_empty() {
        channel.send(&Reply::Listed(batch))?;
    }
    Ok(Reply::Done)
}
