//! Which CPU this is, and which sections of the tables describe it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::OnceLock;

use Id::*;

use crate::root;

/// A CPU that has built-in presets.
#[derive(Debug)]
#[non_exhaustive]
pub struct Model {
    /// Such as `Zen 5`.
    pub name: &'static str,
    /// What libpfm, and so a `CPU` line of PAPI's files, calls it. It has no name for the newest.
    pub pmus: &'static [&'static str],
    id: Id,
    pub(super) sections: &'static str,
    /// The same for a hybrid CPU's small cores.
    pub(super) small_sections: Option<&'static str>,
}

#[derive(Debug)]
enum Id {
    /// Models of family 6.
    Intel(&'static [u64]),
    /// A model of family 6, before this stepping.
    EarlyIntel(u64, u64),
    /// A family and its models.
    Amd(u64, Range<u64>),
    /// A part that Arm designed.
    Arm(u64),
    /// The same, before this revision of its first variant.
    EarlyArm(u64, u64),
    Power9,
}

const SKYLAKE_SERVER: &str = "skylake-server avx512 skylake large intel";
const SUNNY_COVE: &str = "avx512 sunny-cove cove large intel";
const GOLDEN_SERVER: &str = "half avx512 golden-cove cove large intel";
const GOLDEN_COVE: &str = "hybrid golden-cove cove large intel";
const LION_COVE: &str = "hybrid lion-cove golden-cove cove large intel";
const COUGAR_COVE: &str = "panther lion-cove golden-cove cove large intel";
const GRACEMONT: &str = "small intel";
const CRESTMONT: &str = "crestmont small intel";
const SKYMONT: &str = "skymont crestmont small intel";
const DARKMONT: &str = "panther skymont crestmont small intel";

const fn plain(name: &'static str, id: Id, pmus: &'static [&'static str], sections: &'static str) -> Model {
    Model { name, pmus, id, sections, small_sections: None }
}

const fn hybrid(name: &'static str, id: Id, pmus: &'static [&'static str], [large, small]: [&'static str; 2]) -> Model {
    Model { name, pmus, id, sections: large, small_sections: Some(small) }
}

/// The first that fits decides.
pub(super) static MODELS: &[Model] = &[
    plain("Skylake", Intel(&[0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6]), &["skl", "kbl"], "skylake large intel"),
    plain("Skylake-SP", EarlyIntel(0x55, 5), &["skx"], SKYLAKE_SERVER),
    plain("Cascade Lake", Intel(&[0x55]), &["clx"], SKYLAKE_SERVER),
    plain("Ice Lake", Intel(&[0x7d, 0x7e, 0x9d]), &["icl"], SUNNY_COVE),
    plain("Tiger Lake", Intel(&[0x8c, 0x8d]), &["icl"], SUNNY_COVE),
    plain("Rocket Lake", Intel(&[0xa7]), &["icl"], SUNNY_COVE),
    plain("Ice Lake-SP", Intel(&[0x6a, 0x6c]), &["icx"], SUNNY_COVE),
    plain("Sapphire Rapids", Intel(&[0x8f]), &["spr"], GOLDEN_SERVER),
    plain("Emerald Rapids", Intel(&[0xcf]), &["emr"], GOLDEN_SERVER),
    plain("Granite Rapids", Intel(&[0xad, 0xae]), &["gnr"], GOLDEN_SERVER),
    hybrid("Alder Lake", Intel(&[0x97, 0x9a]), &["adl_glc"], [GOLDEN_COVE, GRACEMONT]),
    hybrid("Raptor Lake", Intel(&[0xb7, 0xba, 0xbf]), &["adl_glc"], [GOLDEN_COVE, GRACEMONT]),
    hybrid("Meteor Lake", Intel(&[0xaa, 0xac, 0xb5]), &[], [GOLDEN_COVE, CRESTMONT]),
    hybrid("Lunar Lake", Intel(&[0xbd]), &[], [LION_COVE, SKYMONT]),
    hybrid("Arrow Lake", Intel(&[0xc5, 0xc6]), &[], [LION_COVE, SKYMONT]),
    hybrid("Panther Lake", Intel(&[0xcc, 0xd5, 0xe5]), &[], [COUGAR_COVE, DARKMONT]),
    plain("Alder Lake-N", Intel(&[0xbe]), &["adl_grt"], GRACEMONT),
    plain("Sierra Forest", Intel(&[0xaf]), &[], CRESTMONT),
    plain("Grand Ridge", Intel(&[0xb6]), &[], CRESTMONT),
    plain("Clearwater Forest", Intel(&[0xdd]), &[], DARKMONT),
    plain("Zen 1", Amd(0x17, 0..0x30), &["amd64_fam17h_zen1", "amd64_fam17h"], "zen1 zen2 zen"),
    plain("Zen 2", Amd(0x17, 0x30..0x100), &["amd64_fam17h_zen2"], "zen2 zen"),
    plain("Zen 3", Amd(0x19, 0..0x10), &["amd64_fam19h_zen3"], "zen"),
    plain("Zen 3", Amd(0x19, 0x20..0x60), &["amd64_fam19h_zen3"], "zen"),
    plain("Zen 4", Amd(0x19, 0..0x100), &["amd64_fam19h_zen4"], "zen4 zen"),
    plain("Zen 5", Amd(0x1a, 0..0x50), &["amd64_fam1ah_zen5"], "zen5 zen4 zen"),
    plain("Zen 5", Amd(0x1a, 0x60..0x80), &["amd64_fam1ah_zen5"], "zen5 zen4 zen"),
    plain("Neoverse N1", Arm(0xd0c), &["arm_n1"], "neoverse-l3 neoverse"),
    plain("Neoverse V1", Arm(0xd40), &["arm_v1"], "v1 sve neoverse"),
    plain("Neoverse N2", EarlyArm(0xd49, 3), &["arm_n2"], "n2-early n2 armv9 sve neoverse-l3 neoverse"),
    plain("Neoverse N2", Arm(0xd49), &["arm_n2"], "n2 armv9 sve neoverse-l3 neoverse"),
    plain("Neoverse V2", Arm(0xd4f), &["arm_v2"], "v2 armv9 sve neoverse-l3 neoverse"),
    plain("Neoverse N3", Arm(0xd8e), &["arm_n3"], "n3 v3 armv9 sve neoverse-l3 neoverse"),
    plain("Neoverse V3", Arm(0xd84), &["arm_v3"], "v3 armv9 sve neoverse"),
    plain("POWER9", Power9, &["power9"], "power9"),
];

/// This machine's CPU, or the one that `LIBPFM_FORCE_PMU` names. With none, presets are the kernel's generic events.
pub fn model() -> Option<&'static Model> {
    static MODEL: OnceLock<Option<&Model>> = OnceLock::new();
    *MODEL.get_or_init(|| match std::env::var("LIBPFM_FORCE_PMU") {
        Ok(forced) if !forced.is_empty() => MODELS.iter().find(|model| model.is_called(&forced)),
        _ => identify(field),
    })
}

impl Model {
    pub(crate) fn is_called(&self, pmu: &str) -> bool {
        self.pmus.iter().any(|own| own.eq_ignore_ascii_case(pmu))
    }
}

fn identify<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Option<&'static Model> {
    let number = |key| crate::perf::number(field(key)?);
    let x86 = |vendor, family| {
        number("model").filter(|_| field("vendor_id") == Some(vendor) && number("cpu family") == Some(family))
    };
    let is_arms = |part| number("CPU implementer") == Some(0x41) && number("CPU part") == Some(part);
    MODELS.iter().find(|model| match model.id {
        Intel(models) => x86("GenuineIntel", 6).is_some_and(|own| models.contains(&own)),
        EarlyIntel(model, stepping) => x86("GenuineIntel", 6) == Some(model) && number("stepping") < Some(stepping),
        Amd(family, ref models) => x86("AuthenticAMD", family).is_some_and(|own| models.contains(&own)),
        Arm(part) => is_arms(part),
        EarlyArm(part, revision) => {
            is_arms(part) && number("CPU variant") == Some(0) && number("CPU revision") < Some(revision)
        }
        Power9 => field("cpu").is_some_and(|cpu| cpu.starts_with("POWER9")),
    })
}

