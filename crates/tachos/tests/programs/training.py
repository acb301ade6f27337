"""Trains on CPUs under torchrun. Rank 1 is slow to load its batches, and prints for how many nanoseconds."""

import time

import torch
from torch import distributed, nn


def load_batch(is_slow):
    time.sleep(0.1 if is_slow else 0)
    return torch.randn(16, 256)


distributed.init_process_group("gloo")
is_slow, lost = distributed.get_rank() == 1, 0
layers = nn.Sequential(*[nn.Linear(256, 256) for _ in range(4)])
model = nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.2)
for _ in range(40):
    began = time.monotonic_ns()
    batch = load_batch(is_slow)
    lost += time.monotonic_ns() - began
    model(batch).sum().backward()
if is_slow:
    print(lost)
distributed.destroy_process_group()
