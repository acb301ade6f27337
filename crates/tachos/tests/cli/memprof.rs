//! `memprof` beside `llvm-profdata`, and `export --to memprof` through clang.

use std::path::Path;

use crate::job::Job;
use crate::public_data::data;

const SAMPLE: &str = include_str!("../samples/memprof.yaml");
const HINTING: &str = "-flto=thin -fuse-ld=lld -mllvm -memprof-ave-lifetime-cold-threshold=1 \
    -Wl,-mllvm,-enable-memprof-context-disambiguation,-mllvm,-optimize-hot-cold-new,-mllvm,-supports-hot-cold-new";
const INSTRUMENTING: &str = "clang++-22 -O2 -g -fmemory-profile -fuse-ld=lld -Wl,--build-id -fno-omit-frame-pointer \
    -mno-omit-leaf-frame-pointer -fno-optimize-sibling-calls";

/// Random walks over a small call graph, so that stacks share their ends and some are parts of others.
fn generated(seed: u64, records: u64) -> String {
    let mut state = seed;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % limit
    };
    let mut text = "---\nHeapProfileRecords:\n".to_owned();
    for record in 0..records {
        text += &format!("- GUID: f{seed}_{record}\n");
        for (list, key) in [("AllocSites", "Callstack"), ("CallSites", "Frames")] {
            text += &format!("  {list}:\n");
            for _ in 0..below(4) {
                text += &format!("  - {key}:\n");
                for level in (0..=below(7)).rev() {
                    let (function, line, is_inline) =
                        (below(level + 1), [0, 7, u32::MAX][below(3) as usize / 2 * 2], below(5) == 0);
                    text += &format!(
                        "    - {{ Function: g{function}, LineOffset: {line}, Column: 300000, IsInlineFrame: {is_inline} }}\n"
                    );
                }
                let count = 1 + below(9);
                let (size, life, density) = (below(1 << 30), count * 100_000 * below(4), count * below(8));
                text += &match key {
                    "Frames" => format!(
                        "    CalleeGuids: {:?}\n",
                        Vec::from_iter((0..below(3) * 5).map(|_| format!("{:#x}", below(1 << 30) << 30)))
                    ),
                    _ => format!(
                        "    MemInfoBlock: {{ AllocCount: {count}, TotalSize: {size}, TotalLifetime: {life}, MaxSize: 9, TotalLifetimeAccessDensity: {density} }}\n"
                    ),
                };
            }
        }
    }
    text += "DataAccessProfiles:\n  SampledRecords:\n";
    for record in 0..records.min(15) {
        let locations = format!("[{{ FileName: src/part{}/name{}.cpp, Line: {} }}]", below(3), below(99), below(999));
        text += &format!(
            "  - {{ Symbol: _ZN3app5table{record}E.llvm.1, AccessCount: {}, Locations: {locations} }}\n",
            below(5)
        );
    }
    text += if records > 0 { "  - { Symbol: main, AccessCount: 1 }\n" } else { "" };
    text + &format!(
        "  KnownColdStrHashes: {:?}\n",
        Vec::from_iter((0..records.min(20)).map(|it| it + (below(1 << 30) << 20)))
    )
}

#[track_caller]
fn assert_agrees(job: &Job, file: &str) {
    for flags in [
        "--memprof-version=2",
        "-memprof-version=3",
        "--memprof-version=4",
        "--memprof-version 4 --memprof-full-schema",
    ] {
        let script = format!(
            "set -e; llvm-profdata-22 merge {flags} {file} -o theirs; $TACHOS memprof merge {flags} {file} -o ours
            llvm-profdata-22 show --memory theirs > theirs.yaml; $TACHOS memprof show --memory theirs > ours.yaml
            diff theirs.yaml ours.yaml | head -20; cmp theirs ours; cmp theirs.yaml ours.yaml
            $TACHOS memprof merge {flags} ours.yaml -o again; $TACHOS memprof show again | grep -v '^#' | sort > again.yaml
            grep -v '^#' ours.yaml | sort | cmp - again.yaml"
        );
        let ended = job.shell(&script);
        assert!(ended.status.success(), "{file} with {flags}: {ended:#?}");
    }
}

