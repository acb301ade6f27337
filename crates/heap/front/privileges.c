// The calls that change what a process may do.
//
// After one, a forked child may no longer reach the recorder, so it attaches first. Some fail in a process with a
// second thread, and glibc aborts if one fails on only some threads. So the thread that watches accesses leaves
// meanwhile.
#include "front.h"

#include <dlfcn.h>
#include <errno.h>
#include <grp.h>
#include <sched.h>
#include <unistd.h>

// clang-format off
#define CALLS(X) \
    X(chroot, (const char *path), path) X(unshare, (int flags), flags) X(setns, (int file, int kind), file, kind) \
    X(setuid, (uid_t id), id) X(seteuid, (uid_t id), id) X(setreuid, (uid_t real, uid_t id), real, id) \
    X(setresuid, (uid_t real, uid_t id, uid_t saved), real, id, saved) \
    X(setgid, (gid_t id), id) X(setegid, (gid_t id), id) X(setregid, (gid_t real, gid_t id), real, id) \
    X(setresgid, (gid_t real, gid_t id, gid_t saved), real, id, saved) \
    X(setgroups, (size_t count, const gid_t *ids), count, ids) X(initgroups, (const char *user, gid_t id), user, id)
// clang-format on

#define FIELD(name, ...) __typeof__(&name) name;
#define LOOK_UP(name, ...) next.name = dlsym(RTLD_NEXT, #name);

static struct { CALLS(FIELD) } next;

// At the start, since a look-up clears the loader's last error, and takes a lock that a fork may have left held.
__attribute__((constructor)) static void look_up(void) { CALLS(LOOK_UP) }

static bool prepare(void) {
    if (!enter())
        return false;
    int saved = errno;
    bool has_stopped = tachos_heap_stand_back(&local);
    errno = saved;
    leave();
    return has_stopped;
}

static int finish(bool has_stopped, int result) {
    if (has_stopped && enter()) {
        tachos_heap_watch_again();
        leave();
    }
    return result;
}

#define WRAP(name, parameters, ...)                                                                                    \
    EXPORT int name parameters {                                                                                       \
        if (!next.name)                                                                                                \
            look_up();                                                                                                 \
        bool has_stopped = prepare();                                                                                  \
        return finish(has_stopped, next.name(__VA_ARGS__));                                                            \
    }

CALLS(WRAP)
