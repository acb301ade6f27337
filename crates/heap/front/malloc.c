// libc's allocation functions, and those of jemalloc's that take a block.
//
// Programs look for `mallocx` to learn whether they have jemalloc, so there is none here.
#include "front.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The analyser takes a block that an allocator hands out for one that it has lost.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wanalyzer-malloc-leak"
#endif

enum function { MALLOC, CALLOC, REALLOC, MEMALIGN, ALIGNED_ALLOC, POSIX_MEMALIGN, RALLOCX, DALLOCX, FREE, ALL };

// Of jemalloc's flags.
#define ALIGNMENT_IN(flags) ((size_t)1 << ((flags)&0x3f))
#define ZERO_FLAG 0x40

static void resolve_and_free(void *address);

static void *next[ALL] = {[FREE] = resolve_and_free};

#define NEXT(function, name) ((__typeof__(&name))next[function])

EXPORT void *rallocx(void *old, size_t size, int flags);
EXPORT void dallocx(void *address, int flags);

// Before glibc 2.34 `dlsym` allocates, and does without if that fails.
APART bool resolve(void) {
    static const char *const names[ALL] = {"malloc",         "calloc",  "realloc", "memalign", "aligned_alloc",
                                           "posix_memalign", "rallocx", "dallocx", "free"};
    if (local.is_resolving)
        return false;
    int saved = errno;
    void *found[ALL];
    bool is_outermost = enter();
    local.is_resolving = true;
    // A look-up that fails would leave an error for the program to find, so jemalloc's wait for their first call.
    for (enum function function = MALLOC; function < ALL; function++)
        found[function] = function == RALLOCX || function == DALLOCX ? NULL : dlsym(RTLD_NEXT, names[function]);
    for (int function = FREE; function >= MALLOC; function--)
        if (found[function])
            __atomic_store_n(&next[function], found[function], __ATOMIC_RELEASE);
    local.is_resolving = false;
    if (is_outermost)
        leave();
    errno = saved;
    return true;
}

INLINE bool is_ready(void) { return LIKELY(__atomic_load_n(&next[MALLOC], __ATOMIC_ACQUIRE)) || resolve(); }

static void resolve_and_free(void *address) {
    if (address && resolve())
        NEXT(FREE, free)(address);
}

bool is_allocators(void *function) {
    Dl_info own, allocator;
    return is_ready() && dladdr(function, &own) && dladdr(next[MALLOC], &allocator) &&
           own.dli_fbase == allocator.dli_fbase;
}

struct listing {
    size_t skipped;
    const char *path;
    unsigned long long loads;
};

static int list(struct dl_phdr_info *module, size_t size, void *argument) {
    struct listing *listing = ((void)size, argument);
    listing->loads = module->dlpi_adds;
    listing->path = listing->skipped-- ? NULL : module->dlpi_name;
    return listing->path != NULL;
}

// The library stays loaded if it is jemalloc.
static bool take_jemalloc(void *library) {
    bool is_jemalloc = dlsym(library, "mallocx");
    if (is_jemalloc) {
        next[RALLOCX] = dlsym(library, "rallocx");
        __atomic_store_n(&next[DALLOCX], dlsym(library, "dallocx"), __ATOMIC_RELEASE);
    }
    return is_jemalloc;
}

// A plug-in may bring one that is not among the libraries that come next.
static bool has_jemalloc(void) {
    static unsigned long long loads_seen = ~0ULL;
    struct listing listing = {0};
    if (LIKELY(__atomic_load_n(&next[DALLOCX], __ATOMIC_ACQUIRE)))
        return true;
    dl_iterate_phdr(list, &listing);
    unsigned long long loads = listing.loads;
    if (__atomic_load_n(&loads_seen, __ATOMIC_ACQUIRE) != loads) {
        bool is_outermost = enter(), is_found = take_jemalloc(RTLD_NEXT);
        for (size_t index = 1; !is_found && (listing.skipped = index, dl_iterate_phdr(list, &listing)); index++) {
            void *library = dlopen(listing.path, RTLD_LAZY | RTLD_NOLOAD);
            if (library && !(is_found = take_jemalloc(library)))
                dlclose(library);
        }
        dlerror();
        if (is_outermost)
            leave();
        __atomic_store_n(&loads_seen, loads, __ATOMIC_RELEASE);
    }
    return __atomic_load_n(&next[DALLOCX], __ATOMIC_ACQUIRE);
}

// `detail` is an alignment or flags.
INLINE void *call(enum function function, void *old, size_t size, size_t detail) {
    void *address = NULL;
    switch (function) {
    case MALLOC:
        return NEXT(MALLOC, malloc)(size);
    case CALLOC:
        return NEXT(CALLOC, calloc)(size, 1);
    case REALLOC:
        return NEXT(REALLOC, realloc)(old, size);
    case POSIX_MEMALIGN:
        *(int *)old = NEXT(POSIX_MEMALIGN, posix_memalign)(&address, detail, size);
        return address;
    case RALLOCX:
        return NEXT(RALLOCX, rallocx)(old, size, (int)detail);
    default:
        return NEXT(function, memalign)(detail, size);
    }
}

INLINE bool is_passed_by(size_t size) {
    if (!LIKELY(size < local.left))
        return false;
    local.left -= size;
    return true;
}

