//! `cargo xtask test`.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{build, emulated, installing, tools};

const NOBODY: &str = "65534";
/// The tests of what the kernel lets a user do.
const UNPRIVILEGED: [&str; 9] = [
    "errors::",
    "fallback::",
    "processes::",
    "region_counts::",
    "sensors::",
    "stacks::",
    "stat::",
    "survival::",
    "transparency::",
];

pub fn run(shell: &Shell, filter: &[String]) -> Result<()> {
    tools::install_packages(
        shell,
        &[tools::TESTS, tools::OPENCL, tools::OPENGL, tools::HIP, tools::OPENMP, tools::MPI, tools::BROWSER].concat(),
    )?;
    shell.set_var("TACHOS_TEST_VENV", tools::install_venv(shell)?);
    // Downloads leave the CPUs idle, so the tests are built meanwhile.
    let root = shell.current_dir();
    let installing = std::thread::spawn(|| install_the_rest(root));
    cmd!(shell, "cargo test --locked --workspace --no-run").run()?;
    installing.join().expect("installing does not panic")?;
    cmd!(shell, "cargo test --locked --workspace -- {filter...}").run()?;
    if rustix::process::geteuid().is_root() {
        run_unprivileged(shell, filter)?;
    }
    if filter.is_empty() { emulated::test(shell, filter).and_then(|()| installing::check(shell)) } else { Ok(()) }
}

fn install_the_rest(root: PathBuf) -> Result<()> {
    let shell = &Shell::new()?;
    shell.change_dir(root);
    tools::install_torch(shell)?;
    tools::install_pythons(shell)?;
    tools::install_hip(shell)?;
    tools::install_newest_cupti(shell)?;
    tools::install_papi(shell)?;
    tools::install_node(shell)?;
    tools::unpack_pcp(shell)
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
    let filter = if filter.is_empty() { &UNPRIVILEGED.map(String::from)[..] } else { filter };
    let as_nobody = cmd!(shell, "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {tests} {filter...}");
    Ok(as_nobody.env("TACHOS_TEST_BINARY", tachos).env_remove("TACHOS_SHARED").env_remove("TMPDIR").run()?)
}
