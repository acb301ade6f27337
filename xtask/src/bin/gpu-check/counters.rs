//! Hardware counters, beside NVIDIA's own metrics and through PAPI.

use anyhow::{Result, ensure};

use crate::stage::Stage;

type Check = fn(&Stage) -> Result<String>;

pub const CHECKS: [(&str, Check); 3] =
    [("counters: metrics", metrics), ("counters: stat", stat), ("counters: PAPI", papi)];

/// Each metric that tachos works out from sums must equal NVIDIA's metric of the same kernel.
fn metrics(stage: &Stage) -> Result<String> {
    let catalogue = stage.run("./tachos list --gpu hopper metric- --format json")?;
    let catalogue: Vec<serde_json::Value> = serde_json::from_str(&catalogue)?;
    let pairs = catalogue.iter().filter_map(|row| row["name"].as_str().zip(row["modern"].as_str()));
    let pairs: Vec<_> = pairs.filter(|(_, modern)| !modern.contains(' ')).collect();
    let events = Vec::from_iter(pairs.iter().map(|(name, modern)| format!("{name},{modern}"))).join(",");
    stage.run(&format!("TACHOS_CUPTI={} ./tachos record -q -e {events} ./known tour", stage.counting_cupti(13)?))?;
    for (name, modern) in &pairs {
        let agreeing = stage.query(&format!(
            "SELECT count(*) > 2, count(*) FILTER (WHERE abs(a.value - b.value) > 1e-3 * b.value)
            FROM counters_collection a JOIN counters_collection b USING (dispatch_id)
            WHERE a.counter_name = '{name}' AND b.counter_name = '{modern}' AND a.value NOT NULL"
        ))?;
        ensure!(agreeing == "1|0", "{name} is not {modern}: {agreeing}");
    }
    Ok(format!("{} agree with NVIDIA's", pairs.len()))
}

fn stat(stage: &Stage) -> Result<String> {
    let cupti = stage.counting_cupti(13)?;
    let counts =
        stage.run(&format!("TACHOS_CUPTI={cupti} ./tachos stat -o - --format csv -e threads_launched ./known tour"))?;
    ensure!(counts.contains("threads_launched,15363,"), counts);
    Ok(String::new())
}

fn papi(stage: &Stage) -> Result<String> {
    let cupti = stage.counting_cupti(13)?;
    stage.run("./tachos install --prefix installed")?;
    let counts =
        stage.run(&format!("TACHOS_CUPTI={cupti} LD_LIBRARY_PATH=installed/lib:$LD_LIBRARY_PATH ./papi_gpu"))?;
    ensure!(counts == "24 48 72 144 24 48 72 144", counts);
    Ok(String::new())
}
