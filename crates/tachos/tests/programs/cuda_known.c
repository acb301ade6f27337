// CUDA work whose right record is known. The first argument chooses the scene.
#include "cuda_driver.h"

enum { MILLISECOND = 1000000 };

// Prints the newest major version of CUDA that the driver is for.
static void version(void) {
    int number;
    set_up();
    OK(cuDriverGetVersion(&number));
    printf("%d\n", number / 1000);
}

static void tour(void) {
    char *memory;
    unsigned *host;
    void *graph, *executable;
    set_up();
    OK(cuMemAlloc_v2(&memory, 1 << 20));
    OK(cuMemAllocHost_v2((void **)&host, 8192));
    host[0] = 7;
    OK(cuMemsetD8_v2(memory, 0, 3000));
    OK(cuMemcpyHtoD_v2(memory, host, 4096));
    for (int round = 0; round < 10; round++)
        OK(cuLaunchKernel(count, 4, 3, 2, 32, 2, 1, 256, stream, (void *[]){&memory}, NULL));
    OK(cuMemcpyDtoDAsync_v2(memory + 8192, memory, 2048, stream));
    OK(cuStreamSynchronize(stream));
    OK(cuMemcpyDtoH_v2(host, memory + 8192, 1024));
    assert(host[0] == 7 + 10 * 24 * 64);
    for (int round = 0; round < 3; round++) {
        launch(spin, 5 * MILLISECOND, 1);
        OK(cuCtxSynchronize());
    }
    OK(cuStreamBeginCapture_v2(stream, 0));
    launch(empty, 0, 3);
    usleep(120000); // A flush must not spoil a capture.
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, stream));
    OK(cuGraphLaunch(executable, stream));
    OK(cuCtxSynchronize());
    assert(cuLaunchKernel(empty, 1, 1, 1, 99999, 1, 1, 0, stream, (void *[]){&memory}, NULL) == 1);
    OK(cuMemFreeHost(host));
    OK(cuMemFree_v2(memory));
}

// The last kernel between the two calls outlasts them.
static void window(void) {
    set_up();
    launch(empty, 0, 2);
    OK(cuProfilerStart());
    launch(spin, MILLISECOND, 5);
    OK(cuProfilerStop());
    launch(empty, 0, 4);
    OK(cuCtxSynchronize());
}

// Dies while a kernel hangs, as a job does at its time limit.
static void killed(void) {
    set_up();
    launch(spin, MILLISECOND, 20);
    launch(spin, 1000 * MILLISECOND, 1);
    usleep(500000);
    raise(SIGKILL);
}

// Returns from `main` with a kernel under way.
static void hasty(void) {
    set_up();
    launch(empty, 0, 2);
    OK(cuCtxSynchronize());
    launch(spin, 1000 * MILLISECOND, 1);
}

// Keeps the GPU busy for eight seconds.
static void busy(void) {
    set_up();
    launch(spin, 100 * MILLISECOND, 80);
    OK(cuCtxSynchronize());
}

// Each ends with no exit handler.
static void workers(void) {
    for (int worker = 1, status; worker <= 2; worker++) {
        if (fork() == 0) {
            set_up();
            launch(empty, 0, worker);
            OK(cuCtxSynchronize());
            if (worker == 2)
                execlp("true", "true", NULL);
            _exit(0);
        }
        assert(wait(&status) > 0 && status == 0);
    }
}

static void *launch_many(void *unused) {
    OK(cuCtxSetCurrent(context));
    launch(empty, 0, 25000);
    return unused;
}

static void threads(void) {
    pthread_t others[4];
    set_up();
    for (int index = 0; index < 4; index++)
        OK(pthread_create(&others[index], NULL, launch_many, NULL));
    for (int index = 0; index < 4; index++)
        OK(pthread_join(others[index], NULL));
    OK(cuCtxSynchronize());
}

static int (*next_record)(char *, size_t, void **);
static int own_kernels;

static void give_buffer(char **buffer, size_t *bytes, size_t *records) {
    *buffer = malloc(*bytes = 1 << 20);
    *records = 0;
}

static void take_buffer(void *unused, unsigned queue, char *buffer, size_t bytes, size_t used) {
    (void)unused, (void)queue, (void)bytes;
    for (void *record = NULL; next_record(buffer, used, &record) == 0;)
        own_kernels++;
    free(buffer);
}

static void ignore_call(void) {}

// Profiles its own last five kernels, with the CUPTI at `path`. If it `is_late`, three others come first.
static void client(const char *path, int is_late) {
    void *cupti = dlopen(path, RTLD_NOW), *subscriber;
    assert(cupti);
    int (*subscribe)(void **, void *, void *) = dlsym(cupti, "cuptiSubscribe");
    int (*register_buffers)(void *, void *) = dlsym(cupti, "cuptiActivityRegisterCallbacks");
    int (*enable)(int) = dlsym(cupti, "cuptiActivityEnable"), (*flush)(int) = dlsym(cupti, "cuptiActivityFlushAll");
    next_record = dlsym(cupti, "cuptiActivityGetNextRecord");
    if (is_late) {
        set_up();
        launch(empty, 0, 3);
        OK(cuCtxSynchronize());
        OK(subscribe(&subscriber, ignore_call, NULL));
    }
    OK(register_buffers(give_buffer, take_buffer));
    OK(enable(10));
    if (!is_late)
        set_up();
    launch(spin, 0, 5);
    OK(cuCtxSynchronize());
    OK(flush(1));
    assert(own_kernels == 5);
}

// Prints the nanoseconds a kernel of the best of a few rounds.
static void tiny(void) {
    enum { KERNELS = 20000 };
    long long best = INT64_MAX;
    set_up();
    for (int round = 0; round < 5; round++) {
        long long began = now();
        launch(empty, 0, KERNELS);
        OK(cuCtxSynchronize());
        long long time = now() - began;
        best = time < best ? time : best;
    }
    printf("%lld ns a kernel\n", best / KERNELS);
}

int main(int arguments, char **argument) {
    const struct {
        const char *name;
        void (*play)(void);
    } scenes[] = {{"version", version}, {"tour", tour},       {"window", window}, {"killed", killed}, {"hasty", hasty},
                  {"workers", workers}, {"threads", threads}, {"tiny", tiny},     {"busy", busy}};
    if (arguments == 3)
        return client(argument[2], !strcmp(argument[1], "late-client")), 0;
    for (size_t index = 0; arguments == 2 && index < sizeof scenes / sizeof *scenes; index++)
        if (!strcmp(argument[1], scenes[index].name))
            return scenes[index].play(), 0;
    return 2;
}
