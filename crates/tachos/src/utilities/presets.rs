//! `papi_avail` and `papi_decode`.

use anyhow::Result;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use tachos_papi::abi::EventInfo;
use tachos_papi::constants::*;
use tachos_papi::events;

use super::{Out, failure, machine, natives, rule};

const TOPICS: [(&str, i32, &str); 12] = [
    ("br", PRESET_BIT_BR, "Branches"),
    ("cache", PRESET_BIT_CACH, "Caches"),
    ("cnd", PRESET_BIT_CND, "Conditions"),
    ("fp", PRESET_BIT_FP, "Floating point"),
    ("ins", PRESET_BIT_INS, "Instructions"),
    ("idl", PRESET_BIT_IDL, "Stalls and idleness"),
    ("l1", PRESET_BIT_L1, "The level 1 cache"),
    ("l2", PRESET_BIT_L2, "The level 2 cache"),
    ("l3", PRESET_BIT_L3, "The level 3 cache"),
    ("mem", PRESET_BIT_MEM, "Memory"),
    ("msc", PRESET_BIT_MSC, "Anything else"),
    ("tlb", PRESET_BIT_TLB, "TLBs"),
];

#[derive(Args)]
pub struct Avail {
    /// Only those that can be counted here
    #[arg(short, long)]
    avail: bool,
    /// The same, since each is always tried
    #[arg(short, long)]
    check: bool,
    /// Show what each is made of
    #[arg(short, long)]
    detail: bool,
    /// Show all about one event
    #[arg(short, value_name = "EVENTNAME")]
    event: Option<String>,
    #[command(flatten)]
    topics: Topics,
}

/// A bit for each flag that was given.
struct Topics(i32);

