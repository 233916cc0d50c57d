//! What a checkpoint asks of a guest. Sizes are checked here; names are the caller's to check.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::Ordering;

use outboard_wire::frame::{self, MAX_PIECE};
use outboard_wire::message::{
    Listed, MAX_AHEAD, MAX_LISTED, MAX_LISTED_BYTES, MAX_LISTED_MESSAGE, Reply, Request,
};
use outboard_wire::scan::{AreaPath, Changes, Listing, Stat};

use super::link::Channel;
use super::{Guest, Lost};

/// Directories in one request. At 4 KiB a path, they still fit a message.
const BATCH: usize = 16_384;

/// The bytes of a few files, as `fetch` would have given them right after they were listed.
pub type Ahead = HashMap<AreaPath, Vec<u8>>;

/// A file on its way out of a sandbox. Dropping it stops the transfer.
pub struct Download {
    guest: Guest,
    /// `None` once it has ended.
    channel: Option<Channel>,
    left: u64,
}

impl From<Lost> for io::Error {
    fn from(lost: Lost) -> Self {
        io::Error::new(io::ErrorKind::BrokenPipe, lost)
    }
}

impl Guest {
    /// Says that the sandbox works on another machine's copy of the working copy. Every `stat` in
    /// a listing then goes through `restate`, which gives an untouched file that of its original.
    pub fn work_afar(&self, restate: impl Fn(Stat) -> Stat + Send + Sync + 'static) {
        self.0.restate.get_or_init(|| Box::new(restate));
    }

    pub fn is_afar(&self) -> bool {
        self.0.restate.get().is_some()
    }

    pub async fn watch(&self, dirs: Vec<AreaPath>) -> Result<(), Lost> {
        for batch in dirs.chunks(BATCH) {
            let (reply, channel) = self.ask_scan(Request::Watch(batch.to_vec())).await?;
            if reply != Reply::Done {
                return Err(channel.wrong_reply());
            }
        }
        Ok(())
    }

    /// Where files may have changed since this last returned.
    pub async fn changes(&self) -> Result<(Changes, Ahead), Lost> {
        let missed = self.0.changes_owed.swap(true, Ordering::Relaxed);
        let (mut reply, mut channel) = self.ask_scan(Request::Changes).await?;
        if reply == Reply::MemoryTouched {
            self.0.memory_touched.store(true, Ordering::Relaxed);
            reply = self.within(self.0.patience.slow, channel.receive(MAX_LISTED_MESSAGE)).await?;
        }
        let mut ahead = Ahead::new();
        while let Reply::Ahead(path, bytes) = reply {
            if ahead.insert(path, bytes).is_some() || ahead.len() > MAX_AHEAD {
                return Err(channel.lie("too many files that were not asked for"));
            }
            reply = self.within(self.0.patience.slow, channel.receive(MAX_LISTED_MESSAGE)).await?;
        }
        let changes = match reply {
            Reply::Anywhere => Changes::Anywhere,
            first => Changes::In(self.listings(first, &mut channel).await?),
        };
        self.0.changes_owed.store(false, Ordering::Relaxed);
        Ok((if missed { Changes::Anywhere } else { changes }, ahead))
    }

    /// One listing for each directory, in order. Also starts watching them.
    pub async fn list(&self, dirs: &[AreaPath]) -> Result<Vec<Listing>, Lost> {
        let (mut all, mut entries) = (Vec::with_capacity(dirs.len()), 0);
        for batch in dirs.chunks(BATCH) {
            let (first, mut channel) = self.ask_scan(Request::List(batch.to_vec())).await?;
            let listings = self.listings(first, &mut channel).await?;
            if !listings.iter().map(|(dir, _)| dir).eq(batch) {
                return Err(channel.lie("listings of other directories"));
            }
            for (_, mut listing) in listings {
                if let Listing::Entries { entries: found, .. } = &listing {
                    entries += found.len();
                }
                // The guest keeps each batch within the limit, and cannot know their sum.
                if entries > MAX_LISTED {
                    listing =
                        Listing::Unreadable(format!("more than {MAX_LISTED} entries in one scan"));
                }
                all.push(listing);
            }
        }
        Ok(all)
    }

