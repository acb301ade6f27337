//! The syntax of perf events' names, and their modifiers.

use perf_event_open_sys::bindings as sys;

use super::{CORE, Encoding, Home, Part, generic, pmu};
use crate::{Definition, Domain, Error, Event, Info, Kind, Result, derived, pfm, root};

pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

pub fn find(name: &str) -> Result<Option<Event>> {
    let (bare, mut modifiers) = Modifiers::split(name)?;
    let event = if let Some(place) = bare.strip_prefix("mem:") {
        Some(breakpoint(name, place)?)
    } else if let Some((pmu, rest)) = bare.split_once('/') {
        let (terms, letters) = rest.split_once('/').ok_or_else(|| Error::malformed(name, "its last / is missing"))?;
        if !letters.is_empty() && !modifiers.take(letters) {
            return Err(Error::malformed(name, format!("{letters} are not among the modifiers u, k, h and p")));
        }
        pmu::find(pmu, terms)?
    } else {
        find_word(&bare)?
    };
    Ok(event.map(|mut event| {
        modifiers.apply(&mut event);
        event
    }))
}

/// libpfm comes last, so that no other name pays for loading it.
fn find_word(name: &str) -> Result<Option<Event>> {
    if let Some(event) = generic::find(name).or_else(|| raw(name)) {
        return Ok(Some(event));
    }
    let kernels = name.get(..6).filter(|start| start.eq_ignore_ascii_case("perf::")).map_or(name, |_| &name[6..]);
    if let Some(event) = pmu::find_alias(kernels)?.or_else(|| derived::find_native(name)) {
        return Ok(Some(event));
    }
    match tracepoint(kernels) {
        Ok(Some(event)) => Ok(Some(event)),
        none if kernels != name => none,
        none => pfm::look_up(name)?.map_or(none, |event| Ok(Some(event))),
    }
}

fn event(description: &str, encoding: Encoding) -> Event {
    Event { info: Info::new(CORE.name, "", Kind::Count, description), definition: Definition::Perf(encoding) }
}

fn raw(name: &str) -> Option<Event> {
    let digits = name.strip_prefix("perf_raw::").unwrap_or(name).strip_prefix('r')?;
    let config = u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(digits), 16).ok()?;
    Some(event("A raw event of the CPU", Encoding::core(sys::PERF_TYPE_RAW, [config, 0, 0, 0])))
}

/// `place` is `ADDRESS[/LENGTH][:ACCESS]`.
fn breakpoint(name: &str, place: &str) -> Result<Event> {
    let (place, access) = place.split_once(':').unwrap_or((place, "rw"));
    let breakpoint = match access {
        "r" => sys::HW_BREAKPOINT_R,
        "w" => sys::HW_BREAKPOINT_W,
        "rw" | "wr" => sys::HW_BREAKPOINT_RW,
        "x" => sys::HW_BREAKPOINT_X,
        _ => return Err(Error::malformed(name, "the access is r, w, rw or x")),
    };
    let usual = if access == "x" && cfg!(target_arch = "x86_64") { "8" } else { "4" };
    let (address, length) = place.split_once('/').unwrap_or((place, usual));
    let [address, length] = [address, length]
        .map(|text| number(text).ok_or_else(|| Error::malformed(name, format!("{text} is not a number"))));
    let config = [0, address?, length?, 0];
    let part = Part { kind: sys::PERF_TYPE_BREAKPOINT, config, breakpoint, home: Home::Software };
    Ok(event("Accesses to an address", Encoding::of(vec![part])))
}

fn tracepoint(name: &str) -> Result<Option<Event>> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    let Some((system, point)) = name.split_once(':').filter(|(system, point)| is_word(system) && is_word(point)) else {
        return Ok(None);
    };
    let folders = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"].map(root::path);
    let id = folders.iter().find_map(|folder| number(&root::text(&folder.join(system).join(point).join("id")).ok()?));
    // Most tracepoints' names repeat their system's, which a misspelt event with a qualifier would not.
    let is_likely = point.starts_with(system) || point.starts_with("sys_");
    match id {
        None if is_likely && folders.iter().all(|folder| root::names_in(folder).is_empty()) => Err(Error::unavailable(
            "the kernel's tracepoints cannot be listed",
            "as root, run: mount -t tracefs -o mode=755 none /sys/kernel/tracing",
        )),
        id => Ok(id.map(|id| event("A tracepoint of the kernel", Encoding::software(sys::PERF_TYPE_TRACEPOINT, id)))),
    }
}

/// perf's `:uk`, and PAPI's `:u=1:k=0:cpu=3`.
#[derive(Clone, Copy, Default)]
pub struct Modifiers {
    /// User, kernel and hypervisor.
    levels: [Option<bool>; 3],
    precise: u8,
    cpu: Option<i32>,
}

