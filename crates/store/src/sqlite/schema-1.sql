CREATE TABLE blobs (
    tenant TEXT NOT NULL,
    hash BLOB NOT NULL,
    principal TEXT NOT NULL,
    -- A read found other bytes, so the next put stores it again.
    damaged INTEGER NOT NULL DEFAULT 0,
    -- Either a range of a pack file, or `data`.
    pack INTEGER,
    start INTEGER,
    length INTEGER NOT NULL,
    data BLOB,
    PRIMARY KEY (tenant, hash)
) STRICT;
