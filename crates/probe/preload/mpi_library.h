// The MPI library that a program has loaded, whichever ABI it has.
//
// Every argument of the functions that are wrapped or called is an integer or a pointer, in a word of its own. A handle
// is a pointer in Open MPI and an `int` in MPICH and its relatives, so it is only ever passed on.
#pragma once

#include "preload.h"

#include <stdint.h>

typedef uintptr_t word;

// As in the probe's `mpi.rs`.
struct moved {
    uint64_t bytes;
    enum { SENT, RECEIVED, POSTED, OTHER, MEETING } kind;
    int32_t peer, tag;
};

// Large enough for either ABI's.
struct status {
    _Alignas(8) int32_t fields[8];
};

extern struct mpi {
    enum { UNKNOWN, OPEN_MPI, MPICH } abi;
    word world, in_place, ignored_status;
    int no_peer;
} mpi;

// A definition other than this library's, even in one that was opened as local, as Python's modules are.
void *find_function(const char *name);

// Fills `mpi`. The others are only for an ABI that is known, and for arguments that a call has accepted.
void learn_abi(void);

static inline bool is_world(word communicator) {
    return mpi.abi == MPICH ? (int)communicator == (int)mpi.world : communicator == mpi.world;
}

uint64_t bytes_of(int64_t count, word type);

// The number of peers that a communicator has.
int size_of(word communicator);

// -1 for a wildcard, or a process of another job.
int world_rank(word communicator, int rank);

// A handle may be used again for another communicator.
void forget_communicators(void);

struct moved received(word communicator, const struct status *status);
uint64_t received_bytes(const struct status *status);
