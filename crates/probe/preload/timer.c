// Where the kernel will not sample the job, starts the probe's timer in every thread.
#include "preload.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void (*start_timer)(void);
static void (*timer_handler)(int);

typedef int masker(int how, const sigset_t *set, sigset_t *old);

static masker *next_masker(bool is_pthread) {
    static void *slots[2];
    return next_symbol(&slots[is_pthread], is_pthread ? "pthread_sigmask" : "sigprocmask");
}

static void (*current_handler(void))(int) {
    struct sigaction action;
    return sigaction(SIGURG, NULL, &action) == 0 ? action.sa_handler : SIG_DFL;
}

// A timer's signal that was held back would later interrupt `ppoll`, or be taken by `sigwait`.
static int mask_all_but_timer(masker *next, int how, const sigset_t *set, sigset_t *old) {
    if (!start_timer || !set || how == SIG_UNBLOCK || !sigismember(set, SIGURG) || current_handler() != timer_handler)
        return next(how, set, old);
    sigset_t others = *set;
    sigdelset(&others, SIGURG);
    return next(how, &others, old);
}

EXPORT int sigprocmask(int how, const sigset_t *set, sigset_t *old) {
    return mask_all_but_timer(next_masker(false), how, set, old);
}

EXPORT int pthread_sigmask(int how, const sigset_t *set, sigset_t *old) {
    return mask_all_but_timer(next_masker(true), how, set, old);
}

__attribute__((destructor)) static void check_handler(void) {
    if (start_timer && current_handler() != timer_handler)
        note("CPU stacks", "reset or took SIGURG, which stopped its samples", "allow perf_event_open");
}

__attribute__((constructor)) static void start_sampling(void) {
    char path[PATH_MAX + 8];
    int saved = errno;
    // They may first be called in a signal handler.
    next_masker(false), next_masker(true);
    snprintf(path, sizeof path, "%.*s/timer", PATH_MAX, recording()->folder);
    if (*recording()->folder && access(path, F_OK) == 0) {
        void (*sample_process)(void) = tachos_probe_symbol("tachos_sample_process");
        if (sample_process) {
            sample_process();
            timer_handler = current_handler();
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
