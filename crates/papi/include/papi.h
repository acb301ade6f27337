/* PAPI 7.2's C interface, as tachos's libpapi has it. Unless said otherwise, a function that returns an int gives
 * PAPI_OK or a count, or else a negative error. */
#ifndef _PAPI
#define _PAPI

#include <limits.h>
#include <signal.h>
#include <sys/types.h>

#include "papiStdEventDefs.h"

#define PAPI_VERSION_NUMBER(major, minor, revision, increment)                                                         \
    ((major) << 24 | (minor) << 16 | (revision) << 8 | (increment))
#define PAPI_VERSION_MAJOR(version) ((version) >> 24 & 0xff)
#define PAPI_VERSION_MINOR(version) ((version) >> 16 & 0xff)
#define PAPI_VERSION_REVISION(version) ((version) >> 8 & 0xff)
#define PAPI_VERSION_INCREMENT(version) (0xff & (version))

#define IS_PRESET(code) ((PAPI_UE_MASK & (int)(code)) == PAPI_PRESET_MASK)
#define IS_NATIVE(code) ((PAPI_UE_MASK & (int)(code)) == PAPI_NATIVE_MASK)
#define IS_USER_DEFINED(code) ((PAPI_UE_MASK & (int)(code)) == PAPI_UE_MASK)

#define PAPI_MH_CACHE_TYPE(type) (0xf & (type))
#define PAPI_MH_CACHE_WRITE_POLICY(type) (0xf0 & (type))
#define PAPI_MH_CACHE_REPLACEMENT_POLICY(type) (0xf00 & (type))
#define PAPI_MH_CACHE_ALLOCATION_POLICY(type) (0xf0000 & (type))

#define PAPI_COMPONENT_INDEX(code) PAPI_get_event_component(code)
#define PAPI_descr_error(error) PAPI_strerror(error)
#define long_long long long
#define u_long_long unsigned long long

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

typedef void *vptr_t;
typedef unsigned long PAPI_thread_id_t;

/* ---- The library ---- */

/* Takes PAPI_VER_CURRENT, or that of any PAPI from 6.0 on, and gives it back. */
int PAPI_library_init(int version);
int PAPI_is_initialized(void);
void PAPI_shutdown(void);
char *PAPI_strerror(int error);
void PAPI_perror(const char *prefix);
/* With PAPI_VERB_ECONT, the cause of each failure is printed, and its fix. */
int PAPI_set_debug(int level);

/* ---- Regions, which need no other call ---- */

int PAPI_hl_region_begin(const char *name);
int PAPI_hl_read(const char *name);
int PAPI_hl_region_end(const char *name);
int PAPI_hl_stop(void);

/* ---- Rates since the call before. The first call starts them. Times are in seconds. ---- */

int PAPI_flips_rate(int code, float *real_time, float *cpu_time, long long *instructions, float *millions);
int PAPI_flops_rate(int code, float *real_time, float *cpu_time, long long *operations, float *millions);
int PAPI_ipc(float *real_time, float *cpu_time, long long *instructions, float *per_cycle);
int PAPI_epc(int code, float *real_time, float *cpu_time, long long *reference_cycles, long long *cycles,
             long long *events, float *per_cycle);
int PAPI_rate_stop(void);

/* ---- Event sets. An array of values has one for each event, in the order of adding. ---- */

