//! `install`, and the utilities that it puts under PAPI's names.

use crate::job::Job;
use crate::papi::{conda, installed};

#[test]
fn it_installs_each_soname_and_again_over_itself() {
    let job = installed();
    job.shell("ours/bin/tachos install --prefix ours").succeeded();
    let libraries = job.files("ours/lib");
    for name in ["libpapi.so.6.0", "libpapi.so.7.0", "libpapi.so.7.1", "libpapi.so.7.2", "libsde.so", "libsde.so.1"] {
        assert!(libraries.contains(&name.into()), "{name}");
    }
    assert_eq!(job.files("ours/bin").len(), 14);
    let completing = "bash -c '. ours/share/bash-completion/completions/tachos; COMP_WORDS=(tachos insta) COMP_CWORD=1
        _tachos tachos insta tachos; echo $COMPREPLY'";
    assert_eq!(job.shell(completing).succeeded().stdout, "install\n");
    job.shell("cd ours/share/man/man1; grep -q capture tachos-record.1 && grep -q presets papi_avail.1").succeeded();
    job.write("file", "");
    job.tachos(&["install", "--prefix", "file"]).failed(1, "cannot write");
}

#[test]
fn a_program_builds_against_our_roctx_and_runs_with_and_without_tachos() {
    let job = installed();
    job.write("app.c", "#include <roctracer/roctx.h>\nint main() { roctxRangePush(\"work\"); roctxRangePop(); }");
    let flags = "$(PKG_CONFIG_PATH=ours/lib/pkgconfig pkg-config --cflags --libs roctx64)";
    job.on_ours(&format!("cc -Wall -Werror app.c {flags} && ./a.out && tachos record ./a.out")).succeeded();
    assert_eq!(job.regions(), "work|1");
}

/// What stands before the first colon of each line that has one, with no digits.
fn labels(text: &str) -> Vec<String> {
    let labels = text.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().replace(char::is_numeric, "")));
    labels.collect()
}

#[test]
fn the_utilities_print_papis_labels() {
    let (job, conda) = (installed(), conda());
    let theirs = |command: &str| job.shell(&format!("{conda}/bin/{command}")).stdout;
    let ours = |command: &str| job.on_ours(command).succeeded().stdout;
    assert_eq!(ours("papi_version"), theirs("papi_version"));
    assert_eq!(labels(&ours("papi_error_codes")), labels(&theirs("papi_error_codes")));
    for command in ["papi_avail -e PAPI_TOT_CYC", "papi_clockres", "papi_command_line perf::TASK-CLOCK"] {
        let (ours, theirs) = (labels(&ours(command)), labels(&theirs(command)));
        let missing: Vec<_> = theirs.iter().take(15).filter(|label| !ours.contains(label)).collect();
        assert!(!theirs.is_empty() && missing.is_empty(), "{command} lacks {missing:?}");
    }
}

#[test]
fn the_utilities_tell_of_this_machine() {
    let job = installed();
    let has = |job: &Job, command: &str, texts: &[&str]| {
        let printed = job.on_ours(command).succeeded().stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        texts.iter().for_each(|text| assert!(printed.contains(text), "{command} lacks {text}: {printed}"));
    };
    // What is listed can be added.
    has(&job, "papi_avail -a | awk '/^PAPI_/ { print $1 }' | xargs -n 1 papi_command_line", &["added: PAPI_TOT_INS"]);
    has(&job, "papi_native_avail -i rchar", &["io:::rchar"]);
    has(&job, "papi_component_avail", &["Name: perf_event", "Name: vmware", "Disabled:"]);
    has(&job, "papi_event_chooser PRESET PAPI_TOT_CYC", &["PAPI_TOT_INS"]);
    has(&job, "papi_decode -a", &["PAPI_TOT_INS,NOT_DERIVED", "PAGE-FAULTS"]);
    has(&job, "papi_mem_info", &["L1 Data Cache"]);
    has(&job, "papi_cost -t 100", &["PAPI_read (2 counters)", "mean cycles"]);
    has(&job, "papi_multiplex_cost -t 20 -x 2 && cat *.dat", &["Multiplex"]);
    let parse = "import sys, xml.etree.ElementTree as x; print(*(e.get(\"name\") for e in x.parse(sys.stdin).iter()))";
    has(&job, &format!("papi_xml_event_info | /usr/bin/python3 -c '{parse}'"), &["PAPI_TOT_INS", "io:::rchar"]);
    job.on_ours("papi_avail --no-such-flag").failed(2, "--no-such-flag");
}
