// Transposes a matrix on the GPU: 100 rounds of a copy in, a kernel and a copy out, with markers around the launch.
#include "hip_prelude.h"

#include <stdint.h>
#include <vector>

extern "C" {
void roctxMarkA(const char *text);
int roctxRangePushA(const char *text);
int roctxRangePop();
uint64_t roctxRangeStartA(const char *text);
void roctxRangeStop(uint64_t range);
}

constexpr int SIDE = 256, TILE = 4, ROUNDS = 100;

KERNEL void matrixTranspose(float *to, float *from, int side) {
    int column = __builtin_amdgcn_workgroup_id_x() * TILE + __builtin_amdgcn_workitem_id_x();
    int row = __builtin_amdgcn_workgroup_id_y() * TILE + __builtin_amdgcn_workitem_id_y();
    to[column * side + row] = from[row * side + column];
}

extern "C" int transpose() {
    std::vector<float> matrix(SIDE * SIDE, 1), result(SIDE * SIDE);
    size_t bytes = matrix.size() * sizeof(float);
    hipDeviceProp_t device;
    OK(hipGetDeviceProperties(&device, 0));
    float *from, *to;
    OK(hipMalloc(&from, bytes));
    OK(hipMalloc(&to, bytes));
    for (int round = 0; round < ROUNDS; round++) {
        OK(hipMemcpy(from, matrix.data(), bytes, hipMemcpyHostToDevice));
        roctxMarkA("copied in");
        uint64_t range = roctxRangeStartA("on the device");
        roctxRangePushA("transpose");
        matrixTranspose<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, TILE)>>>(to, from, SIDE);
        roctxMarkA("launched");
        roctxRangePushA("copy out");
        OK(hipMemcpy(result.data(), to, bytes, hipMemcpyDeviceToHost));
        roctxRangePop();
        roctxRangePop();
        roctxRangeStop(range);
    }
    OK(hipFree(from));
    OK(hipFree(to));
    return printf("%d rounds on %s\n", ROUNDS, device.name) < 0 || fflush(stdout);
}

int main() { return transpose(); }
