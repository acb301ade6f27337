-- What rocpd has no room for. `tachos_format` in the metadata versions these tables.

CREATE TABLE tachos_recording (
    nid INTEGER NOT NULL $REF(info_node),
    command TEXT NOT NULL,
    start INTEGER NOT NULL,
    "end" INTEGER NOT NULL,
    start_unix_ns INTEGER NOT NULL,
    state TEXT NOT NULL,   -- exited, signalled, detached, running or unfinished
    status INTEGER,        -- the exit status, or the signal's number
    overhead_ns INTEGER NOT NULL,
    tachos_version TEXT NOT NULL
);
CREATE TABLE tachos_source (name TEXT NOT NULL, events INTEGER NOT NULL);
CREATE TABLE tachos_loss (kind TEXT NOT NULL, count INTEGER NOT NULL, cause TEXT NOT NULL, fix TEXT NOT NULL);
CREATE TABLE tachos_note (source TEXT NOT NULL, cause TEXT NOT NULL, fix TEXT NOT NULL);
CREATE TABLE tachos_pause (start INTEGER NOT NULL, "end" INTEGER NOT NULL, cause TEXT NOT NULL);
CREATE TABLE tachos_summary (kind TEXT NOT NULL PRIMARY KEY, json TEXT NOT NULL);

-- Stack samples. A column that ends in _id and has no REFERENCES holds 0 for none.
CREATE TABLE tachos_sampling (
    method TEXT NOT NULL,  -- perf_event or timer
    period_ns INTEGER NOT NULL,
    stack_bytes INTEGER NOT NULL,
    python_period_ns INTEGER NOT NULL
);
CREATE TABLE tachos_module (id INTEGER PRIMARY KEY, path TEXT NOT NULL, build_id TEXT NOT NULL);
CREATE TABLE tachos_frame (id INTEGER PRIMARY KEY, module_id INTEGER NOT NULL, address INTEGER NOT NULL);
CREATE TABLE tachos_location (
    frame_id INTEGER NOT NULL,
    inline_depth INTEGER NOT NULL,  -- 0 is the real function, and the deepest is the innermost inlined one
    function_id INTEGER NOT NULL $REF(string),
    file_id INTEGER NOT NULL,
    line INTEGER NOT NULL,
    PRIMARY KEY (frame_id, inline_depth)
) WITHOUT ROWID;
CREATE TABLE tachos_stack (id INTEGER PRIMARY KEY, parent_id INTEGER NOT NULL, frame_id INTEGER NOT NULL);
CREATE TABLE tachos_place (id INTEGER PRIMARY KEY, parent_id INTEGER NOT NULL, name TEXT NOT NULL);
CREATE TABLE tachos_sample (
    tid INTEGER NOT NULL $REF(info_thread), timestamp INTEGER NOT NULL, weight INTEGER NOT NULL,
    kind INTEGER NOT NULL,  -- 0 native, 1 native and cut, 2 Python, 3 on an event, 4 on an event and cut
    stack_id INTEGER NOT NULL, place_id INTEGER NOT NULL, call_id INTEGER NOT NULL
);
CREATE TABLE tachos_state (
    tid INTEGER NOT NULL $REF(info_thread), start INTEGER NOT NULL, duration INTEGER NOT NULL,
    state INTEGER NOT NULL,  -- 0 running, 1 preempted, 2 asleep
    place_id INTEGER NOT NULL, call_id INTEGER NOT NULL
);
CREATE TABLE tachos_state_total (
    tid INTEGER NOT NULL, state INTEGER NOT NULL, place_id INTEGER NOT NULL, call_id INTEGER NOT NULL,
    duration INTEGER NOT NULL
);

-- The heap. Where it was sampled, counts, bytes and lifetimes are estimates.
CREATE TABLE tachos_heap_method (interval INTEGER NOT NULL, short_life_ns INTEGER NOT NULL, watches_access INTEGER NOT NULL);
CREATE TABLE tachos_heap (
    pid INTEGER NOT NULL $REF(info_process), place_id INTEGER NOT NULL, is_cut INTEGER NOT NULL,
    lifetime_ns REAL NOT NULL, stack_id INTEGER NOT NULL, count INTEGER NOT NULL, bytes INTEGER NOT NULL,
    leaked_count INTEGER NOT NULL, leaked_bytes INTEGER NOT NULL, peak_bytes INTEGER NOT NULL,
    longest_life_ns INTEGER NOT NULL, short_lived INTEGER NOT NULL, least_size INTEGER NOT NULL,
    most_size INTEGER NOT NULL, watched INTEGER NOT NULL, measured INTEGER NOT NULL, page_windows INTEGER NOT NULL,
    touched_page_windows INTEGER NOT NULL
);

-- Samples that --summary-only or --keep-last has taken out of tachos_sample.
CREATE TABLE tachos_sample_total (
    tid INTEGER NOT NULL, kind INTEGER NOT NULL, stack_id INTEGER NOT NULL, place_id INTEGER NOT NULL,
    call_id INTEGER NOT NULL, samples INTEGER NOT NULL, weight INTEGER NOT NULL,
    PRIMARY KEY (tid, kind, stack_id, place_id, call_id)
) WITHOUT ROWID;

