//! A process's few connections, and the locks that the first of them holds for it.
//!
//! The main connection holds every advisory lock, so they end when the process does, and it also
//! does ordinary work: a process with one session needs no other. When it is lost it is dialled
//! again at once, and takes the locks again.

use std::collections::hash_map::{Entry, HashMap};
use std::ops::Deref;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::address::Address;
use super::cluster::Standing;
use super::connection::Connection;
use crate::lock;
use crate::sql::{Db, Outcome, params};

/// Jobs that have a thread, for each connection. A returned connection wakes every thread that
/// waits, and goes to any of them, so the other jobs wait in order and without one.
const JOBS_FOR_EACH: usize = 2;

/// An extra connection is closed after this long unused.
const MAX_IDLE: Duration = Duration::from_secs(2);

/// How often an idle pool looks whether its main connection is gone.
const WATCH: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Shared,
    Exclusive,
}

impl Mode {
    fn call(self, function: &str) -> String {
        format!("SELECT {function}{}(?1)", if self == Mode::Shared { "_shared" } else { "" })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Which {
    Main,
    Any,
}

pub(super) struct Pool {
    pub address: Address,
    runtime: Option<Runtime>,
    handle: Handle,
    /// A lock that the main connection holds, by which its successor finds it.
    token: i64,
    /// The lease that its connections work under, if the process is a node.
    node: OnceLock<Arc<Standing>>,
    state: Mutex<State>,
    returned: Condvar,
    jobs: Arc<Semaphore>,
}

#[derive(Default)]
struct State {
    main: Option<Connection>,
    main_is_out: bool,
    /// How many wait for the main connection and no other.
    main_wanted: usize,
    idle: Vec<(Connection, Instant)>,
    extras: usize,
    /// The server had no room for an extra connection.
    refused_at: Option<Instant>,
    /// Each lock, with how many hold it. At 0 it waits to be unlocked.
    locks: HashMap<i64, (Mode, usize)>,
    has_connected: bool,
    reconnected_at: Option<Instant>,
}

impl Pool {
    pub fn new(address: Address) -> Outcome<Arc<Pool>> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("store").enable_all().build()?;
        let jobs = Arc::new(Semaphore::new(JOBS_FOR_EACH * address.pool_size));
        let pool = Arc::new(Pool {
            address,
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            token: super::random(),
            node: OnceLock::new(),
            state: Mutex::default(),
            returned: Condvar::new(),
            jobs,
        });
        let weak = Arc::downgrade(&pool);
        pool.handle.spawn(async move {
            loop {
                tokio::time::sleep(WATCH).await;
                let Some(pool) = weak.upgrade() else { return };
                if pool.tidy() {
                    // If the server is still away, the next round tries again.
                    let _ =
                        tokio::task::spawn_blocking(move || pool.get(Which::Main).map(drop)).await;
                }
            }
        });
        Ok(pool)
    }

    pub fn runtime(&self) -> &Handle {
        &self.handle
    }

    pub async fn place_for_job(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.jobs).acquire_owned().await.expect("it is never closed")
    }

    /// How long ago the main connection was last replaced.
    pub fn since_reconnection(&self) -> Duration {
        lock(&self.state).reconnected_at.map_or(Duration::MAX, |at| at.elapsed())
    }

    /// Whether anything in this process holds the lock.
    pub fn holds(&self, key: i64) -> bool {
        lock(&self.state).locks.get(&key).is_some_and(|(_, holders)| *holders > 0)
    }

    /// Closes idle connections. True if the main one is gone and has locks to take again.
    fn tidy(&self) -> bool {
        let mut state = lock(&self.state);
        let gone = state.idle.extract_if(.., |(_, since)| since.elapsed() > MAX_IDLE).count();
        state.extras -= gone;
        let is_gone = state.main.as_ref().is_none_or(Connection::is_closed);
        is_gone && !state.main_is_out && !state.locks.is_empty()
    }

    pub fn get(self: &Arc<Pool>, which: Which) -> Outcome<Borrowed<'_>> {
        self.node.get().map_or(Ok(()), |node| node.check())?;
        let mut state = lock(&self.state);
        state.main_wanted += usize::from(which == Which::Main);
        let (connection, is_main) = loop {
            let may_open = state.refused_at.is_none_or(|at| at.elapsed() > MAX_IDLE);
            if !state.main_is_out && (which == Which::Main || state.main_wanted == 0) {
                state.main_wanted -= usize::from(which == Which::Main);
                state.main_is_out = true;
                break (state.main.take(), true);
            } else if which == Which::Any && !state.idle.is_empty() {
                break (state.idle.pop().map(|(connection, _)| connection), false);
            } else if which == Which::Any && state.extras + 1 < self.address.pool_size && may_open {
                state.extras += 1;
                break (None, false);
            }
            state = self.returned.wait(state).unwrap_or_else(PoisonError::into_inner);
        };
        drop(state);

