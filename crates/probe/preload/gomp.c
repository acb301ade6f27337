// GCC's libgomp has no tool interface, so its parallel regions, tasks and waits are wrapped here.
//
// LLVM's runtime has the same functions, for GCC's programs. It tells OMPT of them, so it is reached by tail calls.
#include "openmp.h"

#include <stddef.h>
#include <string.h>

// The arguments that follow a body and its data. All are integers or pointers, each in a word of its own.
#define WORDS_2 long a, long b
#define WORDS_3 WORDS_2, long c
#define WORDS_5 WORDS_3, long d, long e
#define WORDS_6 WORDS_5, long f
#define WORDS_8 WORDS_6, long g, long h
#define WORDS_9 WORDS_8, long i
#define PASS_2 a, b
#define PASS_3 PASS_2, c
#define PASS_5 PASS_3, d, e
#define PASS_6 PASS_5, f
#define PASS_8 PASS_6, g, h
#define PASS_9 PASS_8, i

// clang-format off
#define WAITS(X) \
    X(barrier, BARRIER) X(barrier_cancel, BARRIER) X(loop_end, BARRIER) X(loop_end_cancel, BARRIER) \
    X(sections_end, BARRIER) X(sections_end_cancel, BARRIER) X(taskwait, TASKWAIT) X(taskgroup_end, TASKGROUP) \
    X(taskwait_depend, TASKWAIT) X(single_copy_start, BARRIER) X(single_copy_end, BARRIER) \
    X(critical_start, CRITICAL) X(critical_name_start, CRITICAL) X(atomic_start, ATOMIC) X(ordered_start, ORDERED)
#define REGIONS(X) \
    X(parallel, 2) X(parallel_reductions, 2) X(parallel_sections, 3) X(parallel_loop_static, 6) \
    X(parallel_loop_dynamic, 6) X(parallel_loop_guided, 6) X(parallel_loop_nonmonotonic_dynamic, 6) \
    X(parallel_loop_nonmonotonic_guided, 6) X(parallel_loop_runtime, 5) X(parallel_loop_nonmonotonic_runtime, 5) \
    X(parallel_loop_maybe_nonmonotonic_runtime, 5)
#define TASKS(X) X(task, 8) X(taskloop, 9) X(taskloop_ull, 9)
#define HOOKS(X) \
    X(uint64_t, fork, body *) X(void, join, void) X(void, begin_member, uint64_t, bool) X(void, arrive, void) \
    X(void, begin_wait, enum wait) X(void, end_wait, enum wait) X(void, begin_task, body *) X(void, end_task, void) \
    X(bool, is_wanted, void)
// clang-format on

#define NUMBER(name, ...) FUNCTION_##name,
#define NAME(name, ...) "GOMP_" #name,
#define FIELD(result, name, ...) result (*name)(__VA_ARGS__);
#define LOOK_UP(result, name, ...) hooks.name = tachos_probe_symbol("tachos_gomp_" #name);

enum function { WAITS(NUMBER) REGIONS(NUMBER) TASKS(NUMBER) ONLY_WITH_OMPT, FUNCTIONS };
enum wait { BARRIER, TASKWAIT, TASKGROUP, CRITICAL, ATOMIC, ORDERED, NO_WAIT };
enum state { FREE, FILLING, READY };
enum { CALLERS = 1024, TASK_BODIES = 512 };

typedef void body(void *data);

static struct { HOOKS(FIELD) } hooks;

// A module, and the runtime that it calls.
static struct caller {
    enum state state;
    bool is_traced, imports;
    uintptr_t start, end;
    void *functions[FUNCTIONS];
} callers[CALLERS];
static size_t used;

// That of the innermost region.
static __thread const struct caller *current __attribute__((tls_model("initial-exec")));

static bool find_hooks(void) {
    void (*watch_closings)(void) = tachos_probe_symbol("tachos_watch_closings");
    if (watch_closings) {
        HOOKS(LOOK_UP)
        watch_closings();
    }
    return watch_closings && hooks.is_wanted();
}

// For a program that only looked whether the function is there.
static long run_alone(body *function, void *data) {
    function(data);
    return 1;
}

static long nothing(void) { return 0; }

static void look_up(const struct module *module, struct caller *found) {
    static const char *const names[] = {WAITS(NAME) REGIONS(NAME) TASKS(NAME) "__kmpc_fork_call"};
    find_runtime(module, names, found->functions, FUNCTIONS);
    found->is_traced = found->functions[FUNCTION_barrier] && !found->functions[ONLY_WITH_OMPT] && find_hooks();
    for (enum function function = 0; function < ONLY_WITH_OMPT; function++)
        if (!found->functions[function])
            found->functions[function] = function < FUNCTION_parallel ? (void *)nothing : (void *)run_alone;
}

