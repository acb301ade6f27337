! The ring of ring.c, through the binding that is chosen.
program ring
#if BINDING == 2008
    use mpi_f08
#elif BINDING == 90
    use mpi
#endif
    implicit none
#if BINDING == 77
    include 'mpif.h'
#endif
    integer :: rank, ranks, step, total, error, outgoing(250), incoming(500)

    outgoing = 0
    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
    do step = 0, 99
        if (mod(rank, 2) == 0) call MPI_Send(outgoing, 250, MPI_INTEGER, mod(rank + 1, ranks), step, MPI_COMM_WORLD, error)
        call MPI_Recv(incoming, 500, MPI_INTEGER, modulo(rank - 1, ranks), step, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
        if (mod(rank, 2) == 1) call MPI_Send(outgoing, 250, MPI_INTEGER, mod(rank + 1, ranks), step, MPI_COMM_WORLD, error)
        call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    end do
    call MPI_Finalize(error)
end program
