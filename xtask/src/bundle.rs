//! `cargo xtask gpu-bundle`: a folder that checks tachos on a machine with a GPU, and no compiler or network.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::{build, tools};

const FOLDER: &str = "target/gpu-bundle";
const LIMIT_BYTES: u64 = 60_000_000;

pub fn make(shell: &Shell) -> Result<()> {
    let wheels = tools::nvidia_wheels(shell)?;
    let built = build(shell, &["build", "--release", "--package", "tachos", "--package", "xtask", "--bins"])?;
    shell.remove_path(FOLDER)?;
    let folder = shell.create_dir(FOLDER)?;
    for (name, program) in [("tachos", built("tachos")?), ("check", built("gpu-check")?)] {
        cmd!(shell, "strip {program} -o {folder}/{name}").quiet().run()?;
    }
    cmd!(shell, "cc -O2 -pthread crates/tachos/tests/programs/cuda_known.c -ldl -o {folder}/known").quiet().run()?;
    let libraries = ["cuda_cupti/lib/libcupti.so.12", "cu13/lib/libcupti.so.13"].map(|library| wheels.join(library));
    // Counters need these, and only one version's fit the limit.
    let counting = ["host", "target"].map(|part| wheels.join(format!("cu13/lib/libnvperf_{part}.so")));
    cmd!(shell, "tar -czhf {folder}/nvperf.tar.gz --transform s,.*/,, --absolute-names {counting...}").quiet().run()?;
    let scratch = tempfile::tempdir()?;
    let prefix = scratch.path();
    cmd!(shell, "{folder}/tachos install --prefix {prefix}").quiet().ignore_stdout().run()?;
    cmd!(shell, "cc -O2 crates/tachos/tests/programs/papi_gpu.c -L{prefix}/lib -lpapi -ldl -o {folder}/papi_gpu")
        .quiet()
        .run()?;
    let sources = [Path::new("xtask/gpu/frameworks.py"), Path::new("xtask/gpu/runtime.cu")];
    libraries.iter().map(AsRef::as_ref).chain(sources).try_for_each(|file| shell.copy_file(file, &folder))?;
    let bytes: u64 = shell.read_dir(&folder)?.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<_>>()?;
    ensure!(bytes < LIMIT_BYTES, "the bundle has {bytes} bytes, and should have under {LIMIT_BYTES}");
    println!("{FOLDER} has {} MB. Copy it to a machine with a GPU, and run its `check`.", bytes / 1_000_000);
    Ok(())
}
