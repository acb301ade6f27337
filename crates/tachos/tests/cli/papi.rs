//! Programs that were built for PAPI, run on our libpapi and libsde.

use std::collections::{BTreeMap, BTreeSet};

use crate::job::{Ended, Job, python, venv};

const SOURCES: [(&str, &str); 8] = [
    ("prelude.h", include_str!("../programs/prelude.h")),
    ("pages.h", include_str!("../programs/pages.h")),
    ("papi_prelude.h", include_str!("../programs/papi_prelude.h")),
    ("papi_sets.c", include_str!("../programs/papi_sets.c")),
    ("papi_regions.c", include_str!("../programs/papi_regions.c")),
    ("papi_known.f90", include_str!("../programs/papi_known.f90")),
    ("sde_known.c", include_str!("../programs/sde_known.c")),
    ("sde_known.cpp", include_str!("../programs/sde_known.cpp")),
];
/// Presets that need no PMU.
const PRESETS: &str = "CPU,perf
PRESET,PAPI_TOT_INS,NOT_DERIVED,perf::PAGE-FAULTS
PRESET,PAPI_TOT_CYC,NOT_DERIVED,perf::MINOR-FAULTS
PRESET,PAPI_FP_OPS,NOT_DERIVED,perf::CPU-CLOCK
";
/// PAPI 7.0.
pub const DEBIAN: &str = "/usr";
pub const OURS: &str = "$PWD/ours";

/// PAPI 7.2.
pub fn conda() -> String {
    venv().with_file_name("papi").display().to_string()
}

/// A job with tachos installed in `ours`.
pub fn installed() -> Job {
    let job = Job::new();
    SOURCES.iter().for_each(|(name, text)| job.write(name, text));
    job.write("presets.csv", PRESETS);
    job.tachos(&["install", "--prefix", "ours"]).succeeded();
    job
}

impl Job {
    /// Builds `./app` for the PAPI in `prefix`.
    #[track_caller]
    pub fn build_for(&self, prefix: &str, arguments: &str) {
        let flags = format!("-O1 -pthread -I{prefix}/include -L{prefix}/lib -Wl,--no-as-needed");
        self.shell(&format!("cc {flags} {arguments} -lpapi -o app")).succeeded();
    }

    pub fn on_ours(&self, script: &str) -> Ended {
        let paths = "LD_LIBRARY_PATH=$PWD/ours/lib PATH=$PWD/ours/bin:$PATH";
        self.shell(&format!("export {paths} PAPI_CSV_EVENT_FILE=$PWD/presets.csv; {script}"))
    }

    #[track_caller]
    fn lines(&self, script: &str) -> BTreeSet<String> {
        self.shell(script).succeeded().stdout.lines().map(String::from).collect()
    }
}

#[test]
fn programs_of_each_version_count_rightly() {
    let job = installed();
    for prefix in [DEBIAN, &conda(), OURS] {
        job.build_for(prefix, "papi_sets.c");
        for scene in ["counting", "forking", "attaching", "overflowing", "mixing", "describing", "misusing", "threads"]
        {
            let ended = job.on_ours(&format!("./app {scene}"));
            assert!(ended.status.success(), "{scene}, built for {prefix}: {ended:#?}");
        }
    }
}

#[test]
fn the_libraries_have_papis_symbols_and_no_function_minds_null_pointers() {
    let job = installed();
    let symbols = |library: &str| job.lines(&format!("nm -D --defined-only -j {library} | grep -i '^papi\\|^sde'"));
    for name in ["libpapi.so", "libsde.so"] {
        let (theirs, ours) = (symbols(&format!("$(cc -print-file-name={name})")), symbols(&format!("ours/lib/{name}")));
        assert!(theirs.len() > 30 && theirs == ours, "{:?}", theirs.symmetric_difference(&ours));
    }
    job.build_for(OURS, "papi_sets.c -lsde");
    let all = [symbols("ours/lib/libpapi.so"), symbols("ours/lib/libsde.so")].into_iter().flatten();
    let is_other_spelling = |name: &str| name.ends_with('_') || name.starts_with("PAPIF");
    let is_variable = |name: &str| name.ends_with("_ptr") || name.ends_with("_version");
    for name in all.filter(|name| !is_other_spelling(name) && !is_variable(name)) {
        let ended = job.on_ours(&format!("./app zeros {name}"));
        assert!(ended.status.success() && !ended.stderr.contains("panicked"), "{name}: {ended:#?}");
    }
}