#[test]
fn bytes_and_text_equal_llvms_in_each_version() {
    let job = Job::new();
    job.write("sample.yaml", SAMPLE);
    assert_agrees(&job, "sample.yaml");
    for (seed, records) in [(1, 1), (2, 2), (3, 3), (4, 47), (5, 48), (6, 700)] {
        job.write("generated.yaml", generated(seed, records));
        assert_agrees(&job, "generated.yaml");
    }
    for file in data("memprof").iter().flat_map(|folder| folder.read_dir().unwrap()) {
        assert_agrees(&job, file.unwrap().path().to_str().unwrap());
    }
}

#[test]
fn yaml_to_indexed_to_yaml_is_the_identity_however_the_file_was_saved() {
    let job = Job::new();
    for saved in
        [SAMPLE.into(), format!("\u{feff}A title\n\n{}", SAMPLE.replace('\n', "\r\n\r\n").replace("GUID", "guid"))]
    {
        job.write("saved.yaml", saved);
        let shown =
            job.shell("$TACHOS memprof merge -memprof-version=4 saved.yaml -o out && $TACHOS memprof show - < out");
        assert_eq!(shown.succeeded().stdout, SAMPLE);
    }
}

#[test]
fn any_mix_of_inputs_is_summed_with_weights_and_an_older_version_says_what_it_drops() {
    let job = Job::new();
    job.write("one.yaml", SAMPLE);
    job.write("other.yaml", SAMPLE.replace("0x100", "0x101").replace("LineOffset: 22", "LineOffset: 23"));
    job.write("list.txt", "# Runs\r\n\r\n3, runs\r\n");
    let warnings =
        job.shell("mkdir runs && $TACHOS memprof merge --memprof-version=2 one.yaml -o runs/old").succeeded().stderr;
    assert!(warnings.contains("drops 2 callee GUIDs") && warnings.contains("drops the data access profile"));
    let merged = job
        .shell("$TACHOS memprof merge --text one.yaml --weighted-input=10,other.yaml -f list.txt")
        .succeeded()
        .stdout;
    let values =
        |key: &str| Vec::from_iter(merged.lines().filter_map(|line| Some(line.trim().strip_prefix(key)?.trim())));
    assert_eq!(values("AllocCount:"), ["8", "70", "20"]);
    assert_eq!(values("CalleeGuids:"), ["[ 0x100, 0x200, 0x101 ]"]);
    assert_eq!(values("AccessCount:"), ["77", "22"]);

    let huge = job.shell("$TACHOS memprof merge --text --weighted-input=9000000000,one.yaml").succeeded();
    assert!(huge.stderr.contains("scaled down") && huge.stdout.contains("Total cold contexts: 1"));
    let changes = job.shell("$TACHOS memprof diff one.yaml other.yaml --format csv").succeeded().stdout;
    assert!(
        changes.lines().count() == 3 && changes.contains("\ncold,,2,,4096,,") && changes.contains("\n,cold,,2,,4096,")
    );
    assert!(job.shell("$TACHOS memprof diff one.yaml runs/old").succeeded().stdout.contains("are the same"));
}

#[test]
fn counters_are_refused_and_damage_is_placed_with_no_output() {
    let job = Job::new();
    job.write("one.yaml", SAMPLE);
    job.write("counters.txt", "main\n1\n1\n5\n");
    job.shell("llvm-profdata-22 merge counters.txt one.yaml -o both; llvm-profdata-22 merge counters.txt -o alone")
        .succeeded();
    let merge = |file: &str| job.tachos(&["memprof", "merge", "one.yaml", file, "-o", "out"]);
    merge("both").failed(1, "also holds PGO counters");
    merge("alone").failed(1, "no heap profile");
    assert!(job.tachos(&["memprof", "show", "both"]).succeeded().stdout.contains("AllocCount"));
    for (text, message) in [
        (SAMPLE.replace("Column: 10", "Column: -1"), "line 17: \"-1\" is no unsigned number"),
        (SAMPLE.replace(" Column: 10,", ""), "line 17: Column is missing"),
        (SAMPLE.replace("TotalSize", "Size"), "line 21: Size is no key here"),
        (SAMPLE[..SAMPLE.find("IsInline").unwrap()].into(), "line 1"),
        (SAMPLE[..SAMPLE.find("TotalSize").unwrap()].into(), "line 21: it is cut short"),
        ("[".repeat(100_000), "line 1"),
        (String::new(), "no raw, indexed or YAML profile"),
    ] {
        job.write("bad", text);
        merge("bad").failed(1, message);
    }
    job.shell("head -c 700 both > bad").succeeded();
    merge("bad").failed(1, "cannot read bad: at byte ");
    assert!(!job.path("out").exists());
    job.shell("$TACHOS memprof merge --failure-mode=all one.yaml bad -o out").succeeded();
}

