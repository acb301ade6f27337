//! Real events on the real kernels. `cargo xtask test` runs this on the machine, and on QEMU's ARMv8 PMU.

use tachos_calibrate::{Family, Verdict, identify, judge, kernels, measure};
use tachos_counters::find;

fn calibrated(name: &str, families: &[Family]) -> tachos_counters::Result<(String, Option<Verdict>)> {
    let mut kernels = kernels(families).0;
    let readings = measure(&[find(name)?], &mut kernels, |_, _| {}).remove(0)?;
    Ok((identify(&kernels, &readings).to_string(), judge(name, &kernels, &readings)))
}

#[test]
fn page_faults_are_identified() {
    assert_eq!(
        calibrated("page-faults", &[Family::Faults]),
        Ok(("1 for each page fault".into(), Some(Verdict::Right)))
    );
}

#[test]
fn instructions_are_identified_by_every_kernel() {
    match calibrated("instructions", &Family::ALL) {
        Err(error) if std::env::var_os("TACHOS_EMULATED_PMU").is_none() => println!("skipped: {error}"),
        outcome => assert_eq!(outcome, Ok(("1 for each instruction".into(), Some(Verdict::Right)))),
    }
}