/* *set must be PAPI_NULL. */
int PAPI_create_eventset(int *set);
int PAPI_cleanup_eventset(int set);
int PAPI_destroy_eventset(int *set);
int PAPI_assign_eventset_component(int set, int component);
int PAPI_get_eventset_component(int set);
int PAPI_add_event(int set, int code);
int PAPI_add_named_event(int set, const char *name);
/* If a later event than the first fails, these two give how many came before it. */
int PAPI_add_events(int set, int *codes, int count);
int PAPI_remove_events(int set, int *codes, int count);
int PAPI_remove_event(int set, int code);
int PAPI_remove_named_event(int set, const char *name);
int PAPI_num_events(int set);
int PAPI_list_events(int set, int *codes, int *count);
int PAPI_state(int set, int *state);
int PAPI_start(int set);
int PAPI_read(int set, long long *values);
int PAPI_read_ts(int set, long long *values, long long *cycles);
int PAPI_accum(int set, long long *sums);
int PAPI_write(int set, long long *values);
int PAPI_reset(int set);
int PAPI_stop(int set, long long *values);
int PAPI_attach(int set, unsigned long tid);
int PAPI_detach(int set);
int PAPI_multiplex_init(void);
int PAPI_set_multiplex(int set);
int PAPI_get_multiplex(int set);

/* ---- Overflows and profiles. A threshold of 0 turns one off. ---- */

typedef void (*PAPI_overflow_handler_t)(int set, void *address, long long vector, void *context);

typedef struct _papi_sprofil {
    void *pr_base;
    unsigned pr_size;  /* In bytes. */
    vptr_t pr_off;     /* The first bucket's address. */
    unsigned pr_scale; /* 131072 gives each address a bucket. */
} PAPI_sprofil_t;

int PAPI_overflow(int set, int code, int threshold, int flags, PAPI_overflow_handler_t handler);
int PAPI_get_overflow_event_index(int set, long long vector, int *indices, int *count);
int PAPI_profil(void *buckets, unsigned bytes, vptr_t lowest, unsigned scale, int set, int code, int threshold,
                int flags);
int PAPI_sprofil(PAPI_sprofil_t *histograms, int count, int set, int code, int threshold, int flags);

/* ---- Events ---- */

typedef struct event_info {
    unsigned event_code;
    char symbol[PAPI_HUGE_STR_LEN], short_descr[PAPI_MIN_STR_LEN], long_descr[PAPI_HUGE_STR_LEN];
    int component_index;
    char units[PAPI_MIN_STR_LEN];
    int location, data_type, value_type, timescope, update_type, update_freq;
    unsigned count; /* How many native events a preset is made of: 0 if it cannot be counted. */
    unsigned event_type;
    char derived[PAPI_MIN_STR_LEN], postfix[PAPI_2MAX_STR_LEN];
    unsigned code[PAPI_MAX_INFO_TERMS];
    char name[PAPI_MAX_INFO_TERMS][PAPI_2MAX_STR_LEN], note[PAPI_HUGE_STR_LEN];
    int num_quals;
    char quals[PAPI_MAX_COMP_QUALS][PAPI_HUGE_STR_LEN], quals_descrs[PAPI_MAX_COMP_QUALS][PAPI_HUGE_STR_LEN];
} PAPI_event_info_t;

int PAPI_event_name_to_code(const char *name, int *code);
/* name has room for PAPI_MAX_STR_LEN bytes. */
int PAPI_event_code_to_name(int code, char *name);
int PAPI_query_event(int code);
int PAPI_query_named_event(const char *name);
int PAPI_get_event_info(int code, PAPI_event_info_t *info);
int PAPI_get_event_component(int code);
int PAPI_enum_event(int *code, int modifier);
int PAPI_enum_cmp_event(int *code, int modifier, int component);

/* ---- Components ---- */

typedef struct _papi_component_option {
    char name[PAPI_MAX_STR_LEN], short_name[PAPI_MIN_STR_LEN], description[PAPI_MAX_STR_LEN];
    char version[PAPI_MIN_STR_LEN], support_version[PAPI_MIN_STR_LEN], kernel_version[PAPI_MIN_STR_LEN];
    char disabled_reason[PAPI_HUGE_STR_LEN];
    int disabled;
    char partially_disabled_reason[PAPI_HUGE_STR_LEN];
    int partially_disabled, initialized, CmpIdx;
    int num_cntrs, num_mpx_cntrs, num_preset_events, num_native_events;
    int default_domain, available_domains, default_granularity, available_granularities;
    int hardware_intr_sig, component_type;
    char *pmu_names[PAPI_PMU_MAX];
    int reserved[8];
    unsigned hardware_intr : 1, precise_intr : 1, posix1b_timers : 1, kernel_profile : 1, kernel_multiplex : 1;
    unsigned fast_counter_read : 1, fast_real_timer : 1, fast_virtual_timer : 1;
    unsigned attach : 1, attach_must_ptrace : 1, cntr_umasks : 1, cpu : 1, inherit : 1, reserved_bits : 19;
} PAPI_component_info_t;

