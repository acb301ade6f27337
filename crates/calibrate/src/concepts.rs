//! The things that an event may count, and those that presets promise to.

use crate::truth::Atom::{self, *};
use crate::truth::Level::*;
use crate::truth::Operation;

/// How many times it counts each atom.
pub type Weights = fn(Atom) -> f64;

macro_rules! weights {
    ($($pattern:pat => $weight:expr),* $(,)?) => {
        |atom| match atom {
            $($pattern => f64::from($weight),)*
            _ => 0.0,
        }
    };
}

const INSTRUCTIONS: Weights = weights!(Instruction => 1);
const BRANCHES: Weights = weights!(Taken | NotTaken | Jump | Indirect => 1, Call => 2);
const CONDITIONAL: Weights = weights!(Taken | NotTaken => 1);
const TAKEN: Weights = weights!(Taken => 1);
const NOT_TAKEN: Weights = weights!(NotTaken => 1);
const UNCONDITIONAL: Weights = weights!(Jump | Indirect => 1, Call => 2);
const MISPREDICTED: Weights = weights!(Mispredicted => 1);
const PREDICTED: Weights = weights!(Taken | NotTaken => 1, Mispredicted => -1);
const FAULTS: Weights = weights!(Fault => 1);
const LOADS: Weights = weights!(Load(L1) => 1);
const STORES: Weights = weights!(Store(L1) => 1);
const ACCESSES: Weights = weights!(Load(L1) | Store(L1) => 1);
const LOADS_PAST_L1: Weights = weights!(Load(L2) => 1);
const STORES_PAST_L1: Weights = weights!(Store(L2) => 1);
const PAST_L1: Weights = weights!(Load(L2) | Store(L2) => 1);
const LOADS_PAST_L2: Weights = weights!(Load(L3) => 1);
const STORES_PAST_L2: Weights = weights!(Store(L3) => 1);
const PAST_L2: Weights = weights!(Load(L3) | Store(L3) => 1);
const LOADS_PAST_L3: Weights = weights!(Load(Memory) => 1);
const STORES_PAST_L3: Weights = weights!(Store(Memory) => 1);
const PAST_L3: Weights = weights!(Load(Memory) | Store(Memory) => 1);
const CODE_MISSES: Weights = weights!(CodeMiss => 1);

/// The simplest first.
pub static CONCEPTS: [(&str, Weights); 32] = [
    ("instruction", INSTRUCTIONS),
    ("page fault", FAULTS),
    ("branch", BRANCHES),
    ("conditional branch", CONDITIONAL),
    ("conditional branch that is taken", TAKEN),
    ("conditional branch that is not taken", NOT_TAKEN),
    ("taken branch", weights!(Taken | Jump | Indirect => 1, Call => 2)),
    ("unconditional branch", UNCONDITIONAL),
    ("direct jump", weights!(Jump => 1)),
    ("indirect jump", weights!(Indirect => 1)),
    ("call or each return", weights!(Call => 1)),
    ("mispredicted branch", MISPREDICTED),
    ("conditional branch that is predicted rightly", PREDICTED),
    ("load", LOADS),
    ("store", STORES),
    ("load or store", ACCESSES),
    ("load that hits L1", weights!(Load(L1) => 1, Load(L2) => -1)),
    ("load that misses L1", LOADS_PAST_L1),
    ("store that misses L1", STORES_PAST_L1),
    ("load or store that misses L1", PAST_L1),
    ("load that hits L2", weights!(Load(L2) => 1, Load(L3) => -1)),
    ("load that misses L2", LOADS_PAST_L2),
    ("store that misses L2", STORES_PAST_L2),
    ("load or store that misses L2", PAST_L2),
    ("load that hits L3", weights!(Load(L3) => 1, Load(Memory) => -1)),
    ("load that misses L3", LOADS_PAST_L3),
    ("store that misses L3", STORES_PAST_L3),
    ("load or store that misses L3", PAST_L3),
    ("line of code that misses L1", CODE_MISSES),
    ("instruction, also on a wrongly predicted path", weights!(Instruction | WrongPath => 1)),
    ("conditional branch, also on a wrongly predicted path", weights!(Taken | NotTaken | WrongPath => 1)),
    (
        "branch, also on a wrongly predicted path",
        weights!(Taken | NotTaken | Jump | Indirect | WrongPath => 1, Call => 2),
    ),
];

