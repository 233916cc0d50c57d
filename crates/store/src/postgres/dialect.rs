//! From the SQL and the text that the stores share to what PostgreSQL takes.

use std::borrow::Cow;

pub(super) fn statement(sql: &str) -> String {
    let mut parts = sql.split("INDEXED BY ");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.trim_start_matches(|c: char| !c.is_whitespace()));
    [first].into_iter().chain(rest).collect::<String>().replace('?', "$")
}

/// Text is ordered by its bytes, as in SQLite, whatever the database's locale.
pub(super) fn tables(sql: &str) -> String {
    sql.replace(" STRICT, WITHOUT ROWID;", ";")
        .replace(" STRICT;", ";")
        .replace(" INTEGER", " BIGINT")
        .replace(" BLOB", " BYTEA")
        .replace(" TEXT", " TEXT COLLATE \"C\"")
}

/// PostgreSQL's text cannot hold NUL. This keeps the order of texts, and leaves JSON as it is.
pub(super) fn escape(text: &str) -> Cow<'_, str> {
    match text.contains('\0') || text.contains('\x01') {
        true => text.replace('\x01', "\x011").replace('\0', "\x010").into(),
        false => text.into(),
    }
}

pub(super) fn unescape(text: String) -> String {
    match text.contains('\x01') {
        true => text.replace("\x010", "\0").replace("\x011", "\x01"),
        false => text,
    }
}