#[test]
fn our_headers_have_the_layouts_and_constants_of_papis() {
    let (job, conda) = (installed(), conda());
    job.write("all.c", "#include <papi.h>\n#include <sde_lib.h>\n");
    let clang = |prefix: &str, flags: &str| format!("clang-22 -w -fsyntax-only -I{prefix}/include all.c {flags}");
    // Of each structure, its members' offsets and names, and its size.
    let layouts = |prefix: &str| -> BTreeMap<String, Vec<String>> {
        let dump = job.shell(&clang(prefix, "-Xclang -fdump-record-layouts-complete")).succeeded().stdout;
        let member = |line: &str| {
            let (offset, rest) = line.split_once('|')?;
            Some(format!("{} {}", offset.trim(), rest.split_whitespace().rfind(|word| !word.starts_with("align"))?))
        };
        let named = dump.split("*** Dumping").filter_map(|record| {
            let members: Vec<_> = record.lines().filter_map(member).collect();
            Some((members.first()?.clone(), members))
        });
        let starts = ["0 _papi", "0 papi", "0 event_info", "0 _dmem", "0 cset"];
        named.filter(|(name, _)| starts.iter().any(|start| name.starts_with(start))).collect()
    };
    let (theirs, ours) = (layouts(&conda), layouts(OURS));
    assert!(theirs.len() > 20);
    theirs.iter().for_each(|(name, members)| assert_eq!(ours.get(name), Some(members)));

    let macros = job.lines(&format!("cc -dM -E -I{conda}/include all.c | awk '$3 ~ /^[-(0-9P]/ {{ print $2 }}'"));
    let members = job.lines(&(clang(&conda, "-Xclang -ast-dump | grep EnumConstantDecl") + "| grep -o ' PAPI_[^ ]*'"));
    let names = macros.iter().chain(&members).map(|name| name.trim());
    let names =
        names.filter(|name| ["PAPI_", "SDE_"].iter().any(|start| name.starts_with(start)) && !name.contains('('));
    let prints: String = names.map(|name| format!("printf(\"{name} %d\\n\", (int)({name}));\n")).collect();
    job.write("constants.c", format!("#include \"all.c\"\nint main() {{\n{prints}}}"));
    let constants = |prefix: &str| job.lines(&format!("cc -w -I{prefix}/include constants.c && ./a.out"));
    let (theirs, ours) = (constants(&conda), constants(OURS));
    assert!(theirs.len() > 500 && theirs == ours, "{:?}", theirs.symmetric_difference(&ours));
}

#[test]
fn software_defined_events_are_read_from_c_cpp_and_fortran_and_listed() {
    let job = installed();
    for prefix in [DEBIAN, &conda(), OURS] {
        job.build_for(prefix, "sde_known.c -lsde");
        job.on_ours("./app").succeeded();
    }
    job.build_for(OURS, "sde_known.cpp -lsde -lstdc++");
    assert_eq!(job.on_ours("./app").succeeded().stdout, "3 33 6\n");
    let flags = "$(PKG_CONFIG_PATH=ours/lib/pkgconfig pkg-config --cflags --libs papi sde)";
    let fortran = job.on_ours(&format!("gfortran ours/include/sde_F.F90 papi_known.f90 {flags} && ./a.out"));
    assert_eq!(fortran.succeeded().stdout, "perf::PAGE-FAULTS 4 3 7 0\n");
    assert_eq!(job.report(&["papi_hl_output"])["regions"][0]["name"], "fill");

    job.build_for(OURS, "-shared -fPIC sde_known.c -lsde");
    let listed = job.on_ours("papi_native_avail -sde ./app -i sde:::").succeeded().stdout;
    assert!(["sde:::Solver::steps", "Steps taken", "sde:::Solver::sizes:Q3"].iter().all(|it| listed.contains(it)));
}

/// It has PAPI 6.0 built in, which would refuse a second running set.
#[test]
fn python_papi_counts_through_ours() {
    let job = installed();
    job.write(
        "script.py",
        "import mmap
from pypapi import papi_low as papi
papi.library_init()
sets, memory = [papi.create_eventset() for _ in range(2)], mmap.mmap(-1, 4096 * 400)
for events in sets:
    papi.add_named_event(events, 'perf::PAGE-FAULTS')
    papi.start(events)
memory[::4096] = bytes(400)
print([round(papi.stop(events)[0], -2) for events in sets], papi.get_component_info(0).name)",
    );
    for how in ["LD_PRELOAD=libpapi.so", "tachos record --papi"] {
        assert_eq!(job.on_ours(&format!("{how} {} script.py", python())).succeeded().stdout, "[400, 400] perf_event\n");
    }
}

/// The tests that come with PAPI are not ours to ship, so `TACHOS_SHARED` names what builds and runs them.
#[test]
fn papis_own_tests_pass() {
    let Some(shared) = std::env::var_os("TACHOS_SHARED") else { return };
    let (job, suite) = (installed(), std::path::Path::new(&shared).join("papi-conformance"));
    job.write("left.txt", std::fs::read(suite.join("must-pass.txt")).unwrap());
    // Many compare two timings, which a busy machine upsets.
    for _ in 0..5 {
        let output = job.command(suite.join("run")).args(["ours/lib", "work", "left.txt"]).output().unwrap();
        let told = String::from_utf8(output.stdout).unwrap();
        if output.status.success() {
            return;
        }
        let failed: Vec<_> = told.lines().filter_map(|line| line.strip_prefix("failed: ")?.split(' ').next()).collect();
        assert!(!failed.is_empty(), "{told}{}", output.stderr.escape_ascii());
        job.write("left.txt", failed.join("\n"));
    }
    panic!("{}", job.shell("for name in $(cat left.txt); do echo $name; tail work/logs/$name.log; done").stdout);
}
