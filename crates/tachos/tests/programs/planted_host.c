// OpenMP work with the one problem that its argument names. It prints what that cost, in nanoseconds.
#include "prelude.h"

#include <omp.h>

static long long cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void compute(long long nanoseconds) {
    for (long long began = cpu_time(); cpu_time() < began + nanoseconds;)
        for (volatile int step = 0; step < 20000; step++)
            ;
}

__attribute__((noinline)) static void churn(void) {
    static void *volatile blocks[512];
    for (int step = 0; step < 6000000; step++) {
        free(blocks[step % 512]);
        blocks[step % 512] = malloc(2000 + step * 7919u % 3000);
    }
}

int main(int count, char **words) {
    const char *scene = words[count - 1];
    long long began = now(), cost = 0;
    if (!strcmp(scene, "churn")) {
        compute(200000000);
        began = cpu_time();
        churn();
        cost = cpu_time() - began;
    } else if (!strcmp(scene, "oversubscribed")) {
#pragma omp parallel num_threads(4)
        compute(150000000);
        cost = now() - began - 150000000;
    } else {
        int factor = strcmp(scene, "imbalance") ? 1 : 4;
        for (int step = 0; step < 5; step++) {
            long long ends[2];
#pragma omp parallel num_threads(2)
            {
                usleep(omp_get_thread_num() ? factor * 30000 : 30000);
                ends[omp_get_thread_num()] = now();
            }
            cost += llabs(ends[1] - ends[0]) / 2;
        }
    }
    printf("%lld\n", cost);
}
