//! Caches, from the kernel, and TLBs and the hypervisor, which only x86 tells.

use super::{CPUS, number, numbered, text};
use crate::abi::{Cache, FULL, HardwareInfo, Tlb};
use crate::constants::*;

pub fn fill(info: &mut HardwareInfo) {
    let mut caches: Vec<_> = numbered(&format!("{CPUS}/cpu0/cache"), "index").into_iter().filter_map(cache).collect();
    // The kernel lists them in any order, and programs expect code before data.
    caches.sort_by_key(|(level, cache)| (*level, cache.kind));
    for (index, level) in info.levels.iter_mut().enumerate() {
        level.caches.iter_mut().zip(caches.iter().filter(|it| it.0 == index + 1)).for_each(|(slot, it)| *slot = it.1);
        level.tlbs.iter_mut().zip(tlbs().iter().filter(|it| it.0 == index + 1)).for_each(|(slot, it)| *slot = it.1);
    }
    let is_used =
        |level: &crate::abi::Level| level.caches[0].kind != MH_TYPE_EMPTY || level.tlbs[0].kind != MH_TYPE_EMPTY;
    info.level_count = info.levels.iter().rposition(is_used).map_or(0, |last| last as i32 + 1);
}

fn cache(index: u32) -> Option<(usize, Cache)> {
    let file = |name| text(&format!("{CPUS}/cpu0/cache/index{index}/{name}"));
    let amount = |name| file(name).and_then(|text| number(&text)).unwrap_or(0);
    let kind = match &*file("type")? {
        "Instruction" => MH_TYPE_INST,
        "Data" => MH_TYPE_DATA,
        _ => MH_TYPE_UNIFIED,
    };
    let (size, line_size) =
        (i32::try_from(amount("size") << 10).unwrap_or(i32::MAX), amount("coherency_line_size") as i32);
    let associativity = if amount("number_of_sets") == 1 { FULL } else { amount("ways_of_associativity") as i32 };
    Some((amount("level") as usize, Cache { kind, size, line_size, lines: size / line_size.max(1), associativity }))
}

/// EAX, EBX, ECX and EDX. Leaves past the last one of their range, and all on other CPUs, are zeros.
fn cpuid(leaf: u32, subleaf: u32) -> [u32; 4] {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid_count;
        let answer = __cpuid_count(leaf, subleaf);
        if leaf <= __cpuid_count(leaf & 0xc000_0000, 0).eax {
            return [answer.eax, answer.ebx, answer.ecx, answer.edx];
        }
    }
    let _ = (leaf, subleaf);
    [0; 4]
}

pub fn hypervisor() -> Option<String> {
    let name = || {
        cpuid(0x4000_0000, 0)[1..]
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .filter(|byte| *byte != 0)
            .map(char::from)
            .collect()
    };
    (cpuid(1, 0)[2] >> 31 == 1).then(name)
}

/// With their levels. Intel's CPUs have the leaf from Ice Lake on.
fn tlbs() -> Vec<(usize, Tlb)> {
    const KIB: i32 = 1 << 10;
    let mut tlbs = Vec::new();
    for [_, sizes, sets, facts] in (0..=cpuid(0x18, 0)[0].min(32)).map(|subleaf| cpuid(0x18, subleaf)) {
        let kind = [MH_TYPE_EMPTY, MH_TYPE_DATA, MH_TYPE_INST, MH_TYPE_UNIFIED]
            .get(facts as usize & 31)
            .unwrap_or(&MH_TYPE_DATA);
        let (ways, page_size) =
            ((sizes >> 16) as i32, [4, 2048, 4096, 1 << 20].get(sizes.trailing_zeros() as usize).unwrap_or(&0) * KIB);
        let associativity = if facts & 1 << 8 != 0 { FULL } else { ways };
        tlbs.push((
            (facts as usize >> 5) & 7,
            Tlb { kind: *kind, entries: ways * sets as i32, page_size, associativity },
        ));
    }
    for (level, leaf, bits) in [(1, 0x8000_0005, 8), (2, 0x8000_0006, 12)] {
        for (word, page_size) in cpuid(leaf, 0).into_iter().zip([2048 * KIB, 4 * KIB]) {
            for (half, kind) in [(word & 0xffff, MH_TYPE_INST), (word >> 16, MH_TYPE_DATA)] {
                let associativity = match (level, half >> bits) {
                    (1, 0xff) => FULL,
                    (1, ways) => ways as i32,
                    (_, code) => [0, 1, 2, 3, 4, 6, 8, 0, 16, 0, 32, 48, 64, 96, 128, FULL][code as usize],
                };
                tlbs.push((level, Tlb { kind, entries: (half & ((1 << bits) - 1)) as i32, page_size, associativity }));
            }
        }
    }
    tlbs.retain(|(_, tlb)| tlb.kind != MH_TYPE_EMPTY && tlb.entries > 0);
    tlbs
}
