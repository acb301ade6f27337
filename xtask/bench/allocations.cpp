// usage: allocations THREADS COUNT
// Each thread replaces one of its 4,096 blocks COUNT times, from 256 stacks of about 17 frames, and does nothing else.
#include <cstdint>
#include <cstdlib>
#include <thread>
#include <vector>

template <int Depth, bool Side> __attribute__((noinline)) void *allocate(uint32_t way, size_t size) {
    void *block;
    if constexpr (Depth == 0)
        block = malloc(size);
    else if (Depth <= 8 && way >> Depth & 1)
        block = allocate<Depth - 1, true>(way, size);
    else
        block = allocate<Depth - 1, false>(way, size);
    // Keeps the frame, and the two sides apart.
    asm volatile("# %1" : "+r"(block) : "i"((int)Side));
    return block;
}

static void replace(long count, uint32_t random) {
    std::vector<void *> blocks(4096);
    for (long index = 0, way = 0; index < count; index++) {
        random ^= random << 13, random ^= random >> 17, random ^= random << 5;
        if (index % 8 == 0)
            way = random >> 12;
        void *&block = blocks[random & 4095];
        free(block);
        block = allocate<12, false>(way, 16u << (random >> 24) % 6);
        *(volatile char *)block = 1;
    }
    for (void *block : blocks)
        free(block);
}

int main(int, char **words) {
    std::vector<std::thread> threads;
    for (int index = 0; index < atoi(words[1]); index++)
        threads.emplace_back(replace, atol(words[2]), 2463534242u + index);
    for (auto &thread : threads)
        thread.join();
}
