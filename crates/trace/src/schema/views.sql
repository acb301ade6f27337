-- rocpd 3.0.0's named views, and `kernel_summary`, which older rule files need.
-- `$ON(x, y.column)` joins row x by its id and its guid, since ids are only unique within a partition.

CREATE VIEW processes AS
SELECT n.id AS nid, n.machine_id, n.system_name, n.hostname, n."release" AS system_release,
    n.version AS system_version, p.guid, p.ppid, p.pid, p.init, p.start, p."end", p.fini, p.command
FROM rocpd_info_process p
JOIN rocpd_info_node n $ON(n, p.nid);

CREATE VIEW threads AS
SELECT n.id AS nid, n.machine_id, n.system_name, n.hostname, n."release" AS system_release,
    n.version AS system_version, p.guid, p.ppid, p.pid, t.tid, t.start, t."end", t.name
FROM rocpd_info_thread t
JOIN rocpd_info_process p $ON(p, t.pid)
JOIN rocpd_info_node n $ON(n, t.nid);

CREATE VIEW code_objects AS
SELECT o.id, o.guid, o.nid, p.pid, a.absolute_index AS agent_abs_index, o.uri, o.load_base, o.load_size, o.load_delta,
    o.storage_type AS storage_type_str, json_extract(o.extdata, '$.size') AS code_object_size,
    json_extract(o.extdata, '$.storage_type') AS storage_type,
    json_extract(o.extdata, '$.memory_base') AS memory_base, json_extract(o.extdata, '$.memory_size') AS memory_size
FROM rocpd_info_code_object o
JOIN rocpd_info_agent a $ON(a, o.agent_id)
JOIN rocpd_info_process p $ON(p, o.pid);

CREATE VIEW kernel_symbols AS
SELECT s.id, s.guid, s.nid, p.pid, s.code_object_id, s.kernel_name, s.display_name, s.kernel_object,
    s.kernarg_segment_size, s.kernarg_segment_alignment, s.group_segment_size, s.private_segment_size, s.sgpr_count,
    s.arch_vgpr_count, s.accum_vgpr_count, json_extract(s.extdata, '$.size') AS kernel_symbol_size,
    json_extract(s.extdata, '$.kernel_id') AS kernel_id,
    json_extract(s.extdata, '$.kernel_code_entry_byte_offset') AS kernel_code_entry_byte_offset,
    json_extract(s.extdata, '$.formatted_kernel_name') AS formatted_kernel_name,
    json_extract(s.extdata, '$.demangled_kernel_name') AS demangled_kernel_name,
    json_extract(s.extdata, '$.truncated_kernel_name') AS truncated_kernel_name,
    json_extract(s.extdata, '$.kernel_address.handle') AS kernel_address
FROM rocpd_info_kernel_symbol s
JOIN rocpd_info_process p $ON(p, s.pid);

CREATE VIEW regions AS
SELECT r.id, r.guid, $CATEGORY, s.string AS name, r.nid, p.pid, t.tid, $TIMES(r), r.event_id, $IDS,
    e.extdata, e.call_stack, e.line_info
FROM rocpd_region r
JOIN rocpd_event e $ON(e, r.event_id)
JOIN rocpd_string s $ON(s, r.name_id)
JOIN rocpd_info_process p $ON(p, r.pid)
JOIN rocpd_info_thread t $ON(t, r.tid);

CREATE VIEW region_args AS
SELECT r.id, r.guid, r.nid, p.pid, a.type, a.name, a.value
FROM rocpd_region r
JOIN rocpd_event e $ON(e, r.event_id)
JOIN rocpd_arg a ON a.event_id = e.id AND a.guid = e.guid
JOIN rocpd_info_process p $ON(p, r.pid);

CREATE VIEW samples AS
SELECT s.id, s.guid, $CATEGORY, $STRING(k.name_id) AS name, k.nid, p.pid, t.tid, s.timestamp, s.event_id, $IDS,
    e.extdata, e.call_stack, e.line_info
