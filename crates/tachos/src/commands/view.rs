use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tachos_analysis::diff::Change;

use super::export::Destination;
use crate::arguments::View;
use crate::show::{self, diff, units};
use crate::source;

/// More rows than anyone reads.
const MOST_ROWS: usize = 2000;

pub fn view(View { file, after, output, filter }: View) -> Result<()> {
    let filter = filter.into_filter("view");
    let is_input = |input: &Path| {
        input.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|output| input == output))
    };
    ensure!(
        !is_input(&file) && !after.as_deref().is_some_and(is_input),
        "{} is an input; give -o another name",
        output.display()
    );
    let page = match after {
        Some(after) => {
            tachos_viewer::page(&of_diff(&super::diff::compare([&file, &after], &filter, None)?, [&file, &after]), None)
        }
        None => {
            let trace = source::open(&file)?.0;
            show::while_waiting("reading the trace", move || {
                let report = tachos_analysis::report(&trace, &filter)?;
                let timeline = tachos_viewer::Timeline::read(&trace, &report, &filter)?;
                anyhow::Ok(tachos_viewer::page(
                    &show::page::of(&report, &filter, MOST_ROWS, timeline.has_slices()),
                    Some(timeline),
                ))
            })?
        }
    };
    Destination::of(Some(output.clone())).write(false, |out| Ok(std::io::Write::write_all(out, page.as_bytes())?))?;
    if output != Path::new("-") {
        show::tell(format_args!(
            "wrote {} ({}); open it in a browser",
            output.display(),
            units::bytes(page.len() as u64)
        ));
    }
    Ok(())
}

fn of_diff(comparison: &diff::Comparison, [before, after]: [&Path; 2]) -> Value {
    let row = |change: &Change| {
        json!({
            "kind": change.key.kind.word(),
            "name": change.key.name,
            "texts": diff::figures(change),
            "values": [change.means[0], change.means[1], change.ratio().unwrap_or(1e9), change.margin.unwrap_or(0.0)],
            "effect": change.effect,
            "margin": change.margin.filter(|_| change.difference() != 0.0).map_or(0.0, |margin| margin * change.effect / change.difference()),
            "isCertain": change.is_certain,
        })
    };
    json!({
        "title": format!("{} → {}", before.display(), after.display()),
        "facts": comparison.heading(),
        "findings": [],
        "tables": [],
        "trust": [],
        "story": Vec::from_iter(comparison.story().iter().chain(&comparison.warnings)),
        "hasNoise": comparison.diff.runs != [1, 1],
        "changes": Vec::from_iter(comparison.diff.changes.iter().take(10 * MOST_ROWS).map(row)),
    })
}
