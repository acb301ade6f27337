// Preloaded, it shows libsensors the devices and the configuration under TACHOS_SYSROOT.
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *rerooted(const char *path) {
    static __thread char moved[PATH_MAX];
    if (strncmp(path, "/sys/class/", 11) && strncmp(path, "/sys/bus/", 9) && strncmp(path, "/etc/sensors", 12))
        return path;
    snprintf(moved, sizeof moved, "%s%s", getenv("TACHOS_SYSROOT"), path);
    return moved;
}

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

DIR *opendir(const char *path) { return NEXT(opendir)(rerooted(path)); }
FILE *fopen(const char *path, const char *mode) { return NEXT(fopen)(rerooted(path), mode); }
int stat(const char *path, struct stat *status) { return NEXT(stat)(rerooted(path), status); }
char *realpath(const char *path, char *resolved) { return NEXT(realpath)(rerooted(path), resolved); }
