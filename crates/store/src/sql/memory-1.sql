CREATE TABLE memory_clocks (
    tenant TEXT PRIMARY KEY,
    principal TEXT NOT NULL,
    -- The number of the newest version.
    clock INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- How much each store holds now, for its limits.
CREATE TABLE memory_stores (
    tenant TEXT NOT NULL,
    store TEXT NOT NULL,
    principal TEXT NOT NULL,
    files INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (tenant, store)
) STRICT, WITHOUT ROWID;

CREATE TABLE memory_versions (
    tenant TEXT NOT NULL,
    number INTEGER NOT NULL,
    principal TEXT NOT NULL,
    store TEXT NOT NULL,
    path TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- Readers get it from clock `number` until this one: 0 for a conflict or a proposal, and the
    -- largest integer while it is the newest.
    until INTEGER NOT NULL,
    -- Null for a deletion.
    hash BLOB,
    size INTEGER NOT NULL,
    executable INTEGER NOT NULL,
    base INTEGER,
    previous INTEGER,
    source INTEGER,
    session TEXT,
    step INTEGER,
    at INTEGER NOT NULL,
    closed TEXT,
    closed_by TEXT,
    closed_at INTEGER,
    PRIMARY KEY (tenant, number)
) STRICT, WITHOUT ROWID;
CREATE INDEX memory_by_path ON memory_versions (tenant, store, path, number);
CREATE INDEX memory_by_until ON memory_versions (tenant, store, until, path);
CREATE INDEX memory_by_session ON memory_versions (tenant, session, number);

CREATE TABLE memory_contents (
    tenant TEXT NOT NULL,
    hash BLOB NOT NULL,
    principal TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (tenant, hash)
) STRICT;

-- The first time that a session was given one version, or a `whole` store at clock `number`.
CREATE TABLE memory_reads (
    tenant TEXT NOT NULL,
    store TEXT NOT NULL,
    whole INTEGER NOT NULL,
    number INTEGER NOT NULL,
    session TEXT NOT NULL,
    principal TEXT NOT NULL,
    step INTEGER NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (tenant, store, whole, number, session)
) STRICT, WITHOUT ROWID;
