// C++'s operators. Those of a standard library call `malloc`, and are only passed on. Those of jemalloc and tcmalloc do
// not, so their work is done here through the same library's `malloc` and `free`.
#include "front.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <unistd.h>

struct target {
    void *next;
    bool is_allocators;
};

typedef void *function(uintptr_t, uintptr_t, uintptr_t);

static void *look_in(const char *path, const char *name) {
    void *library = path && *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE) : NULL;
    return library ? dlsym(library, name) : NULL;
}

// A plug-in's C++ library is not among those that come next. It gets here only if `step_aside` could not.
APART void find(struct target *target, const char *name, void *returning) {
    Dl_info caller = {0};
    bool is_outermost = enter();
    void *next = dlsym(RTLD_NEXT, name);
    if (!next) {
        dladdr(returning, &caller);
        const char *paths[] = {caller.dli_fname, "libstdc++.so.6", "libc++.so.1", "libc++abi.so.1"};
        for (size_t index = 0; !next && index < sizeof paths / sizeof *paths; index++)
            next = look_in(paths[index], name);
        dlerror();
    }
    // The program was linked to one that only this library has.
    if (!next)
        abort();
    target->is_allocators = is_allocators(next);
    __atomic_store_n(&target->next, next, __ATOMIC_RELEASE);
    if (is_outermost)
        leave();
}

// The allocator's own operator is left to fail, and so to call the handler or throw.
APART void *new_slowly(uintptr_t size, uintptr_t second, uintptr_t third, function *next, size_t alignment) {
    void *address = allocate_for(CALLER, size, alignment);
    return address ? address : next(size, second, third);
}

// No operator has more than three arguments, and all are words.
#define OPERATOR(name, own_work)                                                                                       \
    EXPORT void *name(uintptr_t first, uintptr_t second, uintptr_t third) {                                            \
        static struct target own;                                                                                      \
        if (!LIKELY(__atomic_load_n(&own.next, __ATOMIC_ACQUIRE)))                                                     \
            find(&own, #name, __builtin_return_address(0));                                                            \
        return own.is_allocators ? own_work : ((function *)own.next)(first, second, third);                            \
    }
#define NEW(name, alignment) OPERATOR(name, new_slowly(first, second, third, (function *)own.next, alignment))
#define DELETE(name) OPERATOR(name, (release((void *)first), NULL))
#define NAME(name, ...) #name,

// clang-format off
#define NEWS(X, start) \
    X(start, 0) X(start##RKSt9nothrow_t, 0) \
    X(start##St11align_val_t, second) X(start##St11align_val_tRKSt9nothrow_t, second)
#define DELETES(X, start) \
    X(start) X(start##m) X(start##RKSt9nothrow_t) \
    X(start##St11align_val_t) X(start##mSt11align_val_t) X(start##St11align_val_tRKSt9nothrow_t)
#define OPERATORS(NEW, DELETE) NEWS(NEW, _Znwm) NEWS(NEW, _Znam) DELETES(DELETE, _ZdlPv) DELETES(DELETE, _ZdaPv)

OPERATORS(NEW, DELETE)
static const char *const names[] = {OPERATORS(NAME, NAME)};
// clang-format on

// In a program with no C++, each plug-in must get the operators that it brings, which may be its own. The loader passes
// over a symbol with no value, and `/proc/self/mem` can write a page that is read-only.
__attribute__((constructor)) static void step_aside(void) {
    bool is_outermost = enter();
    int memory = dlsym(RTLD_NEXT, names[0]) ? -1 : open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    for (size_t index = 0; memory >= 0 && index < sizeof names / sizeof *names; index++) {
        bool is_own;
        const ElfW(Sym) *symbol = first_definition(names[index], &is_own);
        if (symbol && is_own && !dlsym(RTLD_NEXT, names[index]) &&
            pwrite(memory, &(ElfW(Addr)){0}, sizeof symbol->st_value, (off_t)(uintptr_t)&symbol->st_value) < 0)
            break;
    }
    dlerror();
    if (memory >= 0)
        close(memory);
    if (is_outermost)
        leave();
}
