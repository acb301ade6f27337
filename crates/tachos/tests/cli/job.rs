//! A folder to build and record programs in.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::TempDir;

const EVENT_LOSSES: &str = "tachos_loss WHERE kind NOT LIKE '%samples%' AND kind != 'switches_lost'";

pub fn binary() -> String {
    std::env::var("TACHOS_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_tachos").into())
}

fn own_tools() -> PathBuf {
    format!("/var/tmp/tachos-tests-{}", geteuid().as_raw()).into()
}

pub fn venv() -> PathBuf {
    let venv = std::env::var_os("TACHOS_TEST_VENV").map_or(own_tools().join("venv"), PathBuf::from);
    assert!(venv.exists(), "{} is missing: run `cargo xtask test`", venv.display());
    venv
}

pub fn python() -> String {
    venv().join("bin/python").display().to_string()
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Of the weight of folded stacks, the part whose lines contain `text`.
#[track_caller]
pub fn share(folded: &str, text: &str) -> f64 {
    let weight = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap() as f64;
    folded.lines().filter(|line| line.contains(text)).map(weight).sum::<f64>() / folded.lines().map(weight).sum::<f64>()
}

pub struct Job(TempDir);

#[derive(Debug)]
pub struct Ended {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn failed(self, code: i32, message: &str) -> Self {
        assert!(self.status.code() == Some(code) && self.stderr.contains(message), "{self:#?}");
        self
    }
}

impl Job {
    pub fn new() -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        fs::create_dir(job.path("tmp")).unwrap();
        job
    }

    /// A job with `./app`, built from C and linked to ROCTx.
    pub fn with_app(source: &str) -> Self {
        let job = Self::new();
        job.compile("app", source, &[]);
        job
    }

    /// A job with `./split`, which spends 80% of its time in one function and 20% in another.
    pub fn with_split(flags: &str) -> Self {
        let job = Self::new();
        job.write("split.c", include_str!("../programs/split.c"));
        job.shell(&format!("cc -O2 -g -fomit-frame-pointer {flags} split.c -o split")).succeeded();
        job
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn roctx_library(&self, soname: &str, version: &str) {
        self.write("roctx.c", include_str!("../programs/roctx.c"));
        self.write("roctx.map", format!("{version} {{ global: roctx*; }};"));
        self.shell(&format!("cc -shared -fPIC roctx.c -Wl,-soname,{soname},--version-script=roctx.map -o {soname}"))
            .succeeded();
    }

    pub fn compile(&self, name: &str, source: &str, flags: &[&str]) {
        if !self.path("libroctx64.so.4").exists() {
            self.roctx_library("libroctx64.so.4", "ROCTX_4.1");
            self.write("prelude.h", include_str!("../programs/prelude.h"));
            self.write("opencl.h", include_str!("../programs/opencl.h"));
        }
        self.write("source.c", source);
        let mut compile = self.command("cc");
        compile
            .args(["-Wall", "-Werror", "-O1", "-pthread", "-include", "prelude.h", "source.c", "-o", name])
            .args(flags);
        self.start(compile.args(["-Wl,--as-needed,-rpath,$ORIGIN", "libroctx64.so.4", "-ldl"])).finish().succeeded();
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(self.0.path()).env("TMPDIR", self.path("tmp")).env("TACHOS", binary());
        // PoCL keeps its compiled kernels there too.
        command.env("XDG_CACHE_HOME", own_tools().join("cache")).env("HOME", self.0.path());
        command.env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
        command
    }

    /// Starts it in a process group of its own, as a shell would.
    pub fn start(&self, command: &mut Command) -> Running {
        let stderr = tempfile::NamedTempFile::new().unwrap();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(stderr.reopen().unwrap()).process_group(0);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}; run `cargo xtask test`"));
        Running { stdout: child.stdout.take().map(BufReader::new), child, stderr }
    }

    pub fn tachos(&self, arguments: &[&str]) -> Ended {
        self.start(self.command(binary()).args(arguments)).finish()
    }

    /// `$TACHOS` is the command.
    pub fn shell(&self, script: &str) -> Ended {
        self.start(self.command("sh").args(["-c", script])).finish()
    }

    /// `words` are the options and the command, between spaces.
    pub fn start_recording(&self, words: &str) -> Running {
        self.start(self.command(binary()).args(["record", "--quiet"]).args(words.split(' ')))
    }

    #[track_caller]
    pub fn record(&self, words: &str) -> Ended {
        self.start_recording(words).finish().succeeded()
    }

    #[track_caller]
    pub fn record_python(&self, script: &str) -> Ended {
        self.write("script.py", script);
        self.record(&format!("{} script.py", python()))
    }

    /// Asks the stock `sqlite3` shell, which also checks the file. Rows are joined by spaces, and columns by bars.
    #[track_caller]
    pub fn sql_in(&self, file: &str, sql: &str) -> String {
        let mut shell = self.command("sqlite3");
        let ended = self.start(shell.args(["-readonly", file, "PRAGMA foreign_key_check", sql])).finish().succeeded();
        ended.stdout.lines().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.sql_in("tachos.db", sql)
    }

    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.sql(sql).parse().unwrap()
    }

    /// As `name|count name|count`.
    #[track_caller]
    pub fn regions(&self) -> String {
        self.sql("SELECT name, count(*) FROM regions WHERE category != 'opencl_api' GROUP BY 1")
    }

    #[track_caller]
    pub fn open_regions(&self) -> String {
        self.sql("SELECT name FROM regions WHERE json_extract(extdata, '$.open') ORDER BY 1")
    }

    /// Of events. A busy machine may cost the sampler a few records in any test.
    #[track_caller]
    pub fn losses(&self) -> String {
        self.sql(&format!("SELECT kind, count FROM {EVENT_LOSSES}"))
    }

    #[track_caller]
    pub fn dropped(&self) -> i64 {
        self.number(&format!("SELECT coalesce(sum(count), 0) FROM {EVENT_LOSSES}"))
    }

    #[track_caller]
    pub fn folded(&self, options: &[&str]) -> String {
        self.tachos(&[&["export", "--to", "folded"], options].concat()).succeeded().stdout
    }

    #[track_caller]
    pub fn self_share(&self, section: &str, name: &str) -> f64 {
        let report = self.report(&[]);
        report[section].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["self_share"]
            .as_f64()
            .unwrap()
    }

    #[track_caller]
    pub fn report(&self, options: &[&str]) -> Value {
        serde_json::from_str(&self.tachos(&[&["report", "--format", "json"], options].concat()).succeeded().stdout)
            .unwrap()
    }

    /// The text report on one line, so that a phrase can be looked for.
    #[track_caller]
    pub fn prose(&self) -> String {
        self.tachos(&["report"]).succeeded().stdout.split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

pub struct Running {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
    stderr: tempfile::NamedTempFile,
}

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "it ended early: {}", fs::read_to_string(&self.stderr).unwrap());
        line.trim_end().into()
    }

    /// Waits until the program is in `meet()`.
    #[track_caller]
    pub fn meet(&mut self) {
        assert_eq!(self.line(), "here");
    }

    pub fn release(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(self.pid(), signal).unwrap();
    }

    /// Waits for the process alone, not for others that hold its output open.
    #[track_caller]
    pub fn status(&mut self) -> ExitStatus {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        self.child.try_wait().unwrap().unwrap()
    }

    #[track_caller]
    pub fn finish(mut self) -> Ended {
        drop(self.child.stdin.take());
        let mut pipe = self.stdout.take().unwrap();
        let reader = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            pipe.read_to_end(&mut bytes).map(|_| bytes).unwrap()
        });
        let status = self.status();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Ended { status, stdout: text(reader.join().unwrap()), stderr: text(fs::read(&self.stderr).unwrap()) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(self.pid(), Signal::KILL);
        let _ = self.child.wait();
    }
}
