//! The little that the stores need of a database, so that their SQL is written once.
//!
//! Statements keep to what SQLite and PostgreSQL both understand, with parameters written `?1`.

mod value;

pub(crate) use self::value::{Cell, Param, Row, params};
pub(crate) use crate::sqlite::fault::{Fault, Outcome};

/// A connection, which is in a transaction whenever it is written to. Calls block.
pub(crate) trait Db {
    fn query(&self, sql: &str, params: &[Param]) -> Outcome<Vec<Row>>;

    /// Returns how many rows it changed.
    fn execute(&self, sql: &str, params: &[Param]) -> Outcome<u64>;

    /// Runs one statement for each set of parameters, in order. A database across a network sends
    /// them without waiting for each answer.
    fn execute_each(&self, sql: &str, sets: &[Vec<Param>]) -> Outcome<u64> {
        sets.iter().map(|params| self.execute(sql, params)).sum()
    }

    fn first(&self, sql: &str, params: &[Param]) -> Outcome<Option<Row>> {
        Ok(self.query(sql, params)?.into_iter().next())
    }
}

impl Db for rusqlite::Connection {
    fn query(&self, sql: &str, params: &[Param]) -> Outcome<Vec<Row>> {
        use rusqlite::types::ValueRef;
        let mut statement = bind(self, sql, params)?;
        let columns = statement.column_count();
        let (mut found, mut rows) = (Vec::new(), statement.raw_query());
        while let Some(row) = rows.next()? {
            let cells = (0..columns).map(|column| {
                Ok(match row.get_ref(column)? {
                    ValueRef::Null | ValueRef::Real(_) => Cell::Null,
                    ValueRef::Integer(number) => Cell::Int(number),
                    ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Cell::Bytes(bytes.to_vec()),
                })
            });
            found.push(Row(cells.collect::<Outcome<_>>()?));
        }
        Ok(found)
    }

    fn execute(&self, sql: &str, params: &[Param]) -> Outcome<u64> {
        Ok(bind(self, sql, params)?.raw_execute()? as u64)
    }
}

fn bind<'db>(
    db: &'db rusqlite::Connection,
    sql: &str,
    params: &[Param],
) -> Outcome<rusqlite::CachedStatement<'db>> {
    let mut statement = db.prepare_cached(sql)?;
    for (index, param) in (1..=statement.parameter_count()).zip(params) {
        match param {
            Param::Int(number) => statement.raw_bind_parameter(index, number),
            Param::Text(text) => statement.raw_bind_parameter(index, text.as_deref()),
            Param::Bytes(bytes) => statement.raw_bind_parameter(index, bytes.as_deref()),
        }?;
    }
    Ok(statement)
}
