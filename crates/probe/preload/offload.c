// Names OpenMP's target kernels. OMPT does not, but each library gives LLVM's runtime a table of them.
#include "openmp.h"

#include <stddef.h>

// LLVM 20 and later. Before, an entry began with its address, which is never 0.
struct entry {
    uint64_t zero;
    uint16_t version, kind;
    uint32_t flags;
    void *address;
    const char *name;
    uint64_t size, data;
    void *auxiliary;
};

struct old_entry {
    void *address;
    const char *name;
    uint64_t size;
    int32_t flags, reserved;
};

struct table {
    int32_t image_count;
    void *images;
    const char *begin, *end;
};

// `Launch` in the probe.
struct launch {
    const char *name;
    int teams, threads;
};

enum { REGISTER, UNREGISTER, LAUNCH, FUNCTIONS, LIBRARIES = 1024 };

typedef void registrar(struct table *table);
typedef int launcher(void *place, int64_t device, int32_t teams, int32_t threads, void *kernel, void *arguments);

// Constructors and destructors write these, under the loader's lock.
static struct library {
    const struct table *table;
    uintptr_t start, end;
    launcher *launch;
    registrar *unregister;
} libraries[LIBRARIES];
static size_t used;
static __thread struct launch latest __attribute__((tls_model("initial-exec")));

static struct launch take_launch(void) {
    struct launch launch = latest;
    latest.name = NULL;
    return launch;
}

EXPORT struct launch (*tachos_launch_reader(void))(void) { return take_launch; }

static struct module find_offloader(const void *address, void *functions[FUNCTIONS]) {
    static const char *const names[] = {"__tgt_register_lib", "__tgt_unregister_lib", "__tgt_target_kernel"};
    struct module module = {.path = ""};
    find_module(address, &module);
    find_runtime(&module, names, functions, FUNCTIONS);
    return module;
}

EXPORT void __tgt_register_lib(struct table *table) {
    void *functions[FUNCTIONS];
    struct module module = find_offloader(table, functions);
    size_t index = 0;
    while (index < used && libraries[index].table)
        index++;
    if (index < LIBRARIES) {
        libraries[index] = (struct library){NULL, module.start, module.end, functions[LAUNCH], functions[UNREGISTER]};
        __atomic_store_n(&libraries[index].table, table, __ATOMIC_RELEASE);
        __atomic_store_n(&used, index == used ? used + 1 : used, __ATOMIC_RELEASE);
    }
    if (functions[REGISTER])
        ((registrar *)functions[REGISTER])(table);
}

// The library is being closed, so it is not opened again for a look-up unless it found no room here.
EXPORT void __tgt_unregister_lib(struct table *table) {
    void *functions[FUNCTIONS];
    size_t index = 0;
    while (index < used && libraries[index].table != table)
        index++;
    if (index < used) {
        functions[UNREGISTER] = libraries[index].unregister;
        __atomic_store_n(&libraries[index].table, NULL, __ATOMIC_RELEASE);
    } else {
        find_offloader(table, functions);
    }
    if (functions[UNREGISTER])
        ((registrar *)functions[UNREGISTER])(table);
}

// Null in a table of an unknown version.
static const char *name_in(const struct table *table, const void *kernel) {
    const struct entry *entry = (const void *)table->begin;
    const struct old_entry *old = (const void *)table->begin;
    if (table->begin < table->end && entry->zero) {
        for (; (const char *)(old + 1) <= table->end; old++)
            if (old->address == kernel)
                return old->name;
        return NULL;
    }
    for (; (const char *)(entry + 1) <= table->end && !entry->zero && entry->version == 1; entry++)
        if (entry->address == kernel)
            return entry->name;
    return NULL;
}

// Any other answer than 0 has the program run the region on the host.
static int decline(void) { return -1; }

__attribute__((noinline)) static launcher *prepare(int teams, int threads, const void *kernel) {
    launcher *launch = NULL;
    latest = (struct launch){NULL, teams, threads};
    for (size_t index = 0; !latest.name && index < __atomic_load_n(&used, __ATOMIC_ACQUIRE); index++) {
        const struct library *library = &libraries[index];
        const struct table *table = __atomic_load_n(&library->table, __ATOMIC_ACQUIRE);
        if (table && (uintptr_t)kernel >= library->start && (uintptr_t)kernel < library->end) {
            launch = library->launch;
            latest.name = name_in(table, kernel);
        }
    }
    if (launch)
        return launch;
    void *functions[FUNCTIONS];
    find_offloader(kernel, functions);
    return functions[LAUNCH] ? functions[LAUNCH] : (void *)decline;
}

// A tail call, since the runtime tells its tool where it was called from.
EXPORT int __tgt_target_kernel(void *place, int64_t device, int32_t teams, int32_t threads, void *kernel,
                               void *arguments) {
    return prepare(teams, threads, kernel)(place, device, teams, threads, kernel, arguments);
}
