"""Known CUDA work through Python's frameworks. The argument names a function here."""

import collections
import json
import os
import sys
import time

MISSING = 77


def need(name):
    try:
        return __import__(name)
    except ImportError as error:
        print(error)
        sys.exit(MISSING)


def training():
    """Gives a function that takes 20 steps, with the libraries' choices of kernels already made."""
    torch = need("torch")
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, device="cuda")
    optimizer = torch.optim.SGD(layer.parameters(), lr=1e-3)
    batch = torch.randn(16, 256, 1024, device="cuda")

    def steps():
        for _ in range(20):
            with torch.cuda.nvtx.range("forward"):
                loss = layer(batch).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        torch.cuda.synchronize()

    steps()
    return torch, steps


def train():
    torch, steps = training()
    with torch.cuda.nvtx.range("steps"):
        steps()


def train_profiled():
    """Prints torch.profiler's count and nanoseconds for each kernel."""
    torch, steps = training()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        steps()
    totals = collections.defaultdict(lambda: [0, 0])
    for event in profile.events():
        if event.device_type.name == "CUDA" and not event.name.startswith(("Memcpy", "Memset")):
            totals[event.name][0] += 1
            totals[event.name][1] += round(event.time_range.elapsed_us() * 1000)
    print(json.dumps(list(totals.values())))


def rank(index):
    torch = need("torch")
    for _ in range(index + 1):
        torch.cuda._sleep(1000)
    torch.cuda.synchronize()


def workers():
    torch = need("torch")
    for method in ("spawn", "fork"):
        torch.multiprocessing.start_processes(rank, nprocs=2, start_method=method)


def torch_graph():
    torch = need("torch")
    values, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(5):
            values.add_(1)
    for _ in range(4):
        graph.replay()
    assert values[0].item() == 20


def triton_kernel():
    torch, triton = need("torch"), need("triton")
    global language
    language = triton.language

    @triton.jit
    def known(values):
        language.store(values + language.program_id(0), 1.0)

    values = torch.zeros(8, device="cuda")
    for _ in range(7):
        known[(8,)](values)
    assert values.sum().item() == 8


def cupy_kernel():
    cupy = need("cupy")
    known = cupy.RawKernel('extern "C" __global__ void known(float *values) { values[blockIdx.x] = 1; }', "known")
    values = cupy.zeros(8, "float32")
    for _ in range(7):
        known((8,), (1,), (values,))
    assert values.get().sum() == 8


def jax_steps():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax = need("jax")
    step, values = jax.jit(lambda values: jax.numpy.tanh(values) + 1), jax.numpy.zeros(1024)
    for _ in range(7):
        values = step(values)
    values.block_until_ready()
    return jax, step, values


def jax_profiled():
    """JAX gets CUPTI's functions by dlsym."""
    jax, step, values = jax_steps()
    with jax.profiler.trace("jax-trace"):
        for _ in range(3):
            step(values).block_until_ready()
    (path,) = [f"{folder}/{name}" for folder, _, names in os.walk("jax-trace") for name in names if ".xplane" in name]
    planes = [plane for plane in jax.profiler.ProfileData.from_file(path).planes if "GPU" in plane.name]
    streams = [line for plane in planes for line in plane.lines if line.name.startswith("Stream")]
    assert sum("fusion" in event.name for line in streams for event in line.events) == 3


def tiny():
    torch = need("torch")
    values, best = torch.zeros(1, device="cuda"), float("inf")
    for _ in range(5):
        began = time.perf_counter_ns()
        for _ in range(20000):
            values.add_(1)
        torch.cuda.synchronize()
        best = min(best, time.perf_counter_ns() - began)
    print(best // 20000, "ns a kernel", flush=True)


def tiny_profiled():
    """With the least that torch.profiler can record, and none of its work afterwards."""
    torch = need("torch")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        tiny()
        os._exit(0)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
