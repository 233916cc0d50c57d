//! One connection, used by blocking calls while the store's own runtime does its I/O.
//!
//! A statement whose answer is not needed yet is queued, and travels with the next one that is.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};

use futures_executor::block_on;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, SimpleQueryMessage, Statement};

use super::address::Address;
use super::dialect;
use crate::lock;
use crate::sql::{Cell, Db, Fault, Outcome, Param, Row, params};

/// How many statements are sent ahead of their answers.
const PIPELINE: usize = 256;

/// A queue that holds this much is sent without waiting for a reason.
const MAX_QUEUED_BYTES: usize = 4 << 20;

/// The server ends the locks of a machine that has vanished within half a minute, and the
/// transaction of a suspended process after one. Every query here has an index, and a plan made
/// while a table was empty must use it too. Unless it is told to check, which not every server
/// can, it keeps a killed process's locks for as long as that was to wait for another.
const SETTINGS: &str = "
    SET search_path = outboard; SET default_transaction_isolation = 'read committed';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET idle_in_transaction_session_timeout = '60s'; SET statement_timeout = 0; SET lock_timeout = 0;
    SET enable_seqscan = off; SET jit = off; SET client_min_messages = error;
    SELECT set_config(name, '100', false) FROM pg_settings
    WHERE name = 'client_connection_check_interval' AND version() ILIKE '%linux%';
    SELECT set_config(name, 'on', false) FROM pg_settings
    WHERE name = 'synchronous_commit' AND setting = 'off'";

/// Judges an answer that came late.
type Check<T> = Box<dyn FnOnce(T) -> Outcome<()> + Send>;

enum Request {
    Script(String, Option<Check<Option<String>>>),
    Statement(Statement, Vec<Param<'static>>, Option<Check<Vec<Row>>>),
}

#[derive(Default)]
struct Queue {
    requests: Vec<Request>,
    bytes: usize,
}

pub(super) struct Connection {
    client: Client,
    queue: Mutex<Queue>,
    statements: Mutex<HashMap<String, Statement>>,
    has_definitions: AtomicBool,
    /// The receipt of its last write, which its next one deletes.
    pub receipt: AtomicI64,
}

impl Connection {
    pub fn open(address: &Address, runtime: &Handle) -> Outcome<Connection> {
        let Address { config, tls, .. } = address.clone();
        let connecting = runtime.spawn(async move {
            // The driver's own timeout covers only the dialling.
            let patience = config.get_connect_timeout().copied().unwrap_or_default();
            let connected = tokio::time::timeout(patience, config.connect(tls)).await;
            let (client, io) = connected.map_err(|_| io::Error::from(ErrorKind::TimedOut))??;
            tokio::spawn(io);
            client.batch_execute(SETTINGS).await?;
            Ok::<_, Fault>(client)
        });
        let client = wait(connecting).map_err(io::Error::other)??;
        let (statements, has_definitions, receipt) = Default::default();
        Ok(Connection { client, queue: Mutex::default(), statements, has_definitions, receipt })
    }

    pub fn is_closed(&self) -> bool {
        self.client.is_closed()
    }

    /// Runs statements that have no parameters in one round trip, and gives the last value.
    pub fn script(&self, sql: &str) -> Outcome<Option<String>> {
        self.after_queue(self.last_value(sql))
    }

    async fn last_value(&self, sql: &str) -> Outcome<Option<String>> {
        let answers = self.client.simple_query(sql).await?;
        Ok(answers.iter().rev().find_map(|answer| match answer {
            SimpleQueryMessage::Row(row) => row.try_get(0).ok()?.map(str::to_owned),
            _ => None,
        }))
    }

