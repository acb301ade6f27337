// Stands in for rocprofiler-sdk, which no package has, with the types in AMD's headers for 1.2. MAJOR is its version.
// Once a library's offer has reached it, it plays what a program with two GPUs would have caused.
#define __HIP_PLATFORM_AMD__
// The HIP headers beside the SDK's are older than it.
typedef struct hipArrayMemoryRequirements hipArrayMemoryRequirements;
#include <pthread.h>
#include <rocprofiler-sdk/agent.h>
#include <rocprofiler-sdk/callback_tracing.h>
#include <rocprofiler-sdk/hip/runtime_api_id.h>
#include <rocprofiler-sdk/registration.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#ifndef MAJOR
#define MAJOR 1
#endif

#define KIND_OF(name) ROCPROFILER_CALLBACK_TRACING_##name
#define SUCCESS ROCPROFILER_STATUS_SUCCESS
#define PHASE(name) ROCPROFILER_CALLBACK_PHASE_##name

enum { KINDS = MAJOR ? KIND_OF(LAST) : KIND_OF(RCCL_API) + 1, OPERATIONS = 512, HOST = 70, FIRST_GPU, SECOND_GPU };

#if MAJOR
typedef rocprofiler_callback_tracing_record_t record_t;
#else
typedef struct {
    uint64_t context, thread, internal_correlation, external_correlation;
    uint32_t kind, operation, phase;
    void *payload;
} record_t;
#endif

// Those headers lack these two, which are as in 0.5.
struct dispatch {
    uint64_t size, start, end;
    rocprofiler_kernel_dispatch_info_t info;
};
struct copy {
    uint64_t size, start, end, to, from, bytes;
};

static struct subscription {
    void (*callback)(record_t, rocprofiler_user_data_t *, void *);
    void *data;
    bool has[OPERATIONS];
} subscriptions[KINDS];
static const char *names[KINDS][OPERATIONS];
static bool is_configured, is_started, is_naming;

static void tell(int kind, int operation, int phase, void *payload, rocprofiler_user_data_t *kept) {
    record_t record = {.kind = kind, .operation = operation, .phase = phase, .payload = payload};
    if (is_started && kind < KINDS && subscriptions[kind].has[operation])
        subscriptions[kind].callback(record, kept, subscriptions[kind].data);
}

static void call(int kind, int operation, const char *name, void *payload, void (*within)(void)) {
    rocprofiler_user_data_t kept = {0};
    if (is_naming && kind < KINDS)
        names[kind][operation] = name;
    tell(kind, operation, PHASE(ENTER), payload, &kept);
    if (within)
        within();
    tell(kind, operation, PHASE(EXIT), payload, &kept);
}

#define HIP(function, within, status, ...)                                                                             \
    call(KIND_OF(HIP_RUNTIME_API), ROCPROFILER_HIP_RUNTIME_API_ID_##function, #function,                               \
         &(rocprofiler_callback_tracing_hip_api_data_t){sizeof(rocprofiler_callback_tracing_hip_api_data_t),           \
                                                        {.function = {__VA_ARGS__}},                                   \
                                                        {.hipError_t_retval = status}},                                \
         within)
#define CALL(function, ...) HIP(function, NULL, hipSuccess, __VA_ARGS__)
#define EITHER(in_runtime, here) here
#include "mock_hip_calls.h"

static struct work {
    int kind, operation, phase;
    rocprofiler_user_data_t kept;
    union {
        struct dispatch dispatch;
        struct copy copy;
    };
    uint64_t configuration;
} pending[16], *next = pending;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

#include "mock_counters.h"

