// PAPI's low-level API. Each scene checks itself.
#include "papi_prelude.h"

static long long values[4];
static volatile int overflows;

static void on_overflow(int set, void *address, long long vector, void *context) {
    int index = -1, room = 1;
    OK(PAPI_get_overflow_event_index(set, vector, &index, &room));
    OK(PAPI_read(set, values));
    assert(index == 0 && address && context);
    overflows++;
}

static void *count_own(void *unused) {
    long long faults = 0;
    int set = set_of(FAULTS);
    for (int round = 0; round < 20000; round++)
        code_of(round % 2 ? "PAPI_TOT_CYC" : CLOCK);
    OK(PAPI_start(set));
    touch(700);
    OK(PAPI_stop(set, &faults));
    GIVES(7, HUNDREDS(faults));
    return unused;
}

static void counting(void) {
    int set = set_of(FAULTS), other = set_of(CLOCK), sink = open("/dev/null", O_WRONLY);
    OK(PAPI_add_named_event(set, "io:::wchar"));
    OK(PAPI_add_named_event(set, "perf::CONTEXT-SWITCHES"));
    OK(PAPI_start(set));
    OK(PAPI_start(other));
    touch(1000);
    GIVES(5, write(sink, "12345", 5));
    for (int nap = 0; nap < 50; nap++)
        usleep(200);
    OK(PAPI_read(set, values));
    assert(HUNDREDS(values[0]) == 10 && values[1] == 5 && values[2] >= 50);
    OK(PAPI_accum(set, values));
    touch(300);
    OK(PAPI_accum(set, values));
    GIVES(23, HUNDREDS(values[0]));
    OK(PAPI_write(set, (long long[]){5000, 0, 0}));
    touch(200);
    OK(PAPI_stop(set, values));
    GIVES(52, HUNDREDS(values[0]));
    OK(PAPI_reset(other));
    spin(20);
    OK(PAPI_stop(other, values));
    assert(values[0] > 19000000);
    close(sink);
}

static void forking(void) {
    int set = set_of(FAULTS);
    OK(PAPI_start(set));
    touch(1000);
    if (!fork()) {
        touch(5000);
        OK(PAPI_stop(set, values));
        _exit(values[0] < 5000 || values[0] > 5200);
    }
    await_child();
    touch(3000);
    OK(PAPI_stop(set, values));
    assert(values[0] >= 4000 && values[0] < 4200);
}

static void attaching(void) {
    int go[2] = {0}, set = set_of(FAULTS);
    OK(pipe(go));
    pid_t child = fork();
    if (!child)
        read(go[0], values, 1) == 1 ? touch(2000) : abort(), _exit(0);
    OK(PAPI_attach(set, child));
    OK(PAPI_set_multiplex(set));
    OK(PAPI_start(set));
    touch(900);
    GIVES(1, write(go[1], "", 1));
    await_child();
    OK(PAPI_stop(set, values));
    assert(values[0] >= 2000 && values[0] < 2200);
}

static void overflowing(void) {
    static unsigned buckets[1 << 16];
    int set = set_of(FAULTS), sum = 0;
    OK(PAPI_overflow(set, code_of(FAULTS), 100, 0, on_overflow));
    OK(PAPI_start(set));
    touch(2020);
    OK(PAPI_stop(set, values));
    GIVES(20, overflows);

    OK(PAPI_overflow(set, code_of(FAULTS), 0, 0, NULL));
    const PAPI_address_map_t *program = &PAPI_get_executable_info()->address_info;
    OK(PAPI_profil(buckets, sizeof buckets, program->text_start, 1 << 17, set, code_of(FAULTS), 100,
                   PAPI_PROFIL_BUCKET_32));
    OK(PAPI_start(set));
    touch(3020);
    OK(PAPI_stop(set, values));
    for (long offset = 0; offset < 400; offset++)
        sum += buckets[(char *)touch - (char *)program->text_start + offset];
    GIVES(30, sum);
}

// The test defines the presets as page faults.
static void mixing(void) {
    float real, cpu, ratio;
    int set = set_of(FAULTS);
    OK(PAPI_start(set));
    OK(PAPI_hl_region_begin("around"));
    OK(PAPI_ipc(&real, &cpu, values, &ratio));
    touch(1000);
    OK(PAPI_ipc(&real, &cpu, values, &ratio));
    assert(HUNDREDS(values[0]) == 10 && ratio > 0.99 && ratio < 1.01 && real > 0);
    OK(PAPI_rate_stop());
    OK(PAPI_hl_region_end("around"));
    OK(PAPI_stop(set, values));
    assert(values[0] >= 1000);
}

