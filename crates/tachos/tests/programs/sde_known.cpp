// Prints what a counter, a variable and a recorder of sde_lib.hpp read through libpapi.
#include <cstdio>
#include <papi.h>
#include <sde_lib.hpp>

int main() {
    papi_sde::PapiSde library("Cpp");
    long long steps = 0, values[3];
    int set = PAPI_NULL;
    library.register_counter("steps", PAPI_SDE_DELTA, steps);
    auto &hits = *library.create_counter("hits", PAPI_SDE_DELTA);
    auto &sizes = *library.create_recorder("sizes", sizeof steps, papi_sde_compare_long_long);
    PAPI_library_init(PAPI_VER_CURRENT);
    PAPI_create_eventset(&set);
    PAPI_add_named_event(set, "sde:::Cpp::steps");
    PAPI_add_named_event(set, "sde:::Cpp::hits");
    PAPI_add_named_event(set, "sde:::Cpp::sizes:CNT");
    PAPI_start(set);
    for (; steps < 3; steps++)
        ++hits += 10, sizes.record(steps), sizes.record(steps);
    PAPI_stop(set, values);
    printf("%lld %lld %lld\n", values[0], values[1], values[2]);
}