    /// For the `PREPARE` statements that scripts rely on, which need the schema to be there.
    pub fn define_once(&self, sql: &str) -> Outcome<()> {
        if !self.has_definitions.load(Ordering::Relaxed) {
            self.script(sql)?;
            self.has_definitions.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The first column of a statement about one number, such as a lock's.
    pub fn ask(&self, sql: &str, number: i64) -> Outcome<bool> {
        self.first(sql, &params![number])?.map_or(Ok(false), |row| row.get(0))
    }

    /// Runs `work` after `begin`, which travels with its first statement. No statement of `work`
    /// returns unless `check` has passed the last value of `begin`, though the first may have run.
    /// The transaction stays open unless it fails.
    pub fn begin<T>(
        &self,
        begin: &str,
        check: impl FnOnce(Option<String>) -> Outcome<()> + Send + 'static,
        work: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        self.queue_script(begin, Some(Box::new(check)));
        self.or_roll_back(work().and_then(|output| {
            // No COMMIT may leave before every check has passed.
            let is_checked = |it: &_| {
                matches!(it, Request::Script(_, Some(_)) | Request::Statement(.., Some(_)))
            };
            if lock(&self.queue).requests.iter().any(is_checked) {
                self.flush()?;
            }
            Ok(output)
        }))
    }

    /// If a queued statement fails, nothing is committed.
    pub fn commit(&self) -> Outcome<()> {
        self.or_roll_back(self.script("COMMIT").map(drop))
    }

    /// Runs `work` between two scripts.
    pub fn within<T>(
        &self,
        begin: &str,
        end: &str,
        work: impl FnOnce() -> Outcome<T>,
    ) -> Outcome<T> {
        self.queue_script(begin, None);
        self.or_roll_back(work().and_then(|output| self.script(end).map(|_| output)))
    }

    /// Runs `work` on one state of the database.
    pub fn snapshot<T>(&self, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
        self.queue_script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", None);
        let output = self.or_roll_back(work().and_then(|it| self.flush().map(|()| it)))?;
        // This sends it. Nothing depends on its answer.
        self.client.batch_execute("END").now_or_never();
        Ok(output)
    }

    fn or_roll_back<T>(&self, outcome: Outcome<T>) -> Outcome<T> {
        outcome.inspect_err(|_| {
            *lock(&self.queue) = Queue::default();
            // If this fails too, the connection is gone, and the transaction with it.
            drop(self.script("ROLLBACK"));
        })
    }

    /// As [`Db::send`], inside `begin`. The transaction fails unless `check` passes the rows.
    pub fn expect(
        &self,
        sql: &str,
        params: &[Param],
        check: impl FnOnce(Vec<Row>) -> Outcome<()> + Send + 'static,
    ) -> Outcome<()> {
        self.queue_statement(sql, params, Some(Box::new(check)))
    }

    fn queue_script(&self, sql: &str, check: Option<Check<Option<String>>>) {
        lock(&self.queue).requests.push(Request::Script(sql.to_owned(), check));
    }

    fn queue_statement(
        &self,
        sql: &str,
        params: &[Param],
        check: Option<Check<Vec<Row>>>,
    ) -> Outcome<()> {
        let statement = self.prepare(sql, params)?;
        let mut queue = lock(&self.queue);
        queue.bytes += params.iter().map(Param::size).sum::<usize>();
        let params = params.iter().map(Param::detached).collect();
        queue.requests.push(Request::Statement(statement, params, check));
        let is_full = queue.requests.len() >= PIPELINE || queue.bytes >= MAX_QUEUED_BYTES;
        drop(queue);
        if is_full { self.flush() } else { Ok(()) }
    }

    /// Sends what is queued, and waits for its answers.
    pub fn flush(&self) -> Outcome<()> {
        self.after_queue(async { Ok(()) })
    }

    /// Sends what is queued and then `last`, before it waits for any. Gives the earliest failure.
    fn after_queue<T>(&self, last: impl Future<Output = Outcome<T>>) -> Outcome<T> {
        let requests = std::mem::take(&mut *lock(&self.queue)).requests;
        wait(async {
            // The driver sends a request when it is first polled, and answers in that order.
            let (mut last, mut unanswered, mut outcome) = (pin!(last), Vec::new(), None);
            for request in requests {
                let mut answer = Box::pin(self.answer(request));
                match answer.as_mut().now_or_never() {
                    None => unanswered.push(answer),
                    Some(Ok(())) => {}
                    // The server may never have seen it, and would commit the rest.
                    Some(Err(fault)) => {
                        outcome = Some(Err(fault));
                        break;
                    }
                }
            }
            let outcome = outcome.or_else(|| last.as_mut().now_or_never());
            for answer in unanswered {
                answer.await?;
            }
            match outcome {
                Some(outcome) => outcome,
                None => last.await,
            }
        })
    }

    async fn answer(&self, request: Request) -> Outcome<()> {
        match request {
            Request::Script(sql, check) => {
                let value = self.last_value(&sql).await?;
                check.map_or(Ok(()), |check| check(value))
            }
            Request::Statement(statement, params, check) => {
                let rows = self.rows(&statement, &params).await?;
                check.map_or(Ok(()), |check| check(rows))
            }
        }
    }

    pub fn last_receipt(&self) -> i64 {
        self.receipt.load(Ordering::Relaxed)
    }

    async fn rows(&self, statement: &Statement, params: &[Param<'_>]) -> Outcome<Vec<Row>> {
        let rows = self.client.query_raw(statement, values(params)).await?;
        let read = async |row: tokio_postgres::Row| {
            (0..row.len()).map(|column| cell(&row, column)).collect::<Outcome<_>>().map(Row)
        };
        rows.map_err(Fault::from).and_then(read).try_collect().await
    }

    fn prepare(&self, sql: &str, params: &[Param]) -> Outcome<Statement> {
        if let Some(statement) = lock(&self.statements).get(sql) {
            return Ok(statement.clone());
        }
        let types = params.iter().map(|param| match param {
            Param::Int(_) => Type::INT8,
            Param::Text(_) => Type::TEXT,
            Param::Bytes(_) => Type::BYTEA,
        });
        let types: Vec<Type> = types.collect();
        let statement = wait(self.client.prepare_typed(&dialect::statement(sql), &types))?;
        lock(&self.statements).insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

/// Tokio's budget would have a future that is polled inside a task wait for that task to yield.
pub(super) fn wait<T>(future: impl Future<Output = T>) -> T {
    block_on(tokio::task::coop::unconstrained(future))
}

fn values<'a>(params: &'a [Param]) -> Vec<Box<dyn ToSql + Sync + 'a>> {
    let value = |param: &'a Param| -> Box<dyn ToSql + Sync> {
        match param {
            Param::Int(number) => Box::new(number),
            Param::Text(text) => Box::new(text.as_deref().map(dialect::escape)),
            Param::Bytes(bytes) => Box::new(bytes.as_deref()),
        }
    };
    params.iter().map(value).collect()
}

fn cell(row: &tokio_postgres::Row, column: usize) -> Outcome<Cell> {
    let cell = match *row.columns()[column].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.map(Cell::Int),
        Type::INT4 => row.try_get::<_, Option<i32>>(column)?.map(|n| Cell::Int(n.into())),
        Type::BOOL => row.try_get::<_, Option<bool>>(column)?.map(|b| Cell::Int(b.into())),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(column)?.map(Cell::Bytes),
        Type::VOID => None,
        _ => {
            let text: Option<String> = row.try_get(column)?;
            text.map(|text| Cell::Bytes(dialect::unescape(text).into_bytes()))
        }
    };
    Ok(cell.unwrap_or(Cell::Null))
}

impl Db for Connection {
    fn query(&self, sql: &str, params: &[Param]) -> Outcome<Vec<Row>> {
        self.after_queue(self.rows(&self.prepare(sql, params)?, params))
    }

