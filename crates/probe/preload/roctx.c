// Leads ROCTx calls to the probe, however the program came by them.
#include "preload.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

static int nothing(void) { return 0; }

// Without the probe, the program's own library is as good as ever.
static void *resolve(void **slot, const char *name) {
    void *function = tachos_probe_symbol(name);
    if (!function && !(function = dlsym(RTLD_NEXT, name))) {
        dlerror();
        function = (void *)nothing;
    }
    __atomic_store_n(slot, function, __ATOMIC_RELEASE);
    return function;
}

#define FORWARD(type, name, parameters, arguments)                                                                     \
    EXPORT type name parameters {                                                                                      \
        static void *slot;                                                                                             \
        void *function = __atomic_load_n(&slot, __ATOMIC_ACQUIRE);                                                     \
        return ((type(*) parameters)(__builtin_expect(!!function, 1) ? function : resolve(&slot, #name)))arguments;    \
    }

FORWARD(void, roctxMarkA, (const char *message), (message))
FORWARD(int, roctxRangePushA, (const char *message), (message))
FORWARD(int, roctxRangePop, (void), ())
FORWARD(uint64_t, roctxRangeStartA, (const char *message), (message))
FORWARD(void, roctxRangeStop, (uint64_t range), (range))
FORWARD(int, roctxProfilerPause, (uint64_t tid), (tid))
FORWARD(int, roctxProfilerResume, (uint64_t tid), (tid))
FORWARD(int, roctxGetThreadId, (uint64_t * tid), (tid))
FORWARD(int, roctxNameOsThread, (const char *name), (name))
FORWARD(void, roctxRegisterTracerCallback, (void *tracer), (tracer))

typedef void *opener(const char *path, int flags);

static bool is_roctx(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    return !strncmp(name, "libroctx64", strlen("libroctx64")) ||
           !strncmp(name, "librocprofiler-sdk-roctx", strlen("librocprofiler-sdk-roctx"));
}

// The real library is loaded too, since others may need it by name. A bare name need not exist: the probe stands in.
__attribute__((noinline)) static void *open_in_place_of_roctx(opener *next, const char *path, int flags) {
    if (!probe() || (!next(path, flags) && (flags & RTLD_NOLOAD || strchr(path, '/'))))
        return NULL;
    dlerror();
    return next(recording()->probe_path, RTLD_NOW | RTLD_LOCAL);
}

// With --papi, a path to any libpapi leads to the one that is loaded.
static bool is_replaced_papi(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash && !strncmp(slash, "/libpapi.so", strlen("/libpapi.so")) &&
           strstr(recording()->preloads, "/libpapi.so");
}

// `dlsym` on a library's own handle would pass the functions above by.
EXPORT void *dlopen(const char *path, int flags) {
    static void *slot;
    opener *next = next_symbol(&slot, "dlopen");
    if (path)
        notice_opening(path);
    void *handle = path && is_roctx(path) ? open_in_place_of_roctx(next, path, flags) : NULL;
    if (handle)
        return handle;
    if (path && is_replaced_papi(path))
        path = "libpapi.so";
        // This must be a tail call: `dlopen` takes RUNPATH and $ORIGIN from the address that it returns to.
#if __has_attribute(musttail)
    __attribute__((musttail))
#endif
    return next(path, flags);
}
