-- Where this database keeps packs. It has no row until a process is given a bucket.
CREATE TABLE bucket (
    is_only BOOLEAN PRIMARY KEY DEFAULT TRUE CHECK (is_only),
    url TEXT NOT NULL,
    -- Below the URL's prefix, and this database's alone.
    folder TEXT NOT NULL,
    -- Which database wrote this row. A copy finds another's here.
    identity TEXT NOT NULL,
    -- Where a copy is putting packs of its own.
    next_folder TEXT,
    -- How often packs were given up. A backup that lost its lock for a moment looks here.
    burials BIGINT NOT NULL DEFAULT 0
);

CREATE TABLE packs (
    tenant TEXT COLLATE "C" NOT NULL,
    id BIGINT NOT NULL,
    principal TEXT NOT NULL,
    -- 'pending' from before its upload. Then 'live' from its commit and 'dead' once no blob is in
    -- it, or else 'abandoned'.
    state TEXT NOT NULL,
    size BIGINT NOT NULL,
    at TIMESTAMPTZ NOT NULL DEFAULT now(),
    PRIMARY KEY (tenant, id)
);

-- A blob in a pack has no `data`.
ALTER TABLE blobs ADD pack BIGINT, ADD start BIGINT, ADD size BIGINT;
CREATE INDEX blobs_by_pack ON blobs (pack) WHERE pack IS NOT NULL;
