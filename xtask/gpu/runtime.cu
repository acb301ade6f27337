// Known work through CUDA's runtime, which nvcc links statically. With an argument, it times a stream of tiny kernels.
#include <algorithm>
#include <cassert>
#include <chrono>
#include <cstdio>
#include <cuda_profiler_api.h>

#define OK(call) assert((call) == cudaSuccess)

template <typename T> __global__ void scale(T *values, T factor) { values[threadIdx.x] *= factor; }

__global__ void empty() {}

static int tiny() {
    const int kernels = 20000;
    auto best = std::chrono::nanoseconds::max();
    for (int round = 0; round < 5; round++) {
        auto began = std::chrono::steady_clock::now();
        for (int kernel = 0; kernel < kernels; kernel++)
            empty<<<1, 1>>>();
        OK(cudaDeviceSynchronize());
        best = std::min(best, std::chrono::steady_clock::now() - began);
    }
    return printf("%ld ns a kernel\n", best.count() / kernels) < 0;
}

int main(int arguments, char **) {
    if (arguments > 1)
        return tiny();
    float host[64] = {1}, *values;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    OK(cudaStreamCreate(&stream));
    OK(cudaMalloc(&values, sizeof host));
    OK(cudaMemcpy(values, host, sizeof host, cudaMemcpyHostToDevice));
    for (int round = 0; round < 4; round++)
        scale<<<1, 64>>>(values, 2.0f);
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    scale<<<1, 32, 0, stream>>>(values, 3.0f);
    OK(cudaMemsetAsync(values + 32, 0, 20, stream));
    OK(cudaMemcpyAsync(values + 40, values, 12, cudaMemcpyDeviceToDevice, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&executable, graph, 0));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaGraphLaunch(executable, stream));
    OK(cudaProfilerStop());
    empty<<<1, 1>>>();
    OK(cudaProfilerStart());
    OK(cudaMemcpy(host, values, sizeof host, cudaMemcpyDeviceToHost));
    assert(host[40] == 144);
    OK(cudaFree(values));
}
