// Prints the nanoseconds that one region takes: recorded, as a traced function, or as the floor.
#include "prelude.h"

static inline uint64_t ticks(void) {
#ifdef __aarch64__
    uint64_t value;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(value));
    return value;
#else
    return __builtin_ia32_rdtsc();
#endif
}

// Two clock reads, and two 16-byte stores into pages that are used again.
static void floor_regions(long count) {
    enum { SLOTS = 4096 };
    static volatile uint64_t ring[SLOTS][2];
    for (long index = 0; index < 2 * count; index++) {
        ring[index % SLOTS][0] = ticks();
        ring[index % SLOTS][1] = (uint64_t)index;
    }
    assert(ring[0][0] != 0);
}

__attribute__((noinline)) void traced_function(void) { __asm__ volatile(""); }

int main(int count, char **words) {
    assert(count == 3);
    long total = atol(words[2]);
    // A second name keeps the journal once tachos has removed its own.
    (void)!link("tachos.db.journal", "kept.journal");
    long long began = now();
    if (!strcmp(words[1], "floor"))
        floor_regions(total);
    else if (!strcmp(words[1], "markers"))
        regions("timestep", total);
    else
        for (long index = 0; index < total; index++)
            traced_function();
    printf("%f\n", (double)(now() - began) / (double)total);
}
