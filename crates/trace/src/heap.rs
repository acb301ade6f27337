//! The heap's sums, for each process, allocation stack and region.

use rusqlite::{Row, params};

use crate::provenance::all;
use crate::{ProcessId, Result, Trace, Writer};

#[derive(Clone, Copy, Debug)]
pub struct Method {
    /// The mean bytes from one sample to the next, or 0 if the sums are exact.
    pub interval: u64,
    pub short_life_ns: u64,
    pub watches_access: bool,
}

/// Of the blocks whose pages were watched.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    pub watched: u64,
    /// Those that lived long enough.
    pub measured: u64,
    /// Their pages times the windows of watching, and in how many of these a page was used.
    pub page_windows: u64,
    pub touched: u64,
}

impl Access {
    /// The share of the blocks that the measurement stands for.
    pub fn measured_share(&self) -> f64 {
        self.measured.min(self.watched) as f64 / self.watched.max(1) as f64
    }

    /// The share of the time in which a page was in use, if that was measured.
    pub fn used_share(&self) -> Option<f64> {
        (self.page_windows > 0).then(|| self.touched as f64 / self.page_windows as f64)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sums {
    pub count: u64,
    pub bytes: u64,
    /// What was never freed.
    pub leaked_count: u64,
    pub leaked_bytes: u64,
    /// What was live when its process's heap was largest.
    pub peak_bytes: u64,
    /// Of all blocks. One that was never freed lives as long as its program.
    pub lifetime_ns: f64,
    /// Of those that were freed.
    pub longest_life_ns: u64,
    pub short_lived: u64,
    pub least_size: u64,
    pub most_size: u64,
    pub access: Access,
}

#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub pid: i64,
    pub stack: u64,
    pub is_cut: bool,
    pub place: u32,
    pub sums: Sums,
}

impl Writer {
    pub fn heap_method(&mut self, method: Method) -> Result<()> {
        let values = (method.interval.cast_signed(), method.short_life_ns.cast_signed(), method.watches_access);
        self.execute("INSERT INTO tachos_heap_method VALUES (?, ?, ?)", values).map(drop)
    }

    pub fn heap_site(
        &mut self,
        process: ProcessId,
        (stack, is_cut): (u64, bool),
        place: u32,
        sums: &Sums,
    ) -> Result<()> {
        let Sums { count, bytes, leaked_count, leaked_bytes, peak_bytes, short_lived, least_size, most_size, .. } =
            *sums;
        let Access { watched, measured, page_windows, touched } = sums.access;
        let numbers = [stack, count, bytes, leaked_count, leaked_bytes, peak_bytes, sums.longest_life_ns, short_lived];
        let numbers = numbers.into_iter().chain([least_size, most_size, watched, measured, page_windows, touched]);
        let numbers: Vec<_> = numbers.map(|number| number.min(i64::MAX as u64) as i64).collect();
        let first = params![process.id, place, is_cut, sums.lifetime_ns];
        let values = first.iter().copied().chain(numbers.iter().map(|number| number as _));
        let sql = "INSERT INTO tachos_heap VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        self.execute(sql, rusqlite::params_from_iter(values)).map(drop)
    }
}

fn site(row: &Row<'_>) -> rusqlite::Result<Site> {
    let number = |column: &str| Ok::<_, rusqlite::Error>(row.get::<_, i64>(column)?.max(0) as u64);
    let access = Access {
        watched: number("watched")?,
        measured: number("measured")?,
        page_windows: number("page_windows")?,
        touched: number("touched_page_windows")?,
    };
    let sums = Sums {
        count: number("count")?,
        bytes: number("bytes")?,
        leaked_count: number("leaked_count")?,
        leaked_bytes: number("leaked_bytes")?,
        peak_bytes: number("peak_bytes")?,
        lifetime_ns: row.get("lifetime_ns")?,
        longest_life_ns: number("longest_life_ns")?,
        short_lived: number("short_lived")?,
        least_size: number("least_size")?,
        most_size: number("most_size")?,
        access,
    };
    Ok(Site {
        pid: row.get(0)?,
        stack: number("stack_id")?,
        is_cut: row.get("is_cut")?,
        place: row.get("place_id")?,
        sums,
    })
}

impl Trace {
    /// `None` if the heap was not profiled. Of merged recordings, that of the least exact.
    pub fn heap_method(&self) -> Result<Option<Method>> {
        let has_table = "SELECT 1 FROM sqlite_schema WHERE name = 'tachos_heap_method'";
        if self.value::<bool>(has_table, [])?.is_none() {
            return Ok(None);
        }
        let sql = "SELECT interval, short_life_ns, max(watches_access) OVER () FROM tachos_heap_method ORDER BY 1";
        let number = |row: &Row<'_>, index| row.get(index).map(i64::unsigned_abs);
        let read = |row: &Row<'_>| {
            Ok(Method { interval: number(row, 0)?, short_life_ns: number(row, 1)?, watches_access: row.get(2)? })
        };
        Ok(self.checked(all(&self.connection, sql, read))?.pop())
    }

    /// Only for a trace that has a method.
    pub fn heap_sites(&self) -> Result<Vec<Site>> {
        let sql = "SELECT p.pid, h.* FROM tachos_heap h JOIN rocpd_info_process p ON p.id = h.pid";
        self.checked(all(&self.connection, sql, site))
    }
}
