// Allocations whose counts, sizes and lifetimes are known. Each function is a site.
#include "prelude.h"

#include <alloca.h>
#include <malloc.h>

// It leaks, and allocates in a signal handler, on purpose.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wanalyzer-malloc-leak"
#pragma GCC diagnostic ignored "-Wanalyzer-mismatching-deallocation"
#pragma GCC diagnostic ignored "-Wanalyzer-unsafe-call-within-signal-handler"
#endif

#define SITE __attribute__((noinline, noclone, noipa)) static
#define SCENE(name) if (count > 1 && !strcmp(words[1], name))

static void *volatile kept;
static void *blocks[1000];

// Keeps the allocation from being a tail call, or from being left out.
static inline void *use(void *block) {
    assert(block);
    return kept = block;
}

// It runs before libc has the environment, and so cannot be recorded.
SITE void early(void) { use(malloc(11)); }
__attribute__((used, section(".preinit_array"))) static void (*before_libraries)(void) = early;

SITE void every_entry_point(void) {
    volatile size_t huge = SIZE_MAX / 2;
    void *block = NULL;
    free(use(malloc(1)));
    free(use(calloc(5, 2)));
    free(use(memalign(64, 100)));
    free(use(aligned_alloc(64, 1024)));
    free(use(valloc(10000)));
    free(use(pvalloc(1)));
    assert(posix_memalign(&block, 4096, 100000) == 0 && (uintptr_t)block % 4096 == 0);
    block = use(realloc(block, 200000));
    block = use(reallocarray(block, 4, 100000));
    // Failures count for nothing, and leave the block as it was.
    assert(posix_memalign((void **)&kept, 3, 8) == EINVAL && !calloc(huge, 4) && errno == ENOMEM);
    assert(!realloc(kept, huge) && !reallocarray(kept, huge, 4) && !malloc(huge));
    errno = EDOM;
    free(use(strdup("1234567")));
    assert(errno == EDOM);
}

SITE void churn(long rounds) {
    while (rounds--)
        free(use(malloc(100)));
}

SITE void fill(size_t size) {
    for (int index = 0; index < 1000; index++)
        blocks[index] = use(malloc(size));
}

static void *empty(void *unused) {
    for (int index = 0; index < 1000; index++)
        free(blocks[index]);
    return unused;
}

SITE void after_the_peak(void) { use(malloc(500000)); }
SITE void in_handler(int signal) { use(malloc(signal)); }

SITE void realigned(int size) {
    _Alignas(64) volatile char aligned[64] = {0};
    kept = alloca(size + aligned[0]);
    raise(SIGUSR1);
    kept = NULL;
}

SITE void descend(int depth, long rounds) {
    depth ? descend(depth - 1, rounds) : churn(rounds);
    kept = NULL;
}

static void *work(void *rounds) {
    descend(200, (long)rounds);
    return NULL;
}

SITE void small(void) { free(use(malloc(24))); }
SITE void medium(void) { free(use(malloc(3000))); }
SITE void large(void) { free(use(malloc(1000000))); }

int main(int count, char **words) {
    SCENE("entries") every_entry_point();
    SCENE("lives") {
        roctxRangePushA("set up");
        fill(2000);
        roctxRangePushA("loop");
        churn(5000);
        roctxRangePop(), roctxRangePop();
        usleep(200000);
        in_thread(empty, NULL);
        after_the_peak();
    }
    SCENE("frames") signal(SIGUSR1, in_handler), realigned(count);
    SCENE("threads") {
        pthread_t threads[16];
        for (int index = 0; index < 16; index++)
            assert(pthread_create(&threads[index], NULL, work, (void *)atol(words[2])) == 0);
        for (int index = 0; index < 16; index++)
            pthread_join(threads[index], NULL);
    }
    SCENE("fork") {
        fill(10);
        if (!fork()) {
            empty(NULL), churn(7);
            execl(words[0], words[0], "entries", NULL);
        }
        wait(NULL);
    }
    SCENE("gigabyte") {
        for (long round = 0; round < 200000; round++) {
            for (int index = 0; index < 50; index++)
                small();
            medium();
            if (round % 1000 == 0)
                large();
        }
    }
    SCENE("meet") fill(10), meet(), churn(3000000), meet(), raise(SIGKILL);
    SCENE("last") fill(10), pthread_exit(NULL);
}
