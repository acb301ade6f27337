//! Bad input gets a plain message and the right status.

use crate::job::Job;

#[test]
fn a_command_that_cannot_start_exits_as_in_a_shell_and_leaves_nothing() {
    let job = Job::new();
    let ended = job.tachos(&["record", "--", "no-such-command"]).failed(127, "");
    assert_eq!(ended.stderr, "tachos: no-such-command: command not found\n");
    job.tachos(&["record", "./tmp"]).failed(126, "cannot run ./tmp: Permission denied");
    assert_eq!((job.files(""), job.files("tmp")), (vec!["tmp".into()], vec![]));
}

#[test]
fn an_unwritable_output_is_refused_before_the_program_starts() {
    let job = Job::new();
    let refusals = [
        ("-o missing/a.db", "cannot write missing/a.db: No such file"),
        ("-o tmp", "cannot write tmp: is a directory"),
        ("-o /dev/null", "cannot write /dev/null: it is no plain file"),
        ("-o locked/a.db", "cannot write locked/a.db: Read-only file system"),
        ("-o full/a.db", "cannot write full/a.db.journal: No space left"),
        ("--scratch missing", "cannot write missing: No such file"),
    ];
    job.write(
        "mount.sh",
        "mkdir -p locked full; mount -t tmpfs -o ro none locked; mount -t tmpfs -o size=4k none full; echo > full/x",
    );
    for (options, message) in refusals {
        job.shell(&format!("unshare -Urm sh -ec '. ./mount.sh; $TACHOS record {options} touch ran'"))
            .failed(1, message);
    }
    job.shell("cp /bin/true tmp/true; $TACHOS record -o tmp/true touch ran").failed(1, "is a program, not a trace");
    assert_eq!(job.files(""), ["full", "locked", "mount.sh", "tmp"]);
}

#[test]
fn any_file_name_will_do() {
    let job = Job::new();
    for name in ["file:a.db?mode=memory", ":memory:", "a b'c\"#%41.db", "é\n.db"] {
        job.tachos(&["record", "-o", name, "true"]).succeeded();
        assert!(job.path(name).is_file() && job.report(&[name])["recording"]["command"] == "true", "{name}");
    }
    job.shell("ln -s tmp/real.db link.db && $TACHOS record -o link.db true && test -L link.db -a -s tmp/real.db")
        .succeeded();
}

#[test]
fn bad_usage_exits_2() {
    let job = Job::new();
    for (words, message) in [
        ("record", "<COMMAND>"),
        ("record --delay 5 true", "time unit needed"),
        ("record --period 1s true", "--duration"),
        ("record --period 1s --duration 2s true", "longer than --duration"),
        ("record --max-size 10kB true", "at least 1MB"),
        ("record --flush-interval 0ms true", "at least 1ms"),
        ("record --flush-intervall true", "--flush-interval"),
        ("report --from 2s --to 1s", "later than --from"),
        ("report --format xml", "markdown"),
        ("control tachos.db stop", "pause"),
    ] {
        job.tachos(&words.split(' ').collect::<Vec<_>>()).failed(2, message);
    }
}

#[test]
fn a_file_that_is_no_trace_says_what_it_is() {
    let job = Job::new();
    job.record("true");
    let trace = std::fs::read(job.path("tachos.db")).unwrap();
    job.write("empty.db", "");
    job.write("text.db", "name,calls\n");
    job.write("header.db", &trace[..50]);
    job.write("half.db", &trace[..trace.len() / 2]);
    job.write("almost.db", &trace[..trace.len() - 1]);
    job.write("spoiled.db", [&trace[..100], &vec![0x55; trace.len() - 100]].concat());
    job.write("newer.journal", b"TACHOSJ\n\x63\0\0\0");
    job.write("cut.journal", b"TACHOSJ\n\x01\0\0\0\x40");
    job.write("void.db.journal", "");
    let table = job.sql("SELECT 'rocpd_metadata' || value FROM rocpd_metadata WHERE tag = 'uuid'");
    job.shell(&format!(
        r#"mkfifo pipe.db; sqlite3 other.db "CREATE TABLE t (x)"; cp tachos.db newer.db
        sqlite3 newer.db "UPDATE {table} SET value = 99 WHERE tag = 'tachos_format'""#
    ))
    .succeeded();
    for (file, message) in [
        ("missing.db", "missing.db"),
        ("empty.db", "empty.db is empty"),
        ("void.db", "void.db.journal is empty"),
        ("text.db", "text.db is not a trace"),
        ("other.db", "without rocpd's tables"),
        ("tmp", "it is a folder"),
        ("pipe.db", "no plain file"),
        ("header.db", "header.db is cut short"),
        ("half.db", "half.db is cut short"),
        ("almost.db", "almost.db is cut short"),
        ("cut.journal", "cut.journal is cut short"),
        ("spoiled.db", "spoiled.db is damaged"),
        ("newer.db", "newer.db is from a newer tachos"),
        ("newer.journal", "newer.journal is from a newer tachos"),
    ] {
        for words in [&["report", file][..], &["query", file, "SELECT 1"], &["recover", file]] {
            job.tachos(words).failed(1, message);
        }
    }
}

#[test]
fn a_query_cannot_write() {
    let job = Job::new();
    job.record("true");
    let before = std::fs::read(job.path("tachos.db")).unwrap();
    for (sql, message) in [
        ("DELETE FROM tachos_source", "read-only"),
        ("DELETE FROM tachos_source RETURNING name", "read-only"),
        ("VACUUM INTO 'copy.db'", "read-only"),
        ("ATTACH 'copy.db' AS copy", "read-only"),
        ("", "empty"),
        ("SELECT 1; SELECT 2", "one SQL statement"),
        ("SELECT nam FROM regions", "no such column: nam (at byte 7"),
    ] {
        job.tachos(&["query", "tachos.db", sql]).failed(1, message);
    }
    assert!(std::fs::read(job.path("tachos.db")).unwrap() == before);
    assert_eq!(job.files(""), ["tachos.db", "tmp"]);
}
