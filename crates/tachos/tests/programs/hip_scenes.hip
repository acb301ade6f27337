// Plays the scene that its argument names.
#include "hip_prelude.h"

#include <atomic>
#include <dlfcn.h>
#include <signal.h>
#include <string>
#include <thread>
#include <unistd.h>
#include <vector>

extern "C" int roctxProfilerPause(uint64_t), roctxProfilerResume(uint64_t);

KERNEL void first(int) {}
KERNEL void second(int) {}

static void run(void (*kernel)(int), int count, hipStream_t stream = nullptr) {
    int argument = 0;
    void *arguments[] = {&argument};
    for (int index = 0; index < count; index++)
        OK(hipLaunchKernel((void *)kernel, dim3(2, 3, 4), dim3(8, 2), arguments, 0, stream));
    OK(hipStreamSynchronize(stream));
}

static void memory() {
    char *near, *far, *pinned;
    OK(hipMalloc(&near, 1 << 20));
    OK(hipHostMalloc(&pinned, 1 << 19));
    OK(hipMemcpyAsync(near, pinned, 1 << 19, hipMemcpyHostToDevice));
    OK(hipMemcpyDtoH(pinned, near, 1 << 18));
    OK(hipSetDevice(1));
    OK(hipMalloc(&far, 1 << 21));
    OK(hipMemset(far, 0, 1 << 17));
    OK(hipMemcpy(far, far + (1 << 20), 1 << 16, hipMemcpyDeviceToDevice));
    run(first, 1);
    if (hipMalloc(&near, 0) != hipSuccess || hipMalloc(&near, 1ull << 50) != hipErrorOutOfMemory)
        exit(1);
    OK(hipFree(nullptr));
    OK(hipFree(far));
    OK(hipHostFree(pinned));
}

static void graph() {
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t ready;
    OK(hipStreamCreate(&stream));
    OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    first<<<1, 1, 0, stream>>>(0);
    second<<<1, 1, 0, stream>>>(0);
    OK(hipStreamEndCapture(stream, &graph));
    OK(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    for (int round = 0; round < 3; round++)
        OK(hipGraphLaunch(ready, stream));
    OK(hipStreamSynchronize(stream));
}

static void threads() {
    std::vector<std::thread> workers;
    for (int worker = 0; worker < 4; worker++)
        workers.emplace_back([] {
            hipStream_t stream;
            OK(hipStreamCreate(&stream));
            run(first, 50, stream);
        });
    for (auto &worker : workers)
        worker.join();
}

// As ROCTracer does it: through the library's own handle, for kernels alone.
static std::atomic<int> own_kernels;
static int own_hook(uint32_t domain, uint32_t operation, void *record) {
    own_kernels += domain == 2 && operation == 0 && record;
    return domain == 2 ? 0 : -1;
}

static void trace_itself(int count) {
    auto set =
        (void (*)(void *))dlsym(dlopen("libamdhip64.so.6", RTLD_LAZY | RTLD_NOLOAD), "hipRegisterTracerCallback");
    set((void *)own_hook);
    run(second, count);
    for (int wait = 0; own_kernels < count && wait < 10000; wait++)
        usleep(1000);
    set(nullptr);
    printf("%d\n", own_kernels.load());
}

int main(int, char **words) {
    std::string scene = words[1];
    if (scene == "memory") {
        memory();
    } else if (scene == "graph") {
        graph();
    } else if (scene == "threads") {
        threads();
    } else if (scene == "pause") {
        run(first, 2), roctxProfilerPause(0), run(second, 5), roctxProfilerResume(0), run(first, 1);
    } else if (scene == "killed") {
        run(first, 7), usleep(500000), raise(SIGKILL);
    } else if (scene == "traces-itself-first") {
        trace_itself(5);
    } else if (scene == "traces-itself-between") {
        run(first, 2), usleep(500000), trace_itself(5), sleep(1), run(first, 1);
    } else {
        int count;
        printf("%d\n", hipGetDeviceCount(&count));
    }
    // The runtime may report finished work from a thread of its own, a little later.
    usleep(200000);
}
