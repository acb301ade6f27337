//! PAPI's portable names.

use Topic::*;

/// One of PAPI's portable events. [`find`](crate::find) says how this CPU counts it, if it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Preset {
    /// Such as `PAPI_TOT_CYC`.
    pub name: &'static str,
    /// Its value in PAPI's header.
    pub code: u32,
    /// A few words, for a column's heading.
    pub label: &'static str,
    /// One sentence or less.
    pub description: &'static str,
    /// What it is about.
    pub topics: &'static [Topic],
}

/// In the order of PAPI's `PAPI_PRESET_ENUM_MSC` to `PAPI_PRESET_ENUM_FP`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Topic {
    Other,
    Instruction,
    Idle,
    Branch,
    Condition,
    Memory,
    Cache,
    L1,
    L2,
    L3,
    Tlb,
    Float,
}

/// Every preset, in the order of their codes. The last two, for half precision, are newer than PAPI 7.2.
pub fn presets() -> impl ExactSizeIterator<Item = Preset> + Clone {
    const FIRST_CODE: u32 = 1 << 31;
    PRESETS.iter().enumerate().map(|(index, &(name, label, description, topics))| Preset {
        name,
        code: FIRST_CODE + index as u32,
        label,
        description,
        topics,
    })
}

pub(super) fn named(name: &str) -> Option<Preset> {
    presets().find(|preset| preset.name.eq_ignore_ascii_case(name))
}

