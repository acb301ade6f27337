//! The structures of `papi.h`. Addresses are `usize`, and fields have PAPI's order.

use bytemuck::Zeroable;

/// A C string in a field of its own.
#[repr(transparent)]
#[derive(Clone, Copy, Zeroable)]
pub struct Chars<const N: usize>([u8; N]);

impl<const N: usize> From<&str> for Chars<N> {
    fn from(text: &str) -> Self {
        let (mut chars, length) = ([0; N], text.floor_char_boundary(N - 1));
        chars[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self(chars)
    }
}

impl<const N: usize> Chars<N> {
    pub fn text(&self) -> &str {
        str::from_utf8(self.0.split(|byte| *byte == 0).next().unwrap_or_default()).unwrap_or_default()
    }
}

/// As it is up to PAPI 7.1.
#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct EventInfo {
    pub code: i32,
    pub symbol: Chars<1024>,
    pub label: Chars<64>,
    pub description: Chars<1024>,
    pub component: i32,
    pub unit: Chars<64>,
    pub location: i32,
    pub data_type: i32,
    pub value_type: i32,
    pub time_scope: i32,
    pub update: [i32; 2],
    pub terms: u32,
    pub topics: u32,
    pub derivation: Chars<64>,
    pub postfix: Chars<256>,
    pub term_codes: [i32; 12],
    pub term_names: [Chars<256>; 12],
    pub note: Chars<1024>,
}

/// What PAPI 7.2 has after it: the qualifiers of GPUs' presets.
pub const EVENT_INFO_TAIL: usize = 4 + 2 * 8 * 1024;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct ComponentInfo<const REASON: usize, const PARTIAL: usize, const INITIALIZED: usize, const PMUS: usize> {
    pub name: Chars<128>,
    pub short_name: Chars<64>,
    pub description: Chars<128>,
    /// Its own, its library's and the kernel's.
    pub versions: [Chars<64>; 3],
    pub reason: Chars<REASON>,
    pub disabled: i32,
    pub partly_disabled: [i32; PARTIAL],
    pub initialized: [i32; INITIALIZED],
    pub index: i32,
    pub counters: i32,
    pub multiplexed_counters: i32,
    pub presets: i32,
    pub natives: i32,
    /// The default, and those that are available.
    pub domains: [i32; 2],
    pub granularities: [i32; 2],
    pub overflow_signal: i32,
    pub kind: i32,
    pub pmu_names: [usize; PMUS],
    pub reserved: [i32; 8],
    pub abilities: u32,
}

pub type ComponentInfo60 = ComponentInfo<128, 0, 0, 40>;
pub type ComponentInfo70 = ComponentInfo<1024, 0, 1, 80>;
pub type ComponentInfo72 = ComponentInfo<1024, 257, 1, 80>;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Tlb {
    pub kind: i32,
    pub entries: i32,
    pub page_size: i32,
    pub associativity: i32,
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Cache {
    pub kind: i32,
    pub size: i32,
    pub line_size: i32,
    pub lines: i32,
    pub associativity: i32,
}

/// The associativity of one that is fully associative.
pub const FULL: i32 = i16::MAX as i32;

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct Level {
    pub tlbs: [Tlb; 6],
    pub caches: [Cache; 6],
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct HardwareInfo {
    pub cpus_a_node: i32,
    pub threads_a_core: i32,
    pub cores_a_socket: i32,
    pub sockets: i32,
    pub nodes: i32,
    pub cpus: i32,
    pub vendor: i32,
    pub vendor_name: Chars<128>,
    pub model: i32,
    pub model_name: Chars<128>,
    pub revision: f32,
    /// Family, model and stepping.
    pub cpuid: [i32; 3],
    pub most_mhz: i32,
    pub least_mhz: i32,
    pub level_count: i32,
    pub levels: [Level; 4],
    pub is_virtual: i32,
    pub hypervisor: Chars<128>,
    pub hypervisor_version: Chars<128>,
    pub mhz: f32,
    pub clock_mhz: i32,
    pub reserved: [i32; 8],
}

#[repr(C)]
#[derive(Clone, Copy, Zeroable)]
pub struct AddressMap {
    pub name: Chars<1024>,
    /// The start and end of its code, its data and its zeroed data.
    pub ranges: [[usize; 2]; 3],
}

#[repr(C)]
pub struct ExecutableInfo {
    pub path: Chars<1024>,
    pub map: AddressMap,
}

#[repr(C)]
pub struct LibraryList {
    pub maps: usize,
    pub count: i32,
}

/// `PAPI_sprofil_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Histogram {
    pub buckets: usize,
    pub bytes: u32,
    pub lowest_address: usize,
    pub scale: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Preload {
    pub variable: Chars<128>,
    pub separator: u8,
    pub path_variable: Chars<128>,
    pub path_separator: u8,
}

/// `PAPI_option_t`. Any bits are a valid value of each field.
#[repr(C)]
pub union Choice {
    pub preload: Preload,
    pub numbers: [i32; 4],
    /// A set and a thread, or a level of debugging and its handler.
    pub pair: Pair,
    pub address: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pair(pub i32, pub usize);

const _: () = {
    assert!(size_of::<EventInfo>() == 6680 && size_of::<EventInfo>() + EVENT_INFO_TAIL == 23068);
    assert!(size_of::<ComponentInfo60>() == 1048 && size_of::<ComponentInfo70>() == 2272);
    assert!(size_of::<ComponentInfo72>() == 3296 && size_of::<HardwareInfo>() == 1480);
    assert!(size_of::<ExecutableInfo>() == 2096 && size_of::<Histogram>() == 32 && size_of::<Choice>() == 264);
};