        let mut loan = Loan { pool: self, is_main, connection: None };
        let connection = match connection.filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None if is_main => self.connect_main()?,
            None => match self.connect() {
                Ok(connection) => connection,
                Err(_) => {
                    // The main connection will do, or else will say what is wrong.
                    lock(&self.state).refused_at = Some(Instant::now());
                    drop(loan);
                    return self.get(Which::Main);
                }
            },
        };
        let connection = Arc::new(connection);
        loan.connection = Some(connection.clone());
        Ok(Borrowed { connection, loan })
    }

    /// The main connection bears the node's mark already, and no other may be in use.
    pub fn serve_as(&self, node: Arc<Standing>) {
        self.node.get_or_init(|| node);
        let mut state = lock(&self.state);
        state.extras -= std::mem::take(&mut state.idle).len();
    }

    fn connect(&self) -> Outcome<Connection> {
        let db = Connection::open(&self.address, &self.handle)?;
        self.node.get().map_or(Ok(()), |node| node.admit(&db)).map(|()| db)
    }

    fn connect_main(&self) -> Outcome<Connection> {
        let db = self.connect()?;
        // After a broken network, the server may still keep our last connection and its locks.
        while !db.ask("SELECT pg_try_advisory_lock(?1)", self.token)? {
            let sql = format!("SELECT pg_terminate_backend(pid) {TAKEN_LOCKS} AND {KEY} = ?1");
            db.query(&sql, &params![self.token])?;
            std::thread::sleep(WATCH / 10);
        }
        let mut state = lock(&self.state);
        state.locks.retain(|_, (_, holders)| *holders > 0);
        let locks: Vec<_> = state.locks.iter().map(|(key, (mode, _))| (*key, *mode)).collect();
        if std::mem::replace(&mut state.has_connected, true) {
            state.reconnected_at = Some(Instant::now());
        }
        drop(state);
        for (key, mode) in locks {
            // If another has it by now, the checks in our next commit say so.
            db.ask(&mode.call("pg_try_advisory_lock"), key)?;
        }
        Ok(db)
    }

    /// Takes a connection back. The main one first lets go of the locks that nobody holds now.
    fn put_back(&self, mut connection: Option<Connection>, is_main: bool) {
        let mut state = lock(&self.state);
        loop {
            let freed = state.locks.extract_if(|_, (_, holders)| is_main && *holders == 0);
            let freed: Vec<_> = freed.collect();
            if freed.is_empty() {
                break;
            }
            drop(state);
            let unlock = |db: &Connection, (key, (mode, _)): &(i64, (Mode, usize))| {
                db.ask(&mode.call("pg_advisory_unlock"), *key).is_ok()
            };
            // Closing it frees them just as well.
            connection = connection.filter(|db| freed.iter().all(|freed| unlock(db, freed)));
            state = lock(&self.state);
        }
        match connection {
            main if is_main => (state.main, state.main_is_out) = (main, false),
            Some(extra) if !extra.is_closed() => state.idle.push((extra, Instant::now())),
            _ => state.extras -= 1,
        }
        self.returned.notify_all();
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let state = std::mem::take(&mut *lock(&self.state));
        drop(state);
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// The advisory locks of this database, each named by `KEY`.
pub(super) const TAKEN_LOCKS: &str = "FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND objsubid = 1
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";
pub(super) const KEY: &str = "(classid::bigint << 32 | objid::bigint)";

pub(super) struct Borrowed<'a> {
    connection: Arc<Connection>,
    loan: Loan<'a>,
}

struct Loan<'a> {
    pool: &'a Arc<Pool>,
    is_main: bool,
    connection: Option<Arc<Connection>>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        // After a panic it may be in the middle of a transaction.
        let connection = self.connection.take().filter(|_| !std::thread::panicking());
        self.pool.put_back(connection.and_then(Arc::into_inner), self.is_main);
    }
}

impl Deref for Borrowed<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Borrowed<'_> {
    /// On the main connection. `None` if the lock is still another's after `patience`.
    pub fn take(&self, key: i64, mode: Mode, patience: Duration) -> Outcome<Option<Held>> {
        assert!(self.loan.is_main, "only the main connection holds locks");
        let pool = self.loan.pool;
        let held = || Ok(Some(Held { pool: pool.clone(), key }));
        if let Entry::Occupied(mut ours) = lock(&pool.state).locks.entry(key) {
            let (_, holders) = ours.get_mut();
            if mode == Mode::Exclusive && *holders > 0 {
                return Ok(None);
            }
            *holders += 1;
            return held();
        }
        if !self.ask(&mode.call("pg_try_advisory_lock"), key)? {
            if patience.is_zero() {
                return Ok(None);
            }
            // The server queues those who wait, so nobody starves.
            let call = mode.call("pg_advisory_lock").replace("?1", &key.to_string());
            let millis = patience.as_millis();
            match self.script(&format!("SET LOCAL lock_timeout = {millis}; {call}")) {
                Err(fault) if super::fault::is_lock_timeout(&fault) => return Ok(None),
                waited => waited?,
            };
        }
        lock(&pool.state).locks.insert(key, (mode, 1));
        held()
    }
}

/// An advisory lock, until it is dropped.
pub(super) struct Held {
    pool: Arc<Pool>,
    key: i64,
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut state = lock(&self.pool.state);
        state.locks.entry(self.key).and_modify(|(_, holders)| *holders -= 1);
        // Otherwise whoever has the main connection unlocks it on giving that back.
        if !std::mem::replace(&mut state.main_is_out, true) {
            let main = state.main.take();
            drop(state);
            self.pool.put_back(main, true);
        }
    }
}
