//! PAPI 7.2's constants, without their `PAPI_`. The C and Fortran headers are made from this list.

macro_rules! constants {
    ($($title:literal: $($name:ident = $value:expr),*;)*) => {
        $($(pub const $name: i32 = $value;)*)*
        /// Under headings.
        pub static ALL: &[(&str, &[(&str, i32)])] = &[$(($title, &[$((stringify!($name), $name)),*])),*];
    };
}

constants! {
    "Results":
        OK = 0, EINVAL = -1, ENOMEM = -2, ESYS = -3, ECMP = -4, ESBSTR = -4, ECLOST = -5, EBUG = -6, ENOEVNT = -7,
        ECNFLCT = -8, ENOTRUN = -9, EISRUN = -10, ENOEVST = -11, ENOTPRESET = -12, ENOCNTR = -13, EMISC = -14,
        EPERM = -15, ENOINIT = -16, ENOCMP = -17, ENOSUPP = -18, ENOIMPL = -19, EBUF = -20, EINVAL_DOM = -21,
        EATTR = -22, ECOUNT = -23, ECOMBO = -24, ECMP_DISABLED = -25, EDELAY_INIT = -26, EMULPASS = -27, PARTIAL = -28,
        NUM_ERRORS = 29;
    "The library":
        VERSION = 0x0702_0000, VER_CURRENT = 0x0702_0000, NULL = -1, NOT_INITED = 0, LOW_LEVEL_INITED = 1,
        HIGH_LEVEL_INITED = 2, THREAD_LEVEL_INITED = 4, QUIET = 0, VERB_ECONT = 1, VERB_ESTOP = 2;
    "Codes of events":
        PRESET_MASK = i32::MIN, NATIVE_MASK = 0x4000_0000, UE_MASK = -0x4000_0000, PRESET_AND_MASK = i32::MAX,
        NATIVE_AND_MASK = !0x4000_0000, UE_AND_MASK = 0x3fff_ffff, MAX_PRESET_EVENTS = 128, MAX_USER_EVENTS = 50,
        DERIVED = 1, NTV_GROUP_AND_MASK = 0xff_0000, NTV_GROUP_SHIFT = 16;
    "Sizes":
        MIN_STR_LEN = 64, MAX_STR_LEN = 128, DOUBLE_MAX_STR_LEN = 256, HUGE_STR_LEN = 1024, PMU_MAX = 80, INIT_SLOTS = 64, MAX_INFO_TERMS = 12,
        MAX_COMP_QUALS = 8;
    "Domains and granularities":
        DOM_USER = 1, DOM_KERNEL = 2, DOM_OTHER = 4, DOM_SUPERVISOR = 8, DOM_ALL = 15, DOM_MIN = 1, DOM_MAX = 15,
        DOM_HWSPEC = i32::MIN, GRN_THR = 1, GRN_PROC = 2, GRN_PROCG = 4, GRN_SYS = 8, GRN_SYS_CPU = 16, GRN_MIN = 1,
        GRN_MAX = 16;
    "Threads' storage, and locks":
        USR1_TLS = 0, USR2_TLS = 1, TLS_HIGH_LEVEL = 2, NUM_TLS = 3, TLS_USR1 = 0, TLS_USR2 = 1, TLS_NUM = 3,
        TLS_ALL_THREADS = 16, USR1_LOCK = 0, USR2_LOCK = 1, NUM_LOCK = 2, LOCK_USR1 = 0, LOCK_USR2 = 1, LOCK_NUM = 2;
    "The state of a set":
        STOPPED = 1, RUNNING = 2, PAUSED = 4, NOT_INIT = 8, OVERFLOWING = 0x10, PROFILING = 0x20, MULTIPLEXING = 0x40,
        ATTACHED = 0x80, CPU_ATTACHED = 0x100;
    "Flags":
        PROFIL_POSIX = 0, PROFIL_RANDOM = 1, PROFIL_WEIGHTED = 2, PROFIL_COMPRESS = 4, PROFIL_BUCKET_16 = 8,
        PROFIL_BUCKET_32 = 0x10, PROFIL_BUCKET_64 = 0x20, PROFIL_BUCKETS = 0x38, PROFIL_FORCE_SW = 0x40,
        PROFIL_DATA_EAR = 0x80, PROFIL_INST_EAR = 0x100, OVERFLOW_FORCE_SW = 0x40, OVERFLOW_HARDWARE = 0x80,
        MULTIPLEX_DEFAULT = 0, MULTIPLEX_FORCE_SW = 1, INHERIT_NONE = 0, INHERIT_ALL = 1;
    "Options":
        DETACH = 1, DEBUG = 2, MULTIPLEX = 3, DEFDOM = 4, DOMAIN = 5, DEFGRN = 6, GRANUL = 7, DEF_MPX_NS = 8,
        MAX_MPX_CTRS = 11, PROFIL = 12, PRELOAD = 13, CLOCKRATE = 14, MAX_HWCTRS = 15, HWINFO = 16, EXEINFO = 17,
        MAX_CPUS = 18, ATTACH = 19, SHLIBINFO = 20, LIB_VERSION = 21, COMPONENTINFO = 22, DATA_ADDRESS = 23,
        INSTR_ADDRESS = 24, DEF_ITIMER = 25, DEF_ITIMER_NS = 26, CPU_ATTACH = 27, INHERIT = 28, USER_EVENTS_FILE = 29;
    "Ways to enumerate":
        ENUM_EVENTS = 0, ENUM_ALL = 0, ENUM_FIRST = 1, PRESET_ENUM_FIRST_COMP = 2, PRESET_ENUM_AVAIL = 3,
        PRESET_ENUM_MSC = 4, PRESET_ENUM_INS = 5, PRESET_ENUM_IDL = 6, PRESET_ENUM_BR = 7, PRESET_ENUM_CND = 8,
        PRESET_ENUM_MEM = 9, PRESET_ENUM_CACH = 10, PRESET_ENUM_L1 = 11, PRESET_ENUM_L2 = 12, PRESET_ENUM_L3 = 13,
        PRESET_ENUM_TLB = 14, PRESET_ENUM_FP = 15, PRESET_ENUM_CPU = 16, PRESET_ENUM_CPU_AVAIL = 17,
        NTV_ENUM_UMASKS = 18, NTV_ENUM_UMASK_COMBOS = 19, NTV_ENUM_IARR = 20, NTV_ENUM_DARR = 21, NTV_ENUM_OPCM = 22,
        NTV_ENUM_IEAR = 23, NTV_ENUM_DEAR = 24, NTV_ENUM_GROUPS = 25;
    "What a preset is about":
        PRESET_BIT_MSC = 0x10, PRESET_BIT_INS = 0x20, PRESET_BIT_IDL = 0x40, PRESET_BIT_BR = 0x80,
        PRESET_BIT_CND = 0x100, PRESET_BIT_MEM = 0x200, PRESET_BIT_CACH = 0x400, PRESET_BIT_L1 = 0x800,
        PRESET_BIT_L2 = 0x1000, PRESET_BIT_L3 = 0x2000, PRESET_BIT_TLB = 0x4000, PRESET_BIT_FP = 0x8000;
    "What an event's values are":
        LOCATION_CORE = 0, LOCATION_CPU = 1, LOCATION_PACKAGE = 2, LOCATION_UNCORE = 3, DATATYPE_INT64 = 0,
        DATATYPE_UINT64 = 1, DATATYPE_FP64 = 2, DATATYPE_BIT64 = 3, VALUETYPE_RUNNING_SUM = 0, VALUETYPE_ABSOLUTE = 1,
        TIMESCOPE_SINCE_START = 0, TIMESCOPE_SINCE_LAST = 1, TIMESCOPE_UNTIL_NEXT = 2, TIMESCOPE_POINT = 3,
        UPDATETYPE_ARBITRARY = 0, UPDATETYPE_PUSH = 1, UPDATETYPE_PULL = 2, UPDATETYPE_FIXEDFREQ = 3;
    "Vendors":
        VENDOR_UNKNOWN = 0, VENDOR_INTEL = 1, VENDOR_AMD = 2, VENDOR_IBM = 3, VENDOR_CRAY = 4, VENDOR_SUN = 5,
        VENDOR_FREESCALE = 6, VENDOR_ARM = 7, VENDOR_MIPS = 8, VENDOR_ARM_ARM = 0x41, VENDOR_ARM_BROADCOM = 0x42,
        VENDOR_ARM_CAVIUM = 0x43, VENDOR_ARM_FUJITSU = 0x46, VENDOR_ARM_HISILICON = 0x48, VENDOR_ARM_APM = 0x50,
        VENDOR_ARM_QUALCOMM = 0x51;
    "Caches and TLBs":
        MH_TYPE_EMPTY = 0, MH_TYPE_INST = 1, MH_TYPE_DATA = 2, MH_TYPE_UNIFIED = 3, MH_TYPE_VECTOR = 4,
        MH_TYPE_TRACE = 8, MH_TYPE_WT = 0, MH_TYPE_WB = 0x10, MH_TYPE_UNKNOWN = 0, MH_TYPE_LRU = 0x100,
        MH_TYPE_PSEUDO_LRU = 0x200, MH_TYPE_FIFO = 0x400, MH_TYPE_TLB = 0x1000, MH_TYPE_PREF = 0x2000,
        MH_TYPE_RD_ALLOC = 0x1_0000, MH_TYPE_WR_ALLOC = 0x2_0000, MH_TYPE_RW_ALLOC = 0x4_0000, MH_MAX_LEVELS = 6,
        MAX_MEM_HIERARCHY_LEVELS = 4;
    "Kinds of device":
        DEV_TYPE_ID__CPU = 0, DEV_TYPE_ID__CUDA = 1, DEV_TYPE_ID__ROCM = 2, DEV_TYPE_ID__MAX_NUM = 3,
        DEV_TYPE_ENUM__FIRST = 0, DEV_TYPE_ENUM__CPU = 1, DEV_TYPE_ENUM__CUDA = 2, DEV_TYPE_ENUM__ROCM = 4,
        DEV_TYPE_ENUM__ALL = 7, DEV_TYPE_ATTR__INT_PAPI_ID = 0, DEV_TYPE_ATTR__INT_VENDOR_ID = 1,
        DEV_TYPE_ATTR__CHAR_NAME = 2, DEV_TYPE_ATTR__INT_COUNT = 3, DEV_TYPE_ATTR__CHAR_STATUS = 4;
}

/// By the code, from 0 down. Scripts look for these texts, so they are PAPI's.
pub static MESSAGES: [&std::ffi::CStr; NUM_ERRORS as usize] = [
    c"No error",
    c"Invalid argument",
    c"Insufficient memory",
    c"A System/C library call failed",
    c"Not supported by component",
    c"Access to the counters was lost or interrupted",
    c"Internal error",
    c"Event does not exist",
    c"Event exists, but cannot be counted due to hardware resource limits",
    c"EventSet is currently not running",
    c"EventSet is currently counting",
    c"No such EventSet available",
    c"Event in argument is not a valid preset",
    c"Hardware does not support performance counters",
    c"Unknown error code",
    c"Permission level does not permit operation",
    c"PAPI hasn't been initialized yet",
    c"Component Index isn't set",
    c"Not supported",
    c"Not implemented",
    c"Buffer size exceeded",
    c"EventSet domain is not supported for the operation",
    c"Invalid or missing event attributes",
    c"Too many events or attributes",
    c"Bad combination of features",
    c"Component containing event is disabled",
    c"Delayed initialization component",
    c"Event exists, but cannot be counted due to multiple passes required by hardware",
    c"Component is partially disabled",
];
