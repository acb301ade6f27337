//! Foreign files as people really have them: cut, spoiled, saved again, or of no use at all.

use rustix::process::Signal;

use crate::job::{Job, binary, wait_until};

const ROWS: &str = "SELECT name, start, end FROM regions UNION ALL SELECT name, start, end FROM kernels
    UNION ALL SELECT name, start, end FROM memory_copies";

#[test]
fn a_file_saved_again_reads_like_the_original() {
    let job = Job::with_samples();
    let any = [
        "sed 's/$/\\r/'",
        "tr '\\n' '\\r'",
        "sed G",
        "sed '1s/^/\\xef\\xbb\\xbf/'",
        "sed '1i My trace'",
        "iconv -t utf-16",
        "head -c -1",
    ];
    let pasted = [
        "cat -n",
        "sed 's/^/[1,0]<stdout>:/'",
        "sed 's/$/  /'",
        "sed 's/^\\(5[0-9:]*\\) /\\1\\xc2\\xa0/'",
        "sed 's/ /\\xc2\\xa0/g'",
        "sed 's/.*/\\x1b[1;32m&\\x1b[0m/'",
    ];
    let spreadsheet = [
        "sed 's/, /@/; s/\"//g; s/,/;/g; s/@/, /; s/$/;;/; 1i sep=;'",
        "sed 's/, /@/; s/\"//g; s/,/\\t/g; s/@/, /; 1s/.*/\\L&/'",
        "sed -E 's/,1([0-9]{15})/,1.\\1E+15/g'",
        "sed -E 's/,(1)(550)(151)(853)([0-9]{3})([0-9]{3})/,\"\\1,\\2,\\3,\\4,\\5,\\6\"/g; s/,1024,/,\"1,024\",/'",
        "sed -E 's/,([0-9]{16})/,\\1.0/g; 2a ,,,,'",
    ];
    for (file, more) in [
        ("roctracer.txt", &pasted[..]),
        ("kineto.json", &[]),
        ("rocprofv3.json", &[]),
        ("kernel_trace.csv", &spreadsheet),
    ] {
        let records = |filter: &str| {
            job.shell(&format!("{filter} < {file} > saved && $TACHOS export saved --to csv")).succeeded()
        };
        let expected = records("cat").stdout;
        for filter in any.iter().chain(more) {
            let found = records(filter);
            assert_eq!((&found.stdout, &*found.stderr), (&expected, ""), "{filter} on {file}");
        }
    }
}

#[test]
fn times_that_a_spreadsheet_has_rounded_are_admitted_or_refused() {
    let job = Job::with_samples();
    let import = |digits| {
        job.shell(&format!("sed -E 's/,1([0-9]{{{digits}}})[0-9]*,1([0-9]{{{digits}}})[0-9]*/,1.\\1E+15,1.\\2E+15/' kernel_trace.csv | $TACHOS import -"))
    };
    assert!(import(14).succeeded().stderr.contains("2 rows have times that a spreadsheet has cut to 15 digits"));
    import(5).failed(1, "2 rows were skipped, since a spreadsheet has rounded their times");
}

#[test]
fn a_cut_text_gives_what_is_whole_and_says_where_it_stops() {
    let job = Job::with_samples();
    for (file, cut_before, rows, place) in [
        ("roctracer.txt", "00\n5000000004600", 1, "at line 5"),
        ("roctracer.txt", " :3", 6, "at line 10"),
        ("kineto.json", "\"pid\": 900, \"tid\": \"901\"", 4, "at line 10"),
        ("kineto.json", "  {\"ph\": \"s\"", 4, "stops at line 9"),
        ("rocprofv3.json", "\"start_timestamp\": 300", 2, "at line 18"),
        ("kernel_trace.csv", "75238", 1, "at line 3"),
    ] {
        let text = std::fs::read_to_string(job.path(file)).unwrap();
        job.write("cut", &text[..text.find(cut_before).unwrap()]);
        let told = job.import("cut");
        assert!(told.contains(place) && job.prose().contains(place), "{file}: {told}");
        assert_eq!(job.number(&format!("SELECT count(*) FROM ({ROWS})")), rows, "{file}");
    }
}

