mod heap;
mod parquet;
mod stacks;

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tachos_formats::{ExportError, chrome, perfetto, roctracer};

use crate::arguments::{self, Export, ExportFormat, StackKind};
use crate::{building, show, source};

const BUFFER_BYTES: usize = 256 << 10;

type Buffered<'a> = BufWriter<&'a mut dyn Write>;

/// `None` is standard output.
pub(super) struct Destination(Option<PathBuf>);

pub fn export(arguments: Export) -> Result<()> {
    let Export { file, format, output, stacks, unsampled, measure, memprof_version, ranks, filter } = arguments;
    if format == ExportFormat::Parquet {
        if filter.into_filter("export") != Default::default() {
            arguments::refuse("export", "parquet takes --ranks, and no other filter");
        }
        return parquet::write(
            &file,
            &output.unwrap_or_else(|| arguments::refuse("export", "parquet is a folder: give -o DIR")),
            ranks,
        );
    } else if ranks.is_some() {
        arguments::refuse("export", "--ranks is for --to parquet");
    }
    let is_heap = match format {
        ExportFormat::HeapFolded | ExportFormat::Memprof => true,
        ExportFormat::Folded | ExportFormat::Pprof => stacks == StackKind::Heap,
        _ => false,
    };
    let (filter, is_stacks) =
        (filter.into_filter("export"), is_heap || matches!(format, ExportFormat::Folded | ExportFormat::Pprof));
    if measure.is_some() && !(is_heap && matches!(format, ExportFormat::HeapFolded | ExportFormat::Folded)) {
        arguments::refuse("export", "--measure is for --to heap-folded");
    }
    if matches!(format, ExportFormat::Pprof | ExportFormat::Perfetto | ExportFormat::Memprof)
        && output.is_none()
        && io::stdout().is_terminal()
    {
        arguments::refuse("export", "that format is binary: give -o FILE");
    }
    if !is_stacks && !filter.names.is_empty() {
        arguments::refuse(
            "export",
            "--name only filters stacks; narrow a timeline with --process, --thread, --from and --until",
        );
    }
    let is_input = |output: &Path| {
        output.canonicalize().is_ok_and(|output| file.canonicalize().is_ok_and(|input| input == output))
    };
    ensure!(!output.as_deref().is_some_and(is_input), "{} is the trace itself; give -o another name", file.display());
    let (trace, destination) = (source::open_and_warn(&file)?, Destination::of(output));
    if is_stacks {
        let choice = stacks::Choice { format, stacks, unsampled, measure, memprof_version };
        return if is_heap { heap::write } else { stacks::write }(&trace, &file, &filter, &choice, &destination);
    }
    let records = tachos_analysis::records(&trace, &filter)?;
    let earliest = if format == ExportFormat::Perfetto { trace.extent()?.start } else { 0 };
    if earliest < 0 {
        show::tell(format_args!("Perfetto has no negative times, so all are {} ns later", earliest.unsigned_abs()));
    }
    let is_packed =
        destination.0.as_ref().is_some_and(|path| path.extension().is_some_and(|extension| extension == "gz"));
    destination.write(is_packed, |out| match format {
        ExportFormat::Perfetto => perfetto::write(out, &records, earliest),
        ExportFormat::Chrome => chrome::write(out, &records),
        ExportFormat::Roctracer => roctracer::write(out, &records),
        _ => show::records::csv(out, &records),
    })
}

impl Destination {
    pub fn of(output: Option<PathBuf>) -> Self {
        Self(output.filter(|output| output != Path::new("-")))
    }

    /// A plain file appears whole or not at all. A pipe or a device is written as it is.
    pub fn write(
        &self,
        is_packed: bool,
        write: impl FnOnce(&mut Buffered<'_>) -> Result<(), ExportError>,
    ) -> Result<()> {
        let buffered = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(BUFFER_BYTES, out as &mut dyn Write);
            write(&mut out).and_then(|()| Ok(out.flush()?)).map_err(|error| match error {
                // Unwrapped, so that a closed pipe is seen for what it is.
                ExportError::Write(error) => anyhow::Error::from(error),
                ExportError::Trace(error) => error.into(),
            })
        };
        let write = |out: &mut dyn Write| {
            if !is_packed {
                return buffered(out);
            }
            let mut packed = GzEncoder::new(out, Compression::fast());
            buffered(&mut packed)?;
            Ok(packed.try_finish()?)
        };
        let Some(output) = &self.0 else { return write(&mut io::stdout()) };
        let path = source::followed(output);
        let whole = || {
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return write(&mut File::create(&path)?);
            }
            let mut options = tempfile::Builder::new();
            let mut file =
                options.permissions(Permissions::from_mode(0o666)).tempfile_in(path.parent().unwrap_or(&path))?;
            let partial = file.path().to_owned();
            building::watched("exporting", &0.into(), 0, || _ = fs::remove_file(partial), || write(&mut file))??;
            Ok(file.persist(&path).map(drop).map_err(|failure| failure.error)?)
        };
        whole().with_context(|| format!("cannot write {}", output.display()))
    }
}
