//! Installs what the tests, linters and benchmarks need.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::geteuid;
use xshell::{Shell, cmd};

pub const OPENCL: &[&str] = &["pocl-opencl-icd", "ocl-icd-opencl-dev"];
pub const HIP: &[&str] = &["clang-22", "clang-tools-22", "g++", "lld-22"];
pub const OPENGL: &[&str] = &["libdrm-dev", "libegl-dev", "libegl-mesa0", "libgl1-mesa-dri"];
pub const OPENMP: &[&str] = &["clang-22", "clang-tools-22", "g++", "liboffload-22-dev", "libomp-22-dev", "llvm-22"];
pub const MPI: &[&str] = &["libmpich-dev", "libopenmpi-dev", "mpich", "openmpi-bin"];
pub const BROWSER: &[&str] = &["chromium", "fonts-dejavu-core"];
pub const TESTS: &[&str] = &[
    "bsdutils",
    "clpeak",
    "g++",
    "gfortran",
    "git",
    "golang-github-google-pprof-dev",
    "heaptrack",
    "libc6-dbg",
    "libclang-rt-22-dev",
    "libclblast-dev",
    "libjemalloc2",
    "libpapi-dev",
    "libpcp-pmda3",
    "libtcmalloc-minimal4",
    "linux-perf",
    "lm-sensors",
    "musl-tools",
    "papi-examples",
    "pcp-conf",
    "pkg-config",
    "protobuf-compiler",
    "python3-venv",
    "sqlite3",
    "util-linux",
    "xz-utils",
];
pub const LINTERS: &[&str] = &["clang-format", "gcc", "gfortran", "git", "libpapi-dev", "shellcheck"];
pub const PEERS: &[&str] = &["libc6-dbg", "linux-perf", "sqlite3", "time", "uftrace"];

/// Through sudo for an ordinary user, and only if one is missing.
pub fn install_packages(shell: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${Package} ${db:Status-Status}\n";
    let query = cmd!(shell, "dpkg-query --show --showformat {format} {packages...}").ignore_status().ignore_stderr();
    let known =
        query.read().with_context(|| format!("this needs Debian or Ubuntu, to install {}", packages.join(" ")))?;
    let missing: Vec<_> =
        packages.iter().filter(|package| !known.lines().any(|line| line == format!("{package} installed"))).collect();
    if !missing.is_empty() {
        let root = if geteuid().is_root() { "env" } else { "sudo" };
        cmd!(shell, "{root} apt-get -qq update").run()?;
        let quiet = "DEBIAN_FRONTEND=noninteractive";
        cmd!(shell, "{root} env {quiet} apt-get -qq -o Dpkg::Use-Pty=0 install --no-install-recommends {missing...}")
            .run()?;
    }
    Ok(())
}

/// Outside the checkout and the home folder, so that the unprivileged run can read it.
pub fn folder(shell: &Shell) -> Result<PathBuf> {
    let folder = shell.create_dir(format!("/var/tmp/tachos-tests-{}", geteuid().as_raw()))?;
    ensure!(folder.symlink_metadata()?.uid() == geteuid().as_raw(), "{} is another user's", folder.display());
    Ok(folder)
}

pub fn install_venv(shell: &Shell) -> Result<PathBuf> {
    let (venv, wanted) = (folder(shell)?.join("venv"), shell.read_file("xtask/requirements.txt")?);
    let stamp = venv.join("requirements.txt");
    if shell.read_file(&stamp).ok().as_ref() != Some(&wanted) {
        cmd!(shell, "/usr/bin/python3 -m venv --clear {venv}").run()?;
        cmd!(shell, "{venv}/bin/pip install --quiet --requirement xtask/requirements.txt").run()?;
        shell.write_file(stamp, wanted)?;
    }
    Ok(venv)
}

/// In an environment of its own, since it pins NVIDIA's libraries to other versions.
pub fn install_torch(shell: &Shell) -> Result<()> {
    let (torch, venv) = (folder(shell)?.join("torch"), install_venv(shell)?);
    if !torch.join("bin/torchrun").exists() {
        cmd!(shell, "/usr/bin/python3 -m venv --clear {torch}").run()?;
        cmd!(
            shell,
            "{venv}/bin/pip --python {torch}/bin/python install --quiet --no-compile --no-cache-dir numpy torch==2.16.0"
        )
        .run()?;
    }
    Ok(())
}

/// The page's linters and Playwright, and a copy of Node that any user can run.
pub fn install_node(shell: &Shell) -> Result<PathBuf> {
    let (prefix, wanted) = (folder(shell)?.join("node"), shell.read_file("xtask/package.json")?);
    if !prefix.join("node").exists() || shell.read_file(prefix.join("package.json"))? != wanted {
        shell.remove_path(&prefix)?;
        shell.write_file(prefix.join("package.json"), wanted)?;
        let npm = cmd!(shell, "npm install --silent --no-audit --no-fund --ignore-scripts --prefix {prefix}");
        npm.run().context("the page's tests need Node 20 and npm")?;
        shell.copy_file(cmd!(shell, "node --print process.execPath").read()?, prefix.join("node"))?;
    }
    Ok(prefix)
}

