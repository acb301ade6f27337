//! What the environment asks of the high-level API.

use std::fmt::Arguments;
use std::path::PathBuf;
use std::sync::LazyLock;

use tachos_counters::{Error, expand, find};

use super::CLOCKS;
use crate::constants::*;
use crate::library::{self, V7_2};
use crate::sets::Set;
use crate::{Result, components, events, variable, warn};

const RANK_VARIABLES: [&str; 5] = ["OMPI_COMM_WORLD_RANK", "ALPS_APP_PE", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"];

pub struct Settings {
    pub events: Vec<Counted>,
    /// For the clocks, and then for each event.
    pub styles: Vec<Style>,
    pub folder: PathBuf,
    pub rank: Option<u32>,
    pub prints_report: bool,
    /// All regions are shown as one thread's.
    pub is_one_thread: bool,
    is_multiplexed: bool,
    is_verbose: bool,
}

pub struct Counted {
    pub name: String,
    pub component: &'static str,
    code: i32,
}

#[derive(Clone, Copy, Default)]
pub struct Style {
    /// A region has the value at its end, and not the change.
    pub is_instant: bool,
    pub is_real: bool,
}

impl Settings {
    pub fn get() -> &'static Self {
        static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::read);
        library::start();
        library::note_threads();
        &SETTINGS
    }

    fn read() -> Self {
        let prefix = std::env::var_os("PAPI_OUTPUT_DIRECTORY").map(PathBuf::from).unwrap_or_default();
        let folder = prefix.join("papi_hl_output");
        let mut settings = Self {
            events: vec![],
            styles: vec![Style::default(); CLOCKS],
            folder: std::path::absolute(&folder).unwrap_or(folder),
            rank: RANK_VARIABLES.iter().find_map(|name| variable(name)?.trim().parse().ok()),
            prints_report: variable("PAPI_REPORT").is_some(),
            is_one_thread: variable("PAPI_HL_THREAD_MULTIPLE").is_some_and(|value| value.trim() == "0"),
            is_multiplexed: variable("PAPI_MULTIPLEX").is_some(),
            is_verbose: variable("PAPI_HL_VERBOSE").is_some(),
        };
        let mut trial = settings.empty_set();
        let wanted = expand(&variable("PAPI_EVENTS").unwrap_or_default());
        let wanted = wanted.inspect_err(|error| warn(format_args!("PAPI-HL Warning: PAPI_EVENTS: {error}")));
        for item in wanted.unwrap_or_default().concat() {
            if let Err(cause) = settings.add(&mut trial, &item) {
                warn(format_args!("PAPI-HL Warning: PAPI_EVENTS: {item} is not counted: {cause}"));
            }
        }
        if settings.events.is_empty() {
            settings.add_defaults(&mut trial);
        }
        let names: Vec<_> = settings.events.iter().map(|event| &*event.name).collect();
        settings.tell(format_args!("Info: counting {} into {}", names.join(", "), settings.folder.display()));
        settings
    }

    /// Those that cannot be counted are left out. Of the alternatives, the first that can is taken.
    fn add_defaults(&mut self, trial: &mut Set) {
        let always: [&[&str]; 3] = [&["perf::TASK-CLOCK"], &["PAPI_TOT_INS"], &["PAPI_TOT_CYC"]];
        let before_7_2: [&[&str]; 2] =
            [&["PAPI_FP_INS", "PAPI_VEC_SP", "PAPI_VEC_DP"], &["PAPI_FP_OPS", "PAPI_SP_OPS", "PAPI_DP_OPS"]];
        for alternatives in always.iter().chain(before_7_2.iter().filter(|_| library::version() < V7_2)) {
            alternatives.iter().find(|name| self.add(trial, name).is_ok());
        }
    }

    fn add(&mut self, trial: &mut Set, item: &str) -> std::result::Result<(), String> {
        let (name, is_instant) = match item.rsplit_once('=') {
            Some((name, style)) if style.trim().eq_ignore_ascii_case("instant") => (name.trim(), Some(true)),
            Some((name, style)) if style.trim().eq_ignore_ascii_case("delta") => (name.trim(), Some(false)),
            _ => (item, None),
        };
        let added = events::code(name).and_then(|code| match trial.codes().any(|own| own == code) {
            true => Ok(None),
            false => events::info(code).map(Some),
        });
        let Some(info) = added.map_err(|code| cause(name, code))? else { return Ok(()) };
        trial.add(info.code).map_err(|code| cause(name, code))?;
        let is_instant = is_instant.unwrap_or(info.value_type == VALUETYPE_ABSOLUTE);
        self.styles.push(Style { is_instant, is_real: info.data_type == DATATYPE_FP64 });
        self.events.push(Counted {
            name: name.into(),
            component: components::name(info.component as usize),
            code: info.code,
        });
        Ok(())
    }

    fn empty_set(&self) -> Set {
        let mut set = Set::new(NULL);
        let _ = set.change(|settings| {
            (settings.multiplex, settings.inherit) = (self.is_multiplexed.then_some([0; 2]), INHERIT_NONE);
            Ok(())
        });
        set
    }

    /// Where nothing can be counted, regions still have their times.
    pub fn started_set(&self) -> Result<Set> {
        let mut set = self.empty_set();
        self.events.iter().try_for_each(|event| set.add(event.code))?;
        if set.is_empty() { Ok(set) } else { set.start().map(|()| set) }
    }

    pub fn tell(&self, text: Arguments<'_>) {
        if self.is_verbose {
            let _ = std::io::Write::write_all(&mut std::io::stdout(), format!("PAPI-HL {text}\n").as_bytes());
        }
    }
}

fn cause(name: &str, code: i32) -> String {
    match find(name).and_then(|event| event.check()) {
        _ if code == ECNFLCT => format!("{}; PAPI_MULTIPLEX=1 lets them take turns", Error::Conflict),
        Err(error) if !name.starts_with("sde:::") => error.to_string(),
        _ => library::message(code).unwrap_or_default().to_string_lossy().into(),
    }
}
