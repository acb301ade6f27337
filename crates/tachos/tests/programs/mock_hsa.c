// Stands in for libhsa-runtime64, beneath AMD's real HIP runtime: a host and two GPUs whose memory is the host's.
// Copies are made at once. A kernel is not run, and takes KERNEL_NS. Without MOCK_GPUS in the environment both are
// shown.
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wanalyzer-malloc-leak"

#ifndef KERNEL_NS
#define KERNEL_NS 20000
#endif

#define ANSWER(type, value) return *(type *)answer = (value), HSA_STATUS_SUCCESS
#define ANSWER_TEXT(...) return sprintf(answer, __VA_ARGS__), HSA_STATUS_SUCCESS
#define ANSWER_ZEROS(bytes) return memset(answer, 0, bytes), HSA_STATUS_SUCCESS

// An agent's handle is its node plus one, and a pool's is ten times its agent's plus its kind.
enum { HOST = 1, FIRST_GPU };
enum pool_kind { COARSE, FINE, KERNEL_ARGUMENTS, GROUP };
static const char isa[] = "amdgcn-amd-amdhsa--gfx900:xnack-";

static void *zeros(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static int gpus(void) {
    const char *count = getenv("MOCK_GPUS");
    return count ? atoi(count) : 2;
}

hsa_status_t hsa_init(void) { return gpus() ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_OUT_OF_RESOURCES; }

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *answer) {
    if (attribute == HSA_SYSTEM_INFO_TIMESTAMP || attribute == HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY)
        ANSWER(uint64_t, attribute == HSA_SYSTEM_INFO_TIMESTAMP ? now() : 1000000000);
    ANSWER(bool, false);
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void *), void *data) {
    for (int agent = HOST; agent < FIRST_GPU + gpus(); agent++)
        visit((hsa_agent_t){agent}, data);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent, hsa_status_t (*visit)(hsa_isa_t, void *), void *data) {
    return visit((hsa_isa_t){1}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t handle, hsa_isa_info_t attribute, void *answer) {
    if (attribute == HSA_ISA_INFO_NAME_LENGTH)
        ANSWER(uint32_t, sizeof isa);
    ANSWER_TEXT("%s", isa);
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void *answer) {
    int node = (int)agent.handle - 1;
    switch ((int)attribute) {
    case HSA_AGENT_INFO_DEVICE:
        ANSWER(uint32_t, agent.handle == HOST ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_NAME:
        ANSWER_TEXT("gfx900");
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
        ANSWER_TEXT("Mock GPU %d", node);
    case HSA_AMD_AGENT_INFO_UUID:
        ANSWER_TEXT("GPU-%016x", node);
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:
        ANSWER(uint32_t, node);
    case HSA_AGENT_INFO_CACHE_SIZE:
        return memcpy(answer, (uint32_t[4]){1 << 14, 1 << 22}, 16), HSA_STATUS_SUCCESS;
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
        return memcpy(answer, (uint16_t[3]){1024, 1024, 1024}, 6), HSA_STATUS_SUCCESS;
    case HSA_AGENT_INFO_EXTENSIONS:
        ANSWER_ZEROS(128);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH:
        ANSWER_ZEROS(sizeof(hsa_amd_hdp_flush_t));
    case HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES:
        ANSWER_ZEROS(8);
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS:
        ANSWER(bool, false);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR:
        ANSWER(uint16_t, 1);
    case HSA_AMD_AGENT_INFO_MEMORY_AVAIL:
        ANSWER(uint64_t, 1ull << 33);
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
        ANSWER(uint32_t, 1 << 14);
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
        ANSWER(uint32_t, 1024);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE:
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:
        ANSWER(uint32_t, 64);
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU:
    case HSA_AMD_AGENT_INFO_NUM_SDMA_ENG:
        ANSWER(uint32_t, 2);
    default:
        ANSWER(uint32_t, 0);
    }
}

// Memory.

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void *),
                                                void *data) {
    for (enum pool_kind kind = COARSE; kind <= GROUP; kind++)
        if (kind == COARSE || (kind == GROUP) == (agent.handle != HOST))
            visit((hsa_amd_memory_pool_t){agent.handle * 10 + kind}, data);
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, hsa_amd_memory_pool_info_t attribute,
                                          void *answer) {
    enum pool_kind kind = pool.handle % 10;
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_SEGMENT)
        ANSWER(uint32_t, kind == GROUP ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS && kind == COARSE)
        ANSWER(uint32_t, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
    if (attribute == HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)
        ANSWER(uint32_t, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED |
                             (kind == KERNEL_ARGUMENTS ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT : 0));
    ANSWER(size_t, attribute != HSA_AMD_MEMORY_POOL_INFO_SIZE ? 4096 : kind == GROUP ? 1 << 16 : 1ull << 33);
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute, void *answer) {
    if (attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO)
        ANSWER_ZEROS(sizeof(hsa_amd_memory_pool_link_info_t));
    bool is_out_of_reach = agent.handle == HOST && pool.handle / 10 != HOST;
    ANSWER(uint32_t, attribute != HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS || !is_out_of_reach);
}

