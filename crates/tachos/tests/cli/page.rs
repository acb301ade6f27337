//! The page of `view`, in Chromium.

use crate::findings::with_device;
use crate::job::{Job, venv};

fn drive(job: &Job, scene: &str) {
    job.write("drive.cjs", include_str!("../programs/drive_page.cjs"));
    let tools = venv().with_file_name("node");
    job.shell(&format!("NODE_PATH={0}/node_modules {0}/node drive.cjs tachos.html {scene}", tools.display()))
        .succeeded();
}

#[test]
fn zoom_search_selection_and_ranges_work() {
    let job = with_device();
    job.record("--heap=exact --sample-rate 2000 ./app idle");
    job.tachos(&["view"]).succeeded();
    drive(&job, "tour");
}

#[test]
fn names_stay_text_in_a_trace_and_in_a_diff() {
    let job = Job::with_app(
        r#"int main(void) { regions("</script><img src=x onerror=alert(1)><!-- data --> $& /* script */", 3); }"#,
    );
    job.record("./app </script>");
    for words in [&["view"][..], &["view", "tachos.db", "tachos.db"]] {
        job.tachos(words).succeeded();
        drive(&job, "names");
    }
    job.tachos(&["view", "-o", "tachos.db"]).failed(1, "is an input");
}

#[test]
fn an_empty_trace_says_so() {
    let job = Job::new();
    job.record("--sample-rate 0 --no-timeline true");
    job.tachos(&["view"]).succeeded();
    drive(&job, "empty");
}

#[test]
fn a_long_trace_is_summarised_and_says_so() {
    let job =
        Job::with_app(r#"int main(void) { for (int i = 0; i < 15; i++) regions("step", 100000), usleep(30000); }"#);
    job.record("./app");
    job.tachos(&["view"]).succeeded();
    assert!(job.path("tachos.html").metadata().unwrap().len() < 15_000_000);
    drive(&job, "summarised");
}
