//! A diff, in each of the formats.

use std::io::Write;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tachos_analysis::diff::{Change, Diff, Kind, WALL_TIME};
use tachos_trace::Cell;
use unicode_width::UnicodeWidthStr;

use super::catalog::wrapped;
use super::findings::short;
use super::names::shortened;
use super::{FAINT, GOOD, STRONG, WARNING, grid, printable, units};
use crate::arguments::Format;

/// A change of less than this part of its whole is not worth a sentence.
const NOTABLE: f64 = 0.01;
const COLUMNS: [&str; 14] = [
    "kind",
    "name",
    "unit",
    "before",
    "after",
    "change",
    "ratio",
    "change_low",
    "change_high",
    "calls_before",
    "calls_after",
    "effect",
    "certain",
    "fails",
];

pub struct Comparison {
    pub diff: Diff,
    pub fail_above: Option<f64>,
    /// Why finding no culprit would mean nothing.
    pub obstacle: Option<String>,
    /// What the runs' own reports warn of.
    pub warnings: Vec<String>,
}

pub fn amount(value: f64, unit: &str) -> String {
    match unit {
        _ if value < 0.0 => format!("-{}", amount(-value, unit)),
        "ns" => units::time(value.round() as u64),
        "B" => units::bytes(value.round() as u64),
        _ => format!("{}{unit}", units::amount(value)),
    }
}

fn percent(ratio: f64) -> String {
    if ratio.abs() < 9.995 { format!("{:+.1}%", 100.0 * ratio) } else { format!("{:.0}×", 1.0 + ratio) }
}

/// Before, after, the change and its margin.
pub fn figures(change: &Change) -> [String; 4] {
    let [before, after] = [0, 1]
        .map(|side| if change.is_present[side] { amount(change.means[side], &change.key.unit) } else { "–".into() });
    let margin = change
        .margin
        .zip(change.ratio())
        .map(|(margin, _)| format!("±{}", percent(margin / change.means[0].abs()).trim_start_matches('+')));
    let ratio = match change.is_present {
        [_, false] => "gone".into(),
        _ if change.means == [0.0; 2] => percent(0.0),
        _ => change.ratio().map_or("new".into(), percent),
    };
    [before, after, ratio, margin.filter(|_| change.is_present[1]).unwrap_or_default()]
}

fn subject(change: &Change) -> String {
    let name = short(&change.key.name);
    match change.key.kind {
        Kind::Run => format!("The {name}"),
        Kind::Idle => format!("Idle time for {name}"),
        Kind::Rank => format!("Across ranks, {name}"),
        Kind::Heap => format!("The heap's bytes, {name},"),
        Kind::Energy => format!("The energy of {name}"),
        Kind::PythonFunction => format!("Python's {name}"),
        kind => format!("The {} {name}", kind.word()),
    }
}

/// Says whether it is the number of calls or each call that has changed.
fn sentence(change: &Change) -> String {
    let ([before, after, ratio, margin], [calls_before, calls_after]) = (figures(change), change.calls);
    let calls = |calls: f64| units::counted(calls.round() as u64, "call", "calls");
    let in_calls = |count: f64| if count > 0.0 { format!(", in {}", calls(count)) } else { String::new() };
    let each = [0, 1].map(|side| amount(change.means[side] / change.calls[side], &change.key.unit));
    let how = match change.is_present {
        [false, _] => return format!("{} is new: {after}{}.", subject(change), in_calls(calls_after)),
        [_, false] => return format!("{} is gone: it had {before}{}.", subject(change), in_calls(calls_before)),
        _ if calls_before.min(calls_after) == 0.0 || change.key.kind == Kind::Counter => String::new(),
        _ if (calls_after / calls_before - 1.0).abs() > 0.01 => {
            format!(": from {} of {} to {} of {}", calls(calls_before), each[0], calls(calls_after), each[1])
        }
        _ if calls_before < 1.5 => String::new(),
        _ => format!(": each of its {} went from {} to {}", calls(calls_before), each[0], each[1]),
    };
    format!("{} went from {before} to {after} ({}){how}.", subject(change), format!("{ratio} {margin}").trim_end())
}

impl Comparison {
    pub fn culprit(&self) -> Option<&Change> {
        self.diff.culprit(self.fail_above?)
    }

    pub fn obstacle(&self) -> Option<&str> {
        self.fail_above.and(self.obstacle.as_deref())
    }

    pub fn fails(&self, change: &Change) -> bool {
        self.fail_above.is_some_and(|percent| self.diff.failures(percent).any(|failure| std::ptr::eq(failure, change)))
    }

    fn has_noise(&self) -> bool {
        self.diff.runs != [1, 1]
    }