impl Modifiers {
    /// Takes them out of a name. They may stand between its unit masks.
    pub fn split(name: &str) -> Result<(String, Self)> {
        let event = name.rfind("::").map_or(0, |pmu| pmu + 2);
        let (start, qualifiers) = name.split_at(name[event..].find(':').map_or(name.len(), |end| event + end));
        let (mut bare, mut modifiers) = (start.to_owned(), Self::default());
        for qualifier in qualifiers.split(':').skip(1).filter(|qualifier| !modifiers.take(qualifier)) {
            let key = qualifier.split_once('=').map_or(qualifier, |(key, _)| key).to_ascii_lowercase();
            match &*key {
                "mg" | "mh" | "excl" | "pinned" | "hw_smpl" => {
                    let cause = "these qualifiers can only be mg=0, mh=1, excl=0, pinned=0 and hw_smpl=0";
                    return Err(Error::malformed(name, cause));
                }
                "u" | "k" | "h" | "cpu" | "precise" if qualifier.contains('=') => {
                    return Err(Error::malformed(name, format!("{key} cannot have that value")));
                }
                _ => bare.extend([":", qualifier]),
            }
        }
        Ok((bare, modifiers))
    }

    /// Says whether `text` is a modifier.
    pub fn take(&mut self, text: &str) -> bool {
        let level = |letter: &str| ["u", "k", "h"].iter().position(|known| *known == letter);
        match text.to_ascii_lowercase().split_once('=').map(|(key, value)| (key, value.parse::<u16>())) {
            Some(("cpu", Ok(cpu))) => self.cpu = Some(cpu.into()),
            Some(("precise", Ok(precise @ ..=3))) => self.precise = precise as u8,
            // libpfm's defaults, which its full names spell out.
            Some(("mg" | "excl" | "pinned" | "hw_smpl", Ok(0)) | ("mh", Ok(1))) => {}
            // How often to sample does not change a count.
            Some(("period" | "freq", _)) => {}
            Some((key, Ok(is_on @ ..=1))) => match level(key) {
                Some(level) => self.levels[level] = Some(is_on == 1),
                None => return false,
            },
            None if !text.is_empty() && text.chars().all(|letter| "ukhp".contains(letter)) => {
                text.split("").filter_map(level).for_each(|level| self.levels[level] = Some(true));
                self.precise = self.precise.max(text.matches('p').count().min(3) as u8);
            }
            _ => return false,
        }
        true
    }

    pub fn apply(self, event: &mut Event) {
        match &mut event.definition {
            Definition::Perf(encoding) => {
                if self.levels != [None; 3] {
                    // With `:k=0` alone, the other levels stay on.
                    let unnamed = !self.levels.contains(&Some(true));
                    let [user, kernel, hypervisor] = self.levels.map(|level| level.unwrap_or(unnamed));
                    encoding.domain = Some(Domain { user, kernel, hypervisor });
                }
                (encoding.precise, encoding.cpu) = (self.precise.max(encoding.precise), self.cpu.or(encoding.cpu));
            }
            Definition::Derived(_, operands) => operands.iter_mut().for_each(|operand| self.apply(operand)),
            Definition::Metered(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoding(name: &str) -> Encoding {
        match find(name) {
            Ok(Some(Event { definition: Definition::Perf(encoding), .. })) => encoding,
            other => panic!("{name}: {other:?}"),
        }
    }

    #[test]
    fn perfs_and_papis_spellings_agree() {
        for [perfs, papis] in [
            ["task-clock", "perf::TASK-CLOCK"],
            ["minor-faults:u", "perf::PERF_COUNT_SW_PAGE_FAULTS_MIN:u=1:k=0"],
            ["ref-cycles:uk", "PERF_COUNT_HW_REF_CPU_CYCLES:u:k"],
            ["L1-dcache-store-misses", "perf::PERF_COUNT_HW_CACHE_L1D:WRITE:MISS"],
            ["faults:k", "PERF::PAGE-FAULTS:U=0:K=1:mg=0:mh=1:excl=0:period=100000"],
            ["dTLB-load-misses:u", "PERF_COUNT_HW_CACHE_DTLB:READ:u:MISS"],
            ["r01c2", "perf_raw::r0x1c2"],
        ] {
            assert_eq!(encoding(perfs), encoding(papis));
        }
    }

    #[test]
    fn encodes_as_the_kernels_header_says() {
        let first = |name| encoding(name).parts.remove(0);
        assert_eq!((first("LLC-store-misses").kind, first("LLC-store-misses").config[0] as u32), (3, 0x10102));
        assert_eq!(first("iTLB-loads").config[0] as u32, 4);
        assert_eq!(first("branch-misses").config[0] as u32, 5);
        let watch = first("mem:0x1000/8:w:u");
        assert_eq!((watch.kind, watch.config, watch.breakpoint), (5, [0, 0x1000, 8, 0], 2));
        assert_eq!(encoding("cycles:upp").precise, 2);
    }

    #[test]
    fn says_what_is_wrong_with_a_name() {
        for name in ["mem:here", "mem:0x10:z", "cpu/event=1", "cpu/event=1/q", "cs:u=2", "cs:mg=1"] {
            assert!(matches!(find(name), Err(Error::Malformed { .. })), "{name}");
        }
    }
}