FROM rocpd_sample s
JOIN rocpd_track k $ON(k, s.track_id)
JOIN rocpd_event e $ON(e, s.event_id)
JOIN rocpd_info_process p $ON(p, k.pid)
JOIN rocpd_info_thread t $ON(t, k.tid);

CREATE VIEW sample_regions AS
SELECT id, guid, category, name, nid, pid, tid, timestamp AS start, timestamp AS "END", 0 AS duration, event_id,
    stack_id, parent_stack_id, corr_id, extdata, call_stack, line_info
FROM samples;

CREATE VIEW regions_and_samples AS
SELECT * FROM regions UNION ALL SELECT * FROM sample_regions;

CREATE VIEW kernels AS
SELECT k.id, k.guid, t.tid, $CATEGORY, r.string AS region, s.display_name AS name, k.nid, p.pid, $AGENT(a, agent),
    s.code_object_id, k.kernel_id, k.dispatch_id, k.stream_id, k.queue_id, q.name AS queue, m.name AS stream, $TIMES(k),
    k.grid_size_x AS grid_x, k.grid_size_y AS grid_y, k.grid_size_z AS grid_z,
    k.workgroup_size_x AS workgroup_x, k.workgroup_size_y AS workgroup_y, k.workgroup_size_z AS workgroup_z,
    k.group_segment_size AS lds_size, k.private_segment_size AS scratch_size, s.arch_vgpr_count AS vgpr_count,
    s.accum_vgpr_count, s.sgpr_count, s.group_segment_size AS static_lds_size,
    s.private_segment_size AS static_scratch_size, $IDS
FROM rocpd_kernel_dispatch k
JOIN rocpd_info_agent a $ON(a, k.agent_id)
JOIN rocpd_event e $ON(e, k.event_id)
JOIN rocpd_string r $ON(r, k.region_name_id)
JOIN rocpd_info_kernel_symbol s $ON(s, k.kernel_id)
JOIN rocpd_info_queue q $ON(q, k.queue_id)
JOIN rocpd_info_process p $ON(p, q.pid)
JOIN rocpd_info_thread t $ON(t, k.tid)
LEFT JOIN rocpd_info_stream m $ON(m, k.stream_id);

CREATE VIEW memory_copies AS
SELECT c.id, c.guid, $CATEGORY, c.nid, p.pid, t.tid, $TIMES(c), s.string AS name,
    $STRING(c.region_name_id) AS region_name, c.stream_id, c.queue_id, m.name AS stream_name, q.name AS queue_name,
    c.size, dst.name AS dst_device, $AGENT(dst, dst_agent), c.dst_address,
    src.name AS src_device, $AGENT(src, src_agent), c.src_address, $IDS
FROM rocpd_memory_copy c
JOIN rocpd_string s $ON(s, c.name_id)
JOIN rocpd_info_agent dst $ON(dst, c.dst_agent_id)
JOIN rocpd_info_agent src $ON(src, c.src_agent_id)
JOIN rocpd_event e $ON(e, c.event_id)
JOIN rocpd_info_process p $ON(p, c.pid)
JOIN rocpd_info_thread t $ON(t, c.tid)
LEFT JOIN rocpd_info_queue q $ON(q, c.queue_id)
LEFT JOIN rocpd_info_stream m $ON(m, c.stream_id);

CREATE VIEW memory_allocations AS
SELECT l.id, l.guid, $CATEGORY, l.nid, p.pid, t.tid, $TIMES(l), l.type, l.level, a.name AS agent_name,
    $AGENT(a, agent), l.address, l.size, l.queue_id, q.name AS queue_name, l.stream_id, m.name AS stream_name, $IDS
FROM rocpd_memory_allocate l
JOIN rocpd_event e $ON(e, l.event_id)
JOIN rocpd_info_process p $ON(p, l.pid)
JOIN rocpd_info_thread t $ON(t, l.tid)
LEFT JOIN rocpd_info_agent a $ON(a, l.agent_id)
LEFT JOIN rocpd_info_queue q $ON(q, l.queue_id)
LEFT JOIN rocpd_info_stream m $ON(m, l.stream_id);

