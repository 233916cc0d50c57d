-- The servers on this database. Each connection of one shares the advisory lock `id`.
CREATE TABLE nodes (
    id BIGINT PRIMARY KEY,
    address TEXT NOT NULL,
    lease INTERVAL NOT NULL,
    renewed TIMESTAMPTZ NOT NULL DEFAULT now(),
    renewals BIGINT NOT NULL DEFAULT 0,
    -- For good. The row goes once the node has no connection left.
    ended BOOLEAN NOT NULL DEFAULT FALSE
);

-- What each node has to itself. Unlike a lock, a claim outlasts a restart of the database.
CREATE TABLE claims (
    kind TEXT COLLATE "C" NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    node BIGINT NOT NULL REFERENCES nodes ON DELETE CASCADE,
    -- Tells a node's claim from an earlier one of the same name, whose release may come late.
    serial BIGINT NOT NULL,
    PRIMARY KEY (kind, name)
);
