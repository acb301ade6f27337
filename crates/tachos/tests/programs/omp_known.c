// OpenMP programs whose right answers are known. The argument names one. They sleep, so that a busy machine changes
// little.
#include "prelude.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdbool.h>

#define SCENE __attribute__((noinline)) static void

static long sum;

static void rest(int milliseconds) { usleep(1000 * (unsigned)milliseconds); }

static void add(long amount) { __atomic_fetch_add(&sum, amount, __ATOMIC_RELAXED); }

// One thread idles for 200 ms of 600: a third.
SCENE lopsided(void) {
#pragma omp parallel num_threads(2)
    rest(omp_get_thread_num() ? 100 : 300);
    add(1);
}

// As much again, though the threads' totals are equal.
SCENE alternating(void) {
#pragma omp parallel num_threads(2)
    {
        rest(omp_get_thread_num() ? 50 : 150);
#pragma omp barrier
        rest(omp_get_thread_num() ? 150 : 50);
    }
    add(1);
}

// The tasks run in the last barrier, and are no waiting.
SCENE shared_out(void) {
#pragma omp parallel num_threads(2)
#pragma omp single nowait
    for (int index = 0; index < 10; index++) {
#pragma omp task
        rest(60);
    }
    add(1);
}

// One waits for 150 ms of 600, and the other then idles as long.
SCENE contended(void) {
#pragma omp parallel num_threads(2)
#pragma omp critical
    rest(150);
    add(1);
}

static void wait_for(atomic_bool *flag) {
    while (!*flag)
        rest(1);
}

static void set_and_rest(atomic_bool *flag) {
    *flag = true;
    rest(300);
}

// One thread waits for 300 ms in each of these three. The other comes to the barrier only once its task is there,
// since libomp may not wake it.
SCENE depending(void) {
    atomic_bool is_queued = false, has_begun = false;
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
#pragma omp task depend(out : sum)
        set_and_rest(&has_begun);
        is_queued = true;
        wait_for(&has_begun);
#pragma omp taskwait depend(in : sum)
    } else {
        wait_for(&is_queued);
    }
    add(1);
}

SCENE broadcasting(void) {
#pragma omp parallel num_threads(2)
    {
        int value;
#pragma omp single copyprivate(value)
        rest(300), value = 1;
        add(value);
    }
    add(1);
}

SCENE task_looping(void) {
    atomic_bool is_queued = false, has_begun = false;
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
#pragma omp taskloop num_tasks(2)
        for (int index = 0; index < 2; index++)
            if (omp_get_thread_num() == 0) {
                is_queued = true;
                wait_for(&has_begun);
            } else {
                set_and_rest(&has_begun);
            }
    } else {
        wait_for(&is_queued);
    }
    add(1);
}

// The rests between regions belong to none.
SCENE balance(void) {
    void (*regions[])(void) = {alternating, shared_out, contended, depending, broadcasting, task_looping, lopsided};
    for (size_t index = 0; index < sizeof regions / sizeof *regions; index++) {
        regions[index]();
        rest(250);
    }
}

SCENE killed(void) {
    lopsided();
    rest(500);
    raise(SIGKILL);
}

SCENE hung(void) {
#pragma omp parallel num_threads(2)
    if (omp_get_thread_num() == 0) {
        rest(500);
        raise(SIGKILL);
    }
    add(1);
}

SCENE fan_out(int depth) {
    add(1);
    for (int branch = 0; depth && branch < 2; branch++) {
#pragma omp task
        fan_out(depth - 1);
    }
#pragma omp taskwait
    add(1);
}

SCENE loops(void) {
    long total = 0;
#pragma omp parallel for num_threads(3) schedule(dynamic, 7)
    for (int index = 0; index < 100; index++)
        add(index);
#pragma omp parallel for num_threads(3) schedule(runtime)
    for (int index = 0; index < 100; index += 3)
        add(index);
#pragma omp parallel for num_threads(3) reduction(+ : total)
    for (int index = 0; index < 100; index++)
        total += index;
#pragma omp parallel sections num_threads(3)
    {
#pragma omp section
        add(1000);
#pragma omp section
        add(2000);
    }
#pragma omp parallel num_threads(3) reduction(task, + : total)
    {
#pragma omp task in_reduction(+ : total)
        total += 5;
    }
    add(total);
}

SCENE tasks(void) {
#pragma omp parallel num_threads(3)
#pragma omp single
    {
        fan_out(5);
#pragma omp taskloop num_tasks(4)
        for (int index = 0; index < 40; index++)
            add(index);
    }
    add(1);
}

SCENE untied(void) {
#pragma omp parallel num_threads(3)
#pragma omp single
    for (int index = 0; index < 20; index++) {
#pragma omp task untied
        for (int part = 0; part < 3; part++) {
#pragma omp task
            add(1);
#pragma omp taskyield
        }
    }
    add(1);
}

SCENE locks(void) {
    omp_lock_t lock;
    omp_nest_lock_t nested;
    omp_init_lock(&lock);
    omp_init_nest_lock(&nested);
#pragma omp parallel num_threads(3)
    {
        omp_set_lock(&lock);
        omp_unset_lock(&lock);
        if (omp_test_lock(&lock))
            omp_unset_lock(&lock);
        omp_set_nest_lock(&nested);
        omp_set_nest_lock(&nested);
        omp_unset_nest_lock(&nested);
        omp_unset_nest_lock(&nested);
#pragma omp critical(named)
        add(1);
#pragma omp for ordered schedule(dynamic)
        for (int index = 0; index < 6; index++) {
#pragma omp ordered
            add(index);
        }
    }
    add(1);
}

SCENE inner(void) {
#pragma omp parallel num_threads(3)
    add(omp_get_thread_num());
    add(1);
}

SCENE nested(void) {
    omp_set_max_active_levels(2);
#pragma omp parallel num_threads(2)
    for (int round = 0; round < 5; round++)
        inner();
    add(1);
}

SCENE tour(void) {
    loops();
    tasks();
    locks();
    nested();
}

// libgomp cannot start a team in a child if the parent has had one.
SCENE forked(void) {
#ifdef __clang__
    inner();
#else
#pragma omp parallel num_threads(1)
    add(1);
#endif
    pid_t child = fork();
    inner();
    if (child == 0)
        _exit(0);
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

int main(int count, char **words) {
    const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"balance", balance}, {"killed", killed}, {"hung", hung},     {"tour", tour},
                  {"untied", untied},   {"inner", inner},   {"forked", forked}, {"lopsided", lopsided}};
    for (size_t index = 0; index < sizeof scenes / sizeof *scenes; index++)
        if (count == 2 && !strcmp(words[1], scenes[index].name))
            scenes[index].play();
    printf("%ld\n", sum);
}
