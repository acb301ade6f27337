// The end of the stand-in driver: what no program can make it do through the functions above.

// A runtime's call around the driver's, a copy between devices, and a kernel that no call launched.
void mock_rarities(void) {
    uint64_t argument = 0;
    RUNTIME(cudaGetDevice_v3020, , NULL);
    RUNTIME(cudaLaunchKernel_v7000,
            cuLaunchKernel((CUfunction) "_Z5scaleIfEvPT_", 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&argument}, NULL),
            .func = NULL);
    CUpti_ActivityMemcpyPtoP4 peer = {
        .kind = CUPTI_ACTIVITY_KIND_MEMCPY2, .bytes = 640, .streamId = 7, .srcDeviceId = 1, .dstDeviceId = 0};
    RUNTIME(cudaMemcpyPeer_v4000, RUN(peer, 1000), .dst = (void *)0xd0, .src = (void *)0x50, .count = 640);
    correlation = 0;
    run_kernel((kernel_record){.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = "from_device", .completed = 900});
    wait_for_device();
}

// Announces each function whose arguments are recorded. It writes to 0xd0 from 0x50, 48 bytes or items, on stream 21,
// with event 0xe0, graph 0x60 and address 0xa0.
void mock_each_signature(void) {
    void *to = (void *)0xd0, *from = (void *)0x50, *address = (void *)0xa0;
    CUstream on = (CUstream)21;
    CUevent event = (CUevent)0xe0;
    RUNTIME(cudaMemcpy_v3020, , .dst = to, .src = from, .count = 48);
    RUNTIME(cudaMemcpyAsync_v3020, , .dst = to, .src = from, .count = 48, .stream = on);
    RUNTIME(cudaMemcpyAsync_ptsz_v7000, , .dst = to, .src = from, .count = 48, .stream = on);
    RUNTIME(cudaMemcpyPeer_v4000, , .dst = to, .src = from, .count = 48);
    RUNTIME(cudaMemcpyPeerAsync_v4000, , .dst = to, .src = from, .count = 48, .stream = on);
    DRIVER(cuMemcpy, , .dst = 0xd0, .src = 0x50, .ByteCount = 48);
    DRIVER(cuMemcpyAsync, , .dst = 0xd0, .src = 0x50, .ByteCount = 48, .hStream = on);
    DRIVER(cuMemcpyHtoDAsync_v2, , .dstDevice = 0xd0, .srcHost = from, .ByteCount = 48, .hStream = on);
    DRIVER(cuMemcpyDtoHAsync_v2, , .dstHost = to, .srcDevice = 0x50, .ByteCount = 48, .hStream = on);
    DRIVER(cuMemcpyDtoD_v2, , .dstDevice = 0xd0, .srcDevice = 0x50, .ByteCount = 48);
    DRIVER(cuMemcpyPeer, , .dstDevice = 0xd0, .srcDevice = 0x50, .ByteCount = 48);
    DRIVER(cuMemcpyPeerAsync, , .dstDevice = 0xd0, .srcDevice = 0x50, .ByteCount = 48, .hStream = on);
    RUNTIME(cudaMemset_v3020, , .devPtr = to, .count = 48);
    RUNTIME(cudaMemsetAsync_v3020, , .devPtr = to, .count = 48, .stream = on);
    DRIVER(cuMemsetD16_v2, , .dstDevice = 0xd0, .N = 48);
    DRIVER(cuMemsetD32_v2, , .dstDevice = 0xd0, .N = 48);
    DRIVER(cuMemsetD8Async, , .dstDevice = 0xd0, .N = 48, .hStream = on);
    DRIVER(cuMemsetD16Async, , .dstDevice = 0xd0, .N = 48, .hStream = on);
    DRIVER(cuMemsetD32Async, , .dstDevice = 0xd0, .N = 48, .hStream = on);
    RUNTIME(cudaMalloc_v3020, , .size = 48);
    RUNTIME(cudaMallocHost_v3020, , .size = 48);
    RUNTIME(cudaMallocManaged_v6000, , .size = 48);
    RUNTIME(cudaHostAlloc_v3020, , .size = 48);
    RUNTIME(cudaMallocAsync_v11020, , .size = 48, .hStream = on);
    DRIVER(cuMemHostAlloc, , .bytesize = 48);
    DRIVER(cuMemAllocManaged, , .bytesize = 48);
    DRIVER(cuMemAllocAsync, , .bytesize = 48, .hStream = on);
    RUNTIME(cudaFree_v3020, , .devPtr = address);
    RUNTIME(cudaFreeHost_v3020, , .ptr = address);
    RUNTIME(cudaFreeAsync_v11020, , .devPtr = address, .hStream = on);
    DRIVER(cuMemFreeAsync, , .dptr = 0xa0, .hStream = on);
    RUNTIME(cudaStreamSynchronize_v3020, , .stream = on);
    RUNTIME(cudaStreamWaitEvent_v3020, , .stream = on, .event = event);
    RUNTIME(cudaEventSynchronize_v3020, , .event = event);
    RUNTIME(cudaEventRecord_v3020, , .event = event, .stream = on);
    RUNTIME(cudaEventRecordWithFlags_v11010, , .event = event, .stream = on);
    DRIVER(cuStreamWaitEvent, , .hStream = on, .hEvent = event);
    DRIVER(cuEventSynchronize, , .hEvent = event);
    DRIVER(cuEventRecord, , .hEvent = event, .hStream = on);
    DRIVER(cuEventRecordWithFlags, , .hEvent = event, .hStream = on);
    RUNTIME(cudaGraphLaunch_v10000, , .graphExec = (CUgraphExec)0x60, .stream = on);
}
