// Wraps MPI's calls, in a library that only a launcher's children preload.
//
// The Fortran bindings, `mpi_f08` too, end in C's `MPI_` or `PMPI_` functions. So both are wrapped, and only the
// outermost call is recorded. Nothing here communicates, so ranks that are not recorded need not know.
#include "mpi_library.h"

#include <stddef.h>

#define WORDS_0 void
#define WORDS_1 word a
#define WORDS_2 WORDS_1, word b
#define WORDS_3 WORDS_2, word c
#define WORDS_4 WORDS_3, word d
#define WORDS_5 WORDS_4, word e
#define WORDS_6 WORDS_5, word f
#define WORDS_7 WORDS_6, word g
#define WORDS_8 WORDS_7, word h
#define WORDS_9 WORDS_8, word i
#define WORDS_10 WORDS_9, word j
#define WORDS_12 WORDS_10, word k, word l
#define PASS_0
#define PASS_1 a
#define PASS_2 PASS_1, b
#define PASS_3 PASS_2, c
#define PASS_4 PASS_3, d
#define PASS_5 PASS_4, e
#define PASS_6 PASS_5, f
#define PASS_7 PASS_6, g
#define PASS_8 PASS_7, h
#define PASS_9 PASS_8, i
#define PASS_10 PASS_9, j
#define PASS_12 PASS_10, k, l

// Each has its name, its number of arguments, what is done to those first, and what it moved if it succeeded.
// Those that are `COUNTED` have a form with 64-bit counts too, whose name ends in `_c`.
// clang-format off
#define BYTES(count, type) bytes_of(is_wide ? (int64_t)count : (int)count, type)
#define SUM(counts, type, comm) bytes_of(sum(counts, is_wide, comm), type)
#define TO(count, type, peer, tag, comm, kind) \
    if ((int)peer != mpi.no_peer) *next++ = (struct moved){BYTES(count, type), kind, world_rank(comm, (int)peer), (int)tag}
#define FROM(peer, comm, place) if ((int)peer != mpi.no_peer) *next++ = received(comm, (struct status *)place)
#define UNSENT *next++ = (struct moved){0, SENT, -1, -1}
#define PART(bytes) *next++ = (struct moved){bytes, OTHER, -1, -1}
#define HANDLE(place) (*(uint32_t *)place)
#define PROBED(comm, place) probed = (struct probed){comm, HANDLE(place)}
#define MATCHED(is_probed, place) \
    if (is_probed) *next++ = received(probed.communicator, (struct status *)place); else PART(received_bytes((struct status *)place))