fn hints(job: &Job, sources: &str, profile: &str) -> String {
    let rebuild = format!("clang++-22 -O2 -g -fmemory-profile-use={profile} {HINTING} {sources} -o hinted && ./hinted");
    job.shell(&rebuild).succeeded().stdout.replace("hint=", "").split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn raw_profiles_read_as_in_llvm_and_give_the_same_hints_as_a_plain_build_under_tachos() {
    let job = Job::new();
    job.write("app.cpp", include_str!("../programs/heap_hints.cpp"));
    job.shell(&format!(
        "set -e; {INSTRUMENTING} app.cpp -o app; ./app; mv memprof.profraw.* raw; clang++-22 -O2 -DHINTED -c app.cpp -o hint.o
        llvm-profdata-22 show --memory raw --profiled-binary app > theirs; $TACHOS memprof show raw --profiled-binary app | diff theirs -"
    ))
    .succeeded();
    assert_agrees(&job, "raw --profiled-binary=app");
    job.shell("$TACHOS memprof merge raw --profiled-binary app -o instrumented; clang++-22 -O2 -g app.cpp -o plain")
        .succeeded();
    assert_eq!(hints(&job, "app.cpp hint.o", "instrumented"), "1 1 128 1 128");
    for (flags, expected, told) in [
        ("--heap=exact --heap-access", "1 1 128 1 128", "use was measured for"),
        ("--heap --heap-access", "1 1 128 1 128", "use was measured for"),
        ("--heap=exact", "128 128 128 128 128", "nothing is cold"),
    ] {
        job.record(&format!("{flags} ./plain"));
        assert!(job.tachos(&["export", "--to", "memprof", "-o", "ours"]).succeeded().stderr.contains(told));
        assert_eq!(hints(&job, "app.cpp hint.o", "ours"), expected, "{flags}");
    }
    job.shell("cp hinted plain; $TACHOS export --to memprof -o ours").failed(1, "gone or rebuilt");
}

#[test]
fn the_public_workload_gets_its_hints() {
    let Some(folder) = std::env::var_os("TACHOS_SHARED").map(|it| Path::new(&it).join("workloads")) else { return };
    let (job, folder) = (Job::new(), folder.display());
    let record = "$TACHOS record --heap --heap-access ./app && $TACHOS export --to memprof -o ours";
    job.shell(&format!("clang++-22 -O2 -g {folder}/heap_temperature.cpp -o app && {record}")).succeeded();
    job.shell(&format!("clang++-22 -O2 -c {folder}/print_hints.cpp")).succeeded();
    assert_eq!(hints(&job, &format!("{folder}/heap_temperature.cpp print_hints.o"), "ours"), "1 128 1 128 1 1");
}

#[test]
fn raw_profiles_have_libraries_frames_unrolled_loops_once_and_runs_added_up() {
    let job = Job::new();
    job.write(
        "library.cpp",
        "char *volatile kept;\nvoid make() {\n#pragma unroll\nfor (int i = 0; i < 4; i++) kept = new char[8]; }",
    );
    job.write("app.cpp", "void make();\nint main() { make(); }");
    job.shell(&format!(
        "set -e; {INSTRUMENTING} -shared -fPIC library.cpp -o library.so; {INSTRUMENTING} app.cpp ./library.so -o app
        {INSTRUMENTING} app.cpp library.cpp -o other; ./app; ./app; cat memprof.profraw.* > joined; ./other; mkdir runs; mv memprof.* runs"
    ))
    .succeeded();
    let merge = |arguments: &str| job.shell(&format!("$TACHOS memprof merge --text --profiled-binary app {arguments}"));
    let counts = |text: &str| {
        Vec::from_iter(
            text.lines().filter_map(|line| line.trim().strip_prefix("AllocCount:")?.trim().parse::<u32>().ok()),
        )
    };
    let joined = merge("--profiled-binary library.so joined").succeeded().stdout;
    assert!(counts(&joined) == [8] && joined.contains("LineOffset: 2, Column: 36"), "{joined}");
    assert!(merge("joined").succeeded().stderr.contains("allocate inside a library"));
    merge("runs").failed(1, "it is of a program with the build id");
    let all = merge("--profiled-binary library.so --profiled-binary other runs").succeeded().stdout;
    assert_eq!(counts(&all), [12]);
}
