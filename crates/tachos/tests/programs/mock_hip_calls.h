// A call of each HIP function whose arguments are recorded, by the names in AMD's headers. Each name has one value.
// The includer defines CALL(function, members...). rocprofiler-sdk names a few members otherwise than the runtime.
static void *fresh = (void *)0xa0;
static size_t fresh_pitch = 64;

#define AT(address) ((void *)address)
#define DST .dst = AT(0xd0)
#define DEST .dest = AT(0xd0)
#define SRC .src = AT(0x50)
#define SIZE .sizeBytes = 48
#define KIND .kind = hipMemcpyDeviceToDevice
#define STREAM .stream = AT(0x57)
#define EVENT .event = AT(0xe0)
#define F .f = AT(0xf0)
#define GRID                                                                                                           \
    { 2, 3, 4 }
#define BLOCK                                                                                                          \
    { 5, 6, 7 }
#define SIZES(grid, block) .grid##X = 2, .grid##Y = 3, .grid##Z = 4, .block##X = 5, .block##Y = 6, .block##Z = 7
#define SHARED .sharedMemBytes = 96
#define PLANE .dpitch = 11, .spitch = 12, .width = 13, .height = 14
#define SYMBOL .symbol = AT(0x5b), .offset = 8
#define NEW(name) .name = &fresh, .size = 48

static void call_each(void) {
    hipLaunchConfig_t config = {.gridDim = GRID, .blockDim = BLOCK, .dynamicSmemBytes = 96, STREAM};
    HIP_LAUNCH_CONFIG driver_config = {SIZES(gridDim, blockDim), SHARED, .hStream = AT(0x57)};
    CALL(hipLaunchKernel, .function_address = AT(0xf0), .numBlocks = GRID, .dimBlocks = BLOCK, SHARED, STREAM);
    CALL(hipExtLaunchKernel, .function_address = AT(0xf0), .numBlocks = GRID, .dimBlocks = BLOCK, SHARED, STREAM);
    CALL(hipLaunchCooperativeKernel, EITHER(.f, .func) = AT(0xf0), .gridDim = GRID, .blockDimX = BLOCK, SHARED, STREAM);
    CALL(hipModuleLaunchKernel, EITHER(.f, .func) = AT(0xf0), SIZES(gridDim, blockDim), SHARED, STREAM);
    CALL(hipModuleLaunchCooperativeKernel, EITHER(.f, .func) = AT(0xf0), SIZES(gridDim, blockDim), SHARED, STREAM);
    CALL(hipExtModuleLaunchKernel, EITHER(.f, .func) = AT(0xf0), SIZES(globalWorkSize, localWorkSize), SHARED,
         EITHER(.hStream, .stream) = AT(0x57));
    CALL(hipLaunchKernelExC, .config = &config);
    CALL(hipDrvLaunchKernelEx, .config = &driver_config);
    CALL(hipGraphLaunch, .graphExec = AT(0x60), STREAM);
    CALL(hipMemcpy, DST, SRC, SIZE, KIND);
    CALL(hipMemcpyAsync, DST, SRC, SIZE, KIND, STREAM);
    CALL(hipMemcpyWithStream, DST, SRC, SIZE, KIND, STREAM);
    CALL(hipMemcpyHtoD, DST, SRC, SIZE);
    CALL(hipMemcpyDtoHAsync, DST, SRC, SIZE, STREAM);
    CALL(hipMemcpy2D, DST, SRC, PLANE, KIND);
    CALL(hipMemcpy2DAsync, DST, SRC, PLANE, KIND, STREAM);
    CALL(hipMemcpyPeer, DST, SRC, SIZE, .dstDeviceId = 21, .srcDeviceId = 22);
    CALL(hipMemcpyPeerAsync, DST, SRC, SIZE, .dstDeviceId = 21, .srcDevice = 22, STREAM);
    CALL(hipMemcpyToSymbolAsync, SYMBOL, SRC, SIZE, KIND, STREAM);
    CALL(hipMemcpyFromSymbolAsync, SYMBOL, DST, SIZE, KIND, STREAM);
    CALL(hipMemsetAsync, DST, .value = 9, SIZE, STREAM);
    CALL(hipMemsetD8Async, DEST, .value = 9, .count = 48, STREAM);
    CALL(hipMemsetD16Async, DEST, .value = 9, .count = 48, STREAM);
    CALL(hipMemsetD32Async, DST, .value = 9, .count = 48, STREAM);
    CALL(hipMalloc, NEW(ptr));
    CALL(hipFree, .ptr = AT(0xa0));
    CALL(hipHostMalloc, NEW(ptr), .flags = 2);
    CALL(hipExtMallocWithFlags, .ptr = &fresh, SIZE, .flags = 2);
    CALL(hipMallocManaged, NEW(dev_ptr), .flags = 2);
    CALL(hipMallocAsync, NEW(dev_ptr), STREAM);
    CALL(hipMallocFromPoolAsync, NEW(dev_ptr), .mem_pool = AT(0x90), STREAM);
    CALL(hipMallocPitch, .ptr = &fresh, .pitch = &fresh_pitch, .width = 13, .height = 14);
    CALL(hipFreeAsync, .dev_ptr = AT(0xa0), STREAM);
    CALL(hipHostRegister, .hostPtr = AT(0xa0), SIZE, .flags = 2);
    CALL(hipStreamSynchronize, STREAM);
    CALL(hipStreamWaitEvent, STREAM, EVENT, .flags = 2);
    CALL(hipEventRecord, EVENT, STREAM);
    CALL(hipEventSynchronize, EVENT);
}
