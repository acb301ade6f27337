use std::io::Write;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressStyle};
use tachos_calibrate::{Kernel, Verdict, identify, judge, with_qualifiers};
use tachos_counters::{Error, Event, Kind, find};
use tachos_trace::Cell;

use crate::arguments::{Calibrate, Format, Wanted, refuse};
use crate::show::{self, calibration};

pub fn calibrate(arguments: &Calibrate) -> Result<()> {
    let (wanted, (mut kernels, gaps)) = (wanted(arguments)?, tachos_calibrate::kernels(&arguments.families()));
    gaps.iter().for_each(|gap| show::tell(format_args!("{gap}")));
    let events: Vec<_> = wanted.iter().filter_map(|(_, found)| found.clone().ok()).collect();
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template("running the kernels {wide_bar} {eta}")?);
    let progress = |done: usize, all: usize| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    };
    let mut measured = tachos_calibrate::measure(&events, &mut kernels, progress).into_iter();
    bar.finish_and_clear();
    let mut next = || measured.next().unwrap_or(Err(Error::NeverScheduled));
    let outcomes: Vec<_> = wanted.into_iter().map(|(name, found)| (name, found.and_then(|_| next()))).collect();
    let mut stdout = show::buffered(std::io::stdout());
    if arguments.readings {
        write_readings(&mut stdout, arguments.format, &kernels, &outcomes)?;
    } else {
        let finding = |(name, readings): &(String, Result<Vec<f64>, Error>)| {
            let outcome =
                readings.clone().map(|readings| (identify(&kernels, &readings), judge(name, &kernels, &readings)));
            calibration::Finding { name: name.clone(), outcome }
        };
        let findings: Vec<_> = outcomes.iter().map(finding).collect();
        match arguments.format {
            Format::Text => calibration::write(&mut stdout, &findings, kernels.len(), show::width(std::io::stdout()))?,
            format => {
                let columns = ["name", "counts", "verdict", "evidence", "error"].map(String::from);
                show::grid::write(&mut stdout, format, &columns, findings.into_iter().map(row).map(Ok))?
            }
        }
    }
    stdout.flush()?;
    if outcomes.iter().all(|(_, readings)| readings.is_err()) {
        bail!("none of the events can be counted here");
    }
    Ok(())
}

/// A name that is wrong in itself ends the command. One that only this machine lacks is kept, with the cause.
fn wanted(arguments: &Calibrate) -> Result<Vec<Wanted>> {
    let countable = |event: Event| match event.info.kind {
        Kind::Count => Ok(event),
        _ => Err(Error::Unavailable { cause: "it is a level or a ratio, not a count".into(), fix: String::new() }),
    };
    let resolved = |name: String| (name.clone(), find(&name).and_then(countable));
    let mut wanted: Vec<Wanted> = Vec::new();
    for list in &arguments.events {
        let names = tachos_counters::expand(list).and_then(|groups| {
            groups
                .concat()
                .iter()
                .map(|name| with_qualifiers(name, arguments.qualifiers))
                .collect::<Result<Vec<_>, _>>()
        });
        wanted.extend(
            names
                .unwrap_or_else(|error| refuse("calibrate", &show::printable(&error.to_string())))
                .concat()
                .into_iter()
                .map(resolved),
        );
    }
    // Some choices of unit masks exclude each other.
    let is_wrong =
        |error: &&Error| matches!(error, Error::Unknown { .. } | Error::Malformed { .. } if arguments.qualifiers == 0);
    if let Some(error) = wanted.iter().filter_map(|(_, found)| found.as_ref().err()).find(is_wrong) {
        refuse("calibrate", &format!("{}\n`tachos list` shows the events", show::printable(&error.to_string())));
    }
    if let Some(path) = &arguments.list {
        for listed in tachos_calibrate::read_list(path)? {
            let place = || format!("{}:{}", path.display(), listed.line);
            // A list is often written for another CPU, so a name that is unknown here is only reported.
            wanted.extend(
                with_qualifiers(&listed.name, listed.qualifiers).with_context(place)?.into_iter().map(resolved),
            );
        }
    }
    if arguments.events.is_empty() && arguments.list.is_none() {
        wanted.extend(
            tachos_calibrate::promised_names().map(String::from).map(resolved).filter(|(_, found)| found.is_ok()),
        );
    }
    Ok(wanted)
}

fn row(calibration::Finding { name, outcome }: calibration::Finding) -> Vec<Cell> {
    let (verdict, evidence) = match outcome.as_ref().ok().and_then(|(_, verdict)| verdict.as_ref()) {
        Some(Verdict::Right) => (Some("right"), None),
        Some(Verdict::Wrong(evidence)) => (Some("wrong"), Some(evidence.clone())),
        Some(Verdict::Untested) => (Some("untested"), None),
        None => (None, None),
    };
    let (counts, error) =
        (outcome.as_ref().ok().map(|found| found.0.to_string()), outcome.as_ref().err().map(Error::to_string));
    [Some(name), counts, verdict.map(String::from), evidence, error]
        .map(|text| text.map_or(Cell::Null, Cell::Text))
        .into()
}

fn write_readings(
    out: &mut dyn Write,
    format: Format,
    kernels: &[Kernel],
    outcomes: &[(String, Result<Vec<f64>, Error>)],
) -> Result<()> {
    let mut rows = Vec::new();
    for (name, readings) in outcomes {
        let row = |(kernel, reading): (&Kernel, &f64)| {
            Ok(vec![
                Cell::Text(name.clone()),
                Cell::Text(kernel.name.clone()),
                Cell::Real((reading * 1e4).round() / 1e4),
            ])
        };
        match readings {
            Ok(readings) => rows.extend(kernels.iter().zip(readings).map(row)),
            Err(error) => show::tell(format_args!("{name}: {error}")),
        }
    }
    show::grid::write(out, format, &["name", "kernel", "per_turn"].map(String::from), rows.into_iter())
}
