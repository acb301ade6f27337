mod golden;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tachos_analysis::rules::{RuleFile, Status, Validator};
use tachos_formats::import;
use tachos_trace::Trace;

use crate::arguments::{self, Check};
use crate::show::verdicts::{self, Suite};
use crate::{show, source};

const DEFAULT_RULES: &str = "default-rules.json";

/// The outcomes that have an exit status of their own, as with AMD's validator.
#[derive(Debug, thiserror::Error)]
pub enum CheckFailure {
    #[error("{0} of {1} checks failed")]
    Failed(usize, usize),
    #[error("no trace was named: put it before --rules, as in `tachos check tachos.db --rules rules.json`")]
    NoTrace,
    #[error("the gate fails: {0} has grown")]
    Slower(String),
}

impl CheckFailure {
    pub fn status(&self) -> u8 {
        if matches!(self, Self::NoTrace) { 64 } else { 65 }
    }
}

pub fn check(mut arguments: Check) -> Result<()> {
    let file = arguments.file.take().or(arguments.database.take()).ok_or(CheckFailure::NoTrace)?;
    if arguments.rules.is_empty() && arguments.golden.is_none() {
        if !Path::new(DEFAULT_RULES).exists() {
            arguments::refuse("check", &format!("give --rules or --golden: there is no {DEFAULT_RULES} here"));
        }
        arguments.rules.push(DEFAULT_RULES.into());
    }
    let mut suites = if arguments.rules.is_empty() { Vec::new() } else { by_rules(&file, &arguments)? };
    suites.extend(arguments.golden.as_ref().map(|golden| golden::compare(&file, golden, &arguments)).transpose()?);

    let mut stdout = show::buffered(std::io::stdout());
    let written = verdicts::write(&mut stdout, arguments.format, &suites).and_then(|()| Ok(stdout.flush()?));
    let all = || suites.iter().flat_map(|suite| suite.verdicts.iter().map(move |verdict| (suite, verdict)));
    if let Some((suite, verdict)) = all().find(|(_, verdict)| verdict.status == Status::Stopped) {
        bail!("{}: the check \"{}\" cannot be judged: {}", suite.name, verdict.description, verdict.message);
    }
    // A failure outranks a closed pipe.
    match all().filter(|(_, verdict)| verdict.status == Status::Failed).count() {
        0 => written,
        failed => Err(CheckFailure::Failed(failed, all().count()).into()),
    }
}

fn by_rules(file: &Path, arguments: &Check) -> Result<Vec<Suite>> {
    let parse = |path: &PathBuf| {
        serde_json::from_str::<RuleFile>(&source::settings(path)?)
            .with_context(|| format!("{} is no rule file", path.display()))
    };
    let rule_files = arguments.rules.iter().map(parse).collect::<Result<Vec<_>>>()?;
    ensure!(
        rule_files.iter().any(|rules| !rules.required_tables.is_empty()),
        "there are no rules in {}",
        arguments.rules[0].display()
    );
    let is_plain_sqlite =
        !import::is_stream(file) && source::journal_of(file).is_none() && import::is_other_database(file);
    let trace = if is_plain_sqlite { Trace::open_any(file)? } else { source::open_for_sql(file)? };
    let (validator, mut suites) =
        (Validator::new(trace, arguments.timeout, &arguments.gpu_category_to_skip)?, Vec::<Suite>::new());
    for (path, rules) in arguments.rules.iter().zip(&rule_files) {
        let verdicts = show::while_waiting("checking the rules", || validator.validate(&rules.required_tables))?;
        let has_stopped = verdicts.last().is_some_and(|verdict| verdict.status == Status::Stopped);
        suites.push(Suite { name: path.display().to_string(), verdicts });
        if has_stopped {
            break;
        }
    }
    Ok(suites)
}
