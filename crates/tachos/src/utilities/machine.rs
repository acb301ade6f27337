//! The heading that most utilities print, `papi_component_avail` and `papi_mem_info`.

use anyhow::Result;
use tachos_papi::abi::{ComponentInfo72, FULL};
use tachos_papi::components::{self, CPU, FAST_READ};
use tachos_papi::constants::*;
use tachos_papi::machine::hardware;

use super::{Out, PAPI_VERSION, rule};

pub fn heading(out: Out<'_>, title: &str) -> Result<()> {
    let (info, cpu, system): (_, ComponentInfo72, _) = (hardware(), components::describe(CPU), rustix::system::uname());
    let (yes_or_no, [family, model, stepping]) = (|is_so| if is_so { "yes" } else { "no" }, info.cpuid);
    let cpuid =
        format!("Family/Model/Stepping {family}/{model}/{stepping}, {family:#04x}/{model:#04x}/{stepping:#04x}");
    let facts: [(&str, &dyn std::fmt::Display); 19] = [
        ("PAPI version", &PAPI_VERSION),
        ("Operating system", &format!("Linux {}", system.release().to_string_lossy())),
        ("Vendor string and code", &format!("{0} ({1}, {1:#x})", info.vendor_name.text(), info.vendor)),
        ("Model string and code", &format!("{0} ({1}, {1:#x})", info.model_name.text(), info.model)),
        ("CPU revision", &format!("{:.6}", info.revision)),
        ("CPUID", &cpuid),
        ("CPU Max MHz", &info.most_mhz),
        ("CPU Min MHz", &info.least_mhz),
        ("Total cores", &info.cpus),
        ("SMT threads per core", &info.threads_a_core),
        ("Cores per socket", &info.cores_a_socket),
        ("Sockets", &info.sockets),
        ("Cores per NUMA region", &info.cpus_a_node),
        ("NUMA regions", &info.nodes),
        ("Running in a VM", &yes_or_no(info.is_virtual != 0)),
        ("VM Vendor", &info.hypervisor.text()),
        ("Number Hardware Counters", &components::hardware_counters()),
        ("Max Multiplex Counters", &cpu.multiplexed_counters),
        ("Fast counter read (rdpmc)", &yes_or_no(cpu.abilities & FAST_READ != 0)),
    ];
    writeln!(out, "{title}")?;
    rule(out, "-", 80)?;
    for (label, value) in facts.iter().filter(|fact| fact.0 != "VM Vendor" || info.is_virtual != 0) {
        writeln!(out, "{label:<25}: {value}")?;
    }
    rule(out, "-", 80)?;
    Ok(writeln!(out)?)
}

pub fn components(out: Out<'_>, has_detail: bool) -> Result<()> {
    heading(out, "Available components and hardware information.")?;
    let all: Vec<ComponentInfo72> = (0..components::count()).map(components::describe).collect();
    let (name, indent) = (
        |info: &ComponentInfo72| format!("Name:   {:<23} {}", info.name.text(), info.description.text()),
        " ".repeat(32),
    );
    writeln!(out, "Compiled-in components:")?;
    for info in &all {
        writeln!(out, "{}", name(info))?;
        if info.disabled != OK {
            writeln!(out, "   \\-> Disabled: {}", info.reason.text())?;
        }
        if has_detail {
            writeln!(out, "{indent}Version:\t\t\t{}", info.versions[0].text())?;
            writeln!(
                out,
                "{indent}Number of native events:\t{}\n{indent}Number of preset events:\t{}\n",
                info.natives, info.presets
            )?;
        }
    }
    writeln!(out, "\nActive components:")?;
    for info in all.iter().filter(|info| info.disabled == OK) {
        writeln!(
            out,
            "{}\n{indent}Native: {}, Preset: {}, Counters: {}",
            name(info),
            info.natives,
            info.presets,
            info.counters
        )?;
        let pmus: Vec<_> = components::pmus(info.index as usize).map(|pmu| pmu.to_string_lossy()).collect();
        if !pmus.is_empty() {
            writeln!(out, "{indent}PMUs supported: {}", pmus.join(", "))?;
        }
        if has_detail {
            let is_fast = u8::from(info.abilities & FAST_READ != 0);
            writeln!(
                out,
                "\n{indent}Version:\t\t\t{}\n{indent}Fast counter read:\t\t{is_fast}",
                info.versions[0].text()
            )?;
        }
        writeln!(out)?;
    }
    writeln!(out)?;
    rule(out, "-", 80)
}

pub fn memory(out: Out<'_>) -> Result<()> {
    let kind = |kind: i32| ["", "Instruction", "Data", "Unified"][kind as usize & 3];
    let ways = |ways| match ways {
        0 => "Unknown".into(),
        1 => "Direct Mapped".into(),
        FULL => "  Full".into(),
        _ => format!("{ways:6}"),
    };
    writeln!(out, "Memory Cache and TLB Hierarchy Information.")?;
    rule(out, "-", 72)?;
    writeln!(out, "TLB Information.\n  A level has one entry here for each size of page.\n")?;
    for (number, level) in (1..).zip(&hardware().levels) {
        for tlb in level.tlbs.iter().filter(|tlb| tlb.kind != MH_TYPE_EMPTY) {
            writeln!(out, "L{number} {} TLB:\n  Page Size:         {:6} KB", kind(tlb.kind), tlb.page_size >> 10)?;
            writeln!(
                out,
                "  Number of Entries: {:6}\n  Associativity:     {}\n",
                tlb.entries,
                ways(tlb.associativity)
            )?;
        }
    }
    writeln!(out, "\nCache Information.\n")?;
    for (number, level) in (1..).zip(&hardware().levels) {
        for cache in level.caches.iter().filter(|cache| cache.kind != MH_TYPE_EMPTY) {
            writeln!(out, "L{number} {} Cache:\n  Total size:        {:6} KB", kind(cache.kind), cache.size >> 10)?;
            writeln!(out, "  Line size:         {:6} B\n  Number of Lines:   {:6}", cache.line_size, cache.lines)?;
            writeln!(out, "  Associativity:     {}\n", ways(cache.associativity))?;
        }
    }
    Ok(())
}
