// Wraps the collectives that PyTorch uses on CPUs. Each takes a reference to its options, and returns nothing.
#include "mpi_library.h"

#include <stddef.h>

struct collective {
    void (*function)(void *options);
    void (*begin)(const char *name, size_t length);
    void (*end)(void);
};

// An exception passes through, and leaves the call open.
static void run(struct collective *own, const char *symbol, const char *name, size_t length, void *options) {
    if (!__atomic_load_n(&own->function, __ATOMIC_ACQUIRE)) {
        own->begin = tachos_probe_symbol("tachos_gloo_begin");
        own->end = tachos_probe_symbol("tachos_gloo_end");
        __atomic_store_n(&own->function, find_function(symbol), __ATOMIC_RELEASE);
    }
    if (own->begin)
        own->begin(name, length);
    own->function(options);
    if (own->end)
        own->end();
}

#define WRAP(name, symbol)                                                                                             \
    EXPORT void symbol(void *options) {                                                                                \
        static struct collective own;                                                                                  \
        run(&own, #symbol, "gloo::" #name, sizeof "gloo::" #name - 1, options);                                        \
    }

WRAP(allgather, _ZN4gloo9allgatherERNS_16AllgatherOptionsE)
WRAP(allgatherv, _ZN4gloo10allgathervERNS_17AllgathervOptionsE)
WRAP(allreduce, _ZN4gloo9allreduceERKNS_16AllreduceOptionsE)
WRAP(alltoall, _ZN4gloo8alltoallERNS_15AlltoallOptionsE)
WRAP(alltoallv, _ZN4gloo9alltoallvERNS_16AlltoallvOptionsE)
WRAP(barrier, _ZN4gloo7barrierERNS_14BarrierOptionsE)
WRAP(broadcast, _ZN4gloo9broadcastERNS_16BroadcastOptionsE)
WRAP(gather, _ZN4gloo6gatherERNS_13GatherOptionsE)
WRAP(reduce, _ZN4gloo6reduceERNS_13ReduceOptionsE)
WRAP(scatter, _ZN4gloo7scatterERNS_14ScatterOptionsE)