static struct block {
    char *start;
    size_t bytes;
    hsa_agent_t owner;
} blocks[1 << 12];
static atomic_size_t block_count;

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t bytes, uint32_t flags, void **answer) {
    char *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
    blocks[block_count++ % (sizeof blocks / sizeof *blocks)] = (struct block){start, bytes, {pool.handle / 10}};
    ANSWER(void *, start);
}

hsa_status_t hsa_amd_pointer_info(const void *pointer, hsa_amd_pointer_info_t *info, void *(*allocate)(size_t),
                                  uint32_t *count, hsa_agent_t **agents) {
    info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
    for (size_t index = 0; index < block_count && index < sizeof blocks / sizeof *blocks; index++)
        if ((uintptr_t)pointer - (uintptr_t)blocks[index].start < blocks[index].bytes) {
            info->type = HSA_EXT_POINTER_TYPE_HSA;
            info->agentBaseAddress = info->hostBaseAddress = blocks[index].start;
            info->sizeInBytes = blocks[index].bytes;
            info->agentOwner = blocks[index].owner;
        }
    return HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_lock_to_pool(void *host, size_t bytes, hsa_agent_t *agents, int count,
                                         hsa_amd_memory_pool_t pool, uint32_t flags, void **answer) {
    ANSWER(void *, host);
}

hsa_status_t hsa_memory_copy(void *to, const void *from, size_t bytes) {
    return memcpy(to, from, bytes), HSA_STATUS_SUCCESS;
}

// Signals. HIP reads them as `amd_signal_t`.

struct signal {
    int64_t kind;
    _Atomic hsa_signal_value_t value;
    uint64_t mailbox[2], start, end;
    struct queue *doorbell_of;
    uint64_t reserved;
};

static struct signal *behind(hsa_signal_t signal) { return (struct signal *)signal.handle; }

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t count, const hsa_agent_t *agents,
                               hsa_signal_t *answer) {
    struct signal *signal = zeros(sizeof *signal);
    signal->kind = 1, signal->value = value;
    ANSWER(uint64_t, (uintptr_t)signal);
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t count, const hsa_agent_t *agents,
                                   uint64_t attributes, hsa_signal_t *answer) {
    return hsa_signal_create(value, count, agents, answer);
}

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) { return behind(signal)->value; }
void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { behind(signal)->value = value; }
void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { behind(signal)->value += value; }
void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t value) { behind(signal)->value -= value; }

static bool holds(hsa_signal_t signal, hsa_signal_condition_t condition, hsa_signal_value_t bound) {
    hsa_signal_value_t value = behind(signal)->value;
    return (bool[]){[HSA_SIGNAL_CONDITION_EQ] = value == bound,
                    [HSA_SIGNAL_CONDITION_NE] = value != bound,
                    [HSA_SIGNAL_CONDITION_LT] = (value < bound),
                    [HSA_SIGNAL_CONDITION_GTE] = value >= bound}[condition];
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t bound, uint64_t timeout, hsa_wait_state_t state) {
    for (uint64_t began = now(); !holds(signal, condition, bound) && now() - began < timeout;)
        usleep(10);
    return behind(signal)->value;
}

static struct watch {
    hsa_signal_t signal;
    hsa_signal_condition_t condition;
    hsa_signal_value_t bound;
    hsa_amd_signal_handler handler;
    void *data;
    struct watch *next;
} * watches;
static pthread_mutex_t watches_lock = PTHREAD_MUTEX_INITIALIZER;

// The oldest that is due.
static struct watch *take_watch(void) {
    pthread_mutex_lock(&watches_lock);
    struct watch **due = NULL;
    for (struct watch **link = &watches; *link; link = &(*link)->next)
        due = holds((*link)->signal, (*link)->condition, (*link)->bound) ? link : due;
    struct watch *taken = due ? *due : NULL;
    if (taken)
        *due = taken->next;
    pthread_mutex_unlock(&watches_lock);
    return taken;
}

