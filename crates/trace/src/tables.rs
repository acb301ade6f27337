//! The trace as flat tables with names resolved, for engines that do not read SQLite.

use crate::ranks::Clock;
use crate::{Query, Result, Trace};

pub struct Table {
    pub name: &'static str,
    /// Each with its type, `integer`, `real` or `text`, and its SQL.
    columns: &'static [(&'static str, &'static str, &'static str)],
    /// `c` is the row, and `t` its thread.
    from: &'static str,
}

const fn integer(name: &'static str, sql: &'static str) -> (&'static str, &'static str, &'static str) {
    (name, "integer", sql)
}

const fn text(name: &'static str, sql: &'static str) -> (&'static str, &'static str, &'static str) {
    (name, "text", sql)
}

const START: (&str, &str, &str) = integer("start", "c.start");
const END: (&str, &str, &str) = integer("end", r#"c."end""#);
const DURATION: (&str, &str, &str) = integer("duration", r#"c."end" - c.start"#);
const TIMESTAMP: (&str, &str, &str) = integer("timestamp", "c.timestamp");
const NAME: (&str, &str, &str) = text("name", "(SELECT string FROM rocpd_string WHERE id = c.name_id)");
const CATEGORY: (&str, &str, &str) = text("category", "(SELECT string FROM rocpd_string WHERE id = e.category_id)");
const LINK: (&str, &str, &str) = integer("link", "nullif(e.stack_id, 0)");
const COMMON: [(&str, &str, &str); 3] =
    [text("hostname", "n.hostname"), integer("pid", "p.pid"), integer("tid", "t.tid")];

pub const TABLES: [Table; 7] = [
    Table {
        name: "regions",
        columns: &[
            text("name", "coalesce(iif(e.extdata != '{}' AND json_valid(e.extdata), e.extdata ->> 'message', NULL), s.string)"),
            CATEGORY,
            START,
            END,
            DURATION,
            LINK,
            text("domain", "iif(e.extdata != '{}' AND json_valid(e.extdata), e.extdata ->> 'domain', NULL)"),
            text("arguments", "coalesce(iif(c.extdata GLOB '{\"args\":{*' AND json_valid(c.extdata), c.extdata -> 'args', NULL), a.object)"),
        ],
        from: "rocpd_region c LEFT JOIN rocpd_event e ON e.id = c.event_id LEFT JOIN rocpd_string s ON s.id = c.name_id
            LEFT JOIN (SELECT event_id, json_group_object(name, CAST(value AS TEXT)) AS object FROM rocpd_arg GROUP BY 1) a
                ON a.event_id = c.event_id
            CROSS JOIN rocpd_info_thread t ON t.id = c.tid",
    },
    Table {
        name: "kernels",
        columns: &[
            text("name", "(SELECT display_name FROM rocpd_info_kernel_symbol WHERE id = c.kernel_id)"),
            START,
            END,
            DURATION,
            LINK,
            integer("device", "(SELECT absolute_index FROM rocpd_info_agent WHERE id = c.agent_id)"),
            text("stream", "(SELECT name FROM rocpd_info_stream WHERE id = c.stream_id)"),
            integer("grid_x", "c.grid_size_x"),
            integer("grid_y", "c.grid_size_y"),
            integer("grid_z", "c.grid_size_z"),
            integer("workgroup_x", "c.workgroup_size_x"),
            integer("workgroup_y", "c.workgroup_size_y"),
            integer("workgroup_z", "c.workgroup_size_z"),
        ],
        from: "rocpd_kernel_dispatch c LEFT JOIN rocpd_event e ON e.id = c.event_id CROSS JOIN rocpd_info_thread t ON t.id = c.tid",
    },
    Table {
        name: "memory_copies",
        columns: &[NAME, START, END, DURATION, LINK, integer("size", "c.size")],
        from: "rocpd_memory_copy c LEFT JOIN rocpd_event e ON e.id = c.event_id CROSS JOIN rocpd_info_thread t ON t.id = c.tid",
    },
    Table {
        name: "memory_allocations",
        columns: &[text("type", "c.type"), START, END, DURATION, integer("size", "c.size")],
        from: "rocpd_memory_allocate c CROSS JOIN rocpd_info_thread t ON t.id = c.tid",
    },
    Table {
        name: "samples",
        columns: &[
            text("name", "(SELECT string FROM rocpd_string WHERE id = k.name_id)"),
            CATEGORY,
            TIMESTAMP,
            ("value", "real", "v.value"),
            text("unit", "(SELECT units FROM rocpd_info_pmc WHERE id = v.pmc_id)"),
        ],
        from: "rocpd_sample c CROSS JOIN rocpd_track k ON k.id = c.track_id LEFT JOIN rocpd_event e ON e.id = c.event_id
            LEFT JOIN rocpd_pmc_event v ON v.event_id = c.event_id CROSS JOIN rocpd_info_thread t ON t.id = k.tid",
    },
    Table {
        name: "counters",
        columns: &[
            NAME,
            text("counter", "m.name"),
            START,
            END,
            ("value", "real", "v.value"),
            text("unit", "m.units"),
        ],
        from: r#"rocpd_pmc_event v CROSS JOIN (SELECT event_id, tid, name_id, start, "end" FROM rocpd_region
                WHERE event_id IN (SELECT event_id FROM rocpd_pmc_event)
                UNION ALL SELECT event_id, tid, region_name_id, start, "end" FROM rocpd_kernel_dispatch
                WHERE event_id IN (SELECT event_id FROM rocpd_pmc_event) LIMIT -1) c ON c.event_id = v.event_id
            JOIN rocpd_info_pmc m ON m.id = v.pmc_id CROSS JOIN rocpd_info_thread t ON t.id = c.tid"#,
    },
    Table {
        name: "stack_samples",
        columns: &[
            text("function", "(SELECT s.string FROM tachos_stack k JOIN tachos_location l ON l.frame_id = k.frame_id AND l.inline_depth = 0
                JOIN rocpd_string s ON s.id = l.function_id WHERE k.id = c.stack_id)"),
            text("kind", "CASE WHEN c.kind < 2 THEN 'native' WHEN c.kind = 2 THEN 'python' ELSE 'event' END"),
            TIMESTAMP,
            integer("weight", "c.weight"),
            text("region", "(SELECT name FROM tachos_place WHERE id = c.place_id)"),
            text("call", "(SELECT string FROM rocpd_string WHERE id = c.call_id)"),
        ],
        from: "tachos_sample c CROSS JOIN rocpd_info_thread t ON t.id = c.tid",
    },
];

impl Table {
    /// Names and types.
    pub fn columns(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        COMMON.iter().chain(self.columns).map(|(name, kind, _)| (*name, *kind))
    }
}

impl Trace {
    /// Rank by rank, with that before each row's columns. What is of no rank is of -1, or of 0 if nothing is of any.
    /// The clock moves times, and leaves durations as they are. `None` if the trace has no such table.
    pub fn table(&self, table: &Table, clock: Option<&Clock>) -> Result<Option<Query<'_>>> {
        if table.from.starts_with("tachos_") && !self.is_ours {
            return Ok(None);
        }
        let (ranks, processes) = (self.process_ranks()?, self.processes()?.len());
        let (rank, join, order) = match ranks.first() {
            Some((_, only)) if ranks.len() == processes && ranks.iter().all(|other| other.1 == *only) => {
                (only.to_string(), "", "")
            }
            Some(_) => ("coalesce(l.rank, -1)".into(), "LEFT JOIN tachos_placement l ON l.pid = p.id", "ORDER BY 1"),
            None => ("0".into(), "", ""),
        };
        let column = |(name, kind, sql): &(&str, &str, &str)| {
            let clock = clock.filter(|_| ["start", "end", "timestamp"].contains(name));
            format!(", CAST({} AS {kind})", clock.map_or(sql.to_string(), |clock| clock.sql(sql)))
        };
        let columns: String = COMMON.iter().chain(table.columns).map(column).collect();
        let joins = "CROSS JOIN rocpd_info_process p ON p.id = t.pid LEFT JOIN rocpd_info_node n ON n.id = p.nid";
        self.query(&format!("SELECT {rank}{columns} FROM {} {joins} {join} {order}", table.from)).map(Some)
    }
}
