// The part of the stand-in for CUPTI that counts. Its images hold plain numbers, which the stand-in for NVIDIA's
// evaluator hands out as they are. With EVALUATOR defined it is that, and leaves all else to the real library.
#include "mock_nvidia.h"

#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <nvperf_host.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

struct image {
    size_t ranges;
    double values[64];
};

#ifdef EVALUATOR
NVPA_Status NVPW_MetricsEvaluator_SetDeviceAttributes(NVPW_MetricsEvaluator_SetDeviceAttributes_Params *call) {
    assert(call->structSize == NVPW_MetricsEvaluator_SetDeviceAttributes_Params_STRUCT_SIZE);
    return NVPA_STATUS_SUCCESS;
}

NVPA_Status NVPW_MetricsEvaluator_EvaluateToGpuValues(NVPW_MetricsEvaluator_EvaluateToGpuValues_Params *call) {
    assert(call->structSize == NVPW_MetricsEvaluator_EvaluateToGpuValues_Params_STRUCT_SIZE && call->isolated);
    memcpy(call->pMetricValues, ((struct image *)call->pCounterDataImage)->values, 8 * call->numMetricEvalRequests);
    return NVPA_STATUS_SUCCESS;
}
#else
static struct image *image, counted;
static const char *names[64];
static bool is_enabled, is_started;

// Every thread runs 6 instructions, and a warp takes 12 cycles.
void mock_count(const CUpti_ActivityKernel9 *kernel) {
    double blocks = kernel->gridX * kernel->gridY * kernel->gridZ;
    double threads = blocks * kernel->blockX * kernel->blockY * kernel->blockZ;
    double warps = blocks * ((kernel->blockX * kernel->blockY * kernel->blockZ + 31) / 32);
    const struct {
        const char *name;
        double value;
    } known[] = {{"ctas_launched", blocks},      {"threads_launched", threads},
                 {"warps_launched", warps},      {"op_global_red", strcmp(kernel->name, "count") ? 0 : warps},
                 {"cycles_active", 12 * warps},  {"thread_inst_executed", 6 * threads},
                 {"__inst_executed.", 6 * warps}};
    for (int index = 0; is_started && names[index]; index++)
        for (size_t row = 0; row < sizeof known / sizeof *known; row++)
            counted.values[index] += strstr(names[index], known[row].name) ? known[row].value : 0;
    counted.ranges |= is_started;
}

#define FUNCTION(name, type, work)                                                                                     \
    CUptiResult name(type##_Params *call) {                                                                            \
        assert(call->structSize == type##_Params_STRUCT_SIZE);                                                         \
        work;                                                                                                          \
        return CUPTI_SUCCESS;                                                                                          \
    }
#define RANGES(name, work) FUNCTION(cuptiRangeProfiler##name, CUpti_RangeProfiler_##name, work)

FUNCTION(cuptiProfilerInitialize, CUpti_Profiler_Initialize, )
FUNCTION(cuptiDeviceGetChipName, CUpti_Device_GetChipName, call->pChipName = "GH100")
FUNCTION(cuptiProfilerGetCounterAvailability, CUpti_Profiler_GetCounterAvailability, )
FUNCTION(cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize,
         memset(call->pCounterData, 0, call->counterDataSize))
RANGES(Enable, if (getenv("MOCK_COUNTERS_ERROR")) return atoi(getenv("MOCK_COUNTERS_ERROR")); assert(!is_enabled);
       is_enabled = true)
RANGES(Disable, is_enabled = is_started = false)
RANGES(GetCounterDataSize, call->counterDataSize = sizeof *image; names[call->numMetrics] = NULL;
       for (size_t index = 0; index < call->numMetrics; index++) names[index] = strdup(call->pMetricNames[index]))
RANGES(SetConfig, assert(is_enabled && call->configSize && call->targetNestingLevel == 1);
       assert((call->range == CUPTI_AutoRange) == (call->replayMode == CUPTI_KernelReplay));
       image = (struct image *)call->pCounterDataImage)
RANGES(Start, counted = (struct image){0}; is_started = true)
RANGES(PushRange, counted.ranges = 1)
RANGES(PopRange, )
RANGES(Stop, is_started = false)
RANGES(DecodeData, *image = counted)
RANGES(GetCounterDataInfo, call->numTotalRanges = ((struct image *)call->pCounterDataImage)->ranges)
#endif