static void *run_handlers(void *unused) {
    for (;; usleep(100))
        for (struct watch *due; (due = take_watch()); free(due))
            if (due->handler(behind(due->signal)->value, due->data))
                hsa_amd_signal_async_handler(due->signal, due->condition, due->bound, due->handler, due->data);
    return NULL;
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t bound, hsa_amd_signal_handler handler, void *data) {
    static pthread_t thread;
    struct watch *watch = zeros(sizeof *watch);
    pthread_mutex_lock(&watches_lock);
    *watch = (struct watch){signal, condition, bound, handler, data, watches};
    watches = watch;
    if (!thread)
        pthread_create(&thread, NULL, run_handlers, NULL);
    pthread_mutex_unlock(&watches_lock);
    return HSA_STATUS_SUCCESS;
}

// Work.

static void work_for(uint64_t duration, hsa_signal_t done) {
    uint64_t start = now();
    while (duration && now() < start + duration) {
    }
    if (done.handle) {
        behind(done)->start = start, behind(done)->end = start + duration + !duration;
        behind(done)->value--;
    }
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t agent, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t *time) {
    return time->start = behind(signal)->start, time->end = behind(signal)->end, HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal, hsa_amd_profiling_async_copy_time_t *time) {
    return time->start = behind(signal)->start, time->end = behind(signal)->end, HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t receiver, const void *from, hsa_agent_t sender,
                                       size_t bytes, uint32_t count, const hsa_signal_t *awaited, hsa_signal_t done) {
    memcpy(to, from, bytes);
    return work_for(1000, done), HSA_STATUS_SUCCESS;
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void *to, hsa_agent_t receiver, const void *from, hsa_agent_t sender,
                                                 size_t bytes, uint32_t count, const hsa_signal_t *awaited,
                                                 hsa_signal_t done, hsa_amd_sdma_engine_id_t engine, bool is_forced) {
    return hsa_amd_memory_async_copy(to, receiver, from, sender, bytes, count, awaited, done);
}

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t receiver, hsa_agent_t sender, uint32_t *answer) {
    ANSWER(uint32_t, HSA_AMD_SDMA_ENGINE_0 | HSA_AMD_SDMA_ENGINE_1);
}

struct queue {
    hsa_queue_t shown;
    char rest_of_amd_queue[512];
    _Atomic uint64_t read, written;
    pthread_mutex_t lock;
};

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t type,
                              void (*on_error)(hsa_status_t, hsa_queue_t *, void *), void *data, uint32_t scratch,
                              uint32_t shared, hsa_queue_t **answer) {
    struct queue *queue = zeros(sizeof *queue);
    hsa_kernel_dispatch_packet_t *packets = zeros(size * sizeof *packets);
    for (uint32_t index = 0; index < size; index++)
        packets[index].header = HSA_PACKET_TYPE_INVALID;
    queue->shown = (hsa_queue_t){.base_address = packets, .size = size};
    hsa_signal_create(0, 0, NULL, &queue->shown.doorbell_signal);
    behind(queue->shown.doorbell_signal)->doorbell_of = queue;
    ANSWER(hsa_queue_t *, &queue->shown);
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t *queue, uint64_t count) {
    return atomic_fetch_add(&((struct queue *)queue)->written, count);
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t *queue) { return ((struct queue *)queue)->written; }
uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t *queue) { return ((struct queue *)queue)->read; }
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue) { return ((struct queue *)queue)->read; }

void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) {
    struct queue *queue = behind(signal)->doorbell_of;
    behind(signal)->value = value;
    if (!queue)
        return;
    pthread_mutex_lock(&queue->lock);
    for (hsa_kernel_dispatch_packet_t *packets = queue->shown.base_address; queue->read < queue->written;) {
        hsa_kernel_dispatch_packet_t *packet = &packets[queue->read % queue->shown.size];
        hsa_packet_type_t type = packet->header & 0xff;
        if (type == HSA_PACKET_TYPE_INVALID)
            break;
        work_for(type == HSA_PACKET_TYPE_KERNEL_DISPATCH ? KERNEL_NS : 0, packet->completion_signal);
        packet->header = HSA_PACKET_TYPE_INVALID;
        queue->read++;
    }
    pthread_mutex_unlock(&queue->lock);
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
    hsa_signal_store_screlease(signal, value);
}

// Code. HIP reads a kernel's description from its file, and needs only room for the rest.

hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char *name, const hsa_agent_t *agent,
                                               hsa_executable_symbol_t *answer) {
    ANSWER(uint64_t, (uintptr_t)zeros(256));
}

hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol, hsa_executable_symbol_info_t attribute,
                                            void *answer) {
    if (attribute == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT)
        ANSWER(uint64_t, symbol.handle);
    ANSWER_ZEROS(attribute == HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_DYNAMIC_CALLSTACK ? 1 : 4);
}
