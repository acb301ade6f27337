-- The tables of rocpd 3.0.0. Readers concatenate partitions by position, so the order of columns matters.
-- `schema.rs` expands the words that start with a dollar sign.

CREATE TABLE rocpd_metadata$SUFFIX (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, tag TEXT NOT NULL, value TEXT NOT NULL
);
CREATE TABLE rocpd_string$SUFFIX ($KEY, string TEXT NOT NULL UNIQUE);
CREATE TABLE rocpd_info_node$SUFFIX (
    $KEY, hash BIGINT NOT NULL UNIQUE, machine_id TEXT NOT NULL UNIQUE, system_name TEXT, hostname TEXT,
    "release" TEXT, version TEXT, hardware_name TEXT, domain_name TEXT
);
CREATE TABLE rocpd_info_process$SUFFIX (
    $KEY, nid INTEGER NOT NULL $REF(info_node), ppid INTEGER, pid INTEGER NOT NULL, init BIGINT, fini BIGINT,
    start BIGINT, "end" BIGINT, command TEXT, environment $JSON, extdata $JSON
);
CREATE TABLE rocpd_info_thread$SUFFIX (
    $KEY, nid INTEGER NOT NULL $REF(info_node), ppid INTEGER, pid INTEGER NOT NULL $REF(info_process),
    tid INTEGER NOT NULL, name TEXT, start BIGINT, "end" BIGINT, extdata $JSON
);
CREATE TABLE rocpd_info_agent$SUFFIX (
    $KEY, $CONTEXT, type TEXT CHECK (type IN ('CPU', 'GPU')), absolute_index INTEGER, logical_index INTEGER,
    type_index INTEGER, uuid INTEGER, name TEXT, model_name TEXT, vendor_name TEXT, product_name TEXT, user_name TEXT,
    extdata $JSON
);
CREATE TABLE rocpd_info_queue$SUFFIX ($KEY, $CONTEXT, name TEXT, extdata $JSON);
CREATE TABLE rocpd_info_stream$SUFFIX ($KEY, $CONTEXT, name TEXT, extdata $JSON);
CREATE TABLE rocpd_info_pmc$SUFFIX (
    $KEY, $CONTEXT, agent_id INTEGER $REF(info_agent), target_arch TEXT CHECK (target_arch IN ('CPU', 'GPU')),
    event_code INT, instance_id INTEGER, name TEXT NOT NULL, symbol TEXT NOT NULL, description TEXT,
    long_description TEXT DEFAULT '', component TEXT, units TEXT DEFAULT '',
    value_type TEXT CHECK (value_type IN ('ABS', 'ACCUM', 'RELATIVE')), block TEXT, expression TEXT,
    is_constant INTEGER, is_derived INTEGER, extdata $JSON
);
CREATE TABLE rocpd_info_code_object$SUFFIX (
    $KEY, $CONTEXT, agent_id INTEGER $REF(info_agent), uri TEXT, load_base BIGINT, load_size BIGINT, load_delta BIGINT,
    storage_type TEXT CHECK (storage_type IN ('FILE', 'MEMORY')), extdata $JSON
);
CREATE TABLE rocpd_info_kernel_symbol$SUFFIX (
    $KEY, $CONTEXT, code_object_id INTEGER NOT NULL $REF(info_code_object), kernel_name TEXT, display_name TEXT,
    kernel_object INTEGER, kernarg_segment_size INTEGER, kernarg_segment_alignment INTEGER, group_segment_size INTEGER,
    private_segment_size INTEGER, sgpr_count INTEGER, arch_vgpr_count INTEGER, accum_vgpr_count INTEGER, extdata $JSON
);
CREATE TABLE rocpd_track$SUFFIX (
    $KEY, nid INTEGER NOT NULL $REF(info_node), pid INTEGER $REF(info_process), tid INTEGER $REF(info_thread),
    name_id INTEGER $REF(string), extdata $JSON
);
CREATE TABLE rocpd_event$SUFFIX (
    $KEY, category_id INTEGER $REF(string), stack_id INTEGER, parent_stack_id INTEGER, correlation_id INTEGER,
    call_stack $JSON, line_info $JSON, extdata $JSON
);
CREATE TABLE rocpd_arg$SUFFIX (
    $KEY, event_id INTEGER NOT NULL $REF(event), position INTEGER NOT NULL, type TEXT NOT NULL, name TEXT NOT NULL,
    value TEXT, extdata $JSON
);
CREATE TABLE rocpd_pmc_event$SUFFIX (
    $KEY, event_id INTEGER $REF(event), pmc_id INTEGER NOT NULL $REF(info_pmc), value REAL DEFAULT 0.0,
    extdata JSONB DEFAULT '{}'
);
CREATE TABLE rocpd_region$SUFFIX (
    $KEY, $CONTEXT, tid INTEGER NOT NULL $REF(info_thread), $INTERVAL, name_id INTEGER NOT NULL $REF(string),
    event_id INTEGER $REF(event), extdata $JSON
);
CREATE TABLE rocpd_sample$SUFFIX (
    $KEY, track_id INTEGER NOT NULL $REF(track), timestamp BIGINT NOT NULL, event_id INTEGER $REF(event), extdata $JSON
);
CREATE TABLE rocpd_kernel_dispatch$SUFFIX (
    $KEY, $CONTEXT, tid INTEGER $REF(info_thread), agent_id INTEGER NOT NULL $REF(info_agent),
    kernel_id INTEGER NOT NULL $REF(info_kernel_symbol), dispatch_id INTEGER NOT NULL,
    queue_id INTEGER NOT NULL $REF(info_queue), stream_id INTEGER NOT NULL $REF(info_stream), $INTERVAL,
    private_segment_size INTEGER, group_segment_size INTEGER,
    workgroup_size_x INTEGER NOT NULL, workgroup_size_y INTEGER NOT NULL, workgroup_size_z INTEGER NOT NULL,
    grid_size_x INTEGER NOT NULL, grid_size_y INTEGER NOT NULL, grid_size_z INTEGER NOT NULL,
    region_name_id INTEGER $REF(string), event_id INTEGER $REF(event), extdata $JSON
);
CREATE TABLE rocpd_memory_copy$SUFFIX (
    $KEY, $CONTEXT, tid INTEGER $REF(info_thread), $INTERVAL, name_id INTEGER NOT NULL $REF(string),
    dst_agent_id INTEGER $REF(info_agent), dst_address INTEGER, src_agent_id INTEGER $REF(info_agent),
    src_address INTEGER, size INTEGER NOT NULL, queue_id INTEGER $REF(info_queue), stream_id INTEGER $REF(info_stream),
    region_name_id INTEGER $REF(string), event_id INTEGER $REF(event), extdata $JSON
);
CREATE TABLE rocpd_memory_allocate$SUFFIX (
    $KEY, $CONTEXT, tid INTEGER $REF(info_thread), agent_id INTEGER $REF(info_agent),
    type TEXT CHECK (type IN ('ALLOC', 'FREE', 'REALLOC', 'RECLAIM')),
    level TEXT CHECK (level IN ('REAL', 'VIRTUAL', 'SCRATCH')), $INTERVAL, address INTEGER, size INTEGER NOT NULL,
    queue_id INTEGER $REF(info_queue), stream_id INTEGER $REF(info_stream), event_id INTEGER $REF(event), extdata $JSON
);
