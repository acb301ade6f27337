// NVIDIA's driver, loaded as its runtime loads it, with three kernels in PTX. It needs no toolkit.
#include "prelude.h"

#define DRIVER_FUNCTIONS(F)                                                                                            \
    F(cuDriverGetVersion, int *)                                                                                       \
    F(cuInit, unsigned)                                                                                                \
    F(cuDevicePrimaryCtxRetain, void **, int)                                                                          \
    F(cuCtxSetCurrent, void *)                                                                                         \
    F(cuCtxSynchronize, void)                                                                                          \
    F(cuModuleLoadData, void **, const char *)                                                                         \
    F(cuModuleGetFunction, void **, void *, const char *)                                                              \
    F(cuStreamCreate, void **, unsigned)                                                                               \
    F(cuStreamSynchronize, void *)                                                                                     \
    F(cuMemAlloc_v2, char **, size_t)                                                                                  \
    F(cuMemFree_v2, char *)                                                                                            \
    F(cuMemAllocHost_v2, void **, size_t)                                                                              \
    F(cuMemFreeHost, void *)                                                                                           \
    F(cuMemcpyHtoD_v2, char *, const void *, size_t)                                                                   \
    F(cuMemcpyDtoH_v2, void *, char *, size_t)                                                                         \
    F(cuMemcpyDtoDAsync_v2, char *, char *, size_t, void *)                                                            \
    F(cuMemsetD8_v2, char *, unsigned char, size_t)                                                                    \
    F(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **,   \
      void **)                                                                                                         \
    F(cuStreamBeginCapture_v2, void *, int)                                                                            \
    F(cuStreamEndCapture, void *, void **)                                                                             \
    F(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                                                \
    F(cuGraphLaunch, void *, void *)                                                                                   \
    F(cuProfilerStart, void)                                                                                           \
    F(cuProfilerStop, void)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)

#define OK(call) assert((call) == 0)

// The status with which a program says that the machine has no GPU for it.
enum { NO_GPU = 77 };

// `count` adds 1 to a number for each thread, and `spin` waits for so many nanoseconds of the device's clock.
static const char PTX[] = ".version 7.0\n.target sm_52\n.address_size 64\n"
                          ".visible .entry empty(.param .u64 unused) { ret; }\n"
                          ".visible .entry count(.param .u64 total) {\n"
                          "    .reg .b64 %at; ld.param.u64 %at, [total]; red.global.add.u32 [%at], 1; ret;\n"
                          "}\n"
                          ".visible .entry spin(.param .u64 time) {\n"
                          "    .reg .b64 %now, %end; .reg .pred %early;\n"
                          "    ld.param.u64 %end, [time]; mov.u64 %now, %globaltimer; add.u64 %end, %end, %now;\n"
                          "again:\n"
                          "    mov.u64 %now, %globaltimer; setp.lt.u64 %early, %now, %end; @%early bra again; ret;\n"
                          "}\n";

static void *context, *stream, *empty, *count, *spin;

static inline void set_up(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *module;
    if (!driver) {
        puts("there is no NVIDIA driver");
        exit(NO_GPU);
    }
#define LOAD(name, ...) assert((name = dlsym(driver, #name)));
    DRIVER_FUNCTIONS(LOAD)
    int status = cuInit(0);
    if (status != 0) {
        printf("the driver has no GPU to use (error %d)\n", status);
        exit(NO_GPU);
    }
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&stream, 0));
    OK(cuModuleLoadData(&module, PTX));
    OK(cuModuleGetFunction(&empty, module, "empty"));
    OK(cuModuleGetFunction(&count, module, "count"));
    OK(cuModuleGetFunction(&spin, module, "spin"));
}

static inline void launch(void *kernel, uint64_t argument, long times) {
    while (times-- > 0)
        OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&argument}, NULL));
}
