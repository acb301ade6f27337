// What is done as a program ends.
#include "preload.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void (*hook)(void);
static void *next_exit;
static pid_t first_pid;
static bool wants_cuda;

__attribute__((constructor)) static void prepare(void) {
    first_pid = getpid();
    next_symbol(&next_exit, "_exit");
}

void (**tachos_leaving_hook(void))(void) { return &hook; }

void announce_leaving(void) {
    void (*function)(void) = __atomic_load_n(&hook, __ATOMIC_ACQUIRE);
    if (function)
        function();
}

// Python's forked workers end this way, which runs no exit handler.
EXPORT void _exit(int status) {
    announce_leaving();
    ((__typeof__(&_exit))next_symbol(&next_exit, "_exit"))(status);
    __builtin_unreachable();
}

EXPORT void _Exit(int status) { _exit(status); }

void notice_opening(const char *path) {
    if (!strcmp(path, "libcuda.so.1"))
        __atomic_store_n(&wants_cuda, true, __ATOMIC_RELAXED);
}

// The library may have been closed again, so it is the device that tells. The second is WSL's.
static bool has_cuda_driver(void) { return access("/dev/nvidiactl", F_OK) == 0 || access("/dev/dxg", F_OK) == 0; }

// A loader that knows of layers has the variable's name among its constants.
static int check_opencl_loader(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    static const char variable[] = "OPENCL_LAYERS";
    if (!strstr(library->dlpi_name, "/libOpenCL"))
        return 0;
    for (const ElfW(Phdr) *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R &&
            memmem((char *)library->dlpi_addr + segment->p_vaddr, segment->p_filesz, variable, sizeof variable - 1))
            return 0;
    char cause[512];
    snprintf(cause, sizeof cause, "loaded %s, a loader without layers", library->dlpi_name);
    note("OpenCL", cause, "put ocl-icd 2.3 or later, or Khronos's loader, first in LD_LIBRARY_PATH");
    return 1;
}

// An old loader or a missing driver never calls the probe, so only this library can tell why nothing was recorded.
// A forked child skips the check: another thread of its parent may have held the lock on the list of libraries.
__attribute__((destructor)) static void check_runtimes(void) {
    if (getpid() != first_pid)
        return;
    dl_iterate_phdr(check_opencl_loader, NULL);
    check_openmp_tool();
    if (wants_cuda && !hook && !has_cuda_driver())
        note("CUDA", "looked for NVIDIA's driver, and there is none here", "");
}
