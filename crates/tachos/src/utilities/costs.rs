//! The utilities that measure: `papi_command_line`, `papi_clockres`, `papi_cost` and `papi_multiplex_cost`.

use std::hint::black_box;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use statrs::statistics::Statistics;
use tachos_papi::constants::*;
use tachos_papi::events::listing;
use tachos_papi::sets::{self, Set};
use tachos_papi::{components, events, library, timers};

use super::{Out, add, failure, presets, rule};

#[derive(Args)]
pub struct CommandLine {
    /// Show the values as unsigned
    #[arg(short)]
    unsigned: bool,
    /// Show them in hexadecimal
    #[arg(short = 'x')]
    hexadecimal: bool,
    #[arg(required = true, value_name = "EVENTNAME")]
    events: Vec<String>,
}

#[derive(Args)]
pub struct Cost {
    /// How many bars -d draws
    #[arg(short, default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000))]
    bins: u32,
    /// Draw the distribution
    #[arg(short)]
    distribution: bool,
    /// Show the quartiles and the 99th percentile
    #[arg(short)]
    percentiles: bool,
    /// Show how many calls were 1 to 10 standard deviations above the mean
    #[arg(short)]
    strays: bool,
    /// How many times to make each call
    #[arg(short, default_value_t = 1_000_000, value_parser = value_parser!(u32).range(2..=100_000_000))]
    times: u32,
}

#[derive(Args)]
pub struct MultiplexCost {
    /// The fewest events
    #[arg(short = 'm', default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    fewest: u16,
    /// One more than the most events
    #[arg(short = 'x', default_value_t = 10)]
    limit: u16,
    /// Leave out the sets with PAPI_MULTIPLEX_FORCE_SW
    #[arg(short = 's')]
    no_software: bool,
    /// Leave out the others
    #[arg(short = 'k', conflicts_with = "no_software")]
    no_kernel: bool,
    /// How many times to make each call
    #[arg(short, default_value_t = 100_000, value_parser = value_parser!(u32).range(2..=100_000_000))]
    times: u32,
}

impl CommandLine {
    pub fn run(&self, out: Out<'_>) -> Result<()> {
        writeln!(out, "\nThis utility counts the events that it is given, in a short piece of work.\n")?;
        let (mut set, mut added) = (Set::new(NULL), Vec::new());
        for name in &self.events {
            match add(&mut set, name) {
                Ok(code) => writeln!(out, "Successfully added: {name}").map(|()| added.push((name, code)))?,
                Err(error) => writeln!(out, "Failed adding: {name}\nbecause: {error}")?,
            }
        }
        ensure!(!added.is_empty(), "no event could be added");
        let mut values = vec![0; added.len()];
        set.start().map_err(failure)?;
        black_box((0..20_000_000).fold(0.5_f64, |value, _| black_box(value) * 0.999 + 0.001));
        black_box(vec![1_u8; 16 << 20]);
        set.stop(Some(&mut values)).map_err(failure)?;
        writeln!(out)?;
        for ((name, code), value) in added.into_iter().zip(values) {
            let info = events::info(code).map_err(failure)?;
            match (self.unsigned, self.hexadecimal, info.data_type) {
                (true, ..) => writeln!(out, "{name} : \t{}(u)", value.cast_unsigned()),
                (_, true, _) => writeln!(out, "{name} : \t0X{value:X}"),
                (.., DATATYPE_FP64) => {
                    writeln!(out, "{name} : \t{:.3} {}", f64::from_bits(value.cast_unsigned()), info.unit.text())
                }
                _ => writeln!(out, "{name} : \t{value} {}", info.unit.text()),
            }?;
        }
        writeln!(out)?;
        rule(out, "-", 34)
    }
}

