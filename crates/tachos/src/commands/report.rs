use anyhow::Result;

use crate::arguments::{Format, Report};
use crate::show::report::Layout;
use crate::{show, source};

const DEFAULT_ROWS: usize = 20;

pub fn report(arguments: Report) -> Result<()> {
    let Report { file, format, top, full_names, only, filter } = arguments;
    let filter = filter.into_filter("report");
    let top = match (top, format) {
        (Some(0), _) | (None, Format::Json | Format::Csv) => usize::MAX,
        (top, _) => top.unwrap_or(DEFAULT_ROWS),
    };
    let trace = source::open(&file)?.0;
    let report = show::while_waiting("reading the trace", || tachos_analysis::report(&trace, &filter))?;
    let layout = Layout { format, top, full_names, is_summary: false, only, width: show::width(std::io::stdout()) };
    let mut stdout = show::buffered(std::io::stdout());
    show::report::write(&mut stdout, &report, &filter, &layout)?;
    Ok(stdout.flush()?)
}