static void enqueue(void) {
    static uint64_t dispatches;
    uint64_t start = now();
    *next = (struct work){.kind = KIND_OF(KERNEL_DISPATCH), ROCPROFILER_KERNEL_DISPATCH_COMPLETE, PHASE(NONE)};
    next->dispatch = (struct dispatch){sizeof next->dispatch,
                                       start,
                                       start + 7000,
                                       {.agent_id = {SECOND_GPU},
                                        .queue_id = {3},
                                        .kernel_id = 42,
                                        .dispatch_id = ++dispatches,
                                        .private_segment_size = 16,
                                        .group_segment_size = 96,
                                        .workgroup_size = BLOCK,
                                        .grid_size = {10, 18, 28}}};
    tell(next->kind, ROCPROFILER_KERNEL_DISPATCH_ENQUEUE, PHASE(ENTER), &next->dispatch, &next->kept);
    next->configuration = begin_counting(next->dispatch.info);
    tell(next->kind, ROCPROFILER_KERNEL_DISPATCH_ENQUEUE, PHASE(EXIT), &next->dispatch, &next->kept);
    next++;
}

static void copy(int direction, uint64_t to, uint64_t from) {
    uint64_t start = now();
    *next = (struct work){.kind = KIND_OF(MEMORY_COPY), direction, PHASE(EXIT)};
    next->copy = (struct copy){sizeof next->copy, start, start + 3000, to, from, 48};
    tell(next->kind, direction, PHASE(ENTER), &next->copy, &next->kept);
    next++;
}

static void *finish(void *unused) {
    for (struct work *work = pending; work < next; work++)
        tell(work->kind, work->operation, work->phase, &work->copy, &work->kept);
    for (struct work *work = pending; work < next; work++)
        end_counting(work->dispatch.info, work->configuration);
    next = pending;
    return NULL;
}

static void ring(void) { call(KIND_OF(HSA_CORE_API), 0, "hsa_signal_store_screlease", NULL, enqueue); }
static void launch(void) { HIP(hipLaunchKernel, ring, hipSuccess, .numBlocks = GRID, .dimBlocks = BLOCK); }
static void copy_in(void) { copy(ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE, FIRST_GPU, HOST); }
static void copy_out(void) { copy(ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST, HOST, SECOND_GPU); }
static void copy_across(void) { copy(ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE, SECOND_GPU, FIRST_GPU); }

static void play(void) {
    rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t symbol = {.size = sizeof symbol,
                                                                                     .kernel_id = 42,
                                                                                     .kernel_name = "_Z5scalePfi.kd",
                                                                                     .sgpr_count = 9,
                                                                                     .arch_vgpr_count = 24};
    tell(KIND_OF(CODE_OBJECT), ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER, PHASE(LOAD), &symbol,
         &(rocprofiler_user_data_t){0});
    call(KIND_OF(HIP_COMPILER_API), 0, "__hipRegisterFunction", NULL, NULL);
    call(KIND_OF(HIP_COMPILER_API), 1, "__hipPushCallConfiguration", NULL, NULL);
    CALL(hipGetDevice, .deviceId = NULL);
    HIP(hipMalloc, NULL, hipErrorOutOfMemory, NEW(ptr));
    HIP(hipMemcpy, copy_in, hipSuccess, DST, SRC, SIZE, .kind = hipMemcpyDefault);
    launch();
    call(KIND_OF(RCCL_API), 0, "ncclAllReduce", NULL, launch);
    HIP(hipMemcpyPeer, copy_across, hipSuccess, DST, SRC, SIZE);
    HIP(hipMemcpyDtoH, copy_out, hipSuccess, DST, SRC, SIZE);
    call(KIND_OF(HSA_AMD_EXT_API), 0, "hsa_amd_memory_async_copy", NULL, copy_in);
    call(KIND_OF(ROCDECODE_API), 0, "rocDecDecodeFrame", NULL, NULL);
    call(KIND_OF(ROCJPEG_API), 0, "rocJpegDecode", NULL, NULL);
    call(KIND_OF(MARKER_CORE_API), 0, "roctxRangePushA", NULL, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, finish, NULL) || pthread_join(thread, NULL))
        abort();
}

#pragma GCC visibility push(default)

int rocprofiler_set_api_table(const char *name) {
    if (!strcmp(name, "hip"))
        getenv("MOCK_EACH_CALL") ? call_each() : play();
    return 0;
}

rocprofiler_status_t rocprofiler_get_version(uint32_t *major, uint32_t *minor, uint32_t *patch) {
    return *major = MAJOR, *minor = MAJOR ? 2 : 5, *patch = 0, SUCCESS;
}

