//! ROCTracer's settings. Each is a flag, or else the variable that ROCTracer reads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use quick_xml::events::{BytesStart, Event};
use tachos_journal::{Calls, Choice};
use tachos_recorder::Schedule;

use crate::show;

const DOMAINS: [&str; 5] = ["hip", "hsa", "sys", "roctx", "pcs"];

#[derive(Args)]
#[command(next_help_heading = "In place of ROCTracer")]
pub struct Roctracer {
    /// Print ROCTracer's lines on standard output at every flush
    #[arg(long)]
    pub live: bool,
    /// Write them into files in this folder instead [env: ROCP_OUTPUT_DIR]
    #[arg(long, value_name = "DIR")]
    output_dir: Option<PathBuf>,
    /// Of AMD's sources record only these: hip, hsa, sys, roctx [env: ROCTRACER_DOMAIN]
    #[arg(long, value_name = "LIST")]
    domain: Option<String>,
    /// An XML file of sources and calls to record [env: ROCP_INPUT]
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// --flush-interval in microseconds [env: ROCP_FLUSH_RATE]
    #[arg(long, value_name = "N", conflicts_with = "flush_interval")]
    flush_rate: Option<String>,
    /// --delay, --duration and --period in microseconds; a delay of -1 is --start-paused [env: ROCP_CTRL_RATE]
    #[arg(long, value_name = "DELAY:LENGTH:PERIOD", allow_hyphen_values = true, conflicts_with_all = ["delay", "duration"])]
    ctrl_rate: Option<String>,
}

/// Parses the flag or else the variable, and names which in an error. An empty variable is not set.
fn setting<Raw: Clone + From<String> + AsRef<std::ffi::OsStr>, T>(
    given: &Option<Raw>,
    [flag, variable]: [&str; 2],
    parse: impl FnOnce(&Raw) -> Result<T>,
) -> Result<Option<(T, String)>> {
    let from_variable = || Some((std::env::var(variable).ok().filter(|value| !value.is_empty())?.into(), variable));
    let Some((value, name)) = given.clone().map(|value| (value, flag)).or_else(from_variable) else { return Ok(None) };
    let origin = format!("{name}={}", value.as_ref().display());
    parse(&value).with_context(|| origin.clone()).map(|parsed| Some((parsed, origin)))
}

impl Roctracer {
    pub fn folder(&self) -> Result<Option<PathBuf>> {
        let check = |folder: &PathBuf| {
            tempfile::tempfile_in(folder).context("no file can be written there")?;
            Ok(folder.clone())
        };
        Ok(setting(&self.output_dir, ["--output-dir", "ROCP_OUTPUT_DIR"], check)?.map(|(folder, _)| folder))
    }

    pub fn flush_interval(&self) -> Result<Option<Duration>> {
        let parse = |text: &String| {
            text.trim().parse().ok().filter(|rate| *rate > 0).context("it must be microseconds, above 0")
        };
        let rate = setting(&self.flush_rate, ["--flush-rate", "ROCP_FLUSH_RATE"], parse)?;
        Ok(rate.map(|(rate, _)| Duration::from_micros(rate).max(Duration::from_millis(1))))
    }

    /// With whether to start paused.
    pub fn schedule(&self) -> Result<Option<(Schedule, bool)>> {
        let parse =
            |text: &String| match *text.split(':').map(|part| part.trim().parse().ok()).collect::<Vec<Option<i64>>>() {
                [Some(-1), Some(_), Some(_)] => Ok((Schedule::default(), true)),
                [Some(delay @ 0..), Some(length @ 0..), Some(period @ 0..)] => {
                    ensure!(length <= period, "its length is over its period");
                    ensure!(length > 0, "its length is 0, so nothing would be recorded");
                    let [delay, length, period] =
                        [delay, length, period].map(|time| Duration::from_micros(time as u64));
                    let is_repeating = length < period;
                    Ok((
                        Schedule {
                            delay,
                            duration: is_repeating.then_some(length),
                            period: is_repeating.then_some(period),
                        },
                        false,
                    ))
                }
                _ => bail!("it must be DELAY:LENGTH:PERIOD, in microseconds"),
            };
        Ok(setting(&self.ctrl_rate, ["--ctrl-rate", "ROCP_CTRL_RATE"], parse)?.map(|(schedule, _)| schedule))
    }

