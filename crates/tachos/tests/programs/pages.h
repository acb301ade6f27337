// Makes a known number of page faults.
#include <assert.h>
#include <sys/mman.h>
#include <unistd.h>

__attribute__((noinline, unused)) static void touch(long pages) {
    long size = getpagesize();
    volatile char *memory = mmap(NULL, pages * size + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(memory != MAP_FAILED);
    madvise((void *)memory, pages * size, MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++)
        memory[page * size] = 1;
    munmap((void *)memory, pages * size + 1);
}
