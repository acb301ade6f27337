// OpenCL work with the one problem that its argument names. It prints what that cost, in nanoseconds.
#include "prelude.h"

#include "opencl.h"

enum { MOST = 5000, BYTES = 16 << 20, LONG = 3000000, SHORT = 60000 };

static cl_event events[MOST];
static int event_count;
static char data[BYTES];

static void run(cl_kernel kernel, int steps) {
    OK(clSetKernelArg(kernel, 1, sizeof steps, &steps));
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, &(size_t){1}, 0, NULL, &events[event_count++]));
    OK(clFlush(queue));
}

static long long time_of(int event, cl_profiling_info edge) {
    cl_ulong time;
    OK(clGetEventProfilingInfo(events[event], edge, sizeof time, &time, NULL));
    return (long long)time;
}

// Of every so many events from the first to before the last.
static long long busy(int first, int last, int step) {
    long long sum = 0;
    OK(clFinish(queue));
    for (int event = first; event < last; event += step)
        sum += time_of(event, CL_PROFILING_COMMAND_END) - time_of(event, CL_PROFILING_COMMAND_START);
    return sum;
}

static long long gaps(void) {
    long long work = busy(0, event_count, 1);
    return time_of(event_count - 1, CL_PROFILING_COMMAND_END) - time_of(0, CL_PROFILING_COMMAND_START) - work;
}

static cl_kernel kernel_named(const char *name) {
    char text[256];
    const char *source = text;
    sprintf(text, "kernel void %s(global volatile int *x, int n) { for (int i = 0; i < n; i++) x[0] = x[0] * 3 + i; }",
            name);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    return kernel_on_buffer(name);
}

int main(int count, char **words) {
    const char *scene = words[count - 1];
    long long cost = 0;
    set_up(CL_QUEUE_PROFILING_ENABLE);
    cl_kernel work = kernel_named("work"), exchange = kernel_named("ncclDevKernel_AllReduce");
    cl_mem large = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, BYTES, memset(data, 1, BYTES), NULL);
    if (!strcmp(scene, "idle")) {
        for (int step = 0; step < 20; step++) {
            run(work, LONG);
            OK(clFinish(queue));
            long long began = now();
            roctxRangePushA("prepare");
            usleep(step < 19 ? 20000 : 0);
            roctxRangePop();
            cost += now() - began;
        }
    } else if (!strcmp(scene, "tiny")) {
        while (event_count < MOST) {
            run(work, 1);
            for (long long began = now(); now() < began + 30000;)
                ;
        }
        cost = gaps();
    } else if (!strcmp(scene, "synchronising")) {
        while (event_count < MOST) {
            run(work, SHORT / 4);
            OK(clFinish(queue));
        }
        cost = gaps();
    } else if (!strcmp(scene, "copies")) {
        for (run(work, LONG / 4); event_count < 200; run(work, LONG / 4))
            OK(clEnqueueWriteBuffer(queue, large, CL_FALSE, 0, BYTES, data, 0, NULL, &events[event_count++]));
        cost = busy(1, event_count, 2);
    } else if (!strcmp(scene, "communication")) {
        while (event_count < 60)
            run(work, LONG), run(exchange, LONG);
        cost = busy(1, event_count, 2);
    } else if (!strcmp(scene, "allocating")) {
        static char huge[4 * BYTES];
        for (run(work, LONG); event_count < 30; run(work, LONG)) {
            OK(clFinish(queue));
            long long began = now();
            OK(clReleaseMemObject(clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof huge, huge, NULL)));
            cost += now() - began;
        }
    } else {
        int is_shifting = !strcmp(scene, "shift");
        while (event_count < 64)
            run(work, is_shifting && event_count >= 32 ? 4 * LONG : LONG);
        cost = busy(32, 64, 1) - busy(0, 32, 1);
    }
    printf("%lld\n", cost);
}
