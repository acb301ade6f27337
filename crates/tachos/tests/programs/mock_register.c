// Stands in for librocprofiler-register, which aborts if it is told of a tool and has no SDK. With OFFERS defined it is
// the part of a newer HIP that offers it the functions of HIP and of HSA.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int rocprofiler_register_library_api_table(const char *name, void *, uint32_t, void **, uint64_t, void *);

#ifdef OFFERS
__attribute__((constructor)) static void offer(void) {
    int first = rocprofiler_register_library_api_table("hsa", NULL, 0, NULL, 1, NULL);
    if (rocprofiler_register_library_api_table("hip", NULL, 0, NULL, 1, NULL) != first)
        abort();
    // A child with no SDK would abort.
    if (getenv("ROCPROFILER_REGISTER_FORCE_LOAD"))
        abort();
}
#else
#pragma GCC diagnostic ignored "-Wunused-parameter"
int rocprofiler_register_library_api_table(const char *name, void *import, uint32_t version, void **tables,
                                           uint64_t count, void *id) {
    const char *forced = getenv("ROCPROFILER_REGISTER_FORCE_LOAD");
    if (!(forced ? strcmp(forced, "0") : getenv("ROCP_TOOL_LIBRARIES") || dlsym(RTLD_DEFAULT, "rocprofiler_configure")))
        return 1;
    int (*hand_over)(const char *) = dlsym(RTLD_DEFAULT, "rocprofiler_set_api_table");
    if (!hand_over)
        abort();
    return hand_over(name);
}
#endif
