// Stands in for NVIDIA's driver and two GPUs, which run one thing at a time in the host's memory.
#include "mock_nvidia.h"

#include <stddef.h>
#include <stdio.h>

#if CUPTI_API_VERSION < 130000
typedef CUpti_ActivityKernel9 kernel_record;
#else
typedef CUpti_ActivityKernel10 kernel_record;
#endif

struct tool mock_tool;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t idle_from;
static uint32_t last_correlation;
static __thread uint32_t correlation, depth;
static kernel_record nodes[16];
static int node_count;
static bool is_capturing;

static void announce(int domain, int id, int site, const void *parameters, CUresult *result) {
    if (site == CUPTI_API_ENTER ? depth++ == 0 : (depth--, false))
        correlation = __atomic_add_fetch(&last_correlation, 1, __ATOMIC_RELAXED);
    CUpti_CallbackData data = {.callbackSite = site,
                               .functionParams = parameters,
                               .functionReturnValue = result,
                               .context = (CUcontext)1,
                               .correlationId = correlation};
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id == CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel)
        data.symbolName = (const char *)((const cuLaunchKernel_params *)parameters)->f;
    if (mock_tool.call)
        mock_tool.call(domain, id, &data);
}

#define ANNOUNCED(domain, name, work, ...)                                                                             \
    ({                                                                                                                 \
        name##_params parameters = {__VA_ARGS__};                                                                      \
        CUresult result = CUDA_SUCCESS;                                                                                \
        announce(CUPTI_CB_DOMAIN_##domain##_API, CUPTI_##domain##_TRACE_CBID_##name, 0, &parameters, &result);         \
        work;                                                                                                          \
        announce(CUPTI_CB_DOMAIN_##domain##_API, CUPTI_##domain##_TRACE_CBID_##name, 1, &parameters, &result);         \
        result;                                                                                                        \
    })
#define DRIVER(name, work, ...) ANNOUNCED(DRIVER, name, work, __VA_ARGS__)
#define RUNTIME(name, work, ...) ANNOUNCED(RUNTIME, name, work, __VA_ARGS__)

// The headers have no structures for functions without parameters.
typedef int cuCtxSynchronize_params, cuProfilerStart_params, cuProfilerStop_params;

#define RUN(record, nanoseconds)                                                                                       \
    ({                                                                                                                 \
        pthread_mutex_lock(&lock);                                                                                     \
        uint64_t now = wall_clock(), time = nanoseconds;                                                               \
        record.start = (idle_from > now ? idle_from : now) + 1000;                                                     \
        record.end = idle_from = record.start + time;                                                                  \
        record.correlationId = correlation;                                                                            \
        if (mock_tool.report)                                                                                          \
            mock_tool.report(&record, sizeof record, offsetof(__typeof__(record), start));                             \
        pthread_mutex_unlock(&lock);                                                                                   \
    })

static uint32_t number_of(CUstream stream) { return stream ? (uint32_t)(uintptr_t)stream : 7; }

static void wait_for_device(void) {
    while (wall_clock() <= __atomic_load_n(&idle_from, __ATOMIC_RELAXED) + 1000)
        nanosleep(&(struct timespec){0, 20000}, NULL);
}

static void copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, int direction, CUstream stream) {
    CUpti_ActivityMemcpy6 record = {
        .kind = CUPTI_ACTIVITY_KIND_MEMCPY, .copyKind = direction, .bytes = bytes, .streamId = number_of(stream)};
    memcpy((void *)to, (void *)from, bytes);
    RUN(record, 1000);
}

static void report_memory(void *address, int kind, int operation) {
    CUpti_ActivityMemory4 record = {.kind = CUPTI_ACTIVITY_KIND_MEMORY2,
                                    .memoryOperationType = operation,
                                    .memoryKind = kind,
                                    .correlationId = correlation,
                                    .address = (uintptr_t)address,
                                    .bytes = ((size_t *)address)[-2],
                                    .timestamp = wall_clock()};
    if (mock_tool.report)
        mock_tool.report(&record, sizeof record, 0);
}

static void *allocate(size_t bytes, int kind) {
    static size_t heap[1 << 19], used;
    size_t *block = heap + used + 2;
    used += bytes / 8 + 2;
    block[-2] = bytes;
    report_memory(block, kind, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION);
    return block;
}

// `completed` holds how long it takes.
static void run_kernel(kernel_record kernel) {
    if (is_capturing) {
        nodes[node_count++] = kernel;
        if (mock_tool.call)
            mock_tool.call(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, NULL);
    } else {
        RUN(kernel, kernel.completed);
    }
}

static CUresult launch(const cuLaunchKernel_params *call) {
    const char *name = (const char *)call->f;
    uint64_t argument = *(uint64_t *)call->kernelParams[0];
    unsigned threads = call->blockDimX * call->blockDimY * call->blockDimZ;
    if (threads > 1024)
        return CUDA_ERROR_INVALID_VALUE;
    if (argument && !strcmp(name, "count"))
        *(unsigned *)argument += threads * call->gridDimX * call->gridDimY * call->gridDimZ;
    run_kernel((kernel_record){.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                               .name = name,
                               .completed = 800 + (strcmp(name, "spin") ? 0 : argument),
                               .streamId = number_of(call->hStream),
                               .gridX = call->gridDimX,
                               .gridY = call->gridDimY,
                               .gridZ = call->gridDimZ,
                               .blockX = call->blockDimX,
                               .blockY = call->blockDimY,
                               .blockZ = call->blockDimZ,
                               .dynamicSharedMemory = call->sharedMemBytes,
                               .localMemoryPerThread = 24,
                               .registersPerThread = 16});
    return CUDA_SUCCESS;
}

// As in the real one, the tool is loaded after the call's start would have been announced.
CUresult cuInit(unsigned flags) {
    const char *path = getenv("CUDA_INJECTION64_PATH");
    void *tool = path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialize)(void) = tool ? dlsym(tool, "InitializeInjection") : NULL;
    CUresult result = CUDA_SUCCESS;
    depth++;
    if (initialize)
        initialize();
    announce(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuInit, CUPTI_API_EXIT, &flags, &result);
    return result;
}

