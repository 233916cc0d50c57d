//! The thread that does every write. Those that queue up behind a flush share the next one.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use rusqlite::{Connection, Transaction, TransactionBehavior};
use tokio::sync::oneshot;

use super::database;
use crate::Error;
use crate::sql::Outcome;

/// The most writes in one transaction, which bounds how long other processes wait.
const MAX_GROUP: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// On the disk before the caller hears of it.
    Flushed,
    /// Seen by every process at once, and on the disk with the next flush.
    Deferred,
}

pub(super) struct Writer {
    queue: Option<mpsc::Sender<Box<dyn Job>>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(db: Connection, dir: &Path) -> Outcome<Writer> {
        let (queue, jobs) = mpsc::channel();
        let dir = dir.to_owned();
        let thread = thread::Builder::new().name("store".into()).spawn(|| serve(db, dir, jobs))?;
        Ok(Writer { queue: Some(queue), thread: Some(thread) })
    }

    /// Runs `work` in a transaction. It runs again if a neighbour's failure undoes it.
    pub async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl Fn(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (reply, answer) = oneshot::channel();
        self.submit(durability, work, |outcome| drop(reply.send(outcome)));
        answer.await.unwrap_or_else(|_| stopped())
    }

    /// As `write`, from any thread but the writer's, in a runtime or not.
    pub fn write_blocking<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl Fn(&Connection) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let (reply, answer) = mpsc::channel();
        self.submit(durability, work, move |outcome| drop(reply.send(outcome)));
        answer.recv().unwrap_or_else(|_| stopped())
    }

    fn submit<T: Send + 'static>(
        &self,
        durability: Durability,
        work: impl Fn(&Connection) -> Outcome<T> + Send + 'static,
        reply: impl FnOnce(Outcome<T>) + Send + 'static,
    ) {
        if let Some(queue) = &self.queue {
            // If the thread is gone, `reply` is dropped, which the caller notices.
            let _ = queue.send(Box::new(Write { durability, work, reply, output: None }));
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue = None;
        // A job whose caller gave up can hold the last handle on the store.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            let _ = thread.join();
        }
    }
}

fn stopped<T>() -> Outcome<T> {
    Err(Error::Storage("the store's writer has stopped; start Outboard again".into()).into())
}

trait Job: Send {
    fn durability(&self) -> Durability;
    fn run(&mut self, db: &Connection) -> Outcome<()>;
    /// Drops what a run that was rolled back produced, such as a lock.
    fn forget(&mut self);
    fn finish(self: Box<Self>, committed: Outcome<()>);
}

struct Write<T, W, R> {
    durability: Durability,
    work: W,
    reply: R,
    output: Option<T>,
}

impl<T, W, R> Job for Write<T, W, R>
where
    T: Send,
    W: Fn(&Connection) -> Outcome<T> + Send,
    R: FnOnce(Outcome<T>) + Send,
{
    fn durability(&self) -> Durability {
        self.durability
    }

    fn run(&mut self, db: &Connection) -> Outcome<()> {
        self.output = Some((self.work)(db)?);
        Ok(())
    }

    fn forget(&mut self) {
        self.output = None;
    }

    fn finish(self: Box<Self>, committed: Outcome<()>) {
        let Write { work, reply, output, .. } = *self;
        // What the work holds must be free by the time its caller goes on.
        drop(work);
        reply(committed.and_then(|()| output.map_or_else(stopped, Ok)));
    }
}

fn serve(mut db: Connection, dir: PathBuf, jobs: mpsc::Receiver<Box<dyn Job>>) {
    while let Ok(first) = jobs.recv() {
        let mut group: Vec<_> =
            [first].into_iter().chain(jobs.try_iter()).take(MAX_GROUP).collect();
        if group.len() > 1 && transact(&mut db, &dir, &mut group).is_ok() {
            group.into_iter().for_each(|job| job.finish(Ok(())));
            continue;
        }
        // Savepoints would not do: one large batch can fill the disk as late as the commit.
        for mut job in group {
            let committed = transact(&mut db, &dir, std::slice::from_mut(&mut job));
            job.finish(committed);
        }
    }
    database::shorten_wal(&mut db, &dir);
}

fn transact(db: &mut Connection, dir: &Path, group: &mut [Box<dyn Job>]) -> Outcome<()> {
    let flush = group.iter().any(|job| job.durability() == Durability::Flushed);
    db.execute_batch(if flush { "PRAGMA synchronous=FULL" } else { "PRAGMA synchronous=NORMAL" })?;
    let transaction = Transaction::new(db, TransactionBehavior::Immediate)?;
    // A newer release may have migrated it since this process opened it.
    database::version(&transaction, dir)?;
    let ran = group.iter_mut().try_for_each(|job| job.run(&transaction));
    let committed = ran.and_then(|()| Ok(transaction.commit()?));
    if committed.is_err() {
        group.iter_mut().for_each(|job| job.forget());
    }
    committed
}
