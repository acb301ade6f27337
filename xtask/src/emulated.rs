//! Runs the tests of hardware counting on QEMU's ARMv8 PMU, under Debian's kernel. One instruction is one cycle there.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{build, tools};

pub const PACKAGES: &[&str] = &["cpio", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-system-arm"];
const TARGET: &str = "aarch64-unknown-linux-gnu";
const COMPILER: &str = "aarch64-linux-gnu-gcc";
/// The oldest Rust that tachos supports.
const RUST: &str = "1.94.0";
const LIBRARIES: [&str; 4] = ["ld-linux-aarch64.so.1", "libc.so.6", "libm.so.6", "libgcc_s.so.1"];

pub fn test(shell: &Shell, filter: &[String]) -> Result<()> {
    tools::install_packages(shell, PACKAGES)?;
    let (kernel, rustc) = (install_kernel(shell)?, install_rust(shell)?);
    let _environment =
        [shell.push_env("RUSTC", rustc), shell.push_env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", COMPILER)];
    let only_these = [
        "--package",
        "tachos-counters",
        "--package",
        "tachos-calibrate",
        "--test",
        "pmu",
        "--test",
        "identities",
        "--target",
        TARGET,
    ];
    let built = build(shell, &[&["test", "--no-run", "--target-dir", "target/emulated"][..], &only_these].concat())?;

    let folder = tempfile::tempdir()?;
    let (root, archive) = (folder.path().join("root"), folder.path().join("initrd"));
    ["lib", "proc", "sys"].iter().try_for_each(|name| shell.create_dir(root.join(name)).map(drop))?;
    ["pmu", "identities"].iter().try_for_each(|name| anyhow::Ok(shell.copy_file(built(name)?, root.join(name))?))?;
    cmd!(shell, "{COMPILER} -O1 xtask/guest/init.c -o {root}/init").run()?;
    for library in LIBRARIES {
        shell
            .copy_file(cmd!(shell, "{COMPILER} -print-file-name={library}").read()?, root.join("lib").join(library))?;
    }
    let _inside = shell.push_dir(&root);
    cmd!(shell, "cpio --create --format=newc --quiet -O {archive}").stdin(cmd!(shell, "find .").read()?).run()?;

    let settings = "console=ttyAMA0 quiet panic=-1 sysctl.kernel.perf_user_access=1 TACHOS_EMULATED_PMU=1";
    let boot = format!("{settings} -- --color never {}", filter.join(" "));
    let machine = "-M virt -cpu cortex-a57 -m 512 -icount shift=0,sleep=off -nic none -display none -monitor none";
    let machine = machine.split(' ');
    let qemu = cmd!(
        shell,
        "timeout 900 qemu-system-aarch64 {machine...} -serial stdio -no-reboot -kernel {kernel} -initrd {archive} -append {boot}"
    );
    let console = qemu.stdin("").read()?;
    println!("{console}");
    ensure!(console.contains("the programs ended with status 0."), "the tests on the emulated PMU failed");
    Ok(())
}

/// With a state of its own, so that the system gains no architecture.
fn install_kernel(shell: &Shell) -> Result<PathBuf> {
    let kernel = tools::folder(shell)?.join("vmlinuz-arm64");
    if kernel.exists() {
        return Ok(kernel);
    }
    let folder = tempfile::tempdir()?;
    let (state, _inside) = (folder.path().display(), shell.push_dir(folder.path()));
    shell.create_dir("partial")?;
    shell.write_file("status", "")?;
    let options = &[
        "-oAPT::Architecture=arm64".into(),
        "-oAPT::Architectures::=arm64".into(),
        "-oAPT::Sandbox::User=root".into(),
        format!("-oDir::State::Lists={state}"),
        format!("-oDir::Cache={state}"),
        format!("-oDir::State::status={state}/status"),
    ];
    cmd!(shell, "apt-get -qq {options...} update").run()?;
    let depends = cmd!(shell, "apt-cache {options...} depends linux-image-cloud-arm64").read()?;
    let package = depends.lines().find_map(|line| line.trim().strip_prefix("Depends: ")).context("no arm64 kernel")?;
    let _apart = shell.push_dir(shell.create_dir("package")?);
    cmd!(shell, "apt-get -qq {options...} download {package}").run()?;
    let archive = shell.read_dir(".")?;
    cmd!(shell, "dpkg --extract {archive...} .").run()?;
    let is_kernel = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("vmlinuz"));
    shell.copy_file(
        shell.read_dir("boot")?.into_iter().find(is_kernel).context("the package has no kernel")?,
        &kernel,
    )?;
    Ok(kernel)
}

/// A compiler that has the standard library for both machines.
fn install_rust(shell: &Shell) -> Result<PathBuf> {
    let prefix = tools::folder(shell)?.join(format!("rust{RUST}"));
    let rustc = prefix.join("bin/rustc");
    if !Path::exists(&rustc) {
        let own = format!("rust-std-{}-unknown-linux-gnu", std::env::consts::ARCH);
        let packages = ["rust".into(), own, format!("rust-std-{TARGET}")].map(|name| format!("{name}={RUST}"));
        shell.remove_path(&prefix)?;
        cmd!(
            shell,
            "micromamba create --quiet --yes --prefix {prefix} --override-channels --channel conda-forge --no-deps {packages...}"
        )
        .run()?;
    }
    Ok(rustc)
}
