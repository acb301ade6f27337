// What the accounting needs of libc, and what it must hear of.
#include "front.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// The other preloaded library's.
extern const char *tachos_recording_folder(void) __attribute__((weak));
extern void tachos_note(const char *source, const char *cause, const char *fix) __attribute__((weak));

// `struct dl_find_object` of glibc 2.35, which older headers lack.
struct found {
    unsigned long long flags;
    void *start, *end, *link_map, *tables;
    unsigned long long reserved[8];
};

extern int find_object(void *address, struct found *found) __asm__("_dl_find_object") __attribute__((weak));

// The dynamic loader allocates before libc has the environment.
static const char *folder(void) { return !tachos_recording_folder ? "" : environ ? tachos_recording_folder() : NULL; }

static int visit(struct dl_phdr_info *module, size_t size, void *search) {
    (void)size;
    struct found *found = search;
    bool has_it = false;
    found->tables = NULL;
    for (const ElfW(Phdr) *part = module->dlpi_phdr; part < module->dlpi_phdr + module->dlpi_phnum; part++) {
        has_it |=
            part->p_type == PT_LOAD && (uintptr_t)found->start - module->dlpi_addr - part->p_vaddr < part->p_memsz;
        if (part->p_type == PT_GNU_EH_FRAME)
            found->tables = (void *)(module->dlpi_addr + part->p_vaddr);
    }
    return has_it;
}

// The first way takes no lock.
static const void *find_tables(void *address) {
    struct found found = {.start = address};
    return (find_object ? find_object(address, &found) == 0 : dl_iterate_phdr(visit, &found)) ? found.tables : NULL;
}

static pthread_key_t key;

static void retire(void *unused) {
    (void)unused;
    if (enter()) {
        tachos_heap_retire(&local);
        leave();
    }
}

static void make_key(void) { pthread_key_create(&key, retire); }

static void watch_thread(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    pthread_setspecific(key, &local);
}

static void complain(int error) {
    char cause[128];
    snprintf(cause, sizeof cause, "is not recorded, since it could not share memory with the recorder (error %d)",
             error);
    // No settings: an inner recorder wants no heap profile.
    if (error != ENOENT && tachos_note)
        tachos_note("heap", cause, "raise ulimit -f, -v and -n");
}

static const struct front front = {folder, find_tables, watch_thread, complain};

__thread struct local local = {.front = &front};

const ElfW(Sym) * first_definition(const char *name, bool *is_own) {
    Dl_info first, own;
    const ElfW(Sym) *symbol = NULL;
    void *found = dlsym(RTLD_DEFAULT, name);
    int (*find_symbol)(const void *, Dl_info *, const ElfW(Sym) **, int) = dlsym(RTLD_DEFAULT, "dladdr1");
    dlerror();
    if (!find_symbol || !find_symbol(found, &first, &symbol, 1) || !dladdr(&key, &own))
        return NULL;
    *is_own = first.dli_fbase == own.dli_fbase;
    return symbol;
}

// A program's own `malloc` comes before any library's.
__attribute__((constructor)) static void check_malloc(void) {
    bool is_own;
    const ElfW(Sym) *symbol = first_definition("malloc", &is_own);
    if (tachos_note && symbol && !is_own && symbol->st_shndx != SHN_UNDEF)
        tachos_note("heap", "has an allocator built in, or preloaded before tachos's, whose blocks are not seen",
                    "link that as a shared library, or put it last in LD_PRELOAD");
}

// Another library may come to the same addresses.
EXPORT int dlclose(void *library) {
    static int (*next)(void *);
    if (!next)
        next = dlsym(RTLD_NEXT, "dlclose");
    int status = next(library);
    __atomic_fetch_add(&tachos_heap_closings, 1, __ATOMIC_RELAXED);
    return status;
}

// For the probe, which tells of regions.
EXPORT void tachos_heap_enter(const char *name, size_t length) {
    if (enter()) {
        tachos_heap_push(&local, name, length);
        leave();
    }
}

EXPORT void tachos_heap_leave(size_t inner) {
    if (enter()) {
        tachos_heap_pop(&local, inner);
        leave();
    }
}
