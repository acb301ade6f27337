// Prints the nanoseconds that one HIP call takes: one with no recorded arguments, with one, with five, or a launch.
#include "hip_prelude.h"

#include <chrono>
#include <string>

KERNEL void nothing() {}

template <typename Call> static void measure(long count, Call call) {
    auto began = std::chrono::steady_clock::now();
    for (long index = 0; index < count; index++)
        call(index);
    std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - began;
    printf("%f\n", taken.count() / count);
}

int main(int, char **words) {
    std::string mode = words[1];
    long count = atol(words[2]);
    int devices;
    hipEvent_t event;
    OK(hipEventCreate(&event));
    if (mode == "bare") {
        measure(count, [&](long) { OK(hipGetDeviceCount(&devices)); });
    } else if (mode == "wait") {
        measure(count, [&](long) { OK(hipEventSynchronize(event)); });
    } else if (mode == "copy") {
        // A copy of nothing returns before it reaches a device.
        measure(count, [&](long) { OK(hipMemcpyAsync(&devices, &count, 0, hipMemcpyHostToDevice, nullptr)); });
    } else {
        nothing<<<1, 1>>>();
        measure(count, [&](long index) {
            OK(hipLaunchKernel((void *)nothing, 1, 1, nullptr, 0, nullptr));
            if (index % 100 == 99)
                OK(hipDeviceSynchronize());
        });
    }
}