CREATE VIEW scratch_memory AS
SELECT l.id, l.guid, l.nid, p.pid, l.type AS operation, a.name AS agent_name, $AGENT(a, agent), l.queue_id, t.tid,
    json_extract(l.extdata, '$.flags') AS alloc_flags, $TIMES(l), l.size, l.address, e.correlation_id, $IDS, $CATEGORY,
    e.extdata AS event_extdata
FROM rocpd_memory_allocate l
JOIN rocpd_event e $ON(e, l.event_id)
JOIN rocpd_info_process p $ON(p, l.pid)
JOIN rocpd_info_thread t $ON(t, l.tid)
LEFT JOIN rocpd_info_agent a $ON(a, l.agent_id)
WHERE l.level = 'SCRATCH'
ORDER BY l.start;

CREATE VIEW pmc_info AS
SELECT c.id, c.guid, c.nid, p.pid, a.absolute_index AS agent_abs_index, c.is_constant, c.is_derived, c.name,
    c.description, c.block, c.expression
FROM rocpd_info_pmc c
JOIN rocpd_info_agent a $ON(a, c.agent_id)
JOIN rocpd_info_process p $ON(p, c.pid);

CREATE VIEW pmc_events AS
SELECT v.id, v.guid, v.pmc_id, v.event_id, $CATEGORY, s.display_name AS name, k.nid, p.pid, k.dispatch_id, $TIMES(k),
    c.name AS counter_name, v.value AS counter_value
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc c $ON(c, v.pmc_id)
JOIN rocpd_event e $ON(e, v.event_id)
JOIN rocpd_kernel_dispatch k ON k.event_id = e.id AND k.guid = e.guid
JOIN rocpd_info_process p $ON(p, k.pid)
LEFT JOIN rocpd_info_kernel_symbol s $ON(s, k.kernel_id);

CREATE VIEW counters_collection AS
SELECT min(v.id) AS id, v.guid, k.dispatch_id, k.kernel_id, v.event_id, e.correlation_id, e.stack_id,
    e.parent_stack_id, p.pid, t.tid, k.agent_id, $AGENT(a, agent), k.queue_id,
    k.grid_size_x, k.grid_size_y, k.grid_size_z, k.grid_size_x * k.grid_size_y * k.grid_size_z AS grid_size,
    s.display_name AS kernel_name, $STRING(k.region_name_id) AS kernel_region,
    k.workgroup_size_x, k.workgroup_size_y, k.workgroup_size_z,
    k.workgroup_size_x * k.workgroup_size_y * k.workgroup_size_z AS workgroup_size,
    k.group_segment_size AS lds_block_size, k.private_segment_size AS scratch_size, s.arch_vgpr_count AS vgpr_count,
    s.accum_vgpr_count, s.sgpr_count, c.name AS counter_name, c.symbol AS counter_symbol, c.component, c.description,
    c.block, c.expression, c.value_type, c.id AS counter_id, sum(v.value) AS value, k.start, k."end", c.is_constant,
    c.is_derived, k."end" - k.start AS duration, $CATEGORY, k.nid, e.extdata, s.code_object_id
FROM rocpd_pmc_event v
JOIN rocpd_info_pmc c $ON(c, v.pmc_id)
JOIN rocpd_event e $ON(e, v.event_id)
JOIN rocpd_kernel_dispatch k ON k.event_id = e.id AND k.guid = e.guid
JOIN rocpd_info_agent a $ON(a, k.agent_id)
JOIN rocpd_info_kernel_symbol s $ON(s, k.kernel_id)
JOIN rocpd_info_process p $ON(p, k.pid)
JOIN rocpd_info_thread t $ON(t, k.tid)
GROUP BY v.guid, k.dispatch_id, c.name, k.agent_id;

