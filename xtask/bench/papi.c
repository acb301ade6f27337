// Prints what one of PAPI's calls takes, in nanoseconds, or with "memory" the megabytes that a million regions add.
#include "papi_prelude.h"

enum { BATCHES = 41, CALLS = 1000 };

static int compare(const void *one, const void *other) { return *(const int *)one - *(const int *)other; }

#define MEASURE(name, call)                                                                                            \
    SCENE(name) {                                                                                                      \
        int taken[BATCHES];                                                                                            \
        for (int batch = 0; batch < BATCHES; batch++) {                                                                \
            long long began = now();                                                                                   \
            for (int index = 0; index < CALLS; index++)                                                                \
                call;                                                                                                  \
            taken[batch] = now() - began;                                                                              \
        }                                                                                                              \
        qsort(taken, BATCHES, sizeof *taken, compare);                                                                 \
        return printf("%f\n", (double)taken[BATCHES / 2] / CALLS) < 0;                                                 \
    }

static void region(void) {
    OK(PAPI_hl_region_begin("work"));
    OK(PAPI_hl_region_end("work"));
}

static long peak_kilobytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

int main(int count, char **words) {
    MEASURE("region", region())
    SCENE("memory") {
        region();
        long before = peak_kilobytes();
        for (int index = 0; index < 1000000; index++)
            region();
        return printf("%f\n", (peak_kilobytes() - before) * 1024 / 1e6) < 0;
    }
    long long values[2] = {0}, start = now();
    set_up();
    SCENE("init") return printf("%lld\n", now() - start) < 0;
    int set = set_of(CLOCK);
    OK(PAPI_add_named_event(set, FAULTS));
    MEASURE("time", PAPI_get_real_nsec())
    MEASURE("start", OK(PAPI_start(set) | PAPI_stop(set, values)))
    OK(PAPI_start(set));
    MEASURE("read", OK(PAPI_read(set, values)))
    MEASURE("accum", OK(PAPI_accum(set, values)))
    return 2;
}
