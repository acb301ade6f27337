// Where the kernel will not sample the job, starts the probe's timer in every thread.
#include "preload.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void (*start_timer)(void);

__attribute__((constructor)) static void start_sampling(void) {
    char path[PATH_MAX + 8];
    int saved = errno;
    snprintf(path, sizeof path, "%.*s/timer", PATH_MAX, recording()->folder);
    if (*recording()->folder && access(path, F_OK) == 0) {
        void (*sample_process)(void) = tachos_probe_symbol("tachos_sample_process");
        if (sample_process) {
            sample_process();
            start_timer = tachos_probe_symbol("tachos_sample_thread");
        }
    }
    errno = saved;
}

struct start {
    void *(*routine)(void *);
    void *argument;
};

static void *run_sampled(void *box) {
    struct start start = *(struct start *)box;
    free(box);
    start_timer();
    return start.routine(start.argument);
}

EXPORT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*routine)(void *),
                          void *argument) {
    static void *slot;
    __typeof__(&pthread_create) next = next_symbol(&slot, "pthread_create");
    struct start *box = start_timer ? malloc(sizeof *box) : NULL;
    if (!box)
        return next(thread, attributes, routine, argument);
    *box = (struct start){routine, argument};
    int error = next(thread, attributes, run_sampled, box);
    if (error)
        free(box);
    return error;
}