CREATE VIEW events_args AS
SELECT e.id AS event_id, $CATEGORY, e.stack_id, e.parent_stack_id, e.correlation_id, a.position AS arg_position,
    a.type AS arg_type, a.name AS arg_name, a.value AS arg_value, e.call_stack, e.line_info, a.extdata
FROM rocpd_arg a
JOIN rocpd_event e $ON(e, a.event_id);

CREATE VIEW stream_args AS
SELECT a.id AS argument_id, a.event_id, a.position AS arg_position, a.type AS arg_type, a.value AS arg_value,
    json_extract(a.extdata, '$.stream_id') AS stream_id, m.nid, p.pid, m.name AS stream_name, m.extdata
FROM rocpd_arg a
JOIN rocpd_info_stream m ON m.id = json_extract(a.extdata, '$.stream_id') AND m.guid = a.guid
JOIN rocpd_info_process p $ON(p, m.pid)
WHERE a.name = 'stream';

CREATE VIEW top_kernels AS
SELECT s.display_name AS name, count(*) AS total_calls, sum(k."end" - k.start) / 1000.0 AS total_duration,
    (sum(k."end" - k.start) / count(*)) / 1000.0 AS average,
    sum(k."end" - k.start) * 100.0 / sum(sum(k."end" - k.start)) OVER () AS percentage
FROM rocpd_kernel_dispatch k
JOIN rocpd_info_kernel_symbol s $ON(s, k.kernel_id)
GROUP BY s.display_name
ORDER BY total_duration DESC;

CREATE VIEW top AS
SELECT name, count(*) AS total_calls, sum(duration) / 1000.0 AS total_duration,
    (sum(duration) / count(*)) / 1000.0 AS average, sum(duration) * 100.0 / sum(sum(duration)) OVER () AS percentage
FROM (
    SELECT s.display_name AS name, k."end" - k.start AS duration
    FROM rocpd_kernel_dispatch k JOIN rocpd_info_kernel_symbol s $ON(s, k.kernel_id)
    UNION ALL
    SELECT s.string, c."end" - c.start FROM rocpd_memory_copy c JOIN rocpd_string s $ON(s, c.name_id)
    UNION ALL
    SELECT s.string, r."end" - r.start FROM rocpd_region r JOIN rocpd_string s $ON(s, r.name_id)
)
GROUP BY name
ORDER BY total_duration DESC;

CREATE VIEW busy AS
SELECT w.agent_id, a.type, w.GpuTime, w.WallTime, w.GpuTime * 1.0 / w.WallTime AS Busy
FROM (
    SELECT agent_id, guid, sum("end" - start) AS GpuTime, max(max("end")) OVER () - min(min(start)) OVER () AS WallTime
    FROM (
        SELECT agent_id, guid, start, "end" FROM rocpd_kernel_dispatch
        UNION ALL
        SELECT dst_agent_id, guid, start, "end" FROM rocpd_memory_copy
    )
    GROUP BY agent_id, guid
) w
JOIN rocpd_info_agent a $ON(a, w.agent_id);

-- The variance is taken about the mean: from a sum of squares, rounding can make it negative.
CREATE VIEW kernel_summary AS
WITH means AS (SELECT name, avg(duration) AS mean FROM kernels GROUP BY name)
SELECT k.name, count(*) AS calls, sum(k.duration) AS "DURATION (nsec)",
    sum(1.0 * k.duration * k.duration) AS "SQR (nsec)", m.mean AS "AVERAGE (nsec)",
    sum(k.duration) * 100.0 / sum(sum(k.duration)) OVER () AS "PERCENT (INC)",
    min(k.duration) AS "MIN (nsec)", max(k.duration) AS "MAX (nsec)",
    sum((k.duration - m.mean) * (k.duration - m.mean)) / (count(*) - 1) AS VARIANCE,
    sqrt(sum((k.duration - m.mean) * (k.duration - m.mean)) / (count(*) - 1)) AS STD_DEV
FROM kernels k
JOIN means m ON m.name = k.name
GROUP BY k.name;
