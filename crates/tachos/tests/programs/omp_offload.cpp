// Launches three kernels four times each. A launch allocates three arrays, copies two in and one out, and frees them.
#include <cstdio>
#include <vector>

constexpr int count = 1000;

template <typename Number> void scale(Number *from, Number *by, Number *to) {
#pragma omp target teams distribute parallel for map(to : from [0:count], by [0:count]) map(from : to [0:count])
    for (int index = 0; index < count; index++)
        to[index] = from[index] * by[index];
}

template <typename Number> int last() {
    std::vector<Number> from(count, 6), by(count, 7), to(count);
    for (int round = 0; round < 4; round++)
        scale(from.data(), by.data(), to.data());
    return to.back();
}

extern "C" int launch() { return last<int>() + last<float>() + last<double>(); }

int main() { std::printf("%d\n", launch()); }
