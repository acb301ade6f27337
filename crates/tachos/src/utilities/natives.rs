//! `papi_native_avail`, `papi_event_chooser` and `papi_xml_event_info`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use quick_xml::escape::escape;
use tachos_papi::abi::EventInfo;
use tachos_papi::constants::*;
use tachos_papi::events::listing::{self, Listed};
use tachos_papi::machine::hardware;
use tachos_papi::sets::Set;
use tachos_papi::{components, events};

use super::{Out, add, failure, machine, presets, rule};
use crate::show::printable;

#[derive(Args)]
pub struct NativeAvail {
    /// Try each event, and mark those that cannot be added
    #[arg(short, long)]
    check: bool,
    /// Add the software-defined events of this library, or of this program's libraries; also -sde
    #[arg(long, value_name = "FILE")]
    sde: Option<PathBuf>,
    /// Show all about one event
    #[arg(short, value_name = "EVENTNAME")]
    event: Option<String>,
    /// Only the events whose names contain this
    #[arg(short, value_name = "EVENTSTR")]
    include: Option<String>,
    /// Only those whose names do not
    #[arg(short = 'x', value_name = "EVENTSTR")]
    exclude: Option<String>,
    /// Leave out the unit masks
    #[arg(long)]
    noqual: bool,
    /// Only POWER's events had groups
    #[arg(long, hide = true)]
    nogroups: bool,
    /// Only Itanium's events could do any of these
    #[arg(long, aliases = ["dear", "iarr", "iear", "opcm"], hide = true)]
    darr: bool,
}

#[derive(Args)]
pub struct Chooser {
    #[arg(value_enum, ignore_case = true)]
    kind: Kind,
    #[arg(required = true, value_name = "EVENT")]
    events: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "UPPER")]
enum Kind {
    Native,
    Preset,
}

#[derive(Args)]
pub struct Xml {
    /// Only presets
    #[arg(short)]
    presets: bool,
    /// Only native events
    #[arg(short)]
    natives: bool,
    /// Only the component with this index
    #[arg(short, value_name = "N")]
    component: Option<usize>,
    /// Only the events that can be counted together with these
    #[arg(value_name = "EVENT")]
    events: Vec<String>,
}

pub fn named(name: &str) -> Result<EventInfo> {
    let explain = |code| tachos_counters::find(name).map_or_else(Into::into, |_| failure(code));
    events::code(name).and_then(events::info).map_err(explain)
}

fn active_components() -> impl Iterator<Item = usize> {
    (0..components::count()).filter(|component| components::obstacle(*component).is_none())
}

fn set_of(names: &[String]) -> Result<Set> {
    let mut set = Set::new(NULL);
    names
        .iter()
        .try_for_each(|name| add(&mut set, name).map(drop).with_context(|| format!("{name} cannot be added")))?;
    Ok(set)
}

fn fits(set: &mut Set, code: i32) -> bool {
    set.add(code).and_then(|()| set.remove(code)).is_ok()
}

/// It may need one of its unit masks.
fn fits_somehow(set: &mut Set, event: &Listed) -> bool {
    [event].into_iter().chain(&event.masks).any(|form| fits(set, form.code))
}

fn mask_name<'a>(event: &Listed, mask: &'a Listed) -> &'a str {
    &mask.name[event.name.len()..]
}

/// The file may be a program, which cannot be loaded, so its libraries are asked too.
fn software_defined(file: &Path) -> Result<Vec<Listed>> {
    let file = file.canonicalize().with_context(|| format!("cannot read {}", file.display()))?;
    let needed = Command::new("ldd").arg(&file).output().context("cannot run ldd")?;
    ensure!(needed.status.success(), "{} is neither a shared library nor a program that uses any", file.display());
    let needed = String::from_utf8_lossy(&needed.stdout);
    let needed = needed.lines().filter_map(|line| Some(Path::new(line.split_once(" => ")?.1.rsplit_once(" (")?.0)));
    for library in needed.chain([&*file]) {
        let has_hook = std::fs::read(library)
            .is_ok_and(|bytes| memchr::memmem::find(&bytes, b"papi_sde_hook_list_events").is_some());
        if has_hook && let Err(error) = tachos_sde::ask_library(library) {
            let hint = if library == file { ": only its libraries' events can be listed from outside it" } else { "" };
            crate::show::tell(format_args!("{error}{hint}"));
        }
    }
    let listed = |[name, description]: [String; 2]| Listed {
        code: NULL,
        name: format!("sde:::{name}"),
        description,
        masks: vec![],
    };
    Ok(tachos_sde::events().into_iter().map(listed).collect())
}