#[test]
fn damage_costs_only_the_records_that_it_touches() {
    let job = Job::with_samples();
    for (file, from, to, lost, place) in [
        ("roctracer.txt", "size=4096) :1\n", "si", "hipMalloc", "at line 8"),
        ("roctracer.txt", "5000000001000:", "5000000009000:", "hipMalloc", "at line 8"),
        ("roctracer.txt", "5000000001000:", "no newline at 75000000001000:", "nothing", "wrote"),
        ("kineto.json", "\"aten::mm\"", "\"aten::\0\0\0", "aten::mm", "at line 7"),
        ("kineto.json", "\"dur\": 900", "\"dur\": \"long\"", "step", "at line 6"),
        ("kineto.json", "\"dur\": 900}", "\"dur\": [[[900", "step", "at line 6"),
        ("kernel_trace.csv", "int)\"", "int)", "step(float*, int)", "at line 2"),
        (
            "kineto.json",
            "\"bytes\": 64",
            "\"bytes\": 64, \"GB/s\": inf, \"x\": [NaN,-Infinity,nan]",
            "nothing",
            "wrote",
        ),
        ("kineto.json", "\"pid\": 900,", "\"pid\": 900.0,", "nothing", "wrote"),
        ("rocprofv3.json", "10.0", "NaN", "nothing", "counter values that are no numbers (1)"),
        ("rocprofv3.json", "10.0", "n/a", "nothing", "at line 12"),
        ("kernel_trace.csv", "64,1,1\n", "64,1,1\nTotal,,,,,,,,31,32,,,,,,,\n", "nothing", "at line 4"),
        ("kernel_trace.csv", ",1024,", ",many,", "step(float*, int)", "at line 2"),
    ] {
        job.import(file);
        let expected = job.sql(&format!("SELECT * FROM ({ROWS}) WHERE name != '{lost}'"));
        job.write("spoiled", std::fs::read_to_string(job.path(file)).unwrap().replacen(from, to, 1));
        let told = job.import("spoiled");
        assert!(told.contains(place), "{to}: {told}");
        assert_eq!(job.sql(ROWS), expected, "{to}");
    }
}

#[test]
fn a_cut_gzip_gives_its_text_but_not_its_database() {
    let job = Job::with_samples();
    job.write("long", (0..5000).map(|id| format!("5000000000000:500000{id:07} 0:0 step:{id}:1\n")).collect::<String>());
    job.shell("gzip < long | head -c 9000 > long.gz; gzip < nsys.sqlite | head -c 900 > nsys.gz").succeeded();
    assert!(job.import("long.gz").contains("cut or damaged gzip data"));
    assert!((1000..5000).contains(&job.number("SELECT count(*) FROM kernels")));
    job.tachos(&["import", "nsys.gz"]).failed(1, "nsys.gz is damaged: its gzip data is cut short");
    for file in ["nsys.sqlite", "trace.rpd", "tachos.db"] {
        job.shell(&format!("head -c 8192 {file} > cut.db; $TACHOS import cut.db -o new.db"))
            .failed(1, "cut.db is cut short");
        job.shell("$TACHOS import - -o new.db < cut.db").failed(1, "standard input is cut short");
    }
    assert!(!job.files("").iter().any(|name| name.starts_with("new.db")));
}

#[test]
fn what_is_no_trace_is_refused_with_the_reason() {
    let job = Job::with_samples();
    job.shell("mkdir none; echo hello > none/notes; echo '{\"a\": 1}' > other.json; echo 'a,b' > other.csv; : > empty")
        .succeeded();
    job.write("report.nsys-rep", "NVIDIA Tegra Profiler Report.\0\0");
    job.shell("sed 's/End_Timestamp/Other/' kernel_trace.csv > short.csv").succeeded();
    job.shell("sqlite3 idle.sqlite 'CREATE TABLE StringIds (id, value); CREATE TABLE TARGET_INFO_GPU (id)'")
        .succeeded();
    job.write("deep.json", "{\"traceEvents\":[".to_owned() + &"{\"a\":".repeat(200_000));
    for (file, message) in [
        ("other.json", "other.json is not a trace: it is JSON without traceEvents"),
        ("other.csv", "The known formats are rocpd, .rpd, rocprofv3's CSV and JSON, ROCTracer text, Kineto and Chrome"),
        ("short.csv", "short.csv lacks a column"),
        ("/bin/true", "it is binary"),
        ("/dev/zero", "no plain file"),
        ("none", "none is not a trace: it is a folder with no trace in it"),
        ("empty", "empty is empty"),
        ("missing", "cannot read missing"),
        ("report.nsys-rep", "nsys export --type sqlite"),
        ("idle.sqlite", "idle.sqlite holds no timed records"),
        ("deep.json", "deep.json holds no timed records: it is damaged or cut"),
    ] {
        job.tachos(&["import", file]).failed(1, message);
    }
    job.tachos(&["import", "kineto.json", "other.json"]).failed(1, "other.json is not a trace");
    job.tachos(&["import", "trace.rpd", "-o", "trace.rpd"]).failed(1, "would replace the input");
    assert!(!job.files("").iter().any(|name| name.starts_with("tachos.db")) && job.files("tmp").is_empty());
}

#[test]
fn an_interrupted_import_leaves_nothing() {
    let job = Job::new();
    let mut running = job.start(job.command(binary()).args(["import", "-"]));
    wait_until("it has begun", || job.files("").len() == 2);
    running.signal(Signal::TERM);
    assert_eq!(std::os::unix::process::ExitStatusExt::signal(&running.status()), Some(15));
    assert_eq!((job.files(""), job.files("tmp").len()), (vec!["tmp".into()], 0));
}