    pub fn verdict(&self) -> Option<String> {
        let limit = self.fail_above?;
        Some(match self.culprit() {
            Some(culprit) => format!("The gate fails, above {limit}%. {}", sentence(culprit)),
            None if self.obstacle.is_some() => format!("The gate cannot judge: {}.", self.obstacle()?),
            None if self.has_noise() => {
                format!("The gate passes: nothing grew by more than {limit}% and beyond the noise.")
            }
            None => "The gate cannot fail, since it needs at least two runs on one side.".into(),
        })
    }

    /// What happened, in a few sentences.
    pub fn story(&self) -> Vec<String> {
        let Diff { changes, runs } = &self.diff;
        let is_real = |change: &&Change| (change.is_certain || !self.has_noise()) && change.effect.abs() >= NOTABLE;
        let wall = changes.iter().find(|change| change.key.kind == Kind::Run && change.key.name == WALL_TIME);
        let mut story = Vec::from_iter(wall.map(|wall| {
            sentence(wall) + if wall.is_certain || !self.has_noise() { "" } else { " That is within the noise." }
        }));
        story.extend(self.diff.work_ratio().zip(wall).map(|(work, wall)| {
            let (calls, time) = (percent(work - 1.0), percent(wall.means[1] / wall.means[0] / work - 1.0));
            format!("Most things have another number of calls ({calls}), so the sides did different amounts of work. For the same work, the wall time has changed by {time}.")
        }));
        if changes.iter().all(|change| change.key.kind == Kind::Run) {
            story.push("Neither side has anything else to compare: no kernels, calls, regions or samples.".into());
        } else if !self.diff.has_anything_in_common() {
            story.push("The two sides have nothing in common: no kernel, call, region or function is in both.".into());
        } else {
            // Regions and waiting calls repeat each other, so each kind has its say.
            let of_kind =
                |kind, most| changes.iter().filter(is_real).filter(move |change| change.key.kind == kind).take(most);
            let kinds = [
                Kind::Copy,
                Kind::Region,
                Kind::PythonFunction,
                Kind::Function,
                Kind::Call,
                Kind::Idle,
                Kind::Rank,
                Kind::Counter,
                Kind::Heap,
                Kind::Energy,
            ];
            let mut chosen: Vec<_> =
                of_kind(Kind::Kernel, 3).chain(kinds.into_iter().flat_map(|kind| of_kind(kind, 1))).collect();
            chosen.sort_by(|one, other| other.effect.abs().total_cmp(&one.effect.abs()));
            story.extend(chosen.iter().take(6).map(|change| sentence(change)));
            story.extend(
                chosen.is_empty().then(|| "No part has changed by 1% of the whole and beyond the noise.".into()),
            );
        }
        story.extend(match runs {
            [1, 1] => Some(
                "With one run a side, it cannot be known how much of this is noise. Give each side a folder of runs."
                    .into(),
            ),
            [1, _] | [_, 1] => {
                Some("One side has a single run, which is taken to be as noisy as the other side's.".into())
            }
            _ => None,
        });
        story
    }

    pub fn heading(&self) -> String {
        let [before, after] = self.diff.runs.map(|runs| units::counted(runs as u64, "run", "runs"));
        format!("{before} before, {after} after")
    }

    fn shown(&self, top: usize) -> Vec<&Change> {
        let mut shown: Vec<_> = self.diff.changes.iter().collect();
        shown.sort_by_key(|change| (change.key.kind != Kind::Run, !change.is_certain));
        shown.truncate(top);
        shown
    }

    fn row(&self, change: &Change) -> Vec<Cell> {
        let is_whole = ["ns", "B"].contains(&&*change.key.unit);
        let number = |value: f64| if is_whole { Cell::Integer(value.round() as i64) } else { Cell::Real(value) };
        let texts = [change.key.kind.word(), &change.key.name, &change.key.unit].map(|text| Cell::Text(text.into()));
        let [low, high] = [-1.0, 1.0]
            .map(|sign| change.margin.map_or(Cell::Null, |margin| number(change.difference() + sign * margin)));
        let amounts = [change.means[0], change.means[1], change.difference()].map(number);
        let [ratio, flags] = [
            vec![change.ratio().map_or(Cell::Null, Cell::Real), low, high],
            [change.is_certain, self.fails(change)].map(|flag| Cell::Integer(flag.into())).into(),
        ];
        [&texts[..], &amounts, &ratio, &[change.calls[0], change.calls[1], change.effect].map(Cell::Real), &flags]
            .concat()
    }

