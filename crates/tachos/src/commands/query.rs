use anyhow::Result;

use crate::arguments::Query;
use crate::{show, source};

pub fn query(arguments: &Query) -> Result<()> {
    let trace = source::open_for_sql(&arguments.file)?;
    let mut query = trace.query(&arguments.sql)?;
    let columns = query.columns();
    let mut rows = query.rows().map(|row| Ok(row?)).peekable();
    show::while_waiting("running the query", || _ = rows.peek());
    let mut stdout = show::buffered(std::io::stdout());
    show::grid::write(&mut stdout, arguments.format, &columns, rows)?;
    Ok(stdout.flush()?)
}
