// Works in short, equal rounds under 24 kB of stack, so that a sampler has a stack to copy.
//
// Prints the part of its time that was taken from it, and the Unix time at which it ended. On a shared machine the
// speed of a run varies by far more than a profiler slows it, so it times each round: the excess of a round over the
// median of its neighbours is time spent in interrupts, or off the CPU.
#include "prelude.h"

enum { WINDOW = 15 };

__attribute__((noinline)) static unsigned long relax(unsigned long value) {
    for (int step = 0; step < 8000; step++) {
        value = value * value + 12345;
        __asm__ volatile("" : "+r"(value));
    }
    return value;
}

static int compare(const void *first, const void *second) {
    return (*(const long long *)first > *(const long long *)second) -
           (*(const long long *)first < *(const long long *)second);
}

static double solve(long long nanoseconds) {
    long long began = now(), last = began, excess = 0;
    for (unsigned long value = 1; last - began < nanoseconds; last = now()) {
        long long rounds[WINDOW], start = last;
        for (int round = 0; round < WINDOW; round++) {
            value = relax(value);
            long long time = now();
            rounds[round] = time - last;
            last = time;
        }
        qsort(rounds, WINDOW, sizeof *rounds, compare);
        excess += last - start - WINDOW * rounds[WINDOW / 2];
    }
    return (double)excess / (double)(last - began - excess);
}

__attribute__((noinline)) static double descend(int depth, long long nanoseconds) {
    volatile char locals[1000];
    locals[0] = 0;
    return (depth ? descend(depth - 1, nanoseconds) : solve(nanoseconds)) + locals[0];
}

int main(int count, char **words) {
    assert(count == 2);
    double taken = descend(23, atol(words[1]) * 1000000);
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    printf("%f %ld.%09ld\n", taken, time.tv_sec, time.tv_nsec);
}