    pub fn write(&self, out: &mut dyn Write, format: Format, top: usize, width: usize) -> Result<()> {
        let shown = self.shown(top);
        let object = |change: &Change| {
            Value::from(Map::from_iter(
                COLUMNS.map(String::from).into_iter().zip(self.row(change).into_iter().map(grid::json_value)),
            ))
        };
        match format {
            Format::Text => self.text(out, &shown, width),
            Format::Markdown => self.markdown(out, &shown),
            Format::Csv => grid::csv(out, &COLUMNS, shown.iter().map(|change| Ok(self.row(change)))),
            Format::Json => {
                let gate = self.fail_above.map(|limit| json!({"fail_above": limit, "failed": self.culprit().is_some(), "culprit": self.culprit().map(object), "obstacle": self.obstacle}));
                let document = json!({
                    "runs": {"before": self.diff.runs[0], "after": self.diff.runs[1]},
                    "summary": self.story(),
                    "gate": gate,
                    "warnings": self.warnings,
                    "changes": Vec::from_iter(shown.into_iter().map(object)),
                });
                Ok(writeln!(out, "{}", grid::json_text(&format!("{document:#}")))?)
            }
        }
    }

    fn text(&self, out: &mut dyn Write, shown: &[&Change], width: usize) -> Result<()> {
        writeln!(out, "{STRONG}{}{STRONG:#}\n", self.heading())?;
        self.story()
            .iter()
            .try_for_each(|sentence| writeln!(out, "{FAINT}·{FAINT:#} {}", wrapped(sentence, 2, width)))?;
        let cells =
            |[before, after, ratio, margin]: [&str; 4]| format!("  {before:>8}  {after:>8}  {ratio:>7}  {margin:>7}");
        let column = width - cells([""; 4]).len();
        if !shown.is_empty() {
            writeln!(
                out,
                "\n{STRONG}{:<column$}{}{STRONG:#}",
                "Changes",
                cells(["Before", "After", "Change", if self.has_noise() { "95%" } else { "" }])
            )?;
            writeln!(out, "{FAINT}{}{FAINT:#}", "─".repeat(width))?;
        }
        for change in shown {
            let (name, room) = (printable(&change.key.name), column - 9);
            let name = shortened(&name, room, room);
            let style = match change.is_certain {
                false if self.has_noise() => FAINT,
                true if change.is_gated => [GOOD, WARNING][usize::from(change.difference() > 0.0)],
                _ => Default::default(),
            };
            let (figures, padding) =
                (cells(figures(change).each_ref().map(String::as_str)), room.saturating_sub(name.width()));
            writeln!(
                out,
                "{FAINT}{:<9}{FAINT:#}{name}{:padding$}{style}{}{style:#}",
                change.key.kind.word(),
                "",
                figures.trim_end()
            )?;
        }
        if let omitted @ 1.. = self.diff.changes.len() - shown.len() {
            writeln!(out, "{FAINT}… and {} more (--top 0 shows all){FAINT:#}", units::count(omitted as u64))?;
        }
        self.warnings
            .iter()
            .try_for_each(|warning| writeln!(out, "\n{WARNING}!{WARNING:#} {}", wrapped(warning, 2, width)))?;
        let style = if self.culprit().is_some() || self.obstacle.is_some() { WARNING } else { GOOD };
        Ok(self
            .verdict()
            .iter()
            .try_for_each(|verdict| writeln!(out, "\n{style}{}{style:#}", wrapped(verdict, 0, width)))?)
    }

    fn markdown(&self, out: &mut dyn Write, shown: &[&Change]) -> Result<()> {
        writeln!(out, "### Performance: {}\n", self.heading())?;
        self.verdict().iter().try_for_each(|verdict| writeln!(out, "**{}**\n", grid::markdown_text(verdict)))?;
        self.story()
            .iter()
            .chain(&self.warnings)
            .try_for_each(|sentence| writeln!(out, "- {}", grid::markdown_text(sentence)))?;
        writeln!(
            out,
            "\n<details><summary>{} of {} things compared</summary>\n",
            shown.len(),
            self.diff.changes.len()
        )?;
        let row = |change: &&Change| {
            let sign = if self.fails(change) {
                "fails"
            } else if change.is_certain {
                "beyond the noise"
            } else {
                ""
            };
            Ok([change.key.kind.word().into(), short(&change.key.name)]
                .into_iter()
                .chain(figures(change))
                .chain([sign.into()])
                .collect())
        };
        grid::markdown(
            out,
            &["Kind", "Name", "Before", "After", "Change", "95%", ""],
            |column| (2..6).contains(&column),
            shown.iter().map(row),
        )?;
        Ok(writeln!(out, "\n</details>")?)
    }
}