    /// `None` if nothing narrows it. The file adds to the domains.
    pub fn choice(&self) -> Result<Option<Choice>> {
        let mut choice = Choice::default();
        let domains = setting(&self.domain, ["--domain", "ROCTRACER_DOMAIN"], |text| {
            let [hip, hsa, sys, roctx, pcs] = DOMAINS.map(|domain| text.to_lowercase().contains(domain));
            ensure!(hip || hsa || sys || roctx || pcs, "it names none of {}", DOMAINS.join(", "));
            let is_unknown =
                |word: &&str| !word.is_empty() && !DOMAINS.iter().any(|domain| word.to_lowercase().contains(domain));
            if let Some(word) = text.split(|c: char| !c.is_alphanumeric()).find(is_unknown) {
                show::tell(format_args!("the domain {word} is none of {}, and is left out", DOMAINS.join(", ")));
            }
            let calls = |is_on| if is_on { Calls::All } else { Calls::None };
            choice = Choice {
                markers: roctx,
                hip: calls(hip || sys),
                hsa: calls(hsa || sys),
                copies: hsa,
                ..Choice::default()
            };
            Ok(if pcs { " (PC samples are not offered)" } else { "" })
        })?;
        let file = setting(&self.input, ["--input", "ROCP_INPUT"], |path| read_input(path, &mut choice))?;
        if let Some((false, origin)) = &file {
            show::tell(format_args!("{origin} has no <trace> element, so it narrows nothing"));
        }
        let origins = domains.map(|(remark, origin)| origin + remark).into_iter();
        let origins: Vec<_> =
            origins.chain(file.filter(|(has_traces, _)| *has_traces).map(|(_, origin)| origin)).collect();
        Ok((!origins.is_empty()).then(|| Choice { origin: origins.join(" and "), ..choice }))
    }
}

/// Whether it has a `trace` element. rocprof's lines for counters may be among them, and it has no root.
fn read_input(path: &Path, choice: &mut Choice) -> Result<bool> {
    let text = crate::source::settings(path)?;
    let (mut reader, mut trace) = (quick_xml::Reader::from_str(&text), None::<String>);
    let mut listed = BTreeMap::<_, BTreeSet<String>>::new();
    let attribute = |element: &BytesStart<'_>, name: &str| -> Result<Option<String>> {
        let attributes = element.html_attributes().collect::<Result<Vec<_>, _>>()?;
        Ok(attributes
            .iter()
            .find(|attribute| attribute.key.as_ref().eq_ignore_ascii_case(name))
            .map(|found| found.value.to_string()))
    };
    loop {
        let event = reader.read_event();
        let line =
            text.as_bytes()[..reader.buffer_position() as usize].iter().filter(|byte| **byte == b'\n').count() + 1;
        let mut take = |element: &BytesStart<'_>| -> Result<()> {
            let calls = match &*element.name().as_ref().to_lowercase() {
                "trace" => {
                    trace = Some(attribute(element, "name")?.context("a trace has no name")?.to_uppercase());
                    Calls::All
                }
                "parameters" => {
                    let list = attribute(element, "api")?.unwrap_or_default().replace(',', " ");
                    let names: BTreeSet<_> = list.split_whitespace().map(String::from).collect();
                    if names.is_empty() { Calls::All } else { Calls::Only(names) }
                }
                _ => return Ok(()),
            };
            let calls = match calls {
                Calls::Only(names) => {
                    let all = listed.entry(trace.clone()).or_default();
                    all.extend(names);
                    Calls::Only(all.clone())
                }
                calls => calls,
            };
            match trace.as_deref() {
                Some("HIP") => choice.hip = calls,
                Some("HSA") => choice.hsa = calls,
                Some("GPU") => choice.copies = true,
                Some("ROCTX") => choice.markers = true,
                Some(other) => bail!("the trace {other} is none of HIP, HSA, GPU and rocTX"),
                None => {}
            }
            Ok(())
        };
        match event {
            Ok(Event::Eof) => return Ok(trace.is_some()),
            Ok(Event::Start(element) | Event::Empty(element)) => take(&element),
            other => other.map(drop).map_err(Into::into),
        }
        .with_context(|| format!("line {line}"))?;
    }
}
