//! Shared memory in a sandbox. Sizes are checked here; names and contents are the caller's to check.

use std::sync::atomic::Ordering;

use outboard_wire::frame;
use outboard_wire::memory::{
    BATCH_BYTES, Found, MAX_COLLECTED_BYTES, MAX_COLLECTED_FILES, MAX_FILE_BYTES, MAX_PATH_BYTES,
    Occasion, Put, Setup, Skipped,
};
use outboard_wire::message::{Reply, Request};

use super::{Guest, Lost};

/// Of one request. Few stores need a second.
const PUT_BYTES: usize = 32 << 20;
const MAX_REPLY_BYTES: usize = 2 * (BATCH_BYTES + MAX_FILE_BYTES);
/// Reads, changes, and a count for each store.
const MAX_FOUND: usize = 3 * MAX_COLLECTED_FILES;
const MAX_FOUND_BYTES: usize = 2 * MAX_COLLECTED_BYTES + MAX_FOUND * MAX_PATH_BYTES;

impl Guest {
    pub async fn mirror_memory(&self, setup: Setup) -> Result<(), Lost> {
        match self.ask_quick(&frame::encode(&Request::Mirror(setup))).await? {
            (Reply::Done, _) => Ok(()),
            (Reply::Failed(error), _) => {
                Err(self.lose(Lost(format!("memory cannot be mounted: {}", error.message))))
            }
            (_, channel) => Err(channel.wrong_reply()),
        }
    }

    /// Must be called once, if only with nothing to put, before a command runs.
    pub async fn refresh_memory(&self, puts: Vec<Put>) -> Result<Vec<Skipped>, Lost> {
        let (mut puts, mut skipped, mut done) = (puts.into_iter().peekable(), Vec::new(), 0);
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(put) = puts.next_if(|_| bytes < PUT_BYTES) {
                bytes += put.path.len() + put.content.as_ref().map_or(0, |it| it.bytes.len());
                batch.push(put);
            }
            let (count, request) = (batch.len(), frame::encode(&Request::Refresh(batch)));
            match self.ask(&request, self.0.patience.slow, frame::MAX_MESSAGE).await? {
                (Reply::Skipped(some), _) if some.iter().all(|it| it.index < count) => {
                    skipped.extend(
                        some.into_iter().map(|it| Skipped { index: done + it.index, ..it }),
                    );
                }
                (_, channel) => return Err(channel.wrong_reply()),
            }
            done += count;
            if puts.peek().is_none() {
                return Ok(skipped);
            }
        }
    }

    /// What commands did to memory. After [`Guest::changes`] that is usually known to be nothing.
    pub async fn collect_memory(&self, occasion: Occasion) -> Result<Vec<Found>, Lost> {
        let mut all = Vec::new();
        if !self.0.memory_touched.swap(false, Ordering::Relaxed) && occasion == Occasion::Checkpoint
        {
            return Ok(all);
        }
        let request = frame::encode(&Request::Collect { last: occasion == Occasion::Last });
        let (mut reply, mut channel) =
            self.ask(&request, self.0.patience.slow, MAX_REPLY_BYTES).await?;
        let gather = async {
            while reply != Reply::Done {
                let Reply::Found(batch) = reply else { return Err(channel.wrong_reply()) };
                all.extend(batch);
                if all.len() > MAX_FOUND || channel.received > MAX_FOUND_BYTES {
                    return Err(channel.lie("too many memory files"));
                }
                reply = channel.receive(MAX_REPLY_BYTES).await?;
            }
            Ok(all)
        };
        self.within(self.0.patience.slow, gather).await
    }
}
