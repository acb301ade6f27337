// Prints the nanoseconds that one OpenMP construct takes, or the microseconds of a process that reaches none.
//
// Teams have one thread, so that no figure includes a wait for another.
#include "prelude.h"

static volatile long sink;

#define REPEAT for (long round = 0; round < total; round++)

__attribute__((noinline)) static void play(const char *mode, long total) {
    if (!strcmp(mode, "parallel")) {
        REPEAT {
#pragma omp parallel num_threads(1)
            sink++;
        }
    } else if (!strcmp(mode, "target")) {
        REPEAT {
#pragma omp target
            __asm__ volatile("");
        }
    } else {
        int is_barrier = !strcmp(mode, "barrier"), is_loop = !strcmp(mode, "loop"), is_task = !strcmp(mode, "task");
#pragma omp parallel num_threads(1)
        REPEAT {
            if (is_barrier) {
#pragma omp barrier
            } else if (is_loop) {
#pragma omp for nowait
                for (int index = 0; index < 2; index++)
                    sink++;
            } else if (is_task) {
#pragma omp task
                sink++;
            } else {
#pragma omp critical
                sink++;
            }
        }
    }
}

static void start(char *program, long total) {
    REPEAT {
        pid_t child;
        assert(posix_spawn(&child, program, NULL, NULL, (char *[]){program, NULL}, environ) == 0);
        assert(waitpid(child, NULL, 0) == child);
    }
}

int main(int count, char **words) {
    if (count != 3)
        return 0;
    long total = atol(words[2]);
    int is_start = !strcmp(words[1], "start");
    if (!is_start)
        play(words[1], 1);
    long long began = now();
    if (is_start)
        start(words[0], total);
    else
        play(words[1], total);
    printf("%f\n", (double)(now() - began) / (double)total / (is_start ? 1e3 : 1));
}
