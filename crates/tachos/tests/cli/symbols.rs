//! Naming frames.

use crate::job::{Job, share};
use crate::stacks::{compile_spinning, spinning};

#[test]
fn a_trace_reads_the_same_without_its_binaries() {
    let job = Job::with_split("");
    job.write("run.sh", "./split 40; rm split split.c");
    job.record("sh run.sh");
    assert!(share(&job.folded(&[]), "main;round_of;heavy;churn") > 0.5);
    let inlined = "SELECT DISTINCT function, inline_depth, file LIKE '%/split.c', line > 0 FROM stack_frames WHERE function IN ('heavy', 'churn') ORDER BY 2";
    assert_eq!(job.sql(inlined), "heavy|0|1|1 churn|1|1|1");
}

#[test]
fn a_stripped_function_is_its_library_and_offset() {
    let job = Job::with_split("");
    let address = job.shell("nm split | sed -n 's/^0*\\(.*\\) T heavy$/\\1/p'; strip split").succeeded().stdout;
    job.record("./split 40");
    assert_eq!(job.report(&[])["functions"][0]["name"], format!("split+0x{}", address.trim()));
    assert_eq!(job.sql("SELECT sum(is_cut) FROM stack_samples WHERE module LIKE '%/split'"), "0");
}

#[test]
fn separate_debug_files_are_found_and_only_the_right_ones() {
    const SPLIT_OFF: &str =
        "objcopy --only-keep-debug --compress-debug-sections split split.debug; strip split; mkdir -p .debug";
    const LINK: &str = "objcopy --add-gnu-debuglink=split.debug split";
    const BY_ID: &str = r"id=$(readelf -n split | sed -n 's/.*Build ID: \(..\)/\1\//p'); install -D split.debug debug/.build-id/$id.debug";
    for (flags, placing, is_found) in [
        ("", format!("{BY_ID}; rm split.debug"), true),
        ("", LINK.into(), true),
        ("-Wl,--build-id=none", format!("{LINK}; mv split.debug .debug"), true),
        ("", format!("{LINK}; cc -O1 -g split.c -o split.debug"), false),
        ("-Wl,--build-id=none", format!("{LINK}; echo >> split.debug"), false),
    ] {
        let job = Job::with_split(flags);
        job.shell(&format!("set -e; {SPLIT_OFF}; {placing}; TACHOS_DEBUG_DIRS=$PWD/debug $TACHOS record ./split 10"))
            .succeeded();
        assert_eq!(job.folded(&[]).contains("main;round_of;heavy;churn"), is_found, "{flags} {placing}");
    }
}

#[test]
fn a_hot_system_library_gets_lines_from_its_debug_package() {
    let job = spinning(
        r#"int main(void) { char text[64]; for (int i = 0; i < 1000000; i++) sprintf(text, "%g", i / 7.0); }"#,
    );
    job.record("./app");
    assert!(
        job.number(
            "SELECT count(*) FROM stack_frames WHERE module LIKE '%/libc.so%' AND file LIKE '%printf%' AND line > 0"
        ) > 0
    );
}

#[test]
fn other_forms_of_debug_information_work() {
    for flags in ["-gdwarf-4", "-gsplit-dwarf", "-no-pie", "-fno-asynchronous-unwind-tables"] {
        let job = Job::with_split(flags);
        job.record("./split 20");
        assert!(share(&job.folded(&[]), "main;round_of;heavy;churn") > 0.5, "{flags}: {}", job.folded(&[]));
    }
}

#[test]
fn broken_debug_information_costs_only_lines() {
    for section in [".debug_info", ".debug_abbrev", ".debug_line"] {
        let job = Job::with_split("");
        job.write(
            "noise",
            (0..3000u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 13) as u8).collect::<Vec<_>>(),
        );
        job.shell(&format!("objcopy --update-section {section}=noise split")).succeeded();
        job.record("./split 20");
        assert!(share(&job.folded(&[]), "main;round_of;heavy") > 0.5, "{section}");
        assert!(
            section != ".debug_info" || job.prose().contains("split is damaged, so some frames lack lines"),
            "{section}"
        );
    }
}

#[test]
fn a_binary_that_was_rebuilt_lends_no_names_to_the_old_one() {
    let job = Job::with_split("");
    job.write("run.sh", "./split 20; ln tachos.db.journal kept.journal");
    job.record("sh run.sh");
    job.shell("rm split; cc -O0 -g split.c -o split; $TACHOS recover kept.journal -o tachos.db").succeeded();
    assert!(!job.folded(&[]).contains("heavy") && job.prose().contains("split is gone, changed or unreadable"));
}

#[test]
fn cpp_and_fortran_have_their_own_names() {
    let job = Job::new();
    job.write(
        "a.cpp",
        "namespace mesh { template <class T> struct Grid { __attribute__((noinline)) T relax(int steps) const; };
        template <class T> T Grid<T>::relax(int steps) const { volatile T sum = 0; while (steps--) sum = sum + 1; return sum; } }
        int main(int count, char **) { return mesh::Grid<double>().relax(count * 100000000) == 0; }",
    );
    job.write("a.f90", include_str!("../programs/relax.f90"));
    job.shell("set -e; g++ -O2 -g a.cpp -o cpp; gfortran -O2 -g -fno-inline a.f90 -o fortran").succeeded();
    job.record("./cpp");
    assert!(share(&job.folded(&[]), "main;mesh::Grid<double>::relax ") > 0.9, "{}", job.folded(&[]));
    job.record("./fortran");
    let folded = job.folded(&[]);
    assert!(share(&folded, "plate;solver::relax") > 0.3 && folded.contains("plate;residual "), "{folded}");
}

/// Records a copy of itself, which only spins.
#[test]
fn rust_has_its_own_names() {
    #[inline(never)]
    fn spin() {
        (0..200_000_000u64).for_each(|step| _ = std::hint::black_box(step));
    }
    if std::env::var_os("TACHOS_RECORDING").is_some() {
        return spin();
    }
    let job = Job::new();
    job.record(&format!("{} --exact symbols::rust_has_its_own_names", std::env::current_exe().unwrap().display()));
    assert_eq!(job.report(&[])["functions"][0]["name"], "cli::symbols::rust_has_its_own_names::spin");
}

#[test]
fn a_jits_functions_are_named_by_its_perf_map() {
    let job = spinning(
        r#"#include <sys/mman.h>
        int main(void) {
            char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
            assert(read(open("code", O_RDONLY), code, 4096) > 0);
            __builtin___clear_cache(code, code + 4096);
            sprintf(path, "/tmp/perf-%d.map", getpid());
            FILE *map = fopen(path, "w");
            fprintf(map, "%lx 1000 JS:*hot; loop app.js:3\nnonsense\n", (long)code);
            fclose(map);
            ((void (*)(void))code)();
            printf("%s", path);
        }"#,
    );
    let source = "void hot(void) { for (volatile int step = 0; step < 200000000; step++); }";
    compile_spinning(
        &job,
        "code.o",
        source,
        &["-c", "-O0", "-fno-omit-frame-pointer", "-fno-stack-protector", "-ffunction-sections"],
    );
    job.shell("objcopy -O binary -j .text.hot code.o code").succeeded();
    std::fs::remove_file(job.record("./app").stdout).unwrap();
    assert!(share(&job.folded(&[]), "main;JS:*hot: loop app.js:3 ") > 0.9, "{}", job.folded(&[]));
    assert!(job.prose().contains("the first being line 2"));
}
