//! A scratch folder with the bundle's files, to run commands in.

use std::fmt;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::{Shell, cmd};

use crate::cuda_scenes::Fact;

/// The status with which the bundle's programs say what the machine lacks.
const MISSING: i32 = 77;

/// Why a check cannot be made here.
#[derive(Debug)]
pub struct Lacks(pub String);

impl fmt::Display for Lacks {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

pub struct Stage {
    shell: Shell,
    _folder: TempDir,
    /// The newest major version of CUDA that it is for.
    pub driver: u32,
}

impl Stage {
    pub fn new() -> Result<Self> {
        let (shell, folder, program) = (Shell::new()?, tempfile::tempdir()?, std::env::current_exe()?);
        shell.change_dir(folder.path());
        let files = shell.read_dir(program.parent().context("a program is in a folder")?)?;
        cmd!(shell, "ln -s {files...} .").quiet().run()?;
        Ok(Self { shell, _folder: folder, driver: 0 })
    }

    /// Gives what the script printed.
    pub fn run(&self, script: &str) -> Result<String> {
        let ended = cmd!(self.shell, "timeout 300 sh -c {script}").quiet().ignore_status().output()?;
        let [printed, errors] =
            [ended.stdout, ended.stderr].map(|text| String::from_utf8_lossy(&text).trim().to_owned());
        ensure!(ended.status.code() != Some(MISSING), Lacks(printed));
        ensure!(ended.status.success(), "`{script}` ended with {}\n{printed}\n{errors}", ended.status);
        Ok(printed)
    }

    pub fn need(&self, program: &str) -> Result<()> {
        self.run(&format!("command -v {program} || {{ echo there is no {program}; exit {MISSING}; }}")).map(drop)
    }

    pub fn compile_runtime(&self) -> Result<()> {
        self.need("nvcc")?;
        self.run("test -e runtime || nvcc -O2 -arch=native runtime.cu -o runtime").map(drop)
    }

    /// The bundle's library of this version, unless the driver is too old for it.
    pub fn cupti(&self, version: u32) -> Result<String> {
        ensure!(version <= self.driver, Lacks(format!("the driver is for CUDA {}", self.driver)));
        Ok(format!("./libcupti.so.{version}"))
    }

    /// The same, with the libraries for counters beside it.
    pub fn counting_cupti(&self, version: u32) -> Result<String> {
        ensure!(version == 13, Lacks("the bundle has only CUPTI 13's libraries for counters".into()));
        self.run("test -e counting || { mkdir counting && cp libcupti.so.13 counting && tar -xzf nvperf.tar.gz -C counting; }")?;
        Ok(self.cupti(version)?.replace("./", "./counting/"))
    }

    /// Of the latest trace: its rows between spaces, with columns between bars.
    pub fn query(&self, sql: &str) -> Result<String> {
        let table = cmd!(self.shell, "./tachos query tachos.db {sql} --format csv").quiet().read()?;
        Ok(table.lines().skip(1).collect::<Vec<_>>().join(" ").replace(',', "|"))
    }

    /// Says which facts do not hold.
    pub fn expect(&self, facts: &[Fact]) -> Result<String> {
        let mut failures = String::new();
        for (sql, expected) in facts {
            let found = self.query(sql)?;
            if found != *expected {
                failures += &format!("\n    {sql}\n    gave {found:?}, not {expected:?}");
            }
        }
        ensure!(failures.is_empty(), failures);
        Ok(String::new())
    }
}