int PAPI_num_components(void);
int PAPI_get_component_index(const char *name);
const PAPI_component_info_t *PAPI_get_component_info(int component);
/* These two come before PAPI_library_init. */
int PAPI_disable_component(int component);
int PAPI_disable_component_by_name(const char *name);
int PAPI_num_hwctrs(void);
int PAPI_num_cmp_hwctrs(int component);

/* ---- Threads ---- */

typedef struct _papi_all_thr_spec {
    int num;
    PAPI_thread_id_t *id;
    void **data;
} PAPI_all_thr_spec_t;

int PAPI_thread_init(unsigned long (*id_function)(void));
unsigned long PAPI_thread_id(void);
int PAPI_register_thread(void);
int PAPI_unregister_thread(void);
int PAPI_list_threads(unsigned long *ids, int *count);
int PAPI_set_thr_specific(int tag, void *stored);
/* With PAPI_TLS_ALL_THREADS in the tag, it takes a PAPI_all_thr_spec_t. */
int PAPI_get_thr_specific(int tag, void **stored);
int PAPI_lock(int lock);
int PAPI_unlock(int lock);

/* ---- Timers. Virtual time is the thread's CPU time. ---- */

long long PAPI_get_real_cyc(void);
long long PAPI_get_real_nsec(void);
long long PAPI_get_real_usec(void);
long long PAPI_get_virt_cyc(void);
long long PAPI_get_virt_nsec(void);
long long PAPI_get_virt_usec(void);

/* ---- The machine ---- */

typedef struct _papi_mh_tlb_info {
    int type, num_entries, page_size, associativity;
} PAPI_mh_tlb_info_t;

typedef struct _papi_mh_cache_info {
    int type, size, line_size, num_lines, associativity;
} PAPI_mh_cache_info_t;

typedef struct _papi_mh_level_info {
    PAPI_mh_tlb_info_t tlb[PAPI_MH_MAX_LEVELS];
    PAPI_mh_cache_info_t cache[PAPI_MH_MAX_LEVELS];
} PAPI_mh_level_t;

typedef struct _papi_mh_info {
    int levels;
    PAPI_mh_level_t level[PAPI_MAX_MEM_HIERARCHY_LEVELS];
} PAPI_mh_info_t;

typedef struct _papi_hw_info {
    int ncpu;    /* In a NUMA node. */
    int threads; /* In a core. */
    int cores;   /* In a socket. */
    int sockets, nnodes, totalcpus, vendor;
    char vendor_string[PAPI_MAX_STR_LEN];
    int model;
    char model_string[PAPI_MAX_STR_LEN];
    float revision;
    int cpuid_family, cpuid_model, cpuid_stepping, cpu_max_mhz, cpu_min_mhz;
    PAPI_mh_info_t mem_hierarchy;
    int virtualized;
    char virtual_vendor_string[PAPI_MAX_STR_LEN], virtual_vendor_version[PAPI_MAX_STR_LEN];
    float mhz;
    int clock_mhz, reserved[8];
} PAPI_hw_info_t;

const PAPI_hw_info_t *PAPI_get_hardware_info(void);
int PAPI_enum_dev_type(int modifier, void **kind);
/* The attribute's name says what value points to: an int, an unsigned long, or for CHAR a const char *. */
int PAPI_get_dev_type_attr(void *kind, PAPI_dev_type_attr_e attribute, void *value);
int PAPI_get_dev_attr(void *kind, int index, PAPI_dev_attr_e attribute, void *value);

