//! A made-up machine for one test.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::process::Command;

use tachos_counters::{Error, EventSet, Info, Options, components, find};

const IN_OWN_PROCESS: &str = "TACHOS_TEST_IN_OWN_PROCESS";

pub struct Machine(PathBuf);

/// Runs the calling test again, alone in a process with an empty root, since a source is loaded once a process.
pub fn on_machine(test: impl FnOnce(&Machine)) {
    on_prepared_machine(|_, _| (), test);
}

/// What `prepare` gives is kept until the test's process has ended.
pub fn on_prepared_machine<Kept>(prepare: impl FnOnce(&Machine, &mut Command) -> Kept, test: impl FnOnce(&Machine)) {
    if std::env::var_os(IN_OWN_PROCESS).is_some() {
        return test(&Machine(std::env::var_os("TACHOS_SYSROOT").unwrap().into()));
    }
    let root = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    command.env(IN_OWN_PROCESS, "1").env("TACHOS_SYSROOT", root.path());
    let _kept = prepare(&Machine(root.path().into()), &mut command);
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{}\n{stdout}{stderr}", output.status);
}

impl Machine {
    pub fn path(&self, path: &str) -> PathBuf {
        self.0.join(path)
    }

    fn open(&self, path: &str) -> fs::File {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::File::options().create(true).write(true).truncate(false).open(self.path(path)).unwrap()
    }

    /// With a newline. The file stays the same one, as the kernel's do.
    pub fn write(&self, path: &str, text: impl std::fmt::Display) {
        let text = format!("{text}\n");
        // A poller may read before the file is cut, and must not find the old number's tail.
        let old = self.open(path).metadata().unwrap().len() as usize;
        self.write_at(path, 0, (text.clone() + &"\n".repeat(old.saturating_sub(text.len()))).as_bytes());
        self.open(path).set_len(text.len() as u64).unwrap();
    }

    pub fn write_at(&self, path: &str, offset: u64, bytes: &[u8]) {
        self.open(path).write_all_at(bytes, offset).unwrap();
    }

    pub fn write_all(&self, folder: &str, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, text)| self.write(&format!("{folder}/{name}"), text));
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap().trim_end().into()
    }

    /// Root may do anything, so from here on the process is nobody.
    pub fn restrict(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), PermissionsExt::from_mode(mode)).unwrap();
        // SAFETY: it takes no pointer. For a user other than root it fails, and need not work.
        unsafe { libc::seteuid(65534) };
    }

    /// Gives the program or library that it made.
    pub fn compile(&self, name: &str, source: &str, flags: &[&str]) -> PathBuf {
        self.write("source.c", source);
        let mut compile = Command::new("cc");
        compile.current_dir(&self.0).args(["-Wall", "-Werror", "-O2", "source.c", "-o", name]).args(flags);
        assert!(compile.status().unwrap().success());
        self.path(name)
    }
}

/// In their order, and without the source's name.
pub fn listed(source: &str) -> Vec<Info> {
    let events = components().find(|component| component.name == source).unwrap().events().unwrap();
    let short = |info: Info| Info { name: info.name.split_once(":::").unwrap().1.into(), ..info };
    events.into_iter().map(|event| short(event.info)).collect()
}

pub fn names(source: &str) -> Vec<String> {
    listed(source).into_iter().map(|info| info.name).collect()
}

pub fn set_for(options: Options, source: &str, names: &[&str]) -> EventSet {
    let mut set = EventSet::new(options);
    for name in names {
        let added = find(&format!("{source}:::{name}")).and_then(|event| set.add(&event));
        added.unwrap_or_else(|error| panic!("{name}: {error}"));
    }
    set
}

pub fn started(source: &str, names: &[&str]) -> EventSet {
    let mut set = set_for(Options::default(), source, names);
    set.start().unwrap();
    set
}

pub fn outcomes(set: &mut EventSet) -> Vec<Result<i64, String>> {
    set.read().unwrap();
    set.readings().map(|reading| reading.map(|it| it.value.integer()).map_err(|error| error.to_string())).collect()
}

#[track_caller]
pub fn values(set: &mut EventSet) -> Vec<i64> {
    outcomes(set).into_iter().collect::<Result<_, _>>().unwrap()
}

#[track_caller]
pub fn assert_fails(outcome: &Result<i64, String>, parts: &[&str]) {
    assert!(outcome.as_ref().is_err_and(|error| parts.iter().all(|part| error.contains(part))), "{outcome:?}");
}

#[track_caller]
pub fn assert_off(event: &str, cause_has: &str, fix_has: &str) {
    match find(event).and_then(|event| event.check()) {
        Err(Error::Unavailable { cause, fix }) if cause.contains(cause_has) && fix.contains(fix_has) => {}
        other => panic!("{event}: {other:?}"),
    }
}

#[test]
fn a_source_that_is_off_gives_the_cause_and_the_fix() {
    on_machine(|_| {
        for (source, cause, fix) in [
            ("rapl", "only Intel's CPUs and AMD's", "coretemp"),
            ("powercap", "/sys/class/powercap", "modprobe intel_rapl_msr"),
            ("coretemp", "/sys/class/hwmon", "modprobe coretemp"),
            ("lmsensors", "/sys/class/hwmon", "modprobe coretemp"),
            ("infiniband", "/sys/class/infiniband", "modprobe mlx5_ib"),
            ("lustre", "is mounted", "use io"),
            ("net", "/proc/net/dev", "mount /proc"),
            ("stealtime", "/proc/stat", "mount /proc"),
            ("powercap_ppc", "OPAL", "use powercap"),
            ("sensors_ppc", "occ_inband_sensors", "use coretemp"),
            ("libmsr", "not offered", "use rapl"),
            ("vmware", "not offered", "use stealtime"),
        ] {
            assert_off(&format!("{source}:::ANY"), cause, fix);
        }
    });
}
