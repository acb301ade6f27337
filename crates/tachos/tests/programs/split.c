// Spends 80% of its time in `heavy` and 20% in `light`, for as many rounds as its first argument says. A round is
// about 10 ms times the second. Each change of function costs a sample's worth of error, so long rounds read truer.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

// A chain of multiplications, whose speed does not depend on where the loop lies in memory.
static inline __attribute__((always_inline)) unsigned long churn(unsigned long value, long steps) {
    while (steps--) {
        value = value * value + 12345;
        __asm__ volatile("" : "+r"(value));
    }
    return value;
}

__attribute__((noinline)) unsigned long heavy(unsigned long value, long steps) { return churn(value, 4 * steps); }

__attribute__((noinline)) unsigned long light(unsigned long value, long steps) { return churn(value, steps); }

__attribute__((noinline)) unsigned long round_of(unsigned long value, long steps) {
    return light(heavy(value, steps), steps) + 1;
}

int main(int count, char **words) {
    struct timespec began, ended;
    unsigned long value = 1;
    long length = count > 2 ? atol(words[2]) : 1;
    clock_gettime(CLOCK_MONOTONIC, &began);
    // Rounds differ in length, so that no sampling rate keeps step with them.
    for (long round = count > 1 ? atol(words[1]) : 100; round > 0; round--)
        value = round_of(value, length * (1000000 + round * 7919 % 13 * 100000));
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("%f\n", (double)(ended.tv_sec - began.tv_sec) * 1e3 + (double)(ended.tv_nsec - began.tv_nsec) / 1e6);
    return 0;
}