/* ---- The process ---- */

typedef struct _papi_address_map {
    char name[PAPI_HUGE_STR_LEN];
    vptr_t text_start, text_end, data_start, data_end, bss_start, bss_end;
} PAPI_address_map_t;

typedef struct _papi_program_info {
    char fullname[PAPI_HUGE_STR_LEN];
    PAPI_address_map_t address_info;
} PAPI_exe_info_t;

typedef struct _papi_shared_lib_info {
    PAPI_address_map_t *map;
    int count;
} PAPI_shlib_info_t;

/* In KiB, but for pagesize. */
typedef struct _dmem_t {
    long long peak, size, resident, high_water_mark, shared, text, library, heap, locked, stack, pagesize, pte;
} PAPI_dmem_info_t;

const PAPI_exe_info_t *PAPI_get_executable_info(void);
/* Its maps are good until the next call. */
const PAPI_shlib_info_t *PAPI_get_shared_lib_info(void);
int PAPI_get_dmem_info(PAPI_dmem_info_t *info);

/* ---- Options ---- */

typedef int (*PAPI_debug_handler_t)(int error);
typedef char *PAPI_user_defined_events_file_t;

typedef struct _papi_debug_option {
    int level;
    PAPI_debug_handler_t handler;
} PAPI_debug_option_t;

typedef struct _papi_domain_option {
    int def_cidx, eventset, domain;
} PAPI_domain_option_t;

typedef struct _papi_granularity_option {
    int def_cidx, eventset, granularity;
} PAPI_granularity_option_t;

typedef struct _papi_inherit_option {
    int eventset, inherit;
} PAPI_inherit_option_t;

typedef struct _papi_attach_option {
    int eventset;
    unsigned long tid;
} PAPI_attach_option_t;

typedef struct _papi_cpu_option {
    int eventset;
    unsigned cpu_num;
} PAPI_cpu_option_t;

typedef struct _papi_multiplex_option {
    int eventset, ns, flags;
} PAPI_multiplex_option_t;

typedef struct _papi_mpx_info {
    int timer_sig, timer_num, timer_us;
} PAPI_mpx_info_t;

typedef struct _papi_itimer_option {
    int itimer_num, itimer_sig, ns, flags;
} PAPI_itimer_option_t;

typedef struct _papi_addr_range_option {
    int eventset;
    vptr_t start, end;
    int start_off, end_off;
} PAPI_addr_range_option_t;

typedef struct _papi_preload_option {
    char lib_preload_env[PAPI_MAX_STR_LEN], lib_preload_sep, lib_dir_env[PAPI_MAX_STR_LEN], lib_dir_sep;
} PAPI_preload_info_t;

typedef union {
    PAPI_preload_info_t preload;
    PAPI_debug_option_t debug;
    PAPI_domain_option_t domain, defdomain;
    PAPI_granularity_option_t granularity, defgranularity;
    PAPI_inherit_option_t inherit;
    PAPI_attach_option_t attach;
    PAPI_cpu_option_t cpu;
    PAPI_multiplex_option_t multiplex;
    PAPI_itimer_option_t itimer;
    PAPI_addr_range_option_t addr;
    PAPI_user_defined_events_file_t events_file;
    PAPI_component_info_t *cmp_info;
    PAPI_exe_info_t *exe_info;
    PAPI_hw_info_t *hw_info;
    PAPI_shlib_info_t *shlib_info;
} PAPI_option_t;

int PAPI_get_opt(int option, PAPI_option_t *value);
int PAPI_get_cmp_opt(int option, PAPI_option_t *value, int component);
int PAPI_set_opt(int option, PAPI_option_t *value);
/* These four are for the sets that are made later. */
int PAPI_set_domain(int domain);
int PAPI_set_cmp_domain(int domain, int component);
int PAPI_set_granularity(int granularity);
int PAPI_set_cmp_granularity(int granularity, int component);

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
#endif