impl NativeAvail {
    pub fn run(&self, out: Out<'_>) -> Result<()> {
        let defined = self.sde.as_deref().map(software_defined).transpose()?;
        machine::heading(out, "Available native events and hardware information.")?;
        let mut listings: Vec<_> =
            active_components().map(|index| (components::name(index), listing::natives(index))).collect();
        listings.extend(defined.map(|events| ("sde", listing::Listing::of(events).into())));
        if let Some(name) = &self.event {
            let mut all = listings.iter().flat_map(|(_, listing)| &listing.events);
            return one(out, name, all.find(|event| event.name.eq_ignore_ascii_case(name)));
        }
        let mut count = 0;
        for (component, listing) in &listings {
            writeln!(out, "{0}\n Native Events in Component: {component}\n{0}", "=".repeat(79))?;
            for event in listing.events.iter().filter(|event| self.is_wanted(&event.name)) {
                self.entry(out, event)?;
                count += 1;
            }
        }
        Ok(writeln!(out, "\nTotal events reported: {count}")?)
    }

    fn is_wanted(&self, name: &str) -> bool {
        let has = |text: &String| name.contains(text.as_str());
        !self.darr && self.include.as_ref().is_none_or(has) && !self.exclude.as_ref().is_some_and(has)
    }

    fn entry(&self, out: Out<'_>, event: &Listed) -> Result<()> {
        let describe = |out: Out<'_>, text: &str| {
            textwrap::wrap(&printable(text), 66).iter().try_for_each(|line| writeln!(out, "|{:12}{line:<66}|", ""))
        };
        let is_refused = self.check && event.code != NULL && !fits_somehow(&mut Set::new(NULL), event);
        writeln!(out, "| {:<73}{:4}|", printable(&event.name), if is_refused { "<NA>" } else { "" })?;
        describe(out, &event.description)?;
        if let Some(unit) = events::info(event.code).ok().map(|info| info.unit).filter(|unit| !unit.text().is_empty()) {
            writeln!(out, "|     Units: {:<66}|", unit.text())?;
        }
        for mask in event.masks.iter().filter(|_| !self.noqual) {
            writeln!(out, "|     {:<73}|", mask_name(event, mask))?;
            describe(out, &mask.description)?;
        }
        rule(out, "-", 80)
    }
}

fn one(out: Out<'_>, name: &str, listed: Option<&Listed>) -> Result<()> {
    let description = match listed {
        Some(event) => event.description.clone(),
        None => named(name)?.description.text().into(),
    };
    writeln!(out, "Event name:     {name}\nDescription:    {}", printable(&description))?;
    if let Some(event) = listed.filter(|event| !event.masks.is_empty()) {
        writeln!(out, "\nQualifiers:         Name -- Description")?;
        let mut masks = event.masks.iter();
        masks.try_for_each(|mask| {
            writeln!(out, "      Info:   {:>10} -- {}", mask_name(event, mask), mask.description)
        })?;
    }
    Ok(())
}

impl Chooser {
    pub fn run(&self, out: Out<'_>) -> Result<()> {
        let mut set = set_of(&self.events)?;
        machine::heading(out, "Event Chooser: Available events which can be added with given events.")?;
        let lines: Vec<_> = match self.kind {
            Kind::Preset => {
                writeln!(out, "{}", presets::table_heading(false))?;
                presets::all()?
                    .iter()
                    .filter(|info| fits(&mut set, info.code))
                    .map(|info| presets::row(info, false))
                    .collect()
            }
            Kind::Native => {
                let line = |event: &Listed| {
                    let mask = |mask: &Listed| {
                        format!("\n    {:#x}{}  |{}|", mask.code, mask_name(event, mask), mask.description)
                    };
                    let masks: String = event.masks.iter().map(mask).collect();
                    format!("{}\t{:#x}\n |{}|{masks}", event.name, event.code, event.description)
                };
                let listings: Vec<_> = active_components().map(listing::natives).collect();
                listings
                    .iter()
                    .flat_map(|it| &it.events)
                    .filter(|event| fits_somehow(&mut set, event))
                    .map(line)
                    .collect()
            }
        };
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        rule(out, "-", 73)?;
        Ok(writeln!(out, "Total events reported: {}", lines.len())?)
    }
}

