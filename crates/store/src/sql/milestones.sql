-- Some of the events that led to each session's present, and how many steps were done after each.
-- It is only an index of the log: what is missing here is made again from there.
CREATE TABLE milestones (
    tenant TEXT NOT NULL,
    session TEXT NOT NULL,
    -- An ancestor, in the part that a fork has inherited.
    event_session TEXT NOT NULL,
    event_seq INTEGER NOT NULL,
    steps INTEGER NOT NULL,
    PRIMARY KEY (tenant, session, event_session, event_seq)
) STRICT, WITHOUT ROWID;