pub fn clocks(out: Out<'_>) -> Result<()> {
    writeln!(out, "Printing Clock latency and resolution.")?;
    rule(out, "-", 47)?;
    type Clock = fn() -> i64;
    let clocks: [(&str, Clock); 4] = [
        ("PAPI_get_real_cyc", timers::real_cycles),
        ("PAPI_get_real_usec", || timers::real_ns() / 1000),
        ("PAPI_get_virt_cyc", timers::virtual_cycles),
        ("PAPI_get_virt_usec", || timers::virtual_ns() / 1000),
    ];
    for (name, clock) in clocks {
        let readings: Vec<_> = (0..1_000_000).map(|_| clock()).collect();
        let steps: Vec<_> = readings.windows(2).map(|pair| (pair[1] - pair[0]) as f64).collect();
        let [least, most, mean, deviation] = figures(&steps);
        writeln!(out, "{name}: min {least:.3}  max {most:.3} \n{:19}average {mean:.3} std {deviation:.3}", "")?;
        // A clock that moves on at every call is finer than can be seen.
        let sign = if least > 0.0 { "<" } else { " " };
        writeln!(out, "{name} : {mean:7.3}   {sign}{:7.3}", steps.iter().filter(|step| **step > 0.0).mean())?;
    }
    Ok(())
}

/// The least, the most, the mean and the standard deviation.
fn figures(samples: &[f64]) -> [f64; 4] {
    [Statistics::min(samples), Statistics::max(samples), samples.mean(), samples.std_dev()]
}

/// A call of the API, as its exported function makes it.
#[derive(Clone, Copy)]
struct Call {
    name: &'static str,
    test: &'static str,
    make: fn(i32, &mut [i64]) -> tachos_papi::Result,
}

const CALLS: [Call; 5] = [
    Call {
        name: "start/stop",
        test: "start/stop",
        make: |set, values| {
            sets::with(set, |set| set.start()).and_then(|()| sets::with(set, |set| set.stop(Some(values))))
        },
    },
    Call { name: "read", test: "read", make: |set, values| sets::with(set, |set| set.read(values)) },
    Call {
        name: "read_ts",
        test: "read with timestamp",
        make: |set, values| sets::with(set, |set| set.read(values)).map(|()| _ = black_box(timers::real_cycles())),
    },
    Call { name: "accum", test: "accum", make: |set, values| sets::with(set, |set| set.accumulate(values)) },
    Call { name: "reset", test: "reset", make: |set, _| sets::with(set, Set::reset) },
];

fn cycles(times: u32, mut work: impl FnMut() -> i32) -> Result<Vec<f64>> {
    let once = |_| {
        let before = timers::real_cycles();
        let status = work();
        if status == OK { Ok((timers::real_cycles() - before) as f64) } else { Err(failure(status)) }
    };
    (0..times).map(once).collect()
}

impl Call {
    /// The set is of the first `count` events that can be added.
    fn measure(self, times: u32, candidates: &[i32], count: usize, multiplex: Option<i32>) -> Result<Vec<f64>> {
        let (handle, mut values) = (sets::create().map_err(failure)?, vec![0; count]);
        let prepare = |set: &mut Set| {
            set.change(|settings| {
                settings.multiplex = multiplex.map(|flags| [0, flags]);
                Ok(())
            })?;
            Ok(candidates.iter().filter(|code| set.add(**code).is_ok()).take(count).count())
        };
        let added = sets::with(handle, prepare).map_err(failure)?;
        ensure!(
            added == count,
            "only {added} of {count} events can be counted at once here; `tachos doctor` tells more"
        );
        if self.name != "start/stop" {
            sets::with(handle, Set::start).map_err(failure)?;
        }
        let samples = cycles(times, || library::call(|| (self.make)(handle, &mut values).map(|()| OK)));
        let _ = sets::with(handle, |set| set.stop(None).or(Ok(())).and_then(|()| set.clean_up()));
        samples
    }
}

/// Cycles and instructions, and then whatever else the CPU's component has.
fn candidates() -> Vec<i32> {
    let first = ["PAPI_TOT_CYC", "PAPI_TOT_INS"].into_iter().flat_map(events::code);
    first.chain(listing::natives(components::CPU).events.iter().map(|event| event.code)).collect()
}

