// A library's software-defined events, and a program that reads them and checks the values.
#include "papi_prelude.h"

#include <sde_lib.h>

static long long steps, limit;
static double residual;
static void *hits, *sizes, *kinds;
static volatile int overflows;

static long long twice(void *number) { return 2 * *(long long *)number; }

papi_handle_t papi_sde_hook_list_events(papi_sde_fptr_struct_t *sde) {
    papi_handle_t library = sde->init("Solver");
    sde->register_counter(library, "steps", PAPI_SDE_RO | PAPI_SDE_DELTA, PAPI_SDE_long_long, &steps);
    sde->describe_counter(library, "steps", "Steps taken");
    sde->register_counter(library, "limit", PAPI_SDE_RW | PAPI_SDE_INSTANT, PAPI_SDE_long_long, &limit);
    sde->register_counter(library, "residual", PAPI_SDE_RO | PAPI_SDE_INSTANT, PAPI_SDE_double, &residual);
    sde->register_counter_cb(library, "halves", PAPI_SDE_RO | PAPI_SDE_DELTA, PAPI_SDE_long_long, twice, &steps);
    sde->add_counter_to_group(library, "steps", "all", PAPI_SDE_SUM);
    sde->add_counter_to_group(library, "halves", "all", PAPI_SDE_SUM);
    sde->create_counter(library, "hits", PAPI_SDE_DELTA, &hits);
    sde->create_recorder(library, "sizes", sizeof(long long), papi_sde_compare_long_long, &sizes);
    sde->create_counting_set(library, "kinds", &kinds);
    return library;
}

static void on_overflow(int set, void *address, long long vector, void *context) {
    (void)set, (void)address, (void)vector, (void)context;
    overflows++;
}

int main(void) {
    enum { HITS, STEPS, LIMIT, RESIDUAL, ALL, COUNT, MEDIAN, KINDS, PAGES, EVENTS };
    const char *names[] = {"hits", "steps", "limit", "residual", "all", "sizes:CNT", "sizes:MED", "kinds"};
    long long values[EVENTS];
    int set = PAPI_NULL;
    papi_sde_fptr_struct_t table;
    POPULATE_SDE_FPTR_STRUCT(table);
    papi_sde_hook_list_events(&table);
    set_up();
    OK(PAPI_create_eventset(&set));
    for (int index = 0; index < PAGES; index++) {
        char name[64];
        snprintf(name, sizeof name, "sde:::Solver::%s", names[index]);
        OK(PAPI_add_named_event(set, name));
    }
    OK(PAPI_add_named_event(set, FAULTS));
    OK(PAPI_overflow(set, code_of("sde:::Solver::hits"), 10, PAPI_OVERFLOW_HARDWARE, on_overflow));
    steps = 1000;
    OK(PAPI_start(set));
    for (long long step = 101; step > 0; step--) {
        int kind = step % 2;
        steps++, residual = 0.25;
        OK(papi_sde_inc_counter(hits, 1));
        OK(papi_sde_record(sizes, sizeof step, &step));
        OK(papi_sde_counting_set_insert(kinds, sizeof kind, sizeof kind, &kind, 0));
    }
    touch(500);
    OK(PAPI_stop(set, values));
    assert(values[HITS] == 101 && values[STEPS] == 101 && values[ALL] == 303 && values[COUNT] == 101);
    assert(!memcmp(&values[RESIDUAL], &residual, sizeof residual) && HUNDREDS(values[PAGES]) == 5);
    GIVES(51, *(long long *)values[MEDIAN]);
    GIVES(10, overflows);
    cset_list_object_t *first = (cset_list_object_t *)values[KINDS];
    assert(first->count + first->next->count == 101 && first->count == 50u + *(int *)first->ptr && !first->next->next);

    int setting = set_of("sde:::Solver::limit");
    OK(PAPI_start(setting));
    OK(PAPI_write(setting, (long long[]){42}));
    GIVES(42, limit);
}