    /// Opens a regular file. A lost sandbox is `BrokenPipe`.
    pub async fn fetch(&self, path: &AreaPath) -> io::Result<Download> {
        match self.ask_quick(&frame::encode(&Request::Fetch(path.clone()))).await? {
            (Reply::Opened { size }, channel) => Ok(Download::new(self, channel, size)),
            (Reply::Failed(error), _) => Err(error.into()),
            (_, channel) => Err(channel.wrong_reply().into()),
        }
    }

    pub async fn read_link(&self, path: &AreaPath) -> io::Result<Vec<u8>> {
        match self.ask_quick(&frame::encode(&Request::ReadLink(path.clone()))).await? {
            (Reply::Bytes(target), _) => Ok(target),
            (Reply::Failed(error), _) => Err(error.into()),
            (_, channel) => Err(channel.wrong_reply().into()),
        }
    }

    async fn ask_scan(&self, request: Request) -> Result<(Reply, Channel), Lost> {
        self.ask(&frame::encode(&request), self.0.patience.slow, MAX_LISTED_MESSAGE).await
    }

    /// Puts flat listings together again.
    async fn listings(
        &self,
        mut reply: Reply,
        channel: &mut Channel,
    ) -> Result<Vec<(AreaPath, Listing)>, Lost> {
        let gather = async {
            let (mut listings, mut count) = (Vec::new(), 0);
            while reply != Reply::Done {
                let Reply::Listed(batch) = reply else { return Err(channel.wrong_reply()) };
                count += batch.len();
                if count > MAX_LISTED || channel.received > MAX_LISTED_BYTES {
                    return Err(channel.lie("too long a listing"));
                }
                for item in batch {
                    match (item, listings.last_mut()) {
                        (Listed::Dir(_, Listing::Entries { entries, .. }), _)
                            if !entries.is_empty() =>
                        {
                            return Err(channel.lie("entries that cannot be counted"));
                        }
                        (Listed::Dir(dir, listing), _) => listings.push((dir, listing)),
                        (Listed::Entry(mut entry), Some((_, Listing::Entries { entries, .. }))) => {
                            entry.stat =
                                self.0.restate.get().map_or(entry.stat, |it| it(entry.stat));
                            entries.push(entry)
                        }
                        (Listed::Entry(_), _) => {
                            return Err(channel.lie("an entry of no directory"));
                        }
                    }
                }
                reply = channel.receive(MAX_LISTED_MESSAGE).await?;
            }
            Ok(listings)
        };
        self.within(self.0.patience.slow, gather).await
    }
}

impl Download {
    pub(super) fn new(guest: &Guest, channel: Channel, size: u64) -> Download {
        Download { guest: guest.clone(), channel: Some(channel), left: size }
    }

    /// How many bytes are to come, unless the file shrinks meanwhile.
    pub fn left(&self) -> u64 {
        self.left
    }

    /// The next bytes, which are never empty, or `None` at the end.
    pub async fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some(channel) = &mut self.channel else { return Ok(None) };
        let end =
            match self.guest.within(self.guest.0.patience.quick, channel.receive(MAX_PIECE)).await?
            {
                Reply::Bytes(bytes) if (1..=self.left).contains(&(bytes.len() as u64)) => {
                    self.left -= bytes.len() as u64;
                    return Ok(Some(bytes));
                }
                Reply::Bytes(_) => {
                    return Err(channel.lie("a file of another size than it announced").into());
                }
                Reply::Done => Ok(None),
                Reply::Failed(error) => Err(error.into()),
                _ => return Err(channel.wrong_reply().into()),
            };
        self.channel = None;
        end
    }
}
