-- What rocpd has no room for. `tachos_format` in the metadata versions these tables.

CREATE TABLE tachos_recording (
    nid INTEGER NOT NULL $REF(info_node),
    command TEXT NOT NULL,
    start INTEGER NOT NULL,
    "end" INTEGER NOT NULL,
    start_unix_ns INTEGER NOT NULL,
    state TEXT NOT NULL,   -- exited, signalled, running or unfinished
    status INTEGER,        -- the exit status, or the signal's number
    overhead_ns INTEGER NOT NULL,
    tachos_version TEXT NOT NULL
);
CREATE TABLE tachos_source (name TEXT NOT NULL, events INTEGER NOT NULL);
CREATE TABLE tachos_loss (kind TEXT NOT NULL, count INTEGER NOT NULL, cause TEXT NOT NULL, fix TEXT NOT NULL);
CREATE TABLE tachos_note (source TEXT NOT NULL, cause TEXT NOT NULL, fix TEXT NOT NULL);
CREATE TABLE tachos_pause (start INTEGER NOT NULL, "end" INTEGER NOT NULL, cause TEXT NOT NULL);
CREATE TABLE tachos_summary (kind TEXT NOT NULL PRIMARY KEY, json TEXT NOT NULL);