CUresult cuDriverGetVersion(int *version) {
    const char *other = getenv("MOCK_DRIVER_VERSION");
    return *version = other ? atoi(other) : 13000, CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return DRIVER(cuDeviceGetCount, *count = 2, count); }

CUresult cuDeviceGet(CUdevice *device, int ordinal) { return DRIVER(cuDeviceGet, *device = ordinal, device, ordinal); }

CUresult cuDeviceGetName(char *name, int room, CUdevice device) {
    return DRIVER(cuDeviceGetName, snprintf(name, room, "Mock GPU %d", device), name, room, device);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { return *uuid = (CUuuid){{1, device}}, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return DRIVER(cuDevicePrimaryCtxRetain, *context = (CUcontext)1, context, device);
}

CUresult cuCtxSetCurrent(CUcontext context) { return DRIVER(cuCtxSetCurrent, , context); }

CUresult cuCtxGetCurrent(CUcontext *context) { return *context = (CUcontext)1, CUDA_SUCCESS; }

CUresult cuCtxGetDevice(CUdevice *device) { return DRIVER(cuCtxGetDevice, *device = 0, device); }

CUresult cuCtxPushCurrent(CUcontext context) { return DRIVER(cuCtxPushCurrent_v2, , context); }

CUresult cuCtxPopCurrent(CUcontext *context) { return DRIVER(cuCtxPopCurrent_v2, , context); }

CUresult cuCtxSynchronize(void) { return DRIVER(cuCtxSynchronize, wait_for_device(), 0); }

CUresult cuProfilerStart(void) { return DRIVER(cuProfilerStart, , 0); }

CUresult cuProfilerStop(void) { return DRIVER(cuProfilerStop, , 0); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return DRIVER(cuModuleLoadData, *module = allocate(8, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC), module, image);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    return DRIVER(cuModuleGetFunction, *function = (CUfunction)name, function, module, name);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return DRIVER(cuStreamCreate, *stream = (CUstream)13, stream, flags);
}

CUresult cuStreamSynchronize(CUstream stream) { return DRIVER(cuStreamSynchronize, wait_for_device(), stream); }

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes) {
    return DRIVER(cuMemAlloc_v2, *memory = (uintptr_t)allocate(bytes, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE), memory,
                  bytes);
}

CUresult cuMemAllocHost(void **memory, size_t bytes) {
    return DRIVER(cuMemAllocHost_v2, *memory = allocate(bytes, CUPTI_ACTIVITY_MEMORY_KIND_PINNED), memory, bytes);
}

#define RELEASE(memory, kind)                                                                                          \
    report_memory((void *)memory, CUPTI_ACTIVITY_MEMORY_KIND_##kind, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE)

CUresult cuMemFree(CUdeviceptr memory) { return DRIVER(cuMemFree_v2, RELEASE(memory, DEVICE), memory); }

CUresult cuMemFreeHost(void *memory) { return DRIVER(cuMemFreeHost, RELEASE(memory, PINNED), memory); }

#define COPY(direction, stream)                                                                                        \
    copy((uintptr_t)to, (uintptr_t)from, bytes, CUPTI_ACTIVITY_MEMCPY_KIND_##direction, stream)

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    return DRIVER(cuMemcpyHtoD_v2, COPY(HTOD, NULL), to, from, bytes);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    return DRIVER(cuMemcpyDtoH_v2, COPY(DTOH, NULL), to, from, bytes);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return DRIVER(cuMemcpyDtoDAsync_v2, COPY(DTOD, stream), to, from, bytes, stream);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t bytes) {
    CUpti_ActivityMemset4 record = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, .value = value, .bytes = bytes, .streamId = 7};
    memset((void *)to, value, bytes);
    return DRIVER(cuMemsetD8_v2, RUN(record, 1000), to, value, bytes);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                        unsigned length, unsigned shared, CUstream stream, void **arguments, void **extra) {
    return DRIVER(cuLaunchKernel, result = launch(&parameters), function, x, y, z, width, height, length, shared,
                  stream, arguments, extra);
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return DRIVER(cuStreamBeginCapture_v2, is_capturing = true, stream, mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    return DRIVER(cuStreamEndCapture, is_capturing = false, stream, graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return DRIVER(cuGraphInstantiateWithFlags, *executable = (CUgraphExec)0x60, executable, graph, flags);
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    return DRIVER(cuGraphLaunch, for (int node = 0; node < node_count; node++) run_kernel(nodes[node]), graph, stream);
}

#include "mock_calls.h"