-- Where each process ran. job and launch are hashes that tell jobs apart.
CREATE TABLE tachos_placement (
    pid INTEGER NOT NULL $REF(info_process), cpus TEXT NOT NULL, communication_ns INTEGER NOT NULL,
    rank INTEGER, ranks INTEGER, job INTEGER, launch INTEGER, chosen TEXT
);
-- What MPI's calls moved. peer is the receiver of a send, and otherwise null.
CREATE TABLE tachos_traffic (
    pid INTEGER NOT NULL $REF(info_process), call TEXT NOT NULL, peer INTEGER, calls INTEGER NOT NULL, bytes INTEGER NOT NULL
);
-- Some calls whose order is known across ranks, to align clocks by.
CREATE TABLE tachos_order (
    pid INTEGER NOT NULL $REF(info_process),
    kind INTEGER NOT NULL,  -- 0 a collective of all ranks, 1 a send, 2 a receive
    peer INTEGER NOT NULL, number INTEGER NOT NULL, start INTEGER NOT NULL, "end" INTEGER NOT NULL
);
-- How a rank's times were moved when it was merged: by offset_ns + drift * (time - origin).
CREATE TABLE tachos_clock (
    rank INTEGER NOT NULL, method TEXT NOT NULL, offset_ns INTEGER NOT NULL, drift REAL NOT NULL, origin INTEGER NOT NULL,
    error_ns INTEGER
);

CREATE VIEW heap_stacks AS
SELECT p.pid, h.stack_id, h.is_cut, n.string AS function, r.name AS region, h.count, h.bytes, h.peak_bytes,
    h.leaked_count, h.leaked_bytes, h.short_lived, h.lifetime_ns / h.count AS mean_life_ns, h.longest_life_ns,
    h.least_size, h.most_size, 1.0 * h.touched_page_windows / nullif(h.page_windows, 0) AS used_share
FROM tachos_heap h
JOIN rocpd_info_process p ON p.id = h.pid
LEFT JOIN tachos_stack k ON k.id = h.stack_id
LEFT JOIN tachos_location l ON l.frame_id = k.frame_id AND l.inline_depth = 0
LEFT JOIN rocpd_string n ON n.id = l.function_id
LEFT JOIN tachos_place r ON r.id = h.place_id;

CREATE VIEW stack_frames AS
SELECT s.id AS stack_id, s.parent_id, l.inline_depth, n.string AS function, d.string AS file, nullif(l.line, 0) AS line,
    m.path AS module, f.address
FROM tachos_stack s
JOIN tachos_frame f ON f.id = s.frame_id
LEFT JOIN tachos_location l ON l.frame_id = f.id
LEFT JOIN rocpd_string n ON n.id = l.function_id
LEFT JOIN rocpd_string d ON d.id = l.file_id
LEFT JOIN tachos_module m ON m.id = f.module_id;

CREATE VIEW stack_samples AS
SELECT p.pid, t.tid, s.timestamp, s.weight, CASE WHEN s.kind < 2 THEN 'native' WHEN s.kind = 2 THEN 'python' ELSE 'event' END AS kind,
    s.kind IN (1, 4) AS is_cut, s.stack_id,
    n.string AS function, m.path AS module, r.name AS region, c.string AS call
FROM tachos_sample s
JOIN rocpd_info_thread t ON t.id = s.tid
JOIN rocpd_info_process p ON p.id = t.pid
LEFT JOIN tachos_stack k ON k.id = s.stack_id
LEFT JOIN tachos_frame f ON f.id = k.frame_id
LEFT JOIN tachos_location l ON l.frame_id = f.id AND l.inline_depth = 0
LEFT JOIN rocpd_string n ON n.id = l.function_id
LEFT JOIN tachos_module m ON m.id = f.module_id
LEFT JOIN tachos_place r ON r.id = s.place_id
LEFT JOIN rocpd_string c ON c.id = s.call_id;

CREATE VIEW thread_states AS
SELECT p.pid, t.tid, s.start, s.start + s.duration AS "end", s.duration,
    CASE s.state WHEN 0 THEN 'running' WHEN 1 THEN 'preempted' ELSE 'asleep' END AS state,
    r.name AS region, c.string AS call
FROM tachos_state s
JOIN rocpd_info_thread t ON t.id = s.tid
JOIN rocpd_info_process p ON p.id = t.pid
LEFT JOIN tachos_place r ON r.id = s.place_id
LEFT JOIN rocpd_string c ON c.id = s.call_id;

CREATE VIEW region_counts AS
SELECT r.id AS region_id, p.pid, t.tid, n.string AS region, r.start, r."end", c.name AS counter, v.value, c.units AS unit,
    coalesce(json_extract(v.extdata, '$.share'), 1.0) AS share
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc c ON c.id = v.pmc_id
JOIN rocpd_region r ON r.event_id = v.event_id
JOIN rocpd_string n ON n.id = r.name_id
JOIN rocpd_info_thread t ON t.id = r.tid
JOIN rocpd_info_process p ON p.id = r.pid;
