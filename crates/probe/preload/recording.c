// Finds the recording, and loads the probe.
#include "preload.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

extern const char *gnu_get_libc_version(void) __attribute__((weak));

static struct recording current;
static bool known;

// Other libraries' constructors may call in before this one has run.
__attribute__((constructor)) static void find_recording(void) {
    const char *folder = getenv(FOLDER_VARIABLE);
    Dl_info self;
    if (!known && folder && dladdr(&current, &self) && strrchr(self.dli_fname, '/')) {
        int directory = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
        snprintf(current.folder, PATH_MAX, "%s", folder);
        snprintf(current.preload_path, PATH_MAX, "%s", self.dli_fname);
        // One that names another library is an outer recorder's.
        const char *preloads = getenv(PRELOADS_VARIABLE);
        bool is_ours = preloads && strstr(preloads, self.dli_fname) && strlen(preloads) < PATH_MAX;
        snprintf(current.preloads, PATH_MAX, "%s", is_ours ? preloads : self.dli_fname);
        snprintf(current.probe_path, PATH_MAX, "%.*s/libtachos_probe.so.1", directory, self.dli_fname);
        snprintf(current.mpi_path, PATH_MAX, "%.*s/libtachos_mpi.so", directory, self.dli_fname);
    }
    known = true;
}

const struct recording *recording(void) {
    if (!known)
        find_recording();
    return &current;
}

const char *tachos_recording_folder(void) { return recording()->folder; }

void **tachos_thread_slot(void) {
    static __thread void *slot[2] __attribute__((tls_model("initial-exec")));
    return slot;
}

void note(const char *source, const char *cause, const char *fix) {
    char text[PATH_MAX + 8];
    struct rlimit limit;
    int saved = errno;
    snprintf(text, sizeof text, "%.*s/notes", PATH_MAX, recording()->folder);
    int notes = *current.folder ? open(text, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
    if (notes >= 0) {
        snprintf(text, sizeof text, "%s\t%s %s\t%s\n", source, program_invocation_short_name, cause, fix);
        rlim_t end = (rlim_t)lseek(notes, 0, SEEK_END) + strlen(text);
        // Appending past `ulimit -f` would raise SIGXFSZ.
        if (end < 1 << 20 && getrlimit(RLIMIT_FSIZE, &limit) == 0 && end < limit.rlim_cur)
            (void)!write(notes, text, strlen(text));
        close(notes);
    }
    errno = saved;
}

void tachos_note(const char *source, const char *cause, const char *fix) { note(source, cause, fix); }

void *next_symbol(void **slot, const char *name) {
    void *symbol = __atomic_load_n(slot, __ATOMIC_RELAXED);
    if (!symbol) {
        symbol = dlsym(RTLD_NEXT, name);
        __atomic_store_n(slot, symbol, __ATOMIC_RELAXED);
    }
    return symbol;
}

void *probe(void) {
    static void *handle;
    static bool failed;
    void *loaded = __atomic_load_n(&handle, __ATOMIC_ACQUIRE);
    if (loaded || __atomic_load_n(&failed, __ATOMIC_RELAXED) || !*recording()->folder)
        return loaded;
    int saved = errno;
    if (!gnu_get_libc_version) {
        note("markers", "does not use glibc, so its markers are not recorded", "link it against glibc");
    } else if (!(loaded = dlopen(current.probe_path, RTLD_NOW | RTLD_LOCAL))) {
        char cause[512];
        snprintf(cause, sizeof cause, "could not load the probe: %s", dlerror());
        note("markers", cause, "build tachos against that program's glibc");
    }
    __atomic_store_n(&handle, loaded, __ATOMIC_RELEASE);
    __atomic_store_n(&failed, !loaded, __ATOMIC_RELAXED);
    errno = saved;
    return loaded;
}

void *tachos_probe_symbol(const char *name) {
    void *handle = probe();
    return handle ? dlsym(handle, name) : NULL;
}