static void describing(void) {
    struct {
        PAPI_event_info_t info;
        char after[20000];
    } guarded;
    memset(&guarded, 7, sizeof guarded);
    OK(PAPI_get_event_info(code_of("io:::rchar"), &guarded.info));
    assert(!strcmp(guarded.info.symbol, "io:::rchar") && guarded.after[0] == 7);
    const PAPI_component_info_t *io = PAPI_get_component_info(guarded.info.component_index);
    assert(!strcmp(io->name, "io") && !io->disabled && io->num_native_events == 7);
    GIVES(guarded.info.component_index, io->CmpIdx);

    int code = PAPI_NATIVE_MASK, natives = 0;
    for (int how = PAPI_ENUM_FIRST; PAPI_enum_cmp_event(&code, how, io->CmpIdx) == PAPI_OK; how = PAPI_ENUM_EVENTS)
        natives++;
    GIVES(7, natives);
    code = PAPI_PRESET_MASK;
    while (PAPI_enum_event(&code, PAPI_PRESET_ENUM_AVAIL) == PAPI_OK) {
        int set = PAPI_NULL;
        OK(PAPI_create_eventset(&set));
        OK(PAPI_add_event(set, code));
        overflows++;
    }
    assert(overflows >= 2);

    PAPI_dmem_info_t memory;
    OK(PAPI_get_dmem_info(&memory));
    assert(memory.pagesize == getpagesize() && memory.resident > 0);
    GIVES(sysconf(_SC_NPROCESSORS_ONLN), PAPI_get_hardware_info()->totalcpus);
    assert(llabs(PAPI_get_real_usec() / 1000000 - time(NULL)) < 5);
    GIVES(0x06000000, PAPI_library_init(0x06000000));
    GIVES(0x07010000, PAPI_library_init(0x07010000));
    GIVES(PAPI_EINVAL, PAPI_library_init(0x05070000));
}

static void misusing(void) {
    int set = set_of(CLOCK), stale = set_of(CLOCK), copy = stale, number = 1;
    GIVES(PAPI_ENOTRUN, PAPI_stop(set, values));
    GIVES(PAPI_ECNFLCT, PAPI_add_named_event(set, CLOCK));
    GIVES(PAPI_ENOEVNT, PAPI_add_named_event(set, "no such event"));
    GIVES(PAPI_EINVAL, PAPI_destroy_eventset(&copy));
    OK(PAPI_cleanup_eventset(copy));
    OK(PAPI_destroy_eventset(&copy));
    OK(PAPI_start(set));
    GIVES(PAPI_EISRUN, PAPI_start(set));
    GIVES(PAPI_EISRUN, PAPI_add_named_event(set, FAULTS));
    GIVES(PAPI_EISRUN, PAPI_cleanup_eventset(set));
    for (int round = 0; round < 4; round++) {
        int bad = (int[]){stale, PAPI_NULL, 1 << 30, set}[round];
        if (bad == set)
            PAPI_shutdown();
        GIVES(PAPI_ENOEVST, PAPI_start(bad));
        GIVES(PAPI_ENOEVST, PAPI_stop(bad, values));
        GIVES(PAPI_ENOEVST, PAPI_read(bad, values));
        GIVES(PAPI_ENOEVST, PAPI_accum(bad, values));
        GIVES(PAPI_ENOEVST, PAPI_list_events(bad, &copy, &number));
        GIVES(PAPI_ENOEVST, PAPI_overflow(bad, PAPI_TOT_CYC, 1, 0, on_overflow));
    }
    GIVES(PAPI_ENOINIT, PAPI_create_eventset(&copy));
}

int main(int count, char **words) {
    pthread_t threads[4];
    set_up();
    SCENE("counting") counting();
    SCENE("forking") forking();
    SCENE("attaching") attaching();
    SCENE("overflowing") overflowing();
    SCENE("mixing") mixing();
    SCENE("describing") describing();
    SCENE("misusing") misusing();
    SCENE("threads") {
        for (int index = 0; index < 4; index++)
            OK(pthread_create(&threads[index], NULL, count_own, NULL));
        for (int index = 0; index < 4; index++)
            OK(pthread_join(threads[index], NULL));
    }
    // The function of this name, given zeros: they are null pointers, and the second time also the handle of a set.
    SCENE("zeros") {
        long (*function)(long, ...) = (long (*)(long, ...))dlsym(RTLD_DEFAULT, words[2]);
        function(0, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L);
        set_up();
        if (strstr(words[2], "lock") || set_of(CLOCK) != 0)
            return 0;
        function(0, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L, 0L);
    }
}
