// Ranks that pass 100 messages of 1,000 bytes round a ring, and sum a number after each. The argument adds to that.
#include "prelude.h"

#include <mpi.h>

enum { STEPS = 100, WORDS = 250 };

static int rank, size, out[WORDS], in[2 * WORDS];

// Rank 0 sends to the last rank by the number that a reversed communicator gives it.
static void tour(void) {
    MPI_Comm reversed;
    MPI_Request requests[2];
    MPI_Status status;
    MPI_File file;
    int count;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    if (rank == 0)
        MPI_Send(out, 3, MPI_DOUBLE, 0, 7, reversed);
    if (rank == size - 1) {
        MPI_Recv(in, 100, MPI_DOUBLE, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &status);
        assert(MPI_Get_count(&status, MPI_DOUBLE, &count) == MPI_SUCCESS && count == 3 && status.MPI_TAG == 7);
    }
    MPI_Comm_free(&reversed);
    MPI_Send(out, 1, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    MPI_Irecv(in, 5, MPI_INT, rank, 1, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(out, 5, MPI_INT, rank, 1, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, (MPI_Status[2]){0});
    MPI_Message message;
    MPI_Sendrecv(out, 2, MPI_INT, rank ? MPI_PROC_NULL : 1, 2, in, 9, MPI_INT, rank ? 0 : MPI_PROC_NULL, 2,
                 MPI_COMM_WORLD, &status);
    if (rank == 0)
        MPI_Ssend(out, 3, MPI_INT, 1, 3, MPI_COMM_WORLD);
    if (rank == 1) {
        MPI_Mprobe(0, 3, MPI_COMM_WORLD, &message, &status);
        MPI_Mrecv(in, 9, MPI_INT, &message, MPI_STATUS_IGNORE);
    }
    MPI_Bcast(out, 10, MPI_CHAR, 1, MPI_COMM_WORLD);
    MPI_Gather(rank ? (void *)out : MPI_IN_PLACE, 2, rank ? MPI_INT : MPI_DATATYPE_NULL, in, 2, MPI_INT, 0,
               MPI_COMM_WORLD);
    MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_File_open(MPI_COMM_WORLD, "file", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    MPI_File_write_at_all(file, rank * 64, out, 16, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_read_at(file, rank * 64, in, 4, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
}

int main(int count, char **words) {
    const char *scene = words[count - 1];
    long long slept = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int step = 0, sum; step < STEPS; step++) {
        long long began = now();
        roctxRangePushA("compute");
        if (!strcmp(scene, "slow") && rank == 2)
            usleep(15000);
        roctxRangePop();
        slept += now() - began;
        int next = (rank + 1) % size, previous = (rank + size - 1) % size;
        if (rank % 2 == 0)
            MPI_Send(out, WORDS, MPI_INT, next, step, MPI_COMM_WORLD);
        MPI_Recv(in, 2 * WORDS, MPI_INT, previous, step, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank % 2 == 1)
            MPI_Send(out, WORDS, MPI_INT, next, step, MPI_COMM_WORLD);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        assert(sum == size * (size - 1) / 2);
    }
    if (!strcmp(scene, "tour"))
        tour();
    if (!strcmp(scene, "killed")) {
        // So that all have returned from their last call, and their recorders have flushed it.
        usleep(rank == 1 ? 1000000 : 0);
        if (rank == 1)
            raise(SIGKILL);
    }
    if (rank == 2)
        printf("%lld\n", slept);
    MPI_Finalize();
}
