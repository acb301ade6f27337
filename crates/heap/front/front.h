// The entry points of the heap profiler, which `record --heap` preloads. They stand before whichever allocator the
// program has, and pass every call on to it.
//
// Like the other preloaded library it names no symbol versions. The accounting is in Rust, in `src/api.rs`.
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define INLINE __attribute__((always_inline)) static inline
#define APART __attribute__((noinline)) static

struct caller {
    void *pc, *sp, *fp;
};

// That of the function in which it stands.
#define CALLER                                                                                                         \
    (&(struct caller){__builtin_return_address(0), __builtin_dwarf_cfa(), *(void **)__builtin_frame_address(0)})

struct front {
    const char *(*folder)(void);
    const void *(*find_tables)(void *address);
    void (*watch_thread)(void);
    void (*complain)(int error);
};

struct local {
    size_t left, rest; // Smaller allocations than `left` are not sampled.
    void *lane;
    const struct front *front;
    bool is_ending, is_off;
    bool is_inside; // What is allocated meanwhile is the profiler's, or part of a call that is being recorded.
    bool is_resolving;
};

struct plan {
    uint64_t weight[2], size, padded, tally;
};

struct block {
    uint64_t words[3];
};

#pragma GCC visibility push(hidden)

// Any other model may call `malloc` on first use.
extern __thread struct local local __attribute__((tls_model("initial-exec")));
extern const uint8_t tachos_heap_filter[1 << 24];
extern const bool tachos_heap_is_exact;
extern uint32_t tachos_heap_closings;

bool tachos_heap_plan(struct local *local, size_t size, const struct caller *caller, struct plan *plan);
void tachos_heap_add(struct local *local, const struct plan *plan, void *address, size_t extent);
void tachos_heap_free(struct local *local, void *address);
bool tachos_heap_detach(struct local *local, void *address, struct block *block);
void tachos_heap_settle(struct local *local, const struct block *block, void *kept_at);
bool tachos_heap_stand_back(struct local *local);
void tachos_heap_watch_again(void);
void tachos_heap_retire(struct local *local);
void tachos_heap_push(struct local *local, const char *name, size_t length);
void tachos_heap_pop(struct local *local, size_t inner);

// Whether `function` is in the library that has the next `malloc`.
bool is_allocators(void *function);

// The symbol that a name is bound to, and whether it is this library's. Null with musl.
const ElfW(Sym) * first_definition(const char *name, bool *is_own);

// As `malloc` and `free`, with an alignment or 0.
void *allocate_for(const struct caller *caller, size_t size, size_t alignment);
void release(void *address);

#pragma GCC visibility pop

// Says whether the thread was outside. If so, `leave` follows.
INLINE bool enter(void) {
    if (!LIKELY(!local.is_inside))
        return false;
    local.is_inside = true;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return true;
}

INLINE void leave(void) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    local.is_inside = false;
}