/// Presets, and the generic events of the kernel.
static PROMISES: [(&str, Weights); 38] = [
    ("PAPI_TOT_INS instructions", INSTRUCTIONS),
    ("PAPI_BR_INS branches branch-instructions", BRANCHES),
    ("PAPI_BR_CN", CONDITIONAL),
    ("PAPI_BR_TKN", TAKEN),
    ("PAPI_BR_NTK", NOT_TAKEN),
    ("PAPI_BR_UCN", UNCONDITIONAL),
    ("PAPI_BR_MSP branch-misses", MISPREDICTED),
    ("PAPI_BR_PRC", PREDICTED),
    ("page-faults faults minor-faults", FAULTS),
    ("PAPI_LD_INS PAPI_L1_DCR L1-dcache-loads", LOADS),
    ("PAPI_SR_INS PAPI_L1_DCW L1-dcache-stores", STORES),
    ("PAPI_LST_INS", ACCESSES),
    ("PAPI_L1_DCA", ACCESSES),
    ("PAPI_L1_LDM PAPI_L2_DCR L1-dcache-load-misses", LOADS_PAST_L1),
    ("PAPI_L1_STM PAPI_L2_DCW", STORES_PAST_L1),
    ("PAPI_L1_DCM PAPI_L2_DCA", PAST_L1),
    ("PAPI_L1_TCM PAPI_L2_TCA", weights!(Load(L2) | Store(L2) | CodeMiss => 1)),
    ("PAPI_L1_ICM PAPI_L2_ICA PAPI_L2_ICR L1-icache-load-misses", CODE_MISSES),
    ("PAPI_L2_LDM PAPI_L3_DCR", LOADS_PAST_L2),
    ("PAPI_L2_STM PAPI_L3_DCW", STORES_PAST_L2),
    ("PAPI_L2_DCM PAPI_L3_DCA PAPI_L2_TCM PAPI_L3_TCA", PAST_L2),
    ("PAPI_L2_DCH", weights!(Load(L2) | Store(L2) => 1, Load(L3) | Store(L3) => -1)),
    ("PAPI_L3_LDM LLC-load-misses", LOADS_PAST_L3),
    ("PAPI_L3_STM LLC-store-misses", STORES_PAST_L3),
    ("PAPI_L3_TCM PAPI_L3_DCM", PAST_L3),
    ("PAPI_FP_OPS", weights!(Float(float) => float.flops())),
    ("PAPI_HP_OPS", weights!(Float(float) => float.flops() * f64::from(float.bits == 16))),
    ("PAPI_SP_OPS", weights!(Float(float) => float.flops() * f64::from(float.bits == 32))),
    ("PAPI_DP_OPS", weights!(Float(float) => float.flops() * f64::from(float.bits == 64))),
    ("PAPI_FP_INS", weights!(Float(_) => 1)),
    ("PAPI_VEC_INS", weights!(Float(float) => float.width > 0)),
    ("PAPI_VEC_SP", weights!(Float(float) => float.width > 0 && float.bits == 32)),
    ("PAPI_VEC_DP", weights!(Float(float) => float.width > 0 && float.bits == 64)),
    ("PAPI_FMA_INS", weights!(Float(float) => float.operation == Operation::Fma)),
    ("PAPI_FAD_INS", weights!(Float(float) => float.operation == Operation::Add)),
    ("PAPI_FML_INS", weights!(Float(float) => float.operation == Operation::Multiply)),
    ("PAPI_FDV_INS", weights!(Float(float) => float.operation == Operation::Divide)),
    ("PAPI_FSQ_INS", weights!(Float(float) => float.operation == Operation::Root)),
];

/// What a name promises to count, if it does.
pub fn promise(name: &str) -> Option<Weights> {
    let bare = name.strip_suffix(":u").unwrap_or(name);
    PROMISES
        .iter()
        .find(|(names, _)| names.split(' ').any(|known| known.eq_ignore_ascii_case(bare)))
        .map(|found| found.1)
}

/// The presets that can be judged, and `page-faults`.
pub fn promised_names() -> impl Iterator<Item = &'static str> {
    let names = PROMISES.iter().flat_map(|(names, _)| names.split(' '));
    names.filter(|name| name.starts_with("PAPI_") || *name == "page-faults")
}