INLINE bool may_be_known(void *address) {
    return tachos_heap_filter[(uintptr_t)address >> 8 & (sizeof tachos_heap_filter - 1)] | tachos_heap_is_exact;
}

INLINE void *allocate(const struct caller *caller, enum function function, void *old, size_t size, size_t detail) {
    if (!is_ready())
        return NULL;
    if (!enter())
        return call(function, old, size, detail);
    struct block block;
    struct plan plan;
    bool moves = (function == REALLOC || function == RALLOCX) && old;
    bool is_known = moves && may_be_known(old) && tachos_heap_detach(&local, old, &block);
    bool is_recorded = !is_passed_by(size) && tachos_heap_plan(&local, size, caller, &plan);
    void *address = NULL;
    // A block that is to be watched gets pages of its own, and a byte more to keep it from the next such block.
    if (function == MALLOC && is_recorded && plan.padded)
        address = NEXT(MEMALIGN, memalign)(getpagesize(), plan.padded + 1);
    size_t extent = address ? plan.padded : size;
    if (LIKELY(!address))
        address = call(function, old, size, detail);
    if (is_known)
        tachos_heap_settle(&local, &block, address || !size ? NULL : old);
    if (is_recorded && address)
        tachos_heap_add(&local, &plan, address, extent);
    leave();
    return address;
}

// These are reached by tail calls, so that the usual case needs no frame.
APART void *malloc_slowly(size_t size) { return allocate(CALLER, MALLOC, NULL, size, 0); }
APART void *calloc_slowly(size_t size) { return allocate(CALLER, CALLOC, NULL, size, 0); }
APART void *realloc_slowly(void *old, size_t size) { return allocate(CALLER, REALLOC, old, size, 0); }

APART void free_slowly(void *address) {
    if (address && enter()) {
        tachos_heap_free(&local, address);
        leave();
    }
    NEXT(FREE, free)(address);
}

void *allocate_for(const struct caller *caller, size_t size, size_t alignment) {
    if (alignment)
        return allocate(caller, MEMALIGN, NULL, size, alignment);
    return is_passed_by(size) ? call(MALLOC, NULL, size, 0) : allocate(caller, MALLOC, NULL, size, 0);
}

void release(void *address) { LIKELY(!may_be_known(address)) ? NEXT(FREE, free)(address) : free_slowly(address); }

EXPORT void *malloc(size_t size) { return is_passed_by(size) ? call(MALLOC, NULL, size, 0) : malloc_slowly(size); }

EXPORT void *calloc(size_t count, size_t size) {
    if (__builtin_mul_overflow(count, size, &size))
        size = SIZE_MAX;
    return is_passed_by(size) ? call(CALLOC, NULL, size, 0) : calloc_slowly(size);
}

EXPORT void *realloc(void *old, size_t size) {
    return !may_be_known(old) && is_passed_by(size) ? call(REALLOC, old, size, 0) : realloc_slowly(old, size);
}

// The program may have a `realloc` and a `free` of its own, which libc would call too.
EXPORT void *reallocarray(void *old, size_t count, size_t size) {
    if (!__builtin_mul_overflow(count, size, &size))
        return realloc(old, size);
    errno = ENOMEM;
    return NULL;
}

EXPORT void free(void *address) { LIKELY(!may_be_known(address)) ? NEXT(FREE, free)(address) : free_slowly(address); }

// A watched block is larger than its owner knows, so no size is passed on.
EXPORT void free_sized(void *address, size_t size) { (void)size, free(address); }
EXPORT void free_aligned_sized(void *address, size_t alignment, size_t size) {
    (void)alignment, (void)size, free(address);
}

EXPORT void *memalign(size_t alignment, size_t size) { return allocate(CALLER, MEMALIGN, NULL, size, alignment); }
EXPORT void *valloc(size_t size) { return allocate(CALLER, MEMALIGN, NULL, size, getpagesize()); }

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
    return allocate(CALLER, ALIGNED_ALLOC, NULL, size, alignment);
}

EXPORT void *pvalloc(size_t size) {
    size_t page = getpagesize();
    return allocate(CALLER, MEMALIGN, NULL, size > SIZE_MAX - page ? SIZE_MAX : (size + page - 1) & -page, page);
}

EXPORT int posix_memalign(void **place, size_t alignment, size_t size) {
    int error = ENOMEM;
    void *address = allocate(CALLER, POSIX_MEMALIGN, &error, size, alignment);
    if (!error)
        *place = address;
    return error;
}

EXPORT void *rallocx(void *old, size_t size, int flags) {
    if (has_jemalloc())
        return allocate(CALLER, RALLOCX, old, size, (size_t)flags);
    void *address = memalign(ALIGNMENT_IN(flags), size);
    if (address) {
        if (flags & ZERO_FLAG)
            memset(address, 0, size);
        memcpy(address, old, size < malloc_usable_size(old) ? size : malloc_usable_size(old));
        free(old);
    }
    return address;
}

EXPORT void dallocx(void *address, int flags) {
    if (!has_jemalloc())
        return free(address);
    if (may_be_known(address) && enter()) {
        tachos_heap_free(&local, address);
        leave();
    }
    NEXT(DALLOCX, dallocx)(address, flags);
}

EXPORT void sdallocx(void *address, size_t size, int flags) { (void)size, dallocx(address, flags); }
