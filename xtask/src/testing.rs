//! `cargo xtask test`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{build, emulated, installing, tools};

const NOBODY: &str = "65534";

pub fn run(shell: &Shell, filter: &[String]) -> Result<()> {
    tools::install_packages(shell, &[tools::TESTS, tools::OPENCL, tools::OPENGL, tools::HIP, tools::OPENMP].concat())?;
    shell.set_var("TACHOS_TEST_VENV", tools::install_venv(shell)?);
    tools::install_pythons(shell)?;
    tools::install_hip(shell)?;
    tools::install_newest_cupti(shell)?;
    tools::install_papi(shell)?;
    tools::unpack_pcp(shell)?;
    cmd!(shell, "cargo test --locked --workspace -- {filter...}").run()?;
    if rustix::process::geteuid().is_root() {
        run_unprivileged(shell, filter)?;
    }
    if filter.is_empty() { emulated::test(shell, filter).and_then(|()| installing::check(shell)) } else { Ok(()) }
}

/// Runs copies, since the checkout may be out of that user's reach.
fn run_unprivileged(shell: &Shell, filter: &[String]) -> Result<()> {
    let built = build(shell, &["test", "--workspace", "--no-run"])?;
    let copies =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir_in(tools::folder(shell)?)?;
    let [tests, tachos] = ["cli", "tachos"].map(|name| copies.path().join(name));
    shell.copy_file(built("cli")?, &tests)?;
    shell.copy_file(built("tachos")?, &tachos)?;
    let _elsewhere = shell.push_dir(copies.path());
    let as_nobody = cmd!(shell, "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {tests} {filter...}");
    Ok(as_nobody.env("TACHOS_TEST_BINARY", tachos).env_remove("TACHOS_SHARED").env_remove("TMPDIR").run()?)
}
