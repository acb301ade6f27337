//! `cargo xtask dist`: a tarball and a wheel for clusters, linked against an old glibc, and then checked.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{build, tools};

const FOLDER: &str = "target/dist";
const GLIBC: (u32, u32) = (2, 28);
const VERSION: &str = env!("CARGO_PKG_VERSION");
const ARCH: &str = std::env::consts::ARCH;

pub fn make(shell: &Shell) -> Result<()> {
    tools::install_packages(shell, &["binutils", "python3-venv"])?;
    let (compiler, venv, target) =
        (tools::install_old_compiler(shell)?, tools::install_venv(shell)?, format!("{ARCH}-unknown-linux-gnu"));
    let program = {
        let variable = target.replace('-', "_");
        let linker = format!("CARGO_TARGET_{}_LINKER", variable.to_uppercase());
        let _environment = [shell.push_env(linker, &compiler), shell.push_env(format!("CC_{variable}"), &compiler)];
        build(
            shell,
            &["build", "--release", "--bin", "tachos", "--target", &target, "--target-dir", "target/old-glibc"],
        )?("tachos")?
    };
    shell.remove_path(FOLDER)?;
    let (folder, scratch) = (shell.create_dir(FOLDER)?, tempfile::tempdir()?);
    let (scratch, name) = (scratch.path(), format!("tachos-{VERSION}-{ARCH}-linux"));
    cmd!(shell, "strip {program} -o {scratch}/tachos").quiet().run()?;
    cmd!(shell, "{scratch}/tachos install --prefix {scratch}/{name}").quiet().ignore_stdout().ignore_stderr().run()?;
    let (relative, packages) =
        ("s,^prefix=.*,prefix=${pcfiledir}/../..,", shell.read_dir(scratch.join(&name).join("lib/pkgconfig"))?);
    cmd!(shell, "sed --in-place {relative} {packages...}").quiet().run()?;
    cmd!(shell, "cp -r README.md LICENSE-APACHE LICENSE-MIT docs {scratch}/{name}").quiet().run()?;
    cmd!(shell, "tar -czf {folder}/{name}.tar.gz --owner 0 --group 0 -C {scratch} {name}").quiet().run()?;
    shell.remove_path(scratch.join(&name))?;

    let (wheel, information) = (scratch.join("wheel"), format!("tachos-{VERSION}.dist-info"));
    shell.copy_file(scratch.join("tachos"), shell.create_dir(wheel.join(format!("tachos-{VERSION}.data/scripts")))?)?;
    let metadata = format!(
        "Metadata-Version: 2.1\nName: tachos\nVersion: {VERSION}\nSummary: A profiler for HPC and ML programs\nLicense: MIT OR Apache-2.0\n"
    );
    shell.write_file(wheel.join(&information).join("METADATA"), metadata)?;
    let tags = format!(
        "Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: py3-none-manylinux_{}_{}_{ARCH}\n",
        GLIBC.0, GLIBC.1
    );
    shell.write_file(wheel.join(&information).join("WHEEL"), tags)?;
    cmd!(shell, "cp LICENSE-APACHE LICENSE-MIT {wheel}/{information}").quiet().run()?;
    cmd!(shell, "{venv}/bin/wheel pack {wheel} --dest-dir {folder}").quiet().ignore_stdout().run()?;

    let _in_scratch = shell.push_dir(scratch);
    let _cache = shell.push_env("XDG_CACHE_HOME", scratch.join("cache"));
    check_wheel(shell, &folder)?;
    check_tarball(shell, &folder.join(format!("{name}.tar.gz")))?;
    Ok(cmd!(shell, "ls -sh1 {folder}").quiet().run()?)
}

/// The options unpack the libraries that only some recordings need.
fn records(shell: &Shell, tachos: &str) -> Result<()> {
    cmd!(shell, "{tachos} record --quiet --heap --papi -- sh -c 'i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done'")
        .quiet()
        .run()?;
    let sql = "SELECT (SELECT count(*) FROM stack_samples) > 5 AND EXISTS (SELECT * FROM tachos_heap_method) AS whole";
    ensure!(
        cmd!(shell, "{tachos} query tachos.db {sql} --format csv").quiet().read()?.ends_with('1'),
        "{tachos} recorded no stacks"
    );
    Ok(())
}

fn check_wheel(shell: &Shell, folder: &Path) -> Result<()> {
    cmd!(shell, "/usr/bin/python3 -m venv clean").quiet().run()?;
    cmd!(shell, "clean/bin/pip install --quiet --no-index --find-links {folder} tachos").quiet().run()?;
    records(shell, "clean/bin/tachos")
}

/// Unpacked under another name, with the libraries that the command has in it.
fn check_tarball(shell: &Shell, tarball: &Path) -> Result<()> {
    shell.create_dir("moved")?;
    cmd!(shell, "tar -xf {tarball} -C moved --strip-components 1").quiet().run()?;
    records(shell, "moved/bin/tachos")?;
    let (prefix, files) = (
        shell.current_dir(),
        cmd!(shell, "find moved/bin moved/lib cache/tachos -type f ! -name '*.pc'").quiet().read()?,
    );
    for file in files.lines() {
        let headers = cmd!(shell, "readelf --dynamic --version-info {file}").quiet().read()?;
        let version = |word: &str| {
            let mut numbers = word.strip_prefix("GLIBC_")?.split('.').map(|number| number.parse().unwrap_or(u32::MAX));
            numbers.next().zip(numbers.next().or(Some(0)))
        };
        let highest = headers.split_whitespace().filter_map(version).max().unwrap_or_default();
        ensure!(highest <= GLIBC, "{file} needs glibc {}.{}", highest.0, highest.1);
        ensure!(!headers.contains("path: [/"), "{file} looks for libraries in a fixed folder");
    }
    let fixed = cmd!(shell, "grep -rlF {prefix} moved").quiet().ignore_status().read()?;
    fixed.is_empty().then_some(()).with_context(|| format!("these name the folder that they were built in: {fixed}"))
}