// A look-up takes the loader's lock, for which a worker would wait for ever if its region is in a constructor.
static bool copy_from_sibling(const struct module *module, const void *bound, struct caller *found) {
    struct module runtime;
    for (struct caller *known = callers; known < callers + __atomic_load_n(&used, __ATOMIC_ACQUIRE); known++)
        if (__atomic_load_n(&known->state, __ATOMIC_ACQUIRE) == READY &&
            find_module(known->functions[FUNCTION_barrier], &runtime) &&
            (bound ? holds(&runtime, bound) : known == current && needs(module, &runtime))) {
            found->is_traced = known->is_traced;
            memcpy(found->functions, known->functions, sizeof found->functions);
            return true;
        }
    return false;
}

__attribute__((noinline)) static const struct caller *meet_caller(const void *address, bool may_borrow) {
    struct module module = {.path = "", .start = (uintptr_t)address, .end = (uintptr_t)address + 1};
    void *bound;
    find_module(address, &module);
    struct caller found = {FILLING, false, imports_openmp(&module, &bound), module.start, module.end, {0}};
    if (may_borrow && !found.imports)
        return current;
    if (!copy_from_sibling(&module, bound, &found))
        look_up(&module, &found);
    for (size_t index = 0; index < CALLERS; index++) {
        enum state free = FREE;
        if (!__atomic_compare_exchange_n(&callers[index].state, &free, FILLING, 0, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
            continue;
        callers[index] = found;
        __atomic_store_n(&callers[index].state, READY, __ATOMIC_RELEASE);
        for (size_t seen = 0; seen <= index;)
            if (__atomic_compare_exchange_n(&used, &seen, index + 1, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
                break;
        return &callers[index];
    }
    note("OpenMP", "has too many libraries that use libgomp, so the last are taken to use the first's", "");
    return callers;
}

// After a tail call the address is that of a caller's caller, which may know no OpenMP. It borrows the region's
// runtime.
static inline const struct caller *caller_at(const void *address, bool may_borrow) {
    const struct caller *end = callers + __atomic_load_n(&used, __ATOMIC_ACQUIRE);
    for (const struct caller *caller = callers; caller < end; caller++)
        if (__atomic_load_n(&caller->state, __ATOMIC_ACQUIRE) == READY && (uintptr_t)address >= caller->start &&
            (uintptr_t)address < caller->end)
            return may_borrow && !caller->imports ? current : caller;
    return meet_caller(address, may_borrow);
}

void forget_gomp_callers(void) {
    struct module module;
    for (struct caller *caller = callers; caller < callers + __atomic_load_n(&used, __ATOMIC_ACQUIRE); caller++) {
        enum state ready = READY;
        if (__atomic_load_n(&caller->state, __ATOMIC_ACQUIRE) == READY && !find_module((void *)caller->start, &module))
            __atomic_compare_exchange_n(&caller->state, &ready, FREE, 0, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
    }
}

// Those without an argument or a result ignore it.
#define WRAP_WAIT(name, wait)                                                                                          \
    EXPORT long GOMP_##name(void *argument) {                                                                          \
        const struct caller *caller = caller_at(__builtin_return_address(0), current);                                 \
        long (*next)(void *) = caller->functions[FUNCTION_##name];                                                     \
        if (!caller->is_traced)                                                                                        \
            return next(argument);                                                                                     \
        hooks.begin_wait(wait);                                                                                        \
        long result = next(argument);                                                                                  \
        hooks.end_wait(wait);                                                                                          \
        return result;                                                                                                 \
    }

WAITS(WRAP_WAIT)

struct team {
    void *reductions; // `GOMP_parallel_reductions` reads the first word of the data.
    body *function;
    void *data;
    const struct caller *caller;
    const void *primary;
    uint64_t number;
};

static void run_member(void *argument) {
    const struct team *team = argument;
    // It stays set for the tasks that the last barrier runs.
    current = team->caller;
    hooks.begin_member(team->number, team->primary != &current);
    team->function(team->data);
    hooks.arrive();
}

#define WRAP_REGION(name, count)                                                                                       \
    __attribute__((noinline)) static long traced_##name(body *function, void *data, WORDS_##count) {                   \
        const struct caller *caller = caller_at(function, false), *outer = current;                                    \
        void *reductions = FUNCTION_##name == FUNCTION_parallel_reductions ? *(void **)data : NULL;                    \
        struct team team = {reductions, function, data, caller, &current, hooks.fork(function)};                       \
        long result =                                                                                                  \
            ((__typeof__(&traced_##name))caller->functions[FUNCTION_##name])(run_member, &team, PASS_##count);         \
        hooks.join();                                                                                                  \
        current = outer;                                                                                               \
        return result;                                                                                                 \
    }                                                                                                                  \
    EXPORT long GOMP_##name(body *function, void *data, WORDS_##count) {                                               \
        const struct caller *caller = caller_at(function, false);                                                      \
        __typeof__(&traced_##name) next = caller->is_traced ? traced_##name : caller->functions[FUNCTION_##name];      \
        return next(function, data, PASS_##count);                                                                     \
    }

REGIONS(WRAP_REGION)

// libgomp copies a task's data and writes into it, so a task's body is told by which of these stands in for it.
static body *task_bodies[TASK_BODIES];

__attribute__((noinline)) static void run_task(void *data, int slot) {
    hooks.begin_task(task_bodies[slot]);
    task_bodies[slot](data);
    hooks.end_task();
}

// clang-format off
#define EIGHT(X, digits) X(digits##0) X(digits##1) X(digits##2) X(digits##3) X(digits##4) X(digits##5) X(digits##6) X(digits##7)
#define SIXTY_FOUR(X, digits) EIGHT(X, digits##0) EIGHT(X, digits##1) EIGHT(X, digits##2) EIGHT(X, digits##3) \
    EIGHT(X, digits##4) EIGHT(X, digits##5) EIGHT(X, digits##6) EIGHT(X, digits##7)
#define EVERY_SLOT(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03) \
    SIXTY_FOUR(X, 04) SIXTY_FOUR(X, 05) SIXTY_FOUR(X, 06) SIXTY_FOUR(X, 07)
#define DEFINE_STAND_IN(octal) static void stand_in_##octal(void *data) { run_task(data, octal); }
#define STAND_IN_CASE(octal) case octal: return stand_in_##octal;
EVERY_SLOT(DEFINE_STAND_IN)
// clang-format on

// A switch, since every process would pay to relocate a table.
__attribute__((noinline)) static body *stand_in_for(body *function) {
    static bool is_full;
    for (size_t step = 0; step < TASK_BODIES; step++) {
        size_t slot = ((uintptr_t)function / 16 + step) % TASK_BODIES;
        body *known = __atomic_load_n(&task_bodies[slot], __ATOMIC_ACQUIRE);
        if (known ||
            !__atomic_compare_exchange_n(&task_bodies[slot], &known, function, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
            if (known != function)
                continue;
        }
        switch (slot) { EVERY_SLOT(STAND_IN_CASE) }
    }
    if (!__atomic_exchange_n(&is_full, true, __ATOMIC_RELAXED))
        note("OpenMP", "has over 512 task constructs, so the rest are not recorded and may count as waits", "");
    return function;
}

// A task that is not deferred waits for its dependences, and a `taskloop` for its tasks unless it has no group.
#define DEPENDS 8
#define NO_GROUP (1 << 11)
#define WAIT_IN_task ((char)d == 0 && e & DEPENDS ? TASKWAIT : NO_WAIT)
#define WAIT_IN_taskloop (d & NO_GROUP ? NO_WAIT : TASKGROUP)
#define WAIT_IN_taskloop_ull WAIT_IN_taskloop

// Before GCC 11 `GOMP_task` has fewer arguments. The runtime reads the last only if a flag says so.
#define WRAP_TASK(name, count)                                                                                         \
    EXPORT long GOMP_##name(body *function, void *data, WORDS_##count) {                                               \
        const struct caller *caller = caller_at(function, false);                                                      \
        __typeof__(&GOMP_##name) next = caller->functions[FUNCTION_##name];                                            \
        body *given = caller->is_traced ? stand_in_for(function) : function;                                           \
        enum wait wait = caller->is_traced ? WAIT_IN_##name : NO_WAIT;                                                 \
        if (wait == NO_WAIT)                                                                                           \
            return next(given, data, PASS_##count);                                                                    \
        hooks.begin_wait(wait);                                                                                        \
        long result = next(given, data, PASS_##count);                                                                 \
        hooks.end_wait(wait);                                                                                          \
        return result;                                                                                                 \
    }

TASKS(WRAP_TASK)
