// What the C programs of the tests and benchmarks start with.
#pragma once
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

void roctxMarkA(const char *message);
int roctxRangePushA(const char *message);
int roctxRangePop(void);
uint64_t roctxRangeStartA(const char *message);
void roctxRangeStop(uint64_t range);
int roctxProfilerPause(uint64_t tid);
int roctxProfilerResume(uint64_t tid);
int roctxGetThreadId(uint64_t *tid);
int roctxNameOsThread(const char *name);

static inline void regions(const char *name, long count) {
    for (long index = 0; index < count; index++) {
        roctxRangePushA(name);
        roctxRangePop();
    }
}

static inline long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// Tells the test that it got here, and waits for its word.
static inline void meet(void) {
    puts("here");
    fflush(stdout);
    getchar();
}

static inline void in_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, work, argument) == 0 && pthread_join(thread, NULL) == 0);
}
