// What the programs that use PAPI start with.
#include "prelude.h"

#include "pages.h"
#include <papi.h>

#define GIVES(expected, call)                                                                                          \
    do {                                                                                                               \
        long long given = (call);                                                                                      \
        if (given != (expected))                                                                                       \
            fprintf(stderr, "line %d: %s gave %lld\n", __LINE__, #call, given), abort();                               \
    } while (0)
#define OK(call) GIVES(PAPI_OK, call)
// The first calls fault in a little code.
#define HUNDREDS(count) (((count) + 50) / 100)
#define SCENE(name) if (count > 1 && !strcmp(words[1], name))
#define FAULTS "perf::PAGE-FAULTS"
#define CLOCK "perf::TASK-CLOCK"

static inline void set_up(void) { GIVES(PAPI_VER_CURRENT, PAPI_library_init(PAPI_VER_CURRENT)); }

static inline int code_of(const char *name) {
    int code = 0;
    OK(PAPI_event_name_to_code(name, &code));
    return code;
}

static inline int set_of(const char *name) {
    int set = PAPI_NULL;
    OK(PAPI_create_eventset(&set));
    OK(PAPI_add_named_event(set, name));
    return set;
}

__attribute__((noinline, unused)) static void spin(int milliseconds) {
    for (long long end = PAPI_get_virt_usec() + 1000 * milliseconds; PAPI_get_virt_usec() < end;)
        for (volatile int round = 0; round < 200000; round++) {
        }
}

static inline void await_child(void) {
    int status = -1;
    assert(wait(&status) > 0 && status == 0);
}