impl Xml {
    pub fn run(&self, out: Out<'_>) -> Result<()> {
        if let Some(index) = self.component.filter(|index| *index >= components::count()) {
            return Err(anyhow!(
                "there is no component {index}; papi_component_avail lists {}, from 0",
                components::count()
            ));
        }
        let mut set = set_of(&self.events)?;
        writeln!(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<eventinfo>")?;
        xml_hardware(out)?;
        let open = |index, name: &str, description: &str| {
            format!(
                "    <event index=\"{index}\" name=\"{}\" desc=\"{}\">",
                escape(name),
                escape(printable(description))
            )
        };
        for component in active_components().filter(|own| self.component.is_none_or(|wanted| wanted == *own)) {
            let kind = if component == components::CPU { "CPU" } else { "Unknown" };
            writeln!(out, "<component index=\"{component}\" type=\"{kind}\" id=\"{}\">", components::name(component))?;
            if self.natives || !self.presets {
                writeln!(out, "  <eventset type=\"NATIVE\">")?;
                let listing = listing::natives(component);
                for (index, event) in listing
                    .events
                    .iter()
                    .enumerate()
                    .filter(|it| self.events.is_empty() || fits_somehow(&mut set, it.1))
                {
                    writeln!(out, "{}", open(index, &event.name, &event.description))?;
                    for mask in &event.masks {
                        let (name, description) = (escape(&mask.name), escape(&mask.description));
                        writeln!(out, "        <modifier name=\"{name}\" desc=\"{description}\"> </modifier>")?;
                    }
                    writeln!(out, "    </event>")?;
                }
                writeln!(out, "  </eventset>")?;
            }
            if self.presets || !self.natives {
                writeln!(out, "  <eventset type=\"PRESET\">")?;
                let all = if component == components::CPU { presets::all()? } else { vec![] };
                for (index, info) in all.iter().enumerate().filter(|(_, info)| fits(&mut set, info.code)) {
                    writeln!(out, "{}\n    </event>", open(index, info.symbol.text(), info.description.text()))?;
                }
                writeln!(out, "  </eventset>")?;
            }
            writeln!(out, "</component>")?;
        }
        Ok(writeln!(out, "</eventinfo>")?)
    }
}

fn xml_hardware(out: Out<'_>) -> Result<()> {
    let info = hardware();
    let numbers = |out: Out<'_>, indent: usize, numbers: &[(&str, i32)]| {
        numbers.iter().try_for_each(|(tag, value)| writeln!(out, "{:indent$}<{tag} value=\"{value}\"/>", ""))
    };
    writeln!(out, "<hardware>")?;
    for (tag, name, code) in [("vendor", &info.vendor_name, info.vendor), ("model", &info.model_name, info.model)] {
        writeln!(out, "  <{tag} string=\"{}\"/>\n  <{tag}Code value=\"{code}\"/>", escape(name.text()))?;
    }
    writeln!(out, "  <cpuRevision value=\"{:.6}\"/>\n  <cpuID>", info.revision)?;
    numbers(out, 4, &[("family", info.cpuid[0]), ("model", info.cpuid[1]), ("stepping", info.cpuid[2])])?;
    writeln!(out, "  </cpuID>")?;
    numbers(out, 2, &[("cpuMaxMegahertz", info.most_mhz), ("cpuMinMegahertz", info.least_mhz)])?;
    numbers(out, 2, &[("threads", info.threads_a_core), ("cores", info.cores_a_socket), ("sockets", info.sockets)])?;
    numbers(out, 2, &[("nodes", info.nodes), ("cpuPerNode", info.cpus_a_node), ("totalCPUs", info.cpus)])?;
    Ok(writeln!(out, "</hardware>")?)
}