rocprofiler_status_t rocprofiler_force_configure(rocprofiler_configure_func_t configure) {
    if (is_configured)
        return ROCPROFILER_STATUS_ERROR_CONFIGURATION_LOCKED;
    is_configured = is_naming = true;
    play(), call_each();
    is_naming = false;
    setenv("ROCPROFILER_REGISTER_FORCE_LOAD", "1", 1);
    rocprofiler_tool_configure_result_t *tool = configure(MAJOR * 10000, "", 0, &(rocprofiler_client_id_t){0});
    if (tool && tool->size == sizeof *tool)
        tool->initialize(NULL, tool->tool_data);
    return SUCCESS;
}

rocprofiler_status_t rocprofiler_create_context(rocprofiler_context_id_t *context) {
    return context->handle = 5, getenv("MOCK_FAILS") ? ROCPROFILER_STATUS_ERROR : SUCCESS;
}

rocprofiler_status_t rocprofiler_start_context(rocprofiler_context_id_t context) {
    return is_started = context.handle == 5, SUCCESS;
}

rocprofiler_status_t rocprofiler_configure_callback_tracing_service(rocprofiler_context_id_t context,
                                                                    rocprofiler_callback_tracing_kind_t kind,
                                                                    const int *operations, size_t count,
                                                                    rocprofiler_callback_tracing_cb_t callback,
                                                                    void *data) {
    if ((int)kind >= KINDS)
        return ROCPROFILER_STATUS_ERROR_KIND_NOT_FOUND;
    subscriptions[kind].callback = (void *)callback, subscriptions[kind].data = data;
    for (size_t index = 0; index < (count ? count : OPERATIONS); index++)
        subscriptions[kind].has[count ? operations[index] : (int)index] = true;
    return SUCCESS;
}

rocprofiler_status_t rocprofiler_query_callback_tracing_kind_operation_name(int kind, int operation, const char **name,
                                                                            uint64_t *length) {
    bool is_known = kind < KINDS && operation < OPERATIONS;
    *name = is_known ? names[kind][operation] : NULL;
    if (!*name && is_known && kind == KIND_OF(HIP_RUNTIME_API))
        *name = "hipNeverCalled";
    return *name ? SUCCESS : ROCPROFILER_STATUS_ERROR_OPERATION_NOT_FOUND;
}

rocprofiler_status_t rocprofiler_iterate_callback_tracing_kind_operation_args(
    record_t record,
    int (*visit)(int, int, uint32_t, const void *, int32_t, const char *, const char *, const char *, int32_t, void *),
    int32_t dereferences, void *data) {
    const char *arguments[][2] = {{"signal", "{handle=255}"}, {"buffer", "0x50"}, {"count", "-3"}, {"shape", "{x=1}"}};
    for (uint32_t index = 0; index < 4; index++)
        visit(record.kind, record.operation, index, NULL, 0, "", arguments[index][0], arguments[index][1], 0, data);
    return SUCCESS;
}

rocprofiler_status_t rocprofiler_query_available_agents(rocprofiler_agent_version_t version,
                                                        rocprofiler_query_available_agents_cb_t visit, size_t size,
                                                        void *data) {
    const void *agents[] = {&(rocprofiler_agent_v0_t){.id = {HOST}, .name = "CPU"},
                            &(rocprofiler_agent_v0_t){.id = {FIRST_GPU},
                                                      .type = ROCPROFILER_AGENT_TYPE_GPU,
                                                      .name = "gfx900",
                                                      .product_name = "Mock GPU 1",
                                                      .node_id = 1},
                            &(rocprofiler_agent_v0_t){.id = {SECOND_GPU},
                                                      .type = ROCPROFILER_AGENT_TYPE_GPU,
                                                      .name = "gfx942",
                                                      .product_name = "",
                                                      .node_id = 2}};
    if (version != ROCPROFILER_AGENT_INFO_VERSION_0 || size > sizeof(rocprofiler_agent_v0_t))
        return ROCPROFILER_STATUS_ERROR_INCOMPATIBLE_ABI;
    return visit(version, agents, 3, data);
}
