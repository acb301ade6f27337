use std::time::Duration;

use anyhow::Result;
use tachos_analysis::Filter;

use crate::arguments::{self, Format, Report};
use crate::show::report::Layout;
use crate::{show, source};

const DEFAULT_ROWS: usize = 20;

pub fn report(arguments: Report) -> Result<()> {
    let Report { file, format, top, full_names, process, thread, name, from, to } = arguments;
    if to.is_some_and(|to| to <= from.unwrap_or_default()) {
        arguments::refuse("report", "--to must be later than --from");
    }
    let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
    let filter = Filter {
        processes: process,
        threads: thread,
        names: name,
        from: from.map(nanoseconds),
        to: to.map(nanoseconds),
    };
    let top = match (top, format) {
        (Some(0), _) | (None, Format::Json | Format::Csv) => usize::MAX,
        (top, _) => top.unwrap_or(DEFAULT_ROWS),
    };
    let trace = source::open(&file)?;
    let report = show::while_waiting("reading the trace", || tachos_analysis::report(&trace, &filter))?;
    let layout = Layout { format, top, full_names, width: show::width(std::io::stdout()) };
    let mut stdout = show::buffered(std::io::stdout());
    show::report::write(&mut stdout, &report, &filter, &layout)?;
    Ok(stdout.flush()?)
}
