#include "mpi_library.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stddef.h>

enum { REMEMBERED_PEERS = 64 };

struct mpi mpi;

#define FUNCTIONS(X)                                                                                                   \
    X(Type_size_x)                                                                                                     \
    X(Comm_test_inter)                                                                                                 \
    X(Comm_size) X(Comm_remote_size) X(Comm_group) X(Comm_remote_group) X(Group_translate_ranks) X(Group_free)
// On x86-64 and aarch64, words are passed to these as to any other function.
#define FIELD(name) int (*name)(word, ...);
#define LOOK_UP(name) is_whole &= (functions.name = find_function("PMPI_" #name)) != NULL;

static struct { FUNCTIONS(FIELD) } functions;
static unsigned generation = 1;

struct search {
    size_t index;
    const char *path;
};

static int visit(struct dl_phdr_info *info, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    search->path = info->dlpi_name;
    return search->index-- == 0;
}

static bool is_ours(const void *address) {
    Dl_info own, other;
    return dladdr(&mpi, &own) && dladdr(address, &other) && own.dli_fbase == other.dli_fbase;
}

void *find_function(const char *name) {
    int saved = errno;
    void *found = dlsym(RTLD_NEXT, name);
    struct search search;
    // The first is the program, whose handle would lead back here.
    for (size_t index = 1; !found && (search.index = index, dl_iterate_phdr(visit, &search)); index++) {
        void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        found = library ? dlsym(library, name) : NULL;
        if (found && is_ours(found))
            found = NULL;
        // The one that has it stays loaded, since its address is kept.
        if (library && !found)
            dlclose(library);
    }
    dlerror();
    errno = saved;
    return found;
}

void learn_abi(void) {
    // The program may have the only copy that is in use.
    void *world = dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world");
    bool is_whole = true;
    FUNCTIONS(LOOK_UP)
    if (is_whole && (world || (world = find_function("ompi_mpi_comm_world"))))
        mpi = (struct mpi){OPEN_MPI, (word)world, .in_place = 1, .ignored_status = 0, .no_peer = -2};
    else if (is_whole && find_function("MPIR_Dup_fn"))
        mpi = (struct mpi){MPICH, 0x44000000, .in_place = (word)-1, .ignored_status = 1, .no_peer = -1};
    else
        tachos_note("MPI", "has the ABI of neither Open MPI nor MPICH, so its calls have no bytes or peers", "");
}

uint64_t bytes_of(int64_t count, word type) {
    int64_t size = 0;
    // With a count of 0 the type need not be valid.
    if (count > 0)
        functions.Type_size_x(type, &size);
    return size > 0 ? (uint64_t)count * (uint64_t)size : 0;
}

static bool is_inter(word communicator) {
    int flag = 0;
    functions.Comm_test_inter(communicator, &flag);
    return flag;
}

int size_of(word communicator) {
    int size = 0;
    (is_inter(communicator) ? functions.Comm_remote_size : functions.Comm_size)(communicator, &size);
    return size;
}

static int translate(word communicator, int rank) {
    word group = 0, everyone = 0;
    int translated = -1;
    (is_inter(communicator) ? functions.Comm_remote_group : functions.Comm_group)(communicator, &group);
    functions.Comm_group(mpi.world, &everyone);
    functions.Group_translate_ranks(group, 1, &rank, everyone, &translated);
    functions.Group_free((word)&group);
    functions.Group_free((word)&everyone);
    return translated < 0 ? -1 : translated;
}

int world_rank(word communicator, int rank) {
    static __thread struct peer {
        word communicator;
        unsigned generation;
        int rank, in_world;
    } peers[REMEMBERED_PEERS];
    if (rank < 0 || is_world(communicator))
        return rank < 0 ? -1 : rank;
    communicator = mpi.abi == MPICH ? (uint32_t)communicator : communicator;
    unsigned now = __atomic_load_n(&generation, __ATOMIC_RELAXED);
    struct peer *peer = &peers[((communicator * 0x9e3779b97f4a7c15 >> 40) + (unsigned)rank) % REMEMBERED_PEERS];
    if (peer->communicator != communicator || peer->generation != now || peer->rank != rank)
        *peer = (struct peer){communicator, now, rank, translate(communicator, rank)};
    return peer->in_world;
}

void forget_communicators(void) { __atomic_add_fetch(&generation, 1, __ATOMIC_RELAXED); }

// Open MPI's has the source, tag, error, a flag and a 64-bit count. MPICH's has the count's low half, its high half
// above a flag, the source and the tag.
uint64_t received_bytes(const struct status *status) {
    const int32_t *fields = status->fields;
    uint64_t low = (uint32_t)fields[mpi.abi == MPICH ? 0 : 4];
    uint64_t high = mpi.abi == MPICH ? (uint32_t)fields[1] >> 1 : (uint32_t)fields[5];
    return high << 32 | low;
}

struct moved received(word communicator, const struct status *status) {
    const int32_t *envelope = status->fields + (mpi.abi == MPICH ? 2 : 0);
    return (struct moved){received_bytes(status), RECEIVED, world_rank(communicator, envelope[0]), envelope[1]};
}
