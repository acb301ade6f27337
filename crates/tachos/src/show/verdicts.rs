//! The results of `check`, in each of the formats.

use std::io::Write;

use anyhow::Result;
use quick_xml::escape::escape;
use serde_json::{Value, json};
use tachos_analysis::rules::{Status, Verdict};
use tachos_trace::Cell;

use super::{FAINT, GOOD, STRONG, WARNING, grid, printable};
use crate::arguments::{CheckFormat, Format};

/// The verdicts of one rule file or golden trace.
pub struct Suite {
    pub name: String,
    pub verdicts: Vec<Verdict>,
}

const KEYS: [&str; 9] =
    ["suite", "status", "subject", "description", "message", "query", "comparison", "expected", "actual"];

pub fn write(out: &mut dyn Write, format: CheckFormat, suites: &[Suite]) -> Result<()> {
    let rows = suites.iter().flat_map(|suite| suite.verdicts.iter().map(|verdict| values(&suite.name, verdict)));
    let table = |out, format| {
        let cell = |value: &Value| match value {
            Value::Null => Cell::Null,
            Value::Number(number) => {
                number.as_i64().map_or(Cell::Real(number.as_f64().unwrap_or_default()), Cell::Integer)
            }
            other => Cell::Text(plain(other)),
        };
        grid::write(out, format, &KEYS.map(String::from), rows.clone().map(|row| Ok(row.iter().map(cell).collect())))
    };
    match format {
        CheckFormat::Text => text(out, suites),
        CheckFormat::Junit => junit(out, suites),
        CheckFormat::Csv => table(out, Format::Csv),
        CheckFormat::Markdown => table(out, Format::Markdown),
        CheckFormat::Json => {
            let checks: Value = rows.map(|row| Value::from_iter(KEYS.into_iter().zip(row))).collect();
            let document = json!({ "passed": count(suites, Status::Failed) + count(suites, Status::Stopped) == 0, "checks": checks });
            Ok(writeln!(out, "{}", grid::json_text(&format!("{document:#}")))?)
        }
    }
}

fn values(suite: &str, verdict: &Verdict) -> [Value; KEYS.len()] {
    let Verdict { status, subject, description, message, query, comparison, expected, actual } = verdict;
    let status = match status {
        Status::Passed => "passed",
        Status::Failed => "failed",
        Status::Skipped => "skipped",
        Status::Stopped => "error",
    };
    [
        json!(suite),
        json!(status),
        json!(subject),
        json!(description),
        json!(message),
        json!(query),
        json!(comparison),
        json!(expected),
        json!(actual),
    ]
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

fn count(suites: &[Suite], status: Status) -> usize {
    suites.iter().flat_map(|suite| &suite.verdicts).filter(|verdict| verdict.status == status).count()
}

/// Why it did not pass, a line each.
fn details(verdict: &Verdict) -> Vec<String> {
    let mut lines = vec![verdict.message.clone()];
    // A query's text keeps its quotes, since '1' is not 1.
    let show = |value: &Value| if verdict.query.is_empty() { plain(value) } else { value.to_string() };
    lines.extend((!verdict.query.is_empty()).then(|| format!("query:    {}", verdict.query)));
    if !(verdict.query.is_empty() && verdict.expected.is_null()) && verdict.status != Status::Skipped {
        let comparison =
            if verdict.comparison == "equals" { String::new() } else { format!("{} ", verdict.comparison) };
        lines.extend([
            format!("expected: {comparison}{}", show(&verdict.expected)),
            format!("actual:   {}", show(&verdict.actual)),
        ]);
    }
    lines.iter().map(|line| printable(line).into_owned()).collect()
}

fn text(out: &mut dyn Write, suites: &[Suite]) -> Result<()> {
    for suite in suites {
        writeln!(out, "{STRONG}{}{STRONG:#}", printable(&suite.name))?;
        for verdict in &suite.verdicts {
            let (style, sign) = match verdict.status {
                Status::Passed => (GOOD, '✓'),
                Status::Skipped => (FAINT, '·'),
                Status::Failed | Status::Stopped => (WARNING, '✗'),
            };
            writeln!(
                out,
                "{style}{sign}{style:#} {}: {}",
                printable(&verdict.subject),
                printable(&verdict.description)
            )?;
            if verdict.status != Status::Passed {
                details(verdict).iter().try_for_each(|line| writeln!(out, "    {line}"))?;
            }
        }
    }
    let [passed, failed, stopped, skipped] =
        [Status::Passed, Status::Failed, Status::Stopped, Status::Skipped].map(|status| count(suites, status));
    let skipped = if skipped == 0 { String::new() } else { format!(", {skipped} skipped") };
    Ok(writeln!(out, "\n{STRONG}{passed} passed, {} failed{skipped}{STRONG:#}", failed + stopped)?)
}

fn junit(out: &mut dyn Write, suites: &[Suite]) -> Result<()> {
    // XML has no way to write the last two characters.
    let xml = |text: &str| escape(printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")).into_owned();
    let counts = |suites: &[Suite]| {
        let [failures, errors, skipped] =
            [Status::Failed, Status::Stopped, Status::Skipped].map(|status| count(suites, status));
        let tests: usize = suites.iter().map(|suite| suite.verdicts.len()).sum();
        format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}""#)
    };
    writeln!(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"tachos check\" {}>", counts(suites))?;
    for suite in suites {
        writeln!(out, r#"  <testsuite name="{}" {}>"#, xml(&suite.name), counts(std::slice::from_ref(suite)))?;
        for verdict in &suite.verdicts {
            write!(out, r#"    <testcase classname="{}" name="{}""#, xml(&verdict.subject), xml(&verdict.description))?;
            let element = match verdict.status {
                Status::Passed => {
                    writeln!(out, "/>")?;
                    continue;
                }
                Status::Failed => "failure",
                Status::Skipped => "skipped",
                Status::Stopped => "error",
            };
            let body = details(verdict).iter().map(|line| xml(line)).collect::<Vec<_>>().join("\n");
            writeln!(
                out,
                ">\n      <{element} message=\"{}\">{body}</{element}>\n    </testcase>",
                xml(&verdict.message)
            )?;
        }
        writeln!(out, "  </testsuite>")?;
    }
    Ok(writeln!(out, "</testsuites>")?)
}
