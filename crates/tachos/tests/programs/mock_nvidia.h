// What the stand-ins for NVIDIA's driver and CUPTI share. Every layout and number is from NVIDIA's own headers.
#define _GNU_SOURCE
#include <assert.h>
#include <cupti.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct tool {
    void (*call)(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data);
    // The record's times are at `times`, and are kept from the client until they have passed. 0 is for none.
    void (*report)(const void *record, size_t bytes, size_t times);
};

extern struct tool mock_tool;
void mock_count(const CUpti_ActivityKernel9 *kernel);

static inline uint64_t wall_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ULL + time.tv_nsec;
}
