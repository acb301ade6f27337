//! The options that choose what is recorded.

use crate::job::{Job, wait_until};

const PHASES: &str = r#"int main(void) {
    for (char name[] = "a"; name[0] < 'e'; name[0]++) { regions(name, 10); meet(); }
}"#;

#[test]
fn control_pauses_and_resumes_at_once() {
    let job = Job::with_app(PHASES);
    let mut running = job.start_recording("--start-paused ./app");
    for order in ["resume", "pause", "resume"] {
        running.meet();
        job.tachos(&["control", "tachos.db", order]).succeeded();
        running.release();
    }
    running.finish().succeeded();
    assert_eq!((job.regions(), job.losses()), ("b|10 d|10".into(), "".into()));
    assert_eq!(job.sql("SELECT cause FROM tachos_pause"), "--start-paused tachos control");
    job.tachos(&["control", "tachos.db", "pause"]).failed(1, "no recording is running into tachos.db");
}

#[test]
fn roctx_pauses_a_process_or_one_thread() {
    let job = Job::with_app(
        r#"static void *work(void *name) { regions(name, 1); return NULL; }
        int main(void) {
            uint64_t tid;
            roctxRangePushA("begun unheard");
            roctxProfilerResume(0);
            roctxRangePushA("across a pause");
            roctxProfilerPause(0);
            in_thread(work, "unheard");
            roctxRangePop();
            roctxProfilerResume(0);
            roctxRangePop();
            assert(roctxGetThreadId(&tid) == 0 && roctxProfilerPause(tid) == 0);
            work("unheard");
            in_thread(work, "other thread");
            roctxProfilerResume(tid);
            work("resumed");
        }"#,
    );
    job.record("--start-paused ./app");
    assert_eq!(job.regions(), "across a pause|1 other thread|1 resumed|1");
    assert_eq!((job.open_regions(), job.losses()), Default::default());
    assert!(job.prose().contains("paused its own recording 2 times"));
}

#[test]
fn delay_duration_and_period_make_windows() {
    let job = Job::with_app(
        r#"int main(void) {
            for (long long began = now(); now() - began < 1500000000; usleep(1000)) {
                printf("%lld\n", now());
                regions("tick", 1);
            }
        }"#,
    );
    for (options, pauses) in
        [("--delay 300ms", 1), ("--duration 300ms", 1), ("--delay 200ms --duration 300ms --period 800ms", 3)]
    {
        let ticks: Vec<i64> =
            job.record(&format!("{options} ./app")).stdout.lines().map(|line| line.parse().unwrap()).collect();
        let report = job.report(&[]);
        let windows = report["trust"]["pauses"].as_array().unwrap();
        assert_eq!(windows.len(), pauses, "{options}");
        let is_paused = |tick: &&i64| {
            windows.iter().any(|pause| (pause["start_ns"].as_i64()..pause["end_ns"].as_i64()).contains(&Some(**tick)))
        };
        let expected = (ticks.len() - ticks.iter().filter(is_paused).count()) as i64;
        assert!((job.number("SELECT count(*) FROM regions") - expected).abs() <= 2 * pauses as i64, "{options}");
        // An edge is never early. It is as late as the scheduler makes it.
        let first_edge = job.number("SELECT min(iif(p.start > r.start, p.start, p.end) - r.start) / 1000000 FROM tachos_pause p, tachos_recording r");
        assert!((if pauses == 3 { 200 } else { 300 }..1000).contains(&first_edge), "{options}: {first_edge} ms");
    }
}

#[test]
fn capture_region_records_the_whole_process_while_it_is_open() {
    let job = Job::with_app(
        r#"static void *work(void *name) { regions(name, 1); return NULL; }
        int main(void) {
            roctxRangePushA("main");
            for (int round = 0; round < 2; round++) {
                work("outside");
                roctxRangePushA("solve");
                in_thread(work, "inside");
                roctxRangePop();
            }
            uint64_t range = roctxRangeStartA("solve");
            work("inside");
            roctxRangeStop(range);
            work("outside");
            roctxRangePop();
        }"#,
    );
    job.record("--capture-region solve ./app");
    assert_eq!(job.regions(), "inside|3 solve|3");
    job.record("--capture-region solv ./app");
    assert!(job.prose().contains(r#"no region named "solv" was entered"#));
}

#[test]
fn max_size_holds_and_counts_the_rest() {
    let job = Job::with_app(
        r#"int main(int count, char **words) {
            char name[3000];
            roctxRangePushA("main");
            for (int index = 0; index < 200000; index++) {
                sprintf(name, "%0*d", atoi(words[1]), index % atoi(words[2]));
                if (index % 2) regions(name, 1); else roctxRangeStop(roctxRangeStartA(name));
                if (index % 1000 == 0) usleep(1000);
            }
            roctxRangePop();
        }"#,
    );
    for names in ["1 1", "8 200000", "2500 200000"] {
        job.record(&format!("--max-size 2MB ./app {names}"));
        let size = job.path("tachos.db").metadata().unwrap().len();
        assert!((1_500_000..=2_000_000).contains(&size), "{names}: {size} bytes");
        let dropped = job.dropped();
        assert_eq!(job.number("SELECT count(*) FROM regions") + dropped, 200_001, "{names}");
        assert_eq!(
            (job.number("SELECT count(*) FROM regions WHERE name = 'main'"), job.open_regions()),
            (1, "".into())
        );
        assert!(job.prose().contains("reached --max-size"));
    }
}

#[test]
fn flush_interval_sets_how_often_the_journal_is_written() {
    let job = Job::with_app(
        r#"int main(void) { for (int tick = 0; tick < 300; tick++) { regions("tick", 1); usleep(1000); } meet(); }"#,
    );
    let flushes = ["2ms", "1s"].map(|interval| {
        let mut running = job.start_recording(&format!("--flush-interval {interval} ./app"));
        running.meet();
        wait_until("all is journalled", || job.report(&[])["regions"][0]["calls"] == 300);
        let (mut journal, _) = tachos_journal::Reader::open(&job.path("tachos.db.journal")).unwrap();
        let frames = std::iter::from_fn(|| {
            Some(matches!(journal.next_frame().unwrap()?, tachos_journal::Frame::Records { .. }))
        });
        let flushes = frames.filter(|has_records| *has_records).count();
        running.finish().succeeded();
        flushes
    });
    assert!(flushes[0] > 5 * flushes[1], "{flushes:?}");
}