#define ROOTED(bytes, root, comm) if ((int)root >= 0) *next++ = (struct moved){bytes, OTHER, world_rank(comm, (int)root), -1}
#define MEET(bytes, comm) *next++ = meeting(bytes, comm, number)
#define OWN(buffer, bytes, otherwise) (buffer == mpi.in_place ? otherwise : bytes)
#define STATUS(place) struct status own; if (mpi.abi && place == mpi.ignored_status) place = (word)&own
#define NUMBER(comm) int number = mpi.abi && is_world(comm) ? (int)(meetings++ & INT32_MAX) : -1
#define NARROW(counts, comm) \
    int narrow_##counts[is_wide && counts ? size_of(comm) + 1 : 1]; \
    if (is_wide && counts && is_narrowed) counts = narrow(narrow_##counts, counts, size_of(comm))
#define SENDS(X, name, count) X(name, count, , TO(b, c, d, e, f, SENT))
#define FILES(X, name) X(File_##name, 5, , PART(BYTES(c, d))) X(File_i##name, 5, , PART(BYTES(c, d)))
#define FILES_AT(X, name) X(File_##name, 6, , PART(BYTES(d, e))) X(File_i##name, 6, , PART(BYTES(d, e)))

#define COUNTED(X) \
    SENDS(X, Send, 6) SENDS(X, Ssend, 6) SENDS(X, Bsend, 6) SENDS(X, Rsend, 6) \
    SENDS(X, Isend, 7) SENDS(X, Issend, 7) SENDS(X, Ibsend, 7) SENDS(X, Irsend, 7) \
    X(Recv, 7, STATUS(g), FROM(d, f, g)) X(Irecv, 7, , TO(b, c, d, e, f, POSTED)) \
    X(Mrecv, 5, STATUS(e); bool is_probed = mpi.abi && d && HANDLE(d) == probed.message, MATCHED(is_probed, e)) \
    X(Imrecv, 5, , PART(BYTES(b, c))) \
    X(Sendrecv, 12, STATUS(l), TO(b, c, d, e, k, SENT); else UNSENT; FROM(i, k, l)) \
    X(Sendrecv_replace, 9, STATUS(i), TO(b, c, d, e, h, SENT); else UNSENT; FROM(f, h, i)) \
    X(Bcast, 5, , ROOTED(BYTES(b, c), d, e)) X(Ibcast, 6, , ROOTED(BYTES(b, c), d, e)) \
    X(Reduce, 7, , ROOTED(BYTES(c, d), f, g)) X(Ireduce, 8, , ROOTED(BYTES(c, d), f, g)) \
    X(Allreduce, 6, NUMBER(f), MEET(BYTES(c, d), f)) X(Iallreduce, 7, , PART(BYTES(c, d))) \
    X(Scan, 6, , PART(BYTES(c, d))) X(Iscan, 7, , PART(BYTES(c, d))) \
    X(Exscan, 6, , PART(BYTES(c, d))) X(Iexscan, 7, , PART(BYTES(c, d))) \
    X(Reduce_scatter_block, 6, , PART(BYTES(c, d))) X(Ireduce_scatter_block, 7, , PART(BYTES(c, d))) \
    X(Gather, 8, , ROOTED(OWN(a, BYTES(b, c), BYTES(e, f)), g, h)) X(Igather, 9, , ROOTED(OWN(a, BYTES(b, c), BYTES(e, f)), g, h)) \
    X(Scatter, 8, , ROOTED(OWN(d, BYTES(e, f), BYTES(b, c)), g, h)) X(Iscatter, 9, , ROOTED(OWN(d, BYTES(e, f), BYTES(b, c)), g, h)) \
    X(Allgather, 7, NUMBER(g), MEET(OWN(a, BYTES(b, c), BYTES(e, f)), g)) X(Iallgather, 8, , PART(OWN(a, BYTES(b, c), BYTES(e, f)))) \
    X(Alltoall, 7, NUMBER(g), MEET(OWN(a, BYTES(b, c), BYTES(e, f)) * size_of(g), g)) \
    X(Ialltoall, 8, , PART(OWN(a, BYTES(b, c), BYTES(e, f)) * size_of(g))) \
    X(Gatherv, 9, NARROW(e, i); NARROW(f, i), ROOTED(OWN(a, BYTES(b, c), 0), h, i)) \
    X(Scatterv, 9, NARROW(b, i); NARROW(c, i), ROOTED(OWN(e, BYTES(f, g), 0), h, i)) \
    X(Allgatherv, 8, NARROW(e, h); NARROW(f, h), PART(OWN(a, BYTES(b, c), 0))) \
    X(Alltoallv, 9, NARROW(b, i); NARROW(c, i); NARROW(f, i); NARROW(g, i), PART(OWN(a, SUM(b, d, i), SUM(f, h, i)))) \
    X(Neighbor_allgather, 7, , ) X(Neighbor_alltoall, 7, , ) \
    X(Put, 8, , PART(BYTES(b, c))) X(Get, 8, , PART(BYTES(b, c))) X(Accumulate, 9, , PART(BYTES(b, c))) \
    FILES(X, read) FILES(X, write) FILES(X, read_all) FILES(X, write_all) FILES(X, read_shared) FILES(X, write_shared) \
    FILES_AT(X, read_at) FILES_AT(X, write_at) FILES_AT(X, read_at_all) FILES_AT(X, write_at_all) \
    X(File_read_ordered, 5, , PART(BYTES(c, d))) X(File_write_ordered, 5, , PART(BYTES(c, d)))

#define PLAIN(X) \
    X(Init, 2, , ) X(Init_thread, 4, , ) X(Finalize, 0, , ) \
    X(Barrier, 1, NUMBER(a), MEET(1, a); next[-1].bytes = 0) X(Ibarrier, 2, , ) \
    X(Wait, 2, , ) X(Waitall, 3, , ) X(Waitany, 4, , ) X(Waitsome, 5, , ) \
    X(Test, 3, , ) X(Testall, 4, , ) X(Testany, 5, , ) X(Testsome, 5, , ) \
    X(Probe, 4, , ) X(Iprobe, 5, , ) X(Mprobe, 5, , PROBED(c, d)) X(Improbe, 6, , if (*(int *)d) PROBED(c, e)) \
    X(Start, 1, , ) X(Startall, 2, , ) \
    X(Igatherv, 10, , ROOTED(OWN(a, BYTES(b, c), 0), h, i)) X(Iscatterv, 10, , ROOTED(OWN(e, BYTES(f, g), 0), h, i)) \
    X(Iallgatherv, 9, , PART(OWN(a, BYTES(b, c), 0))) X(Ialltoallv, 10, , PART(OWN(a, SUM(b, d, i), SUM(f, h, i)))) \
    X(Alltoallw, 9, , ) X(Ialltoallw, 10, , ) X(Reduce_scatter, 6, , ) X(Ireduce_scatter, 7, , ) \
    X(Neighbor_allgatherv, 8, , ) X(Neighbor_alltoallv, 9, , ) X(Neighbor_alltoallw, 9, , ) \
    X(Comm_dup, 2, , ) X(Comm_split, 4, , ) X(Comm_split_type, 5, , ) X(Comm_create, 3, , ) X(Cart_create, 6, , ) \
    X(Comm_free, 1, forget_communicators(), ) X(Comm_disconnect, 1, forget_communicators(), ) \
    X(Win_fence, 2, , ) X(Win_lock, 4, , ) X(Win_unlock, 2, , ) X(Win_flush, 2, , ) X(Win_flush_all, 1, , ) X(Win_wait, 1, , ) \
    X(File_open, 5, , ) X(File_close, 1, , ) X(File_sync, 1, , ) X(File_set_view, 6, , ) X(File_set_size, 2, , )
// clang-format on

// These stand in where the probe cannot be loaded.
static bool skip(const char *name, size_t length) { return (void)name, (void)length, false; }
static void ignore(const struct moved *moved, size_t count) { (void)moved, (void)count; }

static __typeof__(&skip) begin = skip;
static __typeof__(&ignore) end = ignore;
// MPI lets only one thread at a time call a communicator's collectives.
static unsigned meetings;
static __thread bool is_inside __attribute__((tls_model("initial-exec")));

// The latest match of this thread's, since `MPI_Mrecv` is given no communicator. The handle's low half tells it.
static __thread struct probed {
    word communicator;
    uint32_t message;
} probed;

static int64_t sum(word counts, bool is_wide, word communicator) {
    int64_t total = 0;
    for (int rank = size_of(communicator); rank-- > 0;)
        total += is_wide ? ((const int64_t *)counts)[rank] : ((const int *)counts)[rank];
    return total;
}

static word narrow(int narrowed[], word counts, int size) {
    while (size-- > 0)
        narrowed[size] = (int)((const int64_t *)counts)[size];
    return (word)narrowed;
}

// One that moves nothing need not wait for anyone.
static struct moved meeting(uint64_t bytes, word communicator, int number) {
    bool meets = bytes && is_world(communicator);
    return (struct moved){bytes, meets ? MEETING : OTHER, -1, meets ? number : -1};
}

// For a program that only looked whether the function is there.
static int fail(void) { return 16; }

struct real {
    void *function;
    // It stands in for a missing form with 64-bit counts, which mpi4py takes to be there if it finds ours.
    bool is_narrowed;
};

__attribute__((noinline)) static void look_up(struct real *real, const char *name, const char *plain_name) {
    static bool is_ready;
    void *found = find_function(name), *function = found ? found : find_function(plain_name);
    if (function && !__atomic_load_n(&is_ready, __ATOMIC_ACQUIRE)) {
        learn_abi();
        if (tachos_probe_symbol("tachos_mpi_end"))
            end = tachos_probe_symbol("tachos_mpi_end"), begin = tachos_probe_symbol("tachos_mpi_begin");
        __atomic_store_n(&is_ready, true, __ATOMIC_RELEASE);
    }
    real->is_narrowed = !found;
    __atomic_store_n(&real->function, function ? function : (void *)fail, __ATOMIC_RELEASE);
}

#define WRAP(prefix, suffix, name, count, before, ...)                                                                 \
    EXPORT int prefix##name##suffix(WORDS_##count) {                                                                   \
        static struct real real;                                                                                       \
        if (!__atomic_load_n(&real.function, __ATOMIC_ACQUIRE))                                                        \
            look_up(&real, #prefix #name #suffix, #prefix #name);                                                      \
        int (*function)(WORDS_##count) = real.function;                                                                \
        if ((is_inside && !real.is_narrowed) || real.function == (void *)fail)                                         \
            return function(PASS_##count);                                                                             \
        __attribute__((unused)) bool is_narrowed = real.is_narrowed, is_wide = sizeof #suffix > 1 && mpi.abi;          \
        struct moved moved[2] = {0}, *next = moved;                                                                    \
        is_inside = true;                                                                                              \
        before;                                                                                                        \
        is_wide &= !is_narrowed;                                                                                       \
        bool is_recorded = begin("MPI_" #name, sizeof "MPI_" #name - 1);                                               \
        int result = function(PASS_##count);                                                                           \
        if (is_recorded && result == 0 && mpi.abi) {                                                                   \
            __VA_ARGS__;                                                                                               \
        }                                                                                                              \
        end(moved, (size_t)(next - moved));                                                                            \
        is_inside = false;                                                                                             \
        return result;                                                                                                 \
    }
#define WRAP_PLAIN(...) WRAP(MPI_, , __VA_ARGS__) WRAP(PMPI_, , __VA_ARGS__)
#define WRAP_COUNTED(...) WRAP_PLAIN(__VA_ARGS__) WRAP(MPI_, _c, __VA_ARGS__) WRAP(PMPI_, _c, __VA_ARGS__)

PLAIN(WRAP_PLAIN)
COUNTED(WRAP_COUNTED)
