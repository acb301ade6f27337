//! Each built-in x86 encoding, beside libpfm's for that CPU.

#![cfg(target_arch = "x86_64")]

use std::process::Command;

use tachos_counters::{Definition, Event, groups, model, pfm, presets, recipe};

const PMUS: &str = "skl skx clx icl icx spr emr gnr adl_glc adl_grt amd64_fam17h_zen1 amd64_fam17h_zen2 \
                    amd64_fam19h_zen3 amd64_fam19h_zen4 amd64_fam1ah_zen5";

/// The kernel sets the bits for the privilege levels, for interrupts and for counting at all.
fn encoding(event: &Event) -> (u32, u64, u64) {
    let Definition::Perf(encoding) = &event.definition else { panic!("{event:?}") };
    let part = &encoding.parts[0];
    (part.kind, part.config[0] & !0x53_0000, part.config[1])
}

/// libpfm refuses some sets of unit masks that Intel's own lists have. Each mask is a bit, so those are joined here.
fn by_libpfm(name: &str) -> Option<(u32, u64, u64)> {
    let whole = |name: &str| pfm::find(name).ok()?.as_ref().map(encoding);
    whole(name).or_else(|| {
        let (event, masks) = name.split_once(':').filter(|(event, _)| event.starts_with("FP_ARITH"))?;
        let each = masks.split(':').map(|mask| whole(&format!("{event}:{mask}"))).collect::<Option<Vec<_>>>()?;
        each.into_iter().reduce(|all, one| (all.0, all.1 | one.1, all.2))
    })
}

fn compare_with_libpfm() {
    let metrics = groups().iter().filter(|group| group.name != "@energy").flat_map(|group| group.members().concat());
    let events = presets().map(|preset| preset.name.to_owned()).chain(metrics).filter_map(|name| recipe(&name).ok());
    let (mut compared, mut wrong) = (0, vec![]);
    for event in events {
        for term in event.terms().iter().filter(|term| term.info.description.starts_with("Event 0x")) {
            let theirs = by_libpfm(&term.info.name);
            // libpfm has the kernel's top-down events only for servers, where they are the same.
            if theirs != Some(encoding(term))
                && !(term.info.name.starts_with("TOPDOWN_M") && model().unwrap().name == "Alder Lake")
            {
                wrong.push(format!(
                    "{} of {}: {:x?}, not {theirs:x?}",
                    term.info.name,
                    event.info.name,
                    encoding(term)
                ));
            }
            compared += 1;
        }
    }
    assert!(compared > 30 && wrong.is_empty(), "{compared} on {:?}: {wrong:#?}", model());
}

#[test]
fn every_term_is_encoded_as_libpfm_encodes_it() {
    if std::env::var_os("LIBPFM_FORCE_PMU").is_some() {
        return compare_with_libpfm();
    }
    let prefix = format!("/var/tmp/tachos-tests-{}/papi", rustix::process::geteuid().as_raw());
    let failure = |pmu: &str| {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again.env("LIBPFM_FORCE_PMU", pmu).env("PAPI_LIBPFM_ROOT", &prefix).output().unwrap();
        (!output.status.success()).then(|| format!("{pmu}: {}", String::from_utf8_lossy(&output.stdout)))
    };
    let failures: String = PMUS.split(' ').filter_map(failure).collect();
    assert!(failures.is_empty(), "{failures}");
}
