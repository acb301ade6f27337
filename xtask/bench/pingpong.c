// Prints the nanoseconds of one call in an 8-byte ping-pong, or with an argument the seconds of a job that computes.
#include "prelude.h"

#include <mpi.h>

enum { TRIPS = 2000000 };

int main(int count, char **words) {
    int rank, computes = count > 1;
    double value = 1;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    long long began = now();
    for (int step = 0; computes && step < 300; step++) {
        for (int index = 0; index < 4000000; index++)
            value = value * 0.999999 + 1e-6;
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    }
    for (int trip = 0; !computes && trip < TRIPS; trip++) {
        if (rank == 0)
            MPI_Send(&value, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&value, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
    // A trip is two calls of each rank.
    if (rank == 0)
        printf("%f\n", (double)(now() - began) / (computes ? 1e9 : 2 * TRIPS));
    MPI_Finalize();
}
