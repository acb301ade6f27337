// Counts known kernels through PAPI's `cuda` component, and prints what it reads. It needs no header of PAPI's.
#include "cuda_driver.h"

int PAPI_library_init(int), PAPI_create_eventset(int *), PAPI_add_named_event(int, const char *), PAPI_start(int),
    PAPI_read(int, long long *), PAPI_stop(int, long long *);

static void count_threads(char *memory) {
    OK(cuLaunchKernel(count, 4, 3, 2, 32, 2, 1, 0, stream, (void *[]){&memory}, NULL));
}

int main(void) {
    char *memory;
    long long values[2];
    int set = -1;
    assert(PAPI_library_init(0x07020000) > 0);
    set_up();
    OK(cuMemAlloc_v2(&memory, 4096));
    OK(PAPI_create_eventset(&set));
    OK(PAPI_add_named_event(set, "cuda:::sm__ctas_launched:stat=sum:device=0"));
    OK(PAPI_add_named_event(set, "cuda:::warps_launched"));
    assert(PAPI_add_named_event(set, "cuda:::no__such.sum") != 0);
    for (int round = 0; round < 2; round++) {
        count_threads(memory);
        OK(cuCtxSynchronize());
        OK(PAPI_start(set));
        count_threads(memory);
        OK(PAPI_read(set, values));
        printf("%lld %lld ", values[0], values[1]);
        count_threads(memory), count_threads(memory);
        OK(PAPI_stop(set, values));
        printf("%lld %lld ", values[0], values[1]);
    }
}
