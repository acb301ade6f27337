// Stands in for the tracer hook of HIP versions that no package has, with the layouts in AMD's newest headers.
// As a library it is the runtime, and MOCK_VERSION is its version. It prints how many calls were traced.
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include <hip/amd_detail/hip_prof_str.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct call {
    hip_api_data_t data;
    uint64_t unused[2];
    void (*enter)(uint32_t, struct call *), (*exit)(uint32_t, struct call *);
};

static int (*hook)(uint32_t domain, uint32_t operation, void *data), traced;

int hsa_init(void);
void hipRegisterTracerCallback(__typeof__(hook) callback) { hook = callback; }
const char *hipApiName(uint32_t id) { return hip_api_name(id); }

static void call(uint32_t id, const hip_api_data_t *data) {
    struct call call = {0};
    if (!hook || hook(3, id, &call) != 0) {
        if (memcmp(&call, &(struct call){0}, sizeof call))
            abort();
        return;
    }
    call.data.args = data->args;
    if (call.enter)
        call.enter(id, &call);
    call.exit(id, &call);
    traced++;
}

#define CALL(function, ...) call(HIP_API_ID_##function, &(hip_api_data_t){.args.function = {__VA_ARGS__}})
#define EITHER(here, in_sdk) here
#include "mock_hip_calls.h"

hipError_t hipRuntimeGetVersion(int *version) {
    const char *number = getenv("MOCK_VERSION");
    CALL(hipRuntimeGetVersion, .runtimeVersion = version);
    *version = number ? atoi(number) : HIP_VERSION;
    return hipSuccess;
}

int main(void) {
    hsa_init();
    call_each();
    return printf("%d\n", traced) < 0;
}