impl Cost {
    pub fn run(&self, out: Out<'_>) -> Result<()> {
        writeln!(out, "Cost of execution for PAPI start/stop, read and accum.\n\nPerforming loop latency test...")?;
        self.show(out, "loop latency", cycles(self.times, || OK)?)?;
        for call in CALLS {
            writeln!(out, "\nPerforming {} test...", call.test)?;
            self.show(
                out,
                &format!("PAPI_{} (2 counters)", call.name),
                call.measure(self.times, &candidates(), 2, None)?,
            )?;
        }
        for (kind, derivations) in
            [("POSTFIX", &["DERIVED_POSTFIX"][..]), ("[ADD|SUB]", &["DERIVED_ADD", "DERIVED_SUB"])]
        {
            let Some(info) = presets::all()?.into_iter().find(|info| derivations.contains(&info.derivation.text()))
            else {
                writeln!(out, "\tNo DERIVED_{kind} preset can be counted here, so that test is left out.")?;
                continue;
            };
            writeln!(
                out,
                "\nPerforming DERIVED_{kind} PAPI_read({} counters) test ({})...",
                info.terms,
                info.symbol.text()
            )?;
            self.show(
                out,
                &format!("PAPI_read (1 derived_{} counter)", kind.to_lowercase()),
                CALLS[1].measure(self.times, &[info.code], 1, None)?,
            )?;
        }
        Ok(())
    }

    fn show(&self, out: Out<'_>, what: &str, mut samples: Vec<f64>) -> Result<()> {
        let [least, most, mean, deviation] = figures(&samples);
        writeln!(out, "\nTotal cost for {what} over {} iterations\nmin cycles   : {least}", self.times)?;
        writeln!(out, "max cycles   : {most}\nmean cycles  : {mean:.6}\nstd deviation: {deviation:.6}")?;
        samples.sort_unstable_by(f64::total_cmp);
        for percent in [25, 50, 75, 99].into_iter().filter(|_| self.percentiles) {
            writeln!(out, "{percent}% cycles   : {}", samples[samples.len() * percent / 100])?;
        }
        if self.strays {
            writeln!(out, "\n{:14}--------# Standard Deviations Above the Mean--------", "")?;
            writeln!(out, "{}9-----10", (0..9).map(|number| format!("{number}-------")).collect::<String>())?;
            let above =
                |times| samples.len() - samples.partition_point(|it| *it <= mean + f64::from(times) * deviation);
            writeln!(out, "{}\n", (1..=10).map(|times| format!("  {}\t", above(times))).collect::<String>())?;
        }
        if self.distribution {
            writeln!(out, "\nCost distribution profile\n")?;
            let edge = |bin: u32| least + (most - least + 1.0) * f64::from(bin) / f64::from(self.bins);
            let below = |bin| samples.partition_point(|sample| *sample < edge(bin));
            let counts: Vec<_> = (0..self.bins).map(|bin| below(bin + 1) - below(bin)).collect();
            let fullest = counts.iter().copied().max().unwrap_or(1);
            (0..).zip(counts).try_for_each(|(bin, count)| {
                writeln!(out, "{:8.0}:{}", edge(bin), "*".repeat((count * 100).div_ceil(fullest)))
            })?;
        }
        Ok(())
    }
}

impl MultiplexCost {
    pub fn run(&self, out: Out<'_>) -> Result<()> {
        ensure!(self.fewest < self.limit, "-x must be more than -m");
        let candidates = candidates();
        for call in CALLS {
            let mut text = format!(
                "###Multiplexed PAPI_{}()\n#number of events\tmin cycles\tmax cycles\tmean cycles\t",
                call.name
            );
            text += "std deviation\tsw min cycles\tsw max cycles\tsw avg cycles\tsw std dev\n";
            for count in usize::from(self.fewest)..self.limit.into() {
                text += &format!("{count:20}");
                for (flags, is_left_out) in
                    [(MULTIPLEX_DEFAULT, self.no_kernel), (MULTIPLEX_FORCE_SW, self.no_software)]
                {
                    let samples =
                        if is_left_out { vec![] } else { call.measure(self.times, &candidates, count, Some(flags))? };
                    let [least, most, mean, deviation] = figures(&samples);
                    text += &format!("\t{least:10}\t{most:10}\t{mean:10.6}\t{deviation:10.6}");
                }
                text += "\n";
            }
            let file = format!("papi_{}.dat", call.name.replace('/', ""));
            std::fs::write(&file, text).with_context(|| format!("cannot write {file}"))?;
            writeln!(out, "Wrote {file}")?;
        }
        Ok(())
    }
}