impl Args for Topics {
    fn augment_args(command: Command) -> Command {
        let flag = |(name, _, help): (&'static str, _, &'static str)| Arg::new(name).long(name).help(help);
        command.args(TOPICS.map(|topic| flag(topic).action(ArgAction::SetTrue).help_heading("Only the presets about")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Topics {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(TOPICS.iter().filter(|topic| matches.get_flag(topic.0)).map(|topic| topic.1).sum()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|topics| *self = topics)
    }
}

pub fn all() -> Result<Vec<EventInfo>> {
    events::presets().map(|preset| events::info(preset.code.cast_signed()).map_err(failure)).collect()
}

fn is_derived(info: &EventInfo) -> bool {
    !["NOT_DERIVED", "DERIVED_CMPD"].contains(&info.derivation.text())
}

fn terms(info: &EventInfo) -> impl Iterator<Item = (i32, &str)> {
    info.term_codes.into_iter().zip(info.term_names.iter().map(|name| name.text())).take(info.terms as usize)
}

pub fn table_heading(has_availability: bool) -> String {
    format!("    Name        Code    {}Deriv Description (Note)", if has_availability { "Avail " } else { "" })
}

pub fn row(info: &EventInfo, has_availability: bool) -> String {
    let yes_or_no = |is_so| if is_so { "Yes" } else { "No " };
    let availability = if has_availability { format!("{}   ", yes_or_no(info.terms > 0)) } else { String::new() };
    let note = if info.note.text().is_empty() { String::new() } else { format!(" ({})", info.note.text()) };
    let (name, description) = (info.symbol.text(), info.description.text());
    format!("{name:<12} {:#x}  {availability}{}  {description}{note}", info.code, yes_or_no(is_derived(info)))
}

impl Avail {
    pub fn run(&self, out: Out<'_>) -> Result<()> {
        machine::heading(out, "Available PAPI preset and user defined events plus hardware information.")?;
        if let Some(name) = &self.event {
            return one(out, &natives::named(name)?);
        }
        let is_wanted = |info: &EventInfo| self.topics.0 == 0 || info.topics as i32 & self.topics.0 != 0;
        self.table(out, "PAPI Preset Events", all()?.into_iter().filter(is_wanted).collect())?;
        let own = (0..events::user_events().len() as i32).map(|index| events::info(UE_MASK | index).map_err(failure));
        if own.len() > 0 {
            self.table(out, "User Defined Events", own.collect::<Result<_>>()?)?;
        }
        Ok(())
    }

    fn table(&self, out: Out<'_>, title: &str, infos: Vec<EventInfo>) -> Result<()> {
        let shows_all = !self.avail && !self.check;
        writeln!(out, "{0}\n  {title}\n{0}", "=".repeat(80))?;
        if self.detail {
            writeln!(
                out,
                "Symbol       Event Code Count   |Short Description|\n |Long Description|\n |Developer's Notes|"
            )?;
            writeln!(out, " |Derived|\n |PostFix|\n Native Code[n]: <hex> |name|")?;
        } else {
            writeln!(out, "{}", table_heading(shows_all))?;
        }
        for info in infos.iter().filter(|info| shows_all || info.terms > 0) {
            if !self.detail {
                writeln!(out, "{}", row(info, shows_all))?;
                continue;
            }
            writeln!(out, "{}\t{:#x}\t{}\t|{}|", info.symbol.text(), info.code, info.terms, info.label.text())?;
            let texts = [info.description.text(), info.note.text(), info.derivation.text(), info.postfix.text()];
            texts.iter().try_for_each(|text| writeln!(out, " |{text}|"))?;
            terms(info)
                .enumerate()
                .try_for_each(|(at, (code, name))| writeln!(out, " Native Code[{at}]: {code:#x} |{name}|"))?;
        }
        rule(out, "-", 80)?;
        let available = infos.iter().filter(|info| info.terms > 0);
        let (derived, available) = (available.clone().filter(|info| is_derived(info)).count(), available.count());
        let derived = format!("{derived} {} derived.\n", if derived == 1 { "is" } else { "are" });
        match shows_all {
            true => writeln!(out, "Of {} possible events, {available} are available, of which {derived}", infos.len())?,
            false => writeln!(out, "Of {available} available events, {derived}")?,
        }
        if available == 0 {
            writeln!(out, "No events detected!  `tachos doctor` tells why.\n")?;
        }
        Ok(())
    }
}

fn one(out: Out<'_>, info: &EventInfo) -> Result<()> {
    writeln!(out, "{:<30}{}\n{:<30}{:#x}", "Event name:", info.symbol.text(), "Event Code:", info.code)?;
    if info.code & UE_MASK == NATIVE_MASK {
        return Ok(writeln!(
            out,
            "{:<30}0\n{:<29}|{}|",
            "Number of Register Values:",
            "Description:",
            info.description.text()
        )?);
    }
    writeln!(out, "{:<30}{}", "Number of Native Events:", info.terms)?;
    for (label, text) in [
        ("Short Description:", info.label.text()),
        ("Long Description:", info.description.text()),
        ("Developer's Notes:", info.note.text()),
        ("Derived Type:", info.derivation.text()),
        ("Postfix Processing String:", info.postfix.text()),
    ] {
        writeln!(out, "{label:<29}|{text}|")?;
    }
    for (index, (code, name)) in terms(info).enumerate() {
        let description = events::info(code).map(|term| term.description.text().to_owned()).unwrap_or_default();
        writeln!(out, " Native Code[{index}]: {code:#x} |{name}|\n Number of Register Values: 0")?;
        writeln!(out, " Native Event Description: |{description}|\n")?;
    }
    Ok(())
}

pub fn decode(out: Out<'_>, only_available: bool) -> Result<()> {
    let quoted =
        |text: &str| if text.is_empty() { String::new() } else { format!("\"{}\"", text.replace('"', "\"\"")) };
    writeln!(out, "name,derived,postfix,short_descr,long_descr,note,[native,...]\n")?;
    for info in all()?.iter().filter(|info| !only_available || info.terms > 0) {
        let texts = [info.label.text(), info.description.text(), info.note.text()].map(quoted).join(",");
        let terms =
            terms(info).map(|(_, name)| format!(",{}", if name.contains(',') { quoted(name) } else { name.into() }));
        let (name, derivation, postfix) = (info.symbol.text(), info.derivation.text(), info.postfix.text());
        writeln!(out, "{name},{derivation},{postfix},{texts}{}", terms.collect::<String>())?;
    }
    Ok(())
}
