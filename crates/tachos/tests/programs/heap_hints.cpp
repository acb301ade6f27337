// Blocks that are idle or busy. Built with a profile, it prints the hint that the compiler gave each: 1 is cold.
#include <cstdio>
#include <new>
#include <unistd.h>

#define APART __attribute__((noinline))

enum class __hot_cold_t : unsigned char {};

#ifdef HINTED
void *operator new[](std::size_t size, __hot_cold_t hint) {
    printf("%d ", (int)hint);
    return operator new[](size);
}
#else
static char *volatile kept;

static inline char *inlined(std::size_t size) { return new char[size]; }

APART char *idle(std::size_t size) { return kept = inlined(size); }
APART char *by_its_caller(std::size_t size) { return kept = new char[size]; }
APART char *tail(std::size_t size) { return new char[size]; }
APART char *two_tails(std::size_t size) { return tail(size + 1); }
APART char *brief(std::size_t size) { return kept = new char[size]; }

int main() {
    volatile char *blocks[] = {idle(20000), by_its_caller(20000), by_its_caller(20000), two_tails(20000)};
    for (volatile char *block : blocks)
        block[0] = 1;
    delete[] brief(20000);
    for (int round = 0; round < 200; round++) {
        for (int index = 0; index < 20000; index++)
            blocks[2][index] = (char)round;
        usleep(10000);
    }
    for (volatile char *block : blocks)
        delete[] block;
}
#endif
