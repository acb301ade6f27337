//! `list --gpu`, which needs no GPU.

use std::io::Write;

use anyhow::{Result, bail, ensure};
use tachos_counters::gpu::nvidia::{self, Chip};
use tachos_counters::gpu::selection::{Device, Selection};
use tachos_counters::gpu::{self, Entry, Family, Generation, Model, Status, nouveau};
use tachos_trace::Cell;

use super::list::has_text;
use crate::arguments::{Format, List, refuse};
use crate::show;

pub fn list(name: &str, arguments: &List) -> Result<()> {
    let (mut stdout, pattern) = (show::buffered(std::io::stdout()), arguments.pattern.as_deref().unwrap_or_default());
    let is_wanted = |entry: &Entry| has_text(pattern, &entry.name, &[entry.meaning, entry.modern]);
    let mut write = |columns: &[&str], rows: Vec<Vec<Cell>>| {
        ensure!(!rows.is_empty(), "no event of {name} matches {pattern}");
        let columns: Vec<_> = columns.iter().map(|column| (*column).into()).collect();
        show::grid::write(&mut stdout, arguments.format, &columns, rows.into_iter().map(Ok))?;
        Ok(stdout.flush()?)
    };
    let needs_library = arguments.native || !arguments.events.is_empty();
    if name.eq_ignore_ascii_case("all") && !needs_library {
        return write(&["name", "SM11", "SM20", "SM21", "SM30", "SM35"], matrix(is_wanted));
    }
    let Some(Model { family, chip }) = Model::named(name) else {
        let known =
            "give sm11, sm20, sm21, sm30, sm35, a chip such as GK104 or GH100, an architecture from volta on, or amd";
        refuse("list", &format!("no GPU with counters is called {}: {known}", show::printable(name)))
    };
    let load = || Chip::new(nvidia::host_library(None)?, &chip, Vec::new());
    match family {
        _ if !needs_library => {}
        Family::Amd => bail!("AMD's own names need its GPU: `tachos list rocm` shows them there"),
        Family::Nouveau(_) if arguments.native => {}
        Family::Cuda if arguments.native => {
            let metrics =
                load()?.metrics()?.into_iter().filter(|(name, native)| has_text(pattern, name, &[&native.description]));
            return write(
                &["name", "meaning"],
                metrics.map(|(name, native)| vec![Cell::Text(name), Cell::Text(native.description)]).collect(),
            );
        }
        Family::Cuda => {
            let chip = load()?;
            return plan(&arguments.events, &chip, |selection| Ok(chip.plan(&selection.natives)?.passes), write);
        }
        Family::Nouveau(generation) => {
            let chip = nouveau::Chip { generation, offered: None };
            let later = |earlier: &Selection| {
                (!earlier.deferred.is_empty()).then(|| Selection::new(&earlier.deferred, &chip, 0))
            };
            return plan(
                &arguments.events,
                &chip,
                |first| Ok(std::iter::successors(Some(first.clone()), later).count()),
                write,
            );
        }
    }
    let mut entries = gpu::catalogue(family);
    entries.retain(|entry| is_wanted(entry) && !(arguments.available && entry.status == Status::Na));
    if arguments.format != Format::Text || entries.is_empty() {
        return write(
            &["name", "status", "meaning", "formula", "unit", "modern", "fit"],
            entries.into_iter().map(row).collect(),
        );
    }
    show::gpu::catalogue(&mut stdout, family, &entries, show::width(std::io::stdout()))?;
    Ok(stdout.flush()?)
}

fn text_or_null(text: String) -> Cell {
    if text.is_empty() { Cell::Null } else { Cell::Text(text) }
}

fn row(Entry { name, status, meaning, formula, unit, modern, fit, .. }: Entry) -> Vec<Cell> {
    let formula = if formula == name { String::new() } else { formula };
    [name, status.to_string(), meaning.into(), formula, unit.into(), modern.into(), fit.to_string()]
        .map(text_or_null)
        .into()
}

fn matrix(is_wanted: impl Fn(&Entry) -> bool) -> Vec<Vec<Cell>> {
    let columns = Generation::ALL.map(|generation| gpu::catalogue(Family::Nouveau(generation)));
    let events =
        columns[0].iter().enumerate().filter(|(_, entry)| !entry.name.starts_with("metric-") && is_wanted(entry));
    let states = |index: usize| columns.iter().map(move |column| column[index].status.to_string());
    events
        .map(|(index, entry)| [entry.name.clone()].into_iter().chain(states(index)).map(Cell::Text).collect())
        .collect()
}

/// A row for each name, and one for all that can be counted. Any other is an error, after the table.
fn plan(
    names: &[String],
    device: &impl Device,
    passes: impl Fn(&Selection) -> Result<usize>,
    mut write: impl FnMut(&[&str], Vec<Vec<Cell>>) -> Result<()>,
) -> Result<()> {
    let names: Vec<_> = names.iter().map(|name| name.trim().to_owned()).collect();
    let row = |name: &str, selection: Selection, is_alone: bool| {
        let is_counted = !selection.natives.is_empty();
        let passes = if is_counted { Cell::Integer(passes(&selection)? as i64) } else { Cell::Null };
        let refusals = selection.refusals.iter().map(|refusal| format!("{}; {}", refusal.cause, refusal.fix));
        let remarks: Vec<_> = refusals.chain(selection.caveats.iter().cloned()).filter(|_| is_alone).collect();
        let counters = if is_alone { selection.natives.join(" ") } else { String::new() };
        anyhow::Ok(vec![
            Cell::Text(name.into()),
            Cell::Integer(is_counted.into()),
            passes,
            text_or_null(counters),
            text_or_null(remarks.join("; ")),
        ])
    };
    let all = Selection::new(&names, device, 0);
    let refused: Vec<_> = all.refusals.iter().map(|refusal| refusal.name.clone()).collect();
    let alone = names.iter().map(|name| row(name, Selection::new(std::slice::from_ref(name), device, 0), true));
    let rows = alone.chain([row("(together)", all, false)]).collect::<Result<_>>()?;
    write(&["name", "available", "passes", "counters", "remark"], rows)?;
    ensure!(refused.is_empty(), "that GPU cannot count {}", refused.join(", "));
    Ok(())
}
