/* ROCTx: marks and regions that `tachos record` and AMD's tools record. Link with -lroctx64 or
 * -lrocprofiler-sdk-roctx. Where no tool records, the calls do next to nothing. */
#ifndef ROCTX_H_
#define ROCTX_H_

#include <stdint.h>

#define ROCTX_VERSION_MAJOR 4
#define ROCTX_VERSION_MINOR 1

#define roctxMark(name) roctxMarkA(name)
#define roctxRangePush(name) roctxRangePushA(name)
#define roctxRangeStart(name) roctxRangeStartA(name)

#ifdef __cplusplus
extern "C" {
#endif

typedef uint64_t roctx_range_id_t;
typedef uint64_t roctx_thread_id_t;
struct hsa_agent_s;
struct ihipStream_t;

void roctxMarkA(const char *name);

/* Regions nest within a thread. Both give the region's level, from 0, or a negative number for a failure. */
int roctxRangePushA(const char *name);
int roctxRangePop(void);

/* Ranges may overlap, and any thread may stop one. */
roctx_range_id_t roctxRangeStartA(const char *name);
void roctxRangeStop(roctx_range_id_t range);

/* The rest give 0 for success. A thread of 0 stands for the process. */
int roctxProfilerPause(roctx_thread_id_t thread);
int roctxProfilerResume(roctx_thread_id_t thread);
int roctxGetThreadId(roctx_thread_id_t *thread);
int roctxNameOsThread(const char *name);
int roctxNameHsaAgent(const char *name, const struct hsa_agent_s *agent);
int roctxNameHipDevice(const char *name, int device);
int roctxNameHipStream(const char *name, const struct ihipStream_t *stream);

uint32_t roctx_version_major(void);
uint32_t roctx_version_minor(void);

#ifdef __cplusplus
}
#endif
#endif