/// NVIDIA's headers and libraries, in the venv.
pub fn nvidia_wheels(shell: &Shell) -> Result<PathBuf> {
    let (venv, script) = (install_venv(shell)?, "import nvidia; print(nvidia.__path__[0])");
    Ok(cmd!(shell, "{venv}/bin/python -c {script}").quiet().read()?.into())
}

/// The first CUPTI whose metrics have every name of the catalogue, beside the venv's older ones.
pub fn install_newest_cupti(shell: &Shell) -> Result<()> {
    let (prefix, venv) = (folder(shell)?.join("cupti"), install_venv(shell)?);
    if !prefix.join("nvidia").exists() {
        cmd!(shell, "{venv}/bin/pip install --quiet --no-deps --target {prefix} nvidia-cuda-cupti==13.5.76").run()?;
    }
    Ok(())
}

/// AMD's HIP runtime, with its headers in `include`. Those of HIP and rocprofiler-sdk come from Triton's wheel.
pub fn install_hip(shell: &Shell) -> Result<PathBuf> {
    let (prefix, venv) = (folder(shell)?.join("hip"), install_venv(shell)?);
    if !prefix.join("include/rocprofiler-sdk").exists() {
        install_from_conda(shell, "hip", "hip-runtime-amd=6.3.3", "include/rocprofiler-sdk")?;
        let scratch = tempfile::tempdir_in(folder(shell)?)?;
        let triton = scratch.path();
        cmd!(shell, "{venv}/bin/pip install --quiet --no-deps --no-compile --target {triton} triton==3.9.0").run()?;
        for name in ["hip", "hsakmt", "rocprofiler-sdk-roctx", "rocprofiler-sdk"] {
            cmd!(shell, "cp -r {triton}/triton/backends/amd/include/{name} {prefix}/include").run()?;
        }
    }
    Ok(prefix)
}

/// The versions of CPython that Debian 12 lacks, beside the venv.
pub fn install_pythons(shell: &Shell) -> Result<()> {
    ["3.10", "3.12", "3.13"].iter().try_for_each(|version| {
        install_from_conda(shell, &format!("python{version}"), &format!("python={version}"), "bin/python").map(drop)
    })
}

/// PAPI 7.2, with a libpfm that knows newer CPUs than Debian's.
pub fn install_papi(shell: &Shell) -> Result<PathBuf> {
    install_from_conda(shell, "papi", "papi=7.2", "lib/libpapi.so")
}

/// A compiler that links against glibc 2.28.
pub fn install_old_compiler(shell: &Shell) -> Result<PathBuf> {
    let (arch, platform) = (std::env::consts::ARCH, std::env::consts::ARCH.trim_start_matches("x86_"));
    let packages = format!("gcc_impl_linux-{platform}=12 sysroot_linux-{platform}=2.28");
    let compiler = format!("bin/{arch}-conda-linux-gnu-gcc");
    let compiler = install_from_conda(shell, "old-glibc", &packages, &compiler)?.join(compiler);
    // conda's settings would have every program look for libraries in this folder.
    shell.remove_path(
        Path::new(&cmd!(shell, "{compiler} -print-libgcc-file-name").quiet().read()?).with_file_name("specs"),
    )?;
    Ok(compiler)
}

fn install_from_conda(shell: &Shell, name: &str, package: &str, proof: &str) -> Result<PathBuf> {
    let prefix = folder(shell)?.join(name);
    if !prefix.join(proof).exists() {
        shell.remove_path(&prefix)?;
        cmd!(shell, "micromamba create --quiet --yes --prefix {prefix} --override-channels --channel conda-forge")
            .args(package.split(' '))
            .run()
            .with_context(|| format!("the tests need micromamba, to install {package}"))?;
    }
    Ok(prefix)
}

/// Unpacked and not installed, since Debian's package would start its daemons.
pub fn unpack_pcp(shell: &Shell) -> Result<()> {
    let (prefix, scratch) = (folder(shell)?.join("pcp"), tempfile::tempdir()?);
    if !prefix.join("usr/lib/pcp/bin/pmcd").exists() {
        let _inside = shell.push_dir(scratch.path());
        cmd!(shell, "apt-get -qq -oAPT::Sandbox::User=root download pcp").run()?;
        let archive = shell.read_dir(".")?;
        cmd!(shell, "dpkg --extract {archive...} {prefix}").run()?;
    }
    Ok(())
}
