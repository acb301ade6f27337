// Tells the probe when AMD's runtimes start, in whichever process that is and however the program came by them.
//
// The usual ways to announce a tool, ROCP_TOOL_LIBRARIES and an exported `rocprofiler_configure`, abort every program
// that has librocprofiler-register without rocprofiler-sdk, as those from Python wheels do.
#include "preload.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>

struct search {
    const char *prefix, *path;
};

static int match(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    const char *slash = strrchr(library->dlpi_name, '/');
    if (!strncmp(slash ? slash + 1 : library->dlpi_name, search->prefix, strlen(search->prefix)))
        search->path = library->dlpi_name;
    return search->path != NULL;
}

static void *symbol_of(const char *path, const char *name) {
    void *library = path && *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *symbol = library ? dlsym(library, name) : NULL;
    if (library)
        dlclose(library);
    return symbol;
}

// What the caller would have reached. RTLD_NEXT alone does not see the libraries that a plug-in has brought along, and
// after a tail call the caller is not known.
static void *hidden(const char *name, const char *file_prefix, const void *caller) {
    void *symbol = dlsym(RTLD_NEXT, name);
    Dl_info info;
    if (!symbol && dladdr(caller, &info))
        symbol = symbol_of(info.dli_fname, name);
    struct search search = {file_prefix, NULL};
    if (!symbol && dl_iterate_phdr(match, &search))
        symbol = symbol_of(search.path, name);
    dlerror();
    return symbol;
}

// HIP calls it within its own first call, before it asks for a tracer.
EXPORT int hsa_init(void) {
    enum { HSA_STATUS_ERROR = 0x1000 };
    void *caller = __builtin_return_address(0);
    int (*next)(void) = hidden("hsa_init", "libhsa-runtime64", caller);
    int status = next ? next() : HSA_STATUS_ERROR;
    void (*tell)(const void *, int) = tachos_probe_symbol("tachos_hsa_started");
    if (tell)
        tell(caller, status);
    return status;
}

#define TABLES const char *name, void *import, uint32_t version, void **tables, uint64_t count, void *id

// From ROCm 6.2, each library offers its functions to tools through this, before its first call.
EXPORT int rocprofiler_register_library_api_table(TABLES) {
    enum { NO_TOOLS = 1 };
    int (*next)(TABLES) = hidden(__func__, "librocprofiler-register", __builtin_return_address(0));
    if (!next)
        return NO_TOOLS;
    bool (*before)(const void *) = tachos_probe_symbol("tachos_rocm_offering");
    void (*after)(void) = tachos_probe_symbol("tachos_rocm_offered");
    bool is_taken = before && after && before(next);
    int status = next(name, import, version, tables, count, id);
    if (is_taken)
        after();
    return status;
}
