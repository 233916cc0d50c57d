CREATE TABLE tenants (
    tenant TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    -- The highest epoch of any forgotten session. New ones begin above it.
    epoch_floor INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE sessions (
    tenant TEXT NOT NULL,
    id TEXT NOT NULL,
    principal TEXT NOT NULL,
    -- 'new' until its first event, then 'live', then 'removed' while a fork needs its bodies, and
    -- at last 'erased'.
    state TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    -- The last to acquire it. Its lock says whether they still have it.
    owner TEXT NOT NULL,
    next_seq INTEGER NOT NULL DEFAULT 0,
    chain BLOB,
    kind TEXT,
    parent TEXT,
    created_at INTEGER,
    updated_at INTEGER,
    summary TEXT,
    PRIMARY KEY (tenant, id)
) STRICT, WITHOUT ROWID;
CREATE INDEX sessions_by_kind ON sessions (tenant, kind, created_at) WHERE state = 'live';
CREATE INDEX sessions_by_parent ON sessions (tenant, parent, kind, created_at)
    WHERE state = 'live' AND parent IS NOT NULL;
CREATE INDEX sessions_unlisted ON sessions (tenant) WHERE state IN ('new', 'removed');

CREATE TABLE events (
    tenant TEXT NOT NULL,
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    principal TEXT NOT NULL,
    parent_session TEXT,
    parent_seq INTEGER,
    epoch INTEGER NOT NULL,
    at INTEGER NOT NULL,
    tree BLOB,
    version INTEGER NOT NULL,
    digest BLOB NOT NULL,
    chain BLOB NOT NULL,
    -- The parent's chain hash, if the parent is in another session.
    parent_chain BLOB,
    -- The digest of the present body, if a redaction has replaced the first.
    redacted BLOB,
    -- NULL once the session was removed.
    body TEXT,
    PRIMARY KEY (tenant, session, seq)
) STRICT;
CREATE INDEX events_forked ON events (tenant, parent_session, parent_seq)
    WHERE parent_session <> session AND body IS NOT NULL;
CREATE INDEX events_by_time ON events (tenant, at, session, seq);

-- Tombstones and seals, as one chain of hashes for each tenant.
CREATE TABLE ledger (
    tenant TEXT NOT NULL,
    number INTEGER NOT NULL,
    principal TEXT NOT NULL,
    entry TEXT NOT NULL,
    chain BLOB NOT NULL,
    PRIMARY KEY (tenant, number)
) STRICT;
