use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use tachos_formats::import::Depth;

use crate::arguments::Import;
use crate::show::{self, units};
use crate::source;

pub fn import(Import { files, output }: &Import) -> Result<()> {
    let output = source::followed(output);
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let replaced: Vec<_> =
        [output.clone(), output.with_added_extension("old")].iter().filter_map(|path| identity(path)).collect();
    let is_replaced = |path: &Path| identity(path).is_some_and(|file| replaced.contains(&file));
    let inputs = source::list(files, is_replaced)?;
    if let Some(input) = inputs.iter().find(|input| is_replaced(&input.path)) {
        bail!("writing {} would replace the input {}; give -o another name", output.display(), input.name.display());
    }
    if let Some(journal) = source::journal_of(&output) {
        bail!("{} is the journal of a recording to {}; give -o another name", journal.display(), output.display());
    }
    let outcome = source::import_into(inputs, &output, &source::scratch()?, Depth::Whole)?;
    source::warn(&outcome);
    outcome
        .notes
        .iter()
        .filter(|note| note.source != "job")
        .for_each(|note| show::tell(format_args!("{}", note.cause)));
    show::tell(format_args!(
        "wrote {} ({}): {}, {} and {} among them, from {}",
        output.display(),
        units::bytes(output.metadata()?.len()),
        units::counted(outcome.tally.records, "record", "records"),
        units::counted(outcome.tally.kernels, "kernel", "kernels"),
        units::counted(outcome.tally.copies, "copy", "copies"),
        units::counted(outcome.files as u64, "file", "files"),
    ));
    Ok(())
}
