CREATE TABLE blobs (
    tenant TEXT COLLATE "C" NOT NULL,
    hash BYTEA NOT NULL,
    principal TEXT NOT NULL,
    -- A read found other bytes, so the next put stores it again.
    damaged BOOLEAN NOT NULL DEFAULT FALSE,
    -- Small blobs that were put together share this, and can be fetched together.
    bundle BIGINT,
    data BYTEA NOT NULL,
    PRIMARY KEY (tenant, hash)
);
CREATE INDEX blobs_by_bundle ON blobs (bundle);
-- These are compressed already.
ALTER TABLE blobs ALTER data SET STORAGE EXTERNAL;
ALTER TABLE memory_contents ALTER data SET STORAGE EXTERNAL;

-- How often blobs were deleted. A stage that lost its lock for a moment looks here.
ALTER TABLE tenants ADD sweeps BIGINT NOT NULL DEFAULT 0;

-- Each connection's last write, so that it can be looked for if the answer to COMMIT is lost.
CREATE TABLE receipts (
    id BIGINT PRIMARY KEY,
    at TIMESTAMPTZ NOT NULL DEFAULT now()
);

-- The number that each memory version from a SQLite home was given.
CREATE TABLE memory_imports (
    tenant TEXT COLLATE "C" NOT NULL,
    digest BYTEA NOT NULL,
    principal TEXT NOT NULL,
    number BIGINT NOT NULL,
    PRIMARY KEY (tenant, digest)
);
