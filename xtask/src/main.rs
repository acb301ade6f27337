//! The project's chores: `cargo xtask demo | test | pmu | lint | bench | dist | gpu-bundle`.

#![forbid(unsafe_code)]

mod bench;
mod bundle;
mod dist;
mod emulated;
mod installing;
mod testing;
mod tools;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

const USAGE: &str = "usage: cargo xtask COMMAND
  demo            build tachos, record the example, and print where its time went
  test [FILTER]   install what the tests need, and run them
  pmu [FILTER]    run only the tests on an emulated PMU
  lint            run the formatters' checks and the linters
  bench [PART]    measure tachos beside its peers and floors; PART is stacks, formats, hip, openmp, counting,
                  papi, heap, answers or jobs
  dist            build a tarball and a Python wheel that need only glibc 2.28
  gpu-bundle      build a folder that checks tachos on a machine with a GPU";

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is in a workspace")?);
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(command, rest)| (command.as_str(), rest)) {
        Some(("demo", [])) => demo(&shell),
        Some(("test", filter)) => testing::run(&shell, filter),
        Some(("pmu", filter)) => emulated::test(&shell, filter),
        Some(("lint", [])) => lint(&shell),
        Some(("bench", [])) => bench::run(&shell, None),
        Some(("bench", [part])) if bench::PARTS.contains(&part.as_str()) => bench::run(&shell, Some(part)),
        Some(("dist", [])) => dist::make(&shell),
        Some(("gpu-bundle", [])) => bundle::make(&shell),
        _ => bail!(USAGE),
    }
}

fn demo(shell: &Shell) -> Result<()> {
    let built = build(shell, &["build", "--release", "--bin", "tachos", "--example", "heat"])?;
    let (tachos, heat) = (built("tachos")?, built("heat")?);
    Ok(cmd!(shell, "{tachos} record -- {heat}").run()?)
}

fn lint(shell: &Shell) -> Result<()> {
    tools::install_packages(shell, &[tools::LINTERS, tools::OPENCL, tools::OPENGL, tools::MPI].concat())?;
    cmd!(shell, "cargo fmt --all --check").run()?;
    both(shell, lint_other_languages, || {
        Ok(cmd!(shell, "cargo clippy --locked --workspace --all-targets -- -D warnings").run()?)
    })
}

fn lint_other_languages(shell: &Shell) -> Result<()> {
    let listed =
        cmd!(shell, "git ls-files --cached --others --exclude-standard *.c *.h *.cu *.hip *.cpp *.hpp").read()?;
    let (all, sources) = (listed.lines(), listed.lines().filter(|file| file.ends_with(".c")));
    cmd!(shell, "clang-format --dry-run --Werror {all...}").run()?;
    let flags =
        ["-O2", "-Wall", "-Wextra", "-Werror", "-fanalyzer", "-D_GNU_SOURCE=", "-Icrates/tachos/tests/programs"];
    let (wheels, venv) = (tools::nvidia_wheels(shell)?, tools::install_venv(shell)?);
    let hip = tools::install_hip(shell)?;
    let mpi = format!("/usr/include/{}-linux-gnu/mpich", std::env::consts::ARCH);
    for source in sources {
        cmd!(
            shell,
            "gcc {flags...} -fopenmp -isystem {wheels}/cu13/include -isystem {hip}/include -isystem /usr/include/libdrm -isystem {mpi} -c {source} -o /dev/null"
        )
        .run()?;
    }
    cmd!(shell, "{venv}/bin/ruff check --quiet --no-cache xtask crates").run()?;
    cmd!(shell, "{venv}/bin/ruff format --quiet --no-cache --check --line-length 120 xtask crates").run()?;
    lint_scripts(shell)?;
    let fortran = cmd!(shell, "git ls-files --cached --others --exclude-standard *.f90 *.F90").read()?;
    let (fortran, warnings) = (fortran.lines(), ["-Wall", "-Wextra", "-Werror"]);
    cmd!(shell, "gfortran -fsyntax-only {warnings...} -I/usr/include -I{mpi} -DBINDING=2008 -J target {fortran...}")
        .run()?;
    Ok(cmd!(shell, "shellcheck .ci/run").run()?)
}

fn lint_scripts(shell: &Shell) -> Result<()> {
    let modules = tools::install_node(shell)?.join("node_modules");
    let scripts = cmd!(shell, "git ls-files --cached --others --exclude-standard *.js *.cjs").read()?;
    let (all, sources) = (scripts.lines(), scripts.lines().filter(|file| file.ends_with(".js")));
    cmd!(shell, "{modules}/.bin/eslint --config xtask/eslint.config.cjs {all...}").env("NODE_PATH", &modules).run()?;
    Ok(cmd!(
        shell,
        "{modules}/.bin/tsc --noEmit --allowJs --checkJs --strict --target es2023 --module es2022 {sources...}"
    )
    .run()?)
}

/// Does two chores at once, since downloads and the last step of a build leave CPUs idle.
fn both(shell: &Shell, aside: fn(&Shell) -> Result<()>, here: impl FnOnce() -> Result<()>) -> Result<()> {
    let own = shell.clone();
    let aside = std::thread::spawn(move || aside(&own));
    here().and(aside.join().expect("a chore does not panic"))
}

/// Runs a cargo command, and gives a way to find the programs that it built.
fn build(shell: &Shell, command: &[&str]) -> Result<impl Fn(&str) -> Result<PathBuf> + use<>> {
    let messages = cmd!(shell, "cargo {command...} --locked --message-format json-render-diagnostics").read()?;
    let messages: Vec<serde_json::Value> = messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    Ok(move |name: &str| {
        // A program's unit tests are a target of the same name.
        let is_it = |message: &&serde_json::Value| {
            message["target"]["name"] == name
                && (message["target"]["kind"][0] == "test" || message["profile"]["test"] == false)
        };
        let path = messages.iter().filter(is_it).find_map(|message| message["executable"].as_str());
        path.map(PathBuf::from).with_context(|| format!("cargo built no program named {name}"))
    })
}