pub(super) fn has_smt() -> bool {
    root::text(&root::path("/sys/devices/system/cpu/smt/active")).is_ok_and(|text| text == "1")
}

/// The most cycles in a second.
pub(super) fn top_frequency() -> Option<f64> {
    let kilohertz = root::text(&root::path("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")).ok();
    let megahertz = || field("cpu MHz").or(field("clock"))?.trim_end_matches("MHz").parse::<f64>().ok();
    kilohertz.and_then(|text| Some(text.parse::<f64>().ok()? * 1e3)).or_else(|| Some((megahertz()? * 1e6).round()))
}

/// Of the first CPU alone, since the kernel takes long to describe hundreds.
fn field(key: &str) -> Option<&'static str> {
    static LINES: OnceLock<Vec<String>> = OnceLock::new();
    let lines = LINES.get_or_init(|| {
        let lines = File::open(root::path("/proc/cpuinfo")).map(|file| BufReader::new(file.take(1 << 16)).lines());
        lines.into_iter().flatten().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
    });
    lines.iter().filter_map(|line| line.split_once(':')).find(|pair| pair.0.trim() == key).map(|pair| pair.1.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_cpus_apart() {
        for (fields, expected) in [
            ("vendor_id:GenuineIntel,cpu family:6,model:85,stepping:4", Some("Skylake-SP")),
            ("vendor_id:GenuineIntel,cpu family:6,model:85,stepping:7", Some("Cascade Lake")),
            ("vendor_id:GenuineIntel,cpu family:6,model:79", None),
            ("vendor_id:GenuineIntel,cpu family:19,model:85", None),
            ("vendor_id:AuthenticAMD,cpu family:23,model:49", Some("Zen 2")),
            ("vendor_id:AuthenticAMD,cpu family:25,model:1", Some("Zen 3")),
            ("vendor_id:AuthenticAMD,cpu family:25,model:17", Some("Zen 4")),
            ("vendor_id:AuthenticAMD,cpu family:26,model:80", None),
            ("CPU implementer:0x41,CPU part:0xd4f", Some("Neoverse V2")),
            ("CPU implementer:0x46,CPU part:0xd4f", None),
            ("cpu:POWER9 (raw)", Some("POWER9")),
        ] {
            let field = |key: &str| fields.split(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix(':'));
            assert_eq!(identify(field).map(|model| model.name), expected, "{fields}");
        }
    }
}