#[rustfmt::skip]
static PRESETS: [(&str, &str, &str, &[Topic]); 110] = [
    ("PAPI_L1_DCM", "L1 misses, data", "Accesses to data that missed L1", &[Cache, L1]),
    ("PAPI_L1_ICM", "L1 misses, code", "Accesses to code that missed L1", &[Instruction, Cache, L1]),
    ("PAPI_L2_DCM", "L2 misses, data", "Accesses to data that missed L2", &[Cache, L2]),
    ("PAPI_L2_ICM", "L2 misses, code", "Accesses to code that missed L2", &[Instruction, Cache, L2]),
    ("PAPI_L3_DCM", "L3 misses, data", "Accesses to data that missed L3", &[Cache, L3]),
    ("PAPI_L3_ICM", "L3 misses, code", "Accesses to code that missed L3", &[Instruction, Cache, L3]),
    ("PAPI_L1_TCM", "L1 misses, all", "Accesses to data or code that missed L1", &[Cache, L1]),
    ("PAPI_L2_TCM", "L2 misses, all", "Accesses to data or code that missed L2", &[Cache, L2]),
    ("PAPI_L3_TCM", "L3 misses, all", "Accesses to data or code that missed L3", &[Cache, L3]),
    ("PAPI_CA_SNP", "Snoops", "Requests that snooped other caches", &[Cache]),
    ("PAPI_CA_SHR", "Lines asked to share", "Requests to other caches or memory for a line to share", &[Cache]),
    ("PAPI_CA_CLN", "Lines asked to own", "Requests for a line to own", &[Cache]),
    ("PAPI_CA_INV", "Lines invalidated", "Requests that invalidated another cache's line", &[Cache]),
    ("PAPI_CA_ITV", "Lines from a peer", "Requests that another cache answered with the data", &[Cache]),
    ("PAPI_L3_LDM", "L3 misses, loads", "Loads that missed L3", &[Cache, L3]),
    ("PAPI_L3_STM", "L3 misses, stores", "Stores that missed L3", &[Cache, L3]),
    ("PAPI_BRU_IDL", "Branch units idle", "Cycles in which the branch units had no work", &[Idle, Branch]),
    ("PAPI_FXU_IDL", "Integer units idle", "Cycles in which the integer units had no work", &[Idle]),
    ("PAPI_FPU_IDL", "Float units idle", "Cycles in which the floating-point units had no work", &[Idle, Float]),
    ("PAPI_LSU_IDL", "Memory units idle", "Cycles in which the load and store units had no work", &[Idle, Memory]),
    ("PAPI_TLB_DM", "TLB misses, data", "Loads and stores that missed the TLB", &[Tlb]),
    ("PAPI_TLB_IM", "TLB misses, code", "Instruction fetches that missed the TLB", &[Instruction, Tlb]),
    ("PAPI_TLB_TL", "TLB misses, all", "Accesses of any kind that missed the TLB", &[Tlb]),
    ("PAPI_L1_LDM", "L1 misses, loads", "Loads that missed L1", &[Cache, L1]),
    ("PAPI_L1_STM", "L1 misses, stores", "Stores that missed L1", &[Cache, L1]),
    ("PAPI_L2_LDM", "L2 misses, loads", "Loads that missed L2", &[Cache, L2]),
    ("PAPI_L2_STM", "L2 misses, stores", "Stores that missed L2", &[Cache, L2]),
    ("PAPI_BTAC_M", "Unknown targets", "Branches whose target was not in the predictor's cache", &[Branch]),
    ("PAPI_PRF_DM", "Missed prefetches", "Prefetches of data that missed the cache", &[Cache]),
    ("PAPI_L3_DCH", "L3 hits, data", "Accesses to data that hit L3", &[Cache, L3]),
    ("PAPI_TLB_SD", "Remote TLB flushes", "TLB entries that another CPU invalidated", &[Tlb]),
    ("PAPI_CSR_FAL", "Failed cond. stores", "Conditional stores that failed", &[Condition, Memory]),
    ("PAPI_CSR_SUC", "Done cond. stores", "Conditional stores that succeeded", &[Condition, Memory]),
    ("PAPI_CSR_TOT", "All cond. stores", "Conditional stores", &[Condition, Memory]),
    ("PAPI_MEM_SCY", "Waits for memory", "Cycles spent waiting for memory", &[Memory]),
    ("PAPI_MEM_RCY", "Waits for loads", "Cycles spent waiting for a load", &[Memory]),
    ("PAPI_MEM_WCY", "Waits for stores", "Cycles spent waiting for a store", &[Memory]),
    ("PAPI_STL_ICY", "Nothing issued", "Cycles that issued nothing", &[Instruction]),
    ("PAPI_FUL_ICY", "Most issued", "Cycles that issued as much as the core can", &[Instruction]),
    ("PAPI_STL_CCY", "Nothing retired", "Cycles that retired nothing", &[Instruction]),
    ("PAPI_FUL_CCY", "Most retired", "Cycles that retired as much as the core can", &[Instruction]),
    ("PAPI_HW_INT", "Interrupts", "Interrupts taken", &[Other]),
    ("PAPI_BR_UCN", "Plain branches", "Branches with no condition", &[Branch, Condition]),
    ("PAPI_BR_CN", "Cond. branches", "Branches with a condition", &[Branch, Condition]),
    ("PAPI_BR_TKN", "Conditions true", "Branches whose condition held", &[Branch, Condition]),
    ("PAPI_BR_NTK", "Conditions false", "Branches whose condition failed", &[Branch, Condition]),
    ("PAPI_BR_MSP", "Wrong predictions", "Branches predicted wrongly", &[Branch, Condition]),
    ("PAPI_BR_PRC", "Right predictions", "Branches predicted rightly", &[Branch, Condition]),
    ("PAPI_FMA_INS", "Multiply-adds", "Fused multiply-adds", &[Instruction, Float]),
    ("PAPI_TOT_IIS", "Instructions begun", "Instructions started, whether or not they retired", &[Instruction]),
    ("PAPI_TOT_INS", "Instructions", "Instructions retired", &[Instruction]),
    ("PAPI_INT_INS", "Integer instr.", "Instructions on integers", &[Instruction]),
    ("PAPI_FP_INS", "Float instr.", "Instructions on floating-point numbers", &[Instruction, Float]),
    ("PAPI_LD_INS", "Loads", "Loads", &[Memory]),
    ("PAPI_SR_INS", "Stores", "Stores", &[Memory]),
    ("PAPI_BR_INS", "Branches", "Branches of every kind", &[Branch]),
    ("PAPI_VEC_INS", "Vector instr.", "Instructions on vectors", &[Other]),
    ("PAPI_RES_STL", "Waits for units", "Cycles spent waiting for a unit or a buffer", &[Other, Idle]),
    ("PAPI_FP_STAL", "Float waits", "Cycles in which the floating-point units waited", &[Idle, Float]),
    ("PAPI_TOT_CYC", "Cycles", "Cycles in which the core ran", &[Other]),
    ("PAPI_LST_INS", "Loads and stores", "Loads and stores", &[Instruction, Memory]),
    ("PAPI_SYC_INS", "Barriers", "Barriers", &[Other, Instruction]),
    ("PAPI_L1_DCH", "L1 hits, data", "Accesses to data that hit L1", &[Cache, L1]),
    ("PAPI_L2_DCH", "L2 hits, data", "Accesses to data that hit L2", &[Cache, L2]),
    ("PAPI_L1_DCA", "L1 accesses, data", "Accesses to data that reached L1", &[Cache, L1]),
    ("PAPI_L2_DCA", "L2 accesses, data", "Accesses to data that reached L2", &[Cache, L2]),
    ("PAPI_L3_DCA", "L3 accesses, data", "Accesses to data that reached L3", &[Cache, L3]),
    ("PAPI_L1_DCR", "L1 reads, data", "Reads of data that reached L1", &[Cache, L1]),
    ("PAPI_L2_DCR", "L2 reads, data", "Reads of data that reached L2", &[Cache, L2]),
    ("PAPI_L3_DCR", "L3 reads, data", "Reads of data that reached L3", &[Cache, L3]),
    ("PAPI_L1_DCW", "L1 writes, data", "Writes of data that reached L1", &[Cache, L1]),
    ("PAPI_L2_DCW", "L2 writes, data", "Writes of data that reached L2", &[Cache, L2]),
    ("PAPI_L3_DCW", "L3 writes, data", "Writes of data that reached L3", &[Cache, L3]),
    ("PAPI_L1_ICH", "L1 hits, code", "Accesses to code that hit L1", &[Instruction, Cache, L1]),
    ("PAPI_L2_ICH", "L2 hits, code", "Accesses to code that hit L2", &[Instruction, Cache, L2]),
    ("PAPI_L3_ICH", "L3 hits, code", "Accesses to code that hit L3", &[Instruction, Cache, L3]),
    ("PAPI_L1_ICA", "L1 accesses, code", "Accesses to code that reached L1", &[Instruction, Cache, L1]),
    ("PAPI_L2_ICA", "L2 accesses, code", "Accesses to code that reached L2", &[Instruction, Cache, L2]),
    ("PAPI_L3_ICA", "L3 accesses, code", "Accesses to code that reached L3", &[Instruction, Cache, L3]),
    ("PAPI_L1_ICR", "L1 reads, code", "Reads of code that reached L1", &[Instruction, Cache, L1]),
    ("PAPI_L2_ICR", "L2 reads, code", "Reads of code that reached L2", &[Instruction, Cache, L2]),
    ("PAPI_L3_ICR", "L3 reads, code", "Reads of code that reached L3", &[Instruction, Cache, L3]),
    ("PAPI_L1_ICW", "L1 writes, code", "Writes of code that reached L1", &[Instruction, Cache, L1]),
    ("PAPI_L2_ICW", "L2 writes, code", "Writes of code that reached L2", &[Instruction, Cache, L2]),
    ("PAPI_L3_ICW", "L3 writes, code", "Writes of code that reached L3", &[Instruction, Cache, L3]),
    ("PAPI_L1_TCH", "L1 hits, all", "Accesses to data or code that hit L1", &[Cache, L1]),
    ("PAPI_L2_TCH", "L2 hits, all", "Accesses to data or code that hit L2", &[Cache, L2]),
    ("PAPI_L3_TCH", "L3 hits, all", "Accesses to data or code that hit L3", &[Cache, L3]),
    ("PAPI_L1_TCA", "L1 accesses, all", "Accesses to data or code that reached L1", &[Cache, L1]),
    ("PAPI_L2_TCA", "L2 accesses, all", "Accesses to data or code that reached L2", &[Cache, L2]),
    ("PAPI_L3_TCA", "L3 accesses, all", "Accesses to data or code that reached L3", &[Cache, L3]),
    ("PAPI_L1_TCR", "L1 reads, all", "Reads of data or code that reached L1", &[Cache, L1]),
    ("PAPI_L2_TCR", "L2 reads, all", "Reads of data or code that reached L2", &[Cache, L2]),
    ("PAPI_L3_TCR", "L3 reads, all", "Reads of data or code that reached L3", &[Cache, L3]),
    ("PAPI_L1_TCW", "L1 writes, all", "Writes of data or code that reached L1", &[Cache, L1]),
    ("PAPI_L2_TCW", "L2 writes, all", "Writes of data or code that reached L2", &[Cache, L2]),
    ("PAPI_L3_TCW", "L3 writes, all", "Writes of data or code that reached L3", &[Cache, L3]),
    ("PAPI_FML_INS", "Float multiplies", "Floating-point multiplications", &[Instruction, Float]),
    ("PAPI_FAD_INS", "Float adds", "Floating-point additions", &[Instruction, Float]),
    ("PAPI_FDV_INS", "Float divides", "Floating-point divisions", &[Instruction, Float]),
    ("PAPI_FSQ_INS", "Float square roots", "Floating-point square roots", &[Instruction, Float]),
    ("PAPI_FNV_INS", "Float reciprocals", "Floating-point reciprocals", &[Instruction, Float]),
    ("PAPI_FP_OPS", "Flops", "Floating-point operations, one for each element of a vector", &[Instruction, Float]),
    ("PAPI_SP_OPS", "Flops, single", "Operations in single precision, one for each element of a vector", &[Instruction, Float]),
    ("PAPI_DP_OPS", "Flops, double", "Operations in double precision, one for each element of a vector", &[Instruction, Float]),
    ("PAPI_VEC_SP", "Vectors, single", "Instructions on vectors in single precision", &[Instruction, Float]),
    ("PAPI_VEC_DP", "Vectors, double", "Instructions on vectors in double precision", &[Instruction, Float]),
    ("PAPI_REF_CYC", "Fixed-rate cycles", "Ticks of a clock of fixed frequency while the core ran", &[Other]),
    ("PAPI_HP_OPS", "Flops, half", "Operations in half precision, one for each element of a vector", &[Instruction, Float]),
    ("PAPI_VEC_HP", "Vectors, half", "Instructions on vectors in half precision", &[Instruction, Float]),
];
