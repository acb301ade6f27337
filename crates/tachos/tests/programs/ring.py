"""The ring of ring.c, through mpi4py, and then an exchange whose counts are arrays."""

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
outgoing, incoming = numpy.zeros(250, "i"), numpy.zeros(500, "i")
for step in range(100):
    if rank % 2 == 0:
        world.Send(outgoing, (rank + 1) % size, step)
    world.Recv(incoming, (rank - 1) % size, step)
    if rank % 2 == 1:
        world.Send(outgoing, (rank + 1) % size, step)
    world.Allreduce(outgoing[:1], incoming[:1])
outgoing[:] = rank
world.Alltoallv([outgoing, [3] * size], [incoming, [3] * size])
assert list(incoming[: 3 * size : 3]) == list(range(size))
