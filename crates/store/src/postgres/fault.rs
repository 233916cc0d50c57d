//! Which failures of PostgreSQL pass by themselves, and how a user is told of the others.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use tokio_postgres::error::SqlState;

use crate::Error;
use crate::sql::Fault;

fn code(fault: &Fault) -> Option<&SqlState> {
    if let Fault::Postgres(error) = fault { error.code() } else { None }
}

fn io_kind(fault: &Fault) -> Option<ErrorKind> {
    match fault {
        Fault::Postgres(error) => error.source()?.downcast_ref().map(io::Error::kind),
        Fault::Io(error) => Some(error.kind()).filter(|kind| *kind == ErrorKind::TimedOut),
        _ => None,
    }
}

pub(super) fn is_lock_timeout(fault: &Fault) -> bool {
    code(fault) == Some(&SqlState::LOCK_NOT_AVAILABLE)
}

/// The server is there, but starting or full.
pub(super) fn is_not_ready(fault: &Fault) -> bool {
    matches!(code(fault), Some(&SqlState::CANNOT_CONNECT_NOW | &SqlState::TOO_MANY_CONNECTIONS))
}

/// The connection is lost, or the transaction was a deadlock's victim.
pub(super) fn may_pass(fault: &Fault) -> bool {
    const PASSING: [SqlState; 6] = [
        SqlState::ADMIN_SHUTDOWN,
        SqlState::CRASH_SHUTDOWN,
        SqlState::IDLE_SESSION_TIMEOUT,
        SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
        SqlState::T_R_DEADLOCK_DETECTED,
        SqlState::T_R_SERIALIZATION_FAILURE,
    ];
    is_not_ready(fault)
        || code(fault).is_some_and(|code| PASSING.contains(code))
        || matches!(fault, Fault::Postgres(error) if error.is_closed())
        // Invalid data is how TLS reports a certificate that it does not trust.
        || io_kind(fault).is_some_and(|kind| kind != ErrorKind::InvalidData)
}

/// `place` has no password, and neither the driver nor the server ever repeats one.
pub(super) fn explain(fault: Fault, place: &str) -> Error {
    let fix = match code(&fault) {
        Some(&SqlState::INVALID_PASSWORD | &SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
            "check the user and the password in OUTBOARD_DATABASE_URL, and the server's pg_hba.conf"
        }
        Some(&SqlState::INVALID_CATALOG_NAME) => {
            "create that database, with this user as its owner"
        }
        Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
            "the user must own the database, or have rights on the schema `outboard` and its tables"
        }
        Some(&SqlState::TOO_MANY_CONNECTIONS) => "raise the server's max_connections",
        Some(&SqlState::DISK_FULL) => "free some space on the server; all that was saved is safe",
        _ if io_kind(&fault) == Some(ErrorKind::InvalidData) => {
            "check sslmode and sslrootcert in OUTBOARD_DATABASE_URL"
        }
        _ => "check that the server is running, and that OUTBOARD_DATABASE_URL is right",
    };
    let cause = match fault {
        Fault::Store(error) => return error,
        // The server's DETAIL may quote a row, so it is left out.
        Fault::Postgres(error) => match (error.as_db_error(), error.source()) {
            (Some(said), _) => said.message().to_owned(),
            (None, Some(source)) => format!("{error}: {source}"),
            (None, None) => error.to_string(),
        },
        other => other.to_string(),
    };
    Error::Storage(format!("cannot use PostgreSQL at {place}: {cause}; {fix}"))
}