    fn query_each(&self, sql: &str, sets: &[Vec<Param>]) -> Outcome<Vec<Row>> {
        let Some(first) = sets.first() else { return Ok(Vec::new()) };
        let statement = self.prepare(sql, first)?;
        let each = stream::iter(sets).map(|set| self.rows(&statement, set));
        self.after_queue(each.buffered(PIPELINE).try_concat())
    }

    fn execute(&self, sql: &str, params: &[Param]) -> Outcome<u64> {
        let statement = self.prepare(sql, params)?;
        self.after_queue(async { Ok(self.client.execute_raw(&statement, values(params)).await?) })
    }

    fn send(&self, sql: &str, params: &[Param]) -> Outcome<()> {
        self.queue_statement(sql, params, None)
    }

    fn execute_each(&self, sql: &str, sets: &[Vec<Param>]) -> Outcome<u64> {
        let Some(first) = sets.first() else { return Ok(0) };
        let statement = self.prepare(sql, first)?;
        let each = stream::iter(sets).map(|set| self.client.execute_raw(&statement, values(set)));
        let counts = each.buffered(PIPELINE).map_err(Fault::from);
        self.after_queue(counts.try_fold(0, async |sum, count| Ok(sum + count)))
    }

    fn first_for_update(&self, sql: &str, params: &[Param]) -> Outcome<Option<Row>> {
        self.first(&format!("{sql} FOR UPDATE"), params)
    }
}
