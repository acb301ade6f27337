// Stands in for libroctx64 and librocprofiler-sdk-roctx, which no package source offers. As they do with no tool
// attached, it only keeps count.
#include <stdint.h>

static __thread int depth;
static uint64_t ranges;

void roctxMarkA(const char *message) { (void)message; }

int roctxRangePushA(const char *message) {
    (void)message;
    return depth++;
}

int roctxRangePop(void) { return depth ? --depth : -1; }

uint64_t roctxRangeStartA(const char *message) {
    (void)message;
    return __atomic_add_fetch(&ranges, 1, __ATOMIC_RELAXED);
}

void roctxRangeStop(uint64_t range) { (void)range; }

int roctxProfilerPause(uint64_t tid) {
    (void)tid;
    return 0;
}

int roctxProfilerResume(uint64_t tid) {
    (void)tid;
    return 0;
}

int roctxGetThreadId(uint64_t *tid) {
    *tid = 0;
    return 0;
}

int roctxNameOsThread(const char *name) {
    (void)name;
    return 0;
}
