use perf_event_open_sys::bindings as sys;
use serde::{Deserialize, Serialize};

use super::pmu;
use crate::Domain;

/// What to ask the kernel for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Encoding {
    /// The count is their sum: one for each kind of core, or for each memory controller.
    pub parts: Vec<Part>,
    /// `None` leaves it to the set.
    pub domain: Option<Domain>,
    /// How little skid its samples may have, from 0 to 3.
    pub precise: u8,
    /// What a count is worth in the event's unit.
    pub scale: Option<f64>,
    /// Counts all that runs on this CPU, whatever the set's target.
    pub cpu: Option<i32>,
}

/// One event of one PMU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// `perf_event_attr.type`.
    pub kind: u32,
    /// `config` to `config3`. A breakpoint has its address and length in the second and third.
    pub config: [u64; 4],
    /// `bp_type`.
    pub breakpoint: u32,
    /// Where it counts.
    pub home: Home,
}

/// Where a [`Part`] counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Home {
    /// In the kernel, with no counter to compete for.
    Software,
    /// On the counters of every core.
    Core,
    /// On a hybrid CPU, on the cores of the PMU with this type.
    SomeCores(u32),
    /// On another PMU that follows a task, such as `msr`.
    Task,
    /// Outside the cores, for the whole machine. It is read through these CPUs.
    Uncore(Vec<i32>),
}

impl Encoding {
    /// A generic or raw event, on every kind of core that this machine has.
    pub fn core(kind: u32, config: [u64; 4]) -> Self {
        let on = |pmu: &pmu::Pmu| match kind {
            sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE => {
                pmu.part([config[0] | u64::from(pmu.kind) << 32, 0, 0, 0]).of_kind(kind)
            }
            _ => pmu.part(config),
        };
        let kinds: Vec<_> = pmu::all().iter().filter(|pmu| matches!(pmu.home, Home::SomeCores(_))).map(on).collect();
        Self::of(if kinds.is_empty() { vec![Part { kind, config, breakpoint: 0, home: Home::Core }] } else { kinds })
    }

    /// An event that the kernel counts itself.
    pub fn software(kind: u32, config: u64) -> Self {
        Self::of(vec![Part { kind, config: [config, 0, 0, 0], breakpoint: 0, home: Home::Software }])
    }

    /// The sum of these, with no modifier.
    pub fn of(parts: Vec<Part>) -> Self {
        Self { parts, ..Self::default() }
    }

    /// The software event's number, if it is one.
    pub fn software_number(&self) -> Option<u32> {
        self.parts.first().filter(|part| part.kind == sys::PERF_TYPE_SOFTWARE).map(|part| part.config[0] as u32)
    }

    /// Without the kernel's domain, such an event would count 0.
    pub fn happens_in_kernel(&self) -> bool {
        use sys::{PERF_COUNT_SW_CGROUP_SWITCHES, PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_COUNT_SW_CPU_MIGRATIONS};
        self.parts.iter().any(|part| part.kind == sys::PERF_TYPE_TRACEPOINT)
            || matches!(
                self.software_number(),
                Some(PERF_COUNT_SW_CONTEXT_SWITCHES | PERF_COUNT_SW_CPU_MIGRATIONS | PERF_COUNT_SW_CGROUP_SWITCHES)
            )
    }

    /// The clocks run on in the kernel whatever the domain, and PMUs outside the cores have none.
    pub(crate) fn heeds_domain(&self) -> bool {
        !matches!(self.software_number(), Some(sys::PERF_COUNT_SW_CPU_CLOCK | sys::PERF_COUNT_SW_TASK_CLOCK))
            && self.parts.iter().all(Part::has_domains)
    }
}

/// Intel's count of pipeline slots, which must lead the group of any top-down event.
const SLOTS: u64 = 0x400;

impl Part {
    fn of_kind(self, kind: u32) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn is_on_cores(&self) -> bool {
        matches!(self.home, Home::Core | Home::SomeCores(_))
    }

    pub(crate) fn has_domains(&self) -> bool {
        !matches!(self.home, Home::Task | Home::Uncore(_))
    }

    /// The event that must lead this one's group.
    pub(crate) fn leader(&self) -> Option<Self> {
        let [config, ..] = self.config;
        let is_topdown = cfg!(target_arch = "x86_64")
            && self.kind == sys::PERF_TYPE_RAW
            && (config == SLOTS || config & !0x700 == 0x8000);
        is_topdown.then(|| Self { config: [SLOTS, 0, 0, 0], ..self.clone() })
    }

    /// The attributes that say what to count, and no others.
    pub fn attributes(&self, domain: Domain, precise: u8) -> sys::perf_event_attr {
        let size = size_of::<sys::perf_event_attr>() as u32;
        let mut attributes = sys::perf_event_attr { size, ..Default::default() };
        self.configure(&mut attributes, domain, precise);
        attributes
    }

    /// Sets those among others.
    pub fn configure(&self, attributes: &mut sys::perf_event_attr, domain: Domain, precise: u8) {
        attributes.type_ = self.kind;
        let [config, config1, config2, config3] = self.config;
        (attributes.config, attributes.config3, attributes.bp_type) = (config, config3, self.breakpoint);
        attributes.config1 = config1;
        attributes.config2 = config2;
        attributes.set_precise_ip(precise.into());
        if self.has_domains() {
            attributes.set_exclude_user((!domain.user).into());
            attributes.set_exclude_kernel((!domain.kernel).into());
            attributes.set_exclude_hv((!domain.hypervisor).into());
        }
    }
}
