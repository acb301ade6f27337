//! `cargo xtask test`.

use std::fs::Permissions;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{both, build, emulated, installing, tools};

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

/// The tests that hold a program's measured times to known ones, which other work on the machine or its host upsets.
const TIMING: [&str; 14] = [
    "choosing::delay_duration_and_period",
    "fallback::",
    "findings::",
    "live::variables_and_flags",
    "long_jobs::the_latest_timeline",
    "memprof::raw_profiles_read_as_in_llvm",
    "mpi::a_slow_rank",
    "openmp::imbalance",
    "papi::papis_own_tests_pass",
    "peers::",
    "python::",
    "sensors::a_region_has_the_joules",
    "stacks::",
    "symbols::",
];

pub fn run(shell: &Shell, filter: &[String]) -> Result<()> {
    let runtimes = [tools::OPENCL, tools::OPENGL, tools::HIP, tools::OPENMP, tools::MPI].concat();
    tools::install_packages(shell, &[tools::TESTS, &runtimes, tools::BROWSER, emulated::PACKAGES].concat())?;
    shell.set_var("TACHOS_TEST_VENV", tools::install_venv(shell)?);
    both(shell, install_the_rest, || Ok(cmd!(shell, "cargo test --locked --workspace --no-run").run()?))?;
    run_tests(|| cmd!(shell, "cargo test --locked --workspace --no-fail-fast --"), filter)?;
    if rustix::process::geteuid().is_root() {
        run_unprivileged(shell, filter)?;
    }
    if filter.is_empty() { both(shell, installing::check, || emulated::test(shell, filter)) } else { Ok(()) }
}

/// A timing test that fails beside the others has to pass alone. Any other failure is final.
fn run_tests<'a>(tests: impl Fn() -> Cmd<'a>, filter: &[String]) -> Result<()> {
    let mut running = Command::from(tests().args(filter)).stdout(Stdio::piped()).spawn()?;
    let (mut failed, mut unfinished) = (Vec::new(), 0);
    for line in BufReader::new(running.stdout.take().context("its output is piped")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        failed.extend(line.strip_prefix("test ").and_then(|rest| rest.strip_suffix(" ... FAILED")).map(String::from));
        // A program of tests that crashes names no failure.
        unfinished += i32::from(line.starts_with("running ")) - i32::from(line.starts_with("test result: "));
    }
    if running.wait()?.success() {
        return Ok(());
    }
    let is_timing = |name: &String| TIMING.iter().any(|start| name.starts_with(start));
    ensure!(unfinished == 0 && !failed.is_empty() && failed.iter().all(is_timing), "tests failed: {failed:?}");
    eprintln!("These depend on timing, and are run once more, alone: {failed:?}");
    Ok(tests().args(["--exact", "--test-threads=1"]).args(failed).run()?)
}

fn install_the_rest(shell: &Shell) -> Result<()> {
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
    let as_nobody = || {
        let tests = cmd!(shell, "setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups {tests}");
        tests.env("TACHOS_TEST_BINARY", &tachos).env_remove("TACHOS_SHARED").env_remove("TMPDIR")
    };
    run_tests(as_nobody, filter)
}
