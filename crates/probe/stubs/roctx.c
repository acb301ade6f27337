// The ROCTx that `tachos install` provides. It only keeps count: under `tachos record` the preloaded library comes
// first.
#include "../include/roctx.h"

#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

static __thread int depth;
static roctx_range_id_t ranges;

void roctxMarkA(const char *name) {}
int roctxRangePushA(const char *name) { return depth++; }
int roctxRangePop(void) { return depth ? --depth : -1; }
roctx_range_id_t roctxRangeStartA(const char *name) { return __atomic_add_fetch(&ranges, 1, __ATOMIC_RELAXED); }
void roctxRangeStop(roctx_range_id_t range) {}
int roctxProfilerPause(roctx_thread_id_t thread) { return 0; }
int roctxProfilerResume(roctx_thread_id_t thread) { return 0; }
int roctxNameOsThread(const char *name) { return 0; }
int roctxNameHsaAgent(const char *name, const struct hsa_agent_s *agent) { return 0; }
int roctxNameHipDevice(const char *name, int device) { return 0; }
int roctxNameHipStream(const char *name, const struct ihipStream_t *stream) { return 0; }
uint32_t roctx_version_major(void) { return ROCTX_VERSION_MAJOR; }
uint32_t roctx_version_minor(void) { return ROCTX_VERSION_MINOR; }

int roctxGetThreadId(roctx_thread_id_t *thread) {
    if (thread)
        *thread = (roctx_thread_id_t)syscall(SYS_gettid);
    return thread ? 0 : -1;
}
