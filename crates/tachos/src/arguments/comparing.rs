use std::path::PathBuf;

use clap::Args;

use super::{DEFAULT_TRACE, Filters, Format};

#[derive(Args)]
#[command(after_help = "\
Each side is a trace, or a folder of repeated runs. Only runs show how large the noise is.

Examples:
  tachos diff old.db new.db
  tachos diff main/ branch/ --fail-above 5 --format markdown")]
pub struct Diff {
    pub before: PathBuf,
    pub after: PathBuf,
    /// Exit with 65 if something grew by more than this, and beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    pub fail_above: Option<f64>,
    #[arg(long, value_enum, default_value_t)]
    pub format: Format,
    /// Rows, or 0 for all [default: 20, or all in JSON and CSV]
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    #[command(flatten)]
    pub filter: Filters,
}

#[derive(Args)]
#[command(mut_arg("name", |name| name.hide(true)))]
pub struct View {
    /// A trace, a job's journal, or whatever `import` takes
    #[arg(default_value = DEFAULT_TRACE)]
    pub file: PathBuf,
    /// Show what changed from FILE to this, as `diff` does
    pub after: Option<PathBuf>,
    #[arg(short, long, value_name = "PAGE", default_value = "tachos.html")]
    pub output: PathBuf,
    #[command(flatten)]
    pub filter: Filters,
}

fn percent(text: &str) -> anyhow::Result<f64> {
    let percent: f64 = text.trim_end_matches('%').parse()?;
    anyhow::ensure!(percent.is_finite() && percent >= 0.0, "it must be 0 or more");
    Ok(percent)
}
