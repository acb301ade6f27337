//! The kinds of GPU, by the names that people and drivers give them.

use std::fmt;

use crate::root;

/// A generation of NVIDIA's chips whose counters Nouveau offers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    /// Tesla, from G84.
    Sm11,
    /// Fermi's GF100 and GF110.
    Sm20,
    /// The rest of Fermi.
    Sm21,
    /// Kepler's GK104 and its like.
    Sm30,
    /// Kepler's GK110 and GK208.
    Sm35,
}

impl Generation {
    /// Oldest first.
    pub const ALL: [Self; 5] = [Self::Sm11, Self::Sm20, Self::Sm21, Self::Sm30, Self::Sm35];

    /// From Nouveau's name for a chip, such as `NVE4`.
    pub fn of_chipset(name: &str) -> Option<Self> {
        Some(match u32::from_str_radix(name.to_uppercase().strip_prefix("NV")?, 16).ok()? {
            0x84..=0xaf => Self::Sm11,
            0xc0 | 0xc8 => Self::Sm20,
            0xc1..=0xd9 => Self::Sm21,
            0xe4..=0xea => Self::Sm30,
            0xf0..=0x108 => Self::Sm35,
            _ => return None,
        })
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(["SM11", "SM20", "SM21", "SM30", "SM35"][*self as usize])
    }
}

/// GPUs that have the same names for their counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Through OpenGL.
    Nouveau(Generation),
    /// NVIDIA's from Volta on, through CUPTI.
    Cuda,
    /// Through rocprofiler-sdk.
    Amd,
}

impl fmt::Display for Family {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nouveau(generation) => generation.fmt(formatter),
            Self::Cuda => formatter.write_str("a GPU under CUDA"),
            Self::Amd => formatter.write_str("an AMD GPU"),
        }
    }
}

/// A GPU that need not be here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    /// How it is counted.
    pub family: Family,
    /// For [`Family::Cuda`], its chip as NVIDIA's library names it.
    pub chip: String,
}

const OLD_CHIPS: [&str; 5] = [
    "tesla sm12 sm13 g84 g86 g92 g94 g96 g98 gt200 gt215 gt216 gt218 mcp77 mcp79 mcp89",
    "gf100 gf110",
    "fermi gf104 gf106 gf108 gf114 gf116 gf117 gf119",
    "kepler gk104 gk106 gk107 gk20a",
    "gk110 gk110b gk208 gk208b",
];

const NEW_CHIPS: [(&str, &str); 12] = [
    ("GV100", "volta sm70 v100"),
    ("TU102", "turing sm75"),
    ("GA100", "ampere sm80 a100"),
    ("GA102", "sm86"),
    ("GA10B", "sm87"),
    ("AD102", "ada lovelace sm89 l40 l40s"),
    ("GH100", "hopper sm90 sm90a h100 h200 gh200"),
    ("GB100", "blackwell sm100 b200 gb200"),
    ("GB110", "sm103 b300 gb300"),
    ("GB10B", "sm110"),
    ("GB202", "sm120"),
    ("GB20B", "sm121"),
];

impl Model {
    /// From a generation, an architecture or a chip, in any letter case: `sm30`, `GK104`, `hopper`, `sm_90`, `gfx942`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_lowercase().replace(['_', '-'], "");
        let is_among = |names: &str| names.split(' ').any(|known| known == name);
        let is_called =
            |old: &Generation| is_among(&old.to_string().to_lowercase()) || is_among(OLD_CHIPS[*old as usize]);
        let is_chip = |series: &&str| {
            name.strip_prefix(series).is_some_and(|rest| rest.len() == 3 && rest.starts_with(['1', '2']))
        };
        let (family, chip) =
            if let Some(old) = Generation::ALL.into_iter().find(is_called).or(Generation::of_chipset(&name)) {
                (Family::Nouveau(old), String::new())
            } else if let Some((chip, _)) = NEW_CHIPS.iter().find(|(_, names)| is_among(names)) {
                (Family::Cuda, (*chip).into())
            } else if ["gv", "tu", "ga", "ad", "gh", "gb"].iter().any(is_chip) {
                (Family::Cuda, name.to_uppercase())
            } else if name.starts_with("gfx") || is_among("amd cdna rdna") {
                (Family::Amd, String::new())
            } else {
                return None;
            };
        Some(Self { family, chip })
    }
}

/// Whether OpenGL programs may get Nouveau here.
pub fn has_nouveau() -> bool {
    let is_forced = std::env::var_os("MESA_LOADER_DRIVER_OVERRIDE").is_some_and(|driver| driver == "nouveau");
    is_forced || root::path("/sys/module/nouveau").exists()
}

/// Whether the kernel has a driver for a GPU whose counters can be read. `/dev/dxg` is WSL's.
pub fn has_driver() -> bool {
    has_nouveau() || ["/dev/nvidiactl", "/dev/dxg", "/dev/kfd"].iter().any(|device| root::path(device).exists())
}
