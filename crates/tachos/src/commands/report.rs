use anyhow::Result;
use tachos_analysis::Filter;

use crate::arguments::{Format, Report, refuse};
use crate::show::report::Layout;
use crate::{papi_output, show, source};

const DEFAULT_ROWS: usize = 20;

pub fn report(arguments: Report) -> Result<()> {
    let Report { file, format, top, full_names, only, filter } = arguments;
    let filter = filter.into_filter("report");
    let top = match (top, format) {
        (Some(0), _) | (None, Format::Json | Format::Csv) => usize::MAX,
        (top, _) => top.unwrap_or(DEFAULT_ROWS),
    };
    let layout = Layout { format, top, full_names, is_summary: false, only, width: show::width(std::io::stdout()) };
    let mut stdout = show::buffered(std::io::stdout());
    if let Some(output) = papi_output::Output::at(&file) {
        let Filter { processes, threads, names, from, to } = &filter;
        if !processes.is_empty() || !threads.is_empty() || from.or(*to).is_some() || !layout.only.is_empty() {
            refuse("report", "of the filters, only --name applies to PAPI's output");
        }
        let summary = show::while_waiting("reading the regions", || output.summarize(names))?;
        summary.warnings.iter().for_each(|warning| show::tell(format_args!("{warning}")));
        show::papi::write(&mut stdout, &summary, &layout)?;
    } else {
        let report = source::report(&file, &filter)?;
        show::report::write(&mut stdout, &report, &filter, &layout)?;
    }
    Ok(stdout.flush()?)
}
