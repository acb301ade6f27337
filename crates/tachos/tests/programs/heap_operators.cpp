// Each form of `new` and `delete`. They make 6 allocations of 2,172 bytes, and one of 1,000 is never freed.
#include <cassert>
#include <cstdint>
#include <new>

struct alignas(512) Aligned {
    char bytes[512];
};

static void *volatile kept;

template <typename T> static T *use(T *block) {
    assert(block && (uintptr_t)block % alignof(T) == 0);
    kept = block;
    return block;
}

extern "C" __attribute__((noinline)) int operators() {
    delete use(new long);
    delete[] use(new char[100]);
    delete[] use(new (std::nothrow) char[40]);
    delete use(new Aligned);
    delete use(new (std::nothrow) Aligned);
    use(new char[1000]);
    return 0;
}

extern "C" int failing() {
    volatile std::size_t huge = SIZE_MAX / 4;
    assert(!(kept = new (std::nothrow) char[huge]));
    try {
        kept = new char[huge];
    } catch (const std::bad_alloc &) {
        return 0;
    }
    return 1;
}

int main() { return operators() + failing(); }
