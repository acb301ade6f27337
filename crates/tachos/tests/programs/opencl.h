// One device, context, program and buffer.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <assert.h>

#define OK(call) assert((call) == CL_SUCCESS)

enum { ITEMS = 1024 };

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_program program;
static cl_mem buffer;
static cl_kernel add, spin;

static inline cl_kernel kernel_on_buffer(const char *name) {
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    OK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    return kernel;
}

static inline void set_up(cl_command_queue_properties properties) {
    const char *source = "kernel void add(global int *x) { x[get_global_id(0)] += 1; }"
                         "kernel void spin(global volatile int *x) { for (int i = 0; i < 3000000; i++) x[0] += i; }"
                         "kernel void _Z5scaleIfEvPT_(global int *x) {}";
    static int zeros[ITEMS];
    cl_platform_id platform;
    OK(clGetPlatformIDs(1, &platform, NULL));
    OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, properties, NULL);
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    OK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, NULL);
    add = kernel_on_buffer("add");
    spin = kernel_on_buffer("spin");
}

static inline void launch(cl_kernel kernel, cl_event *event) {
    size_t items = kernel == spin ? 1 : ITEMS, group = kernel == spin ? 1 : 64;
    OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &group, 0, NULL, event));
}
