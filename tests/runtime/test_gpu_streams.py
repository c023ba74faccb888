"""Order, lifetimes and graphs on a real GPU, beside PyTorch, CuPy and JAX."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest
from runtime.waiting import comes_true
from support import PRELUDE, capture

import lanewise as lw
from lanewise import grid, ops

SIZE = 1 << 20
LAUNCH = SIZE // 256, 256
PATIENCE = 3  # seconds, for a thread of the driver's or of JAX's to report


@lw.kernel
def add(src, dst, amount):
    dst[grid.thread_id()] = src[grid.thread_id()] + amount


@lw.kernel
def clear(a, count):
    if grid.thread_id() < count:
        a[grid.thread_id()] = 0


@pytest.fixture
def gpu_torch(cuda, torch, eager):
    """All the code is loaded and the memory cached, because both may wait for the GPU."""
    a, b = torch.zeros(SIZE, device="cuda"), torch.full((SIZE,), 1.0, device="cuda")
    for _ in range(3):
        add[LAUNCH](a, b, 1.0)
        add[LAUNCH](a, a, 1.0)
        ops.min(lw.zeros(SIZE, lw.f32, cuda))
    torch.cuda._sleep(1)
    gc.collect()  # and so may freeing what earlier tests have left
    lw.synchronize(cuda)
    return torch


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip("jax")


def busy_stream(torch):
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(300_000_000)
    return stream


def values(array):
    return np.unique(lw.to_device(array, "cpu").numpy()).tolist()


@pytest.mark.parametrize("reader", ["default", "given", "ops", "dlpack", "interface"])
def test_our_array_is_written_on_one_stream_and_read_on_another(gpu_torch, cuda, reader):
    torch, (a, b) = gpu_torch, (lw.zeros(SIZE, lw.f32, cuda) for _ in "ab")
    stream, other = busy_stream(torch), torch.cuda.Stream()
    add[(*LAUNCH, stream)](a, a, 3.0)
    assert not stream.query()
    if reader == "ops":
        b = ops.min(a)
    elif reader in ("default", "given"):
        add[(*LAUNCH, other if reader == "given" else None)](a, b, 0.0)
    else:
        with torch.cuda.stream(other):
            b = torch.from_dlpack(a) if reader == "dlpack" else torch.as_tensor(a, device="cuda")
            b = b.clone()
    assert values(b) == [3]


@pytest.mark.parametrize("given", [False, True])
def test_a_tensor_is_written_on_a_given_stream_and_read_on_another(gpu_torch, given):
    torch, (a, b) = gpu_torch, gpu_torch.zeros(2, SIZE, device="cuda")
    stream, other = busy_stream(torch), torch.cuda.Stream()
    add[(*LAUNCH, stream)](a, a, 3.0)
    add[(*LAUNCH, other if given else None)](a, b, 1.0)
    assert values(b) == [4]


def test_the_native_launcher_refuses_freed_storage(gpu_torch):
    live, freed = (gpu_torch.zeros(SIZE + 64, device="cuda")[64:] for _ in "ab")
    freed.untyped_storage().resize_(0)
    for _ in range(3):
        clear[1, 1](live, 0)
    with pytest.raises(lw.LaunchError, match="no memory of its own"):
        clear[1, 1](freed, 0)


def test_a_given_stream_sees_earlier_work_on_the_current_one(gpu_torch):
    a, stream = gpu_torch.zeros(SIZE, device="cuda"), gpu_torch.cuda.Stream()
    gpu_torch.cuda._sleep(300_000_000)
    add[(*LAUNCH, stream)](a.fill_(4), a, 1.0)
    assert values(a) == [5]


def test_a_tensor_outlives_its_name_until_the_launch_ends(gpu_torch):
    torch = gpu_torch
    out, a = (torch.full((SIZE,), 1.0, device="cuda") for _ in "ab")
    stream, alive = busy_stream(torch), weakref.ref(a)
    add[(*LAUNCH, stream)](a, out, 1.0)
    del a
    successors = [torch.full((SIZE,), 9.0, device="cuda") for _ in range(4)]
    assert values(out) == [2] and values(successors[0]) == [9]
    assert alive() is None


def test_launches_on_our_arrays_join_pytorchs_capture(gpu_torch, cuda):
    torch, a = gpu_torch, lw.zeros(SIZE, lw.f32, cuda)
    total, graph = torch.zeros((), device="cuda"), torch.cuda.CUDAGraph()
    add[LAUNCH](a, a, 0.0)
    with capture(graph):
        add[LAUNCH](a, a, 1.0)
        ops.sum(a, out=total)
        fresh = lw.zeros(SIZE, lw.f32, cuda)
        add[LAUNCH](fresh, fresh, 5.0)
        for attempt in (a.numpy, lw.synchronize, lambda: ops.compact(a, a)):
            with pytest.raises(lw.DeviceError, match="being captured"):
                attempt()
    assert values(a) == [0]
    for replays in (1, 2):
        graph.replay()
        assert total.item() == replays * SIZE and values(fresh) == [5]


def test_a_graph_holds_our_memory_for_as_long_as_it_lives(gpu_torch, cuda):
    torch, a = gpu_torch, lw.to_device(np.ones(SIZE, "f4"), cuda)
    out, graph = torch.zeros(SIZE, device="cuda"), torch.cuda.CUDAGraph()
    with capture(graph):
        between = torch.empty_like(out)
        add[LAUNCH](a, between, 1.0)
        add[LAUNCH](between, out, 1.0)
    ours, theirs = weakref.ref(a._view.owner), weakref.ref(between)
    del a, between
    lw.synchronize()
    graph.replay()
    assert values(out) == [3] and ours() is not None and theirs() is None
    del graph
    gc.collect()
    lw.synchronize(cuda)
    assert comes_true(lambda: ours() is None, PATIENCE)


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("kind", ["cupy", "ours", "torch"])
@pytest.mark.parametrize("name", ["sum", "cumsum"])
def test_a_cupy_graph_keeps_its_scratch(cupy, gpu_torch, kind, name, non_blocking):
    torch, function = gpu_torch, getattr(ops, name)
    move = {
        "cupy": cupy.asarray,
        "ours": lambda x: lw.to_device(x, "cuda"),
        "torch": lambda x: torch.tensor(x).cuda(),
    }[kind]
    ones = np.ones(SIZE, "f4")
    wanted = np.asarray(getattr(np, name)(ones))
    stream = cupy.cuda.Stream(non_blocking=non_blocking)
    with stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        a, out = move(ones), move(np.zeros_like(wanted))
        function(move(ones), out=move(wanted))
        stream.synchronize()
        stream.begin_capture()
        function(a, out=out)
        graph = stream.end_capture()
        later = [move(np.full(size, 7, "f4")) for size in (128, 512, 2048) for _ in range(40)]
        graph.launch(stream)
        stream.synchronize()
        assert (lw.to_device(out, "cpu").numpy() == wanted).all()
        assert all(values(array) == [7] for array in later)


def test_a_jax_input_can_be_donated_after_a_launch(jax):
    step = jax.jit(lambda x: x * 2, donate_argnums=0)
    for _ in range(3):
        x = jax.numpy.ones(SIZE)
        assert ops.sum(x) == SIZE
        assert step(x)[0] == 2 and x.is_deleted()


def test_a_jax_input_is_freed_after_a_launch(cuda, jax):
    if jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")

    def bytes_in_use():
        return jax.devices()[0].memory_stats()["bytes_in_use"]

    x, out = jax.numpy.ones(16 * SIZE).block_until_ready(), lw.zeros(SIZE, lw.f32, cuda)
    limit = bytes_in_use() - x.nbytes // 2
    add[LAUNCH](x, out, 1.0)
    del x
    assert comes_true(lambda: bytes_in_use() < limit, PATIENCE) and values(out) == [2]


def test_jax_does_not_narrow_a_result_that_needs_64_bits(jax):
    large = jax.numpy.full(1000, 2**30 + 1)
    for function in (ops.sum, ops.cumsum):
        with pytest.raises(lw.LaunchError, match="jax_enable_x64"):
            function(large)
    assert ops.sum(large[:1]) == 2**30 + 1 and ops.argmax(large.at[7].add(1)) == 7
    jax.config.update("jax_enable_x64", True)
    try:
        assert ops.sum(large).item() == 1000 * (2**30 + 1)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_jax_transformations_are_refused(jax):
    for transform in (jax.jit, jax.grad, jax.vmap):
        with pytest.raises(lw.LaunchError, match="`a` of `sum`"):
            transform(ops.sum)(jax.numpy.ones(4))


THREADS = """
import threading

@lw.kernel
def slowly_set(a, steps):
    noise = a[1]
    for _ in range(steps):
        noise = noise * noise + 3
    a[0], a[1] = steps, noise

def write(steps, queued, read):
    slowly_set[1, 1](a, steps)
    queued.set()
    read.wait(10)  # a thread's own stream is waited for when the thread ends

a = lw.zeros(2, lw.u32, "cuda")
for steps in (1, 50_000_001):
    queued, read = threading.Event(), threading.Event()
    threading.Thread(target=write, args=(steps, queued, read), daemon=True).start()
    assert queued.wait(10)
    print(lw.ops.compact(a, a).numpy()[0])
    read.set()
"""


def test_threads_share_the_default_stream_whatever_the_bindings_default(cuda, tmp_path):
    (script := tmp_path / "script.py").write_text(PRELUDE + THREADS)
    environment = os.environ | {"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    output = subprocess.check_output([sys.executable, script], env=environment, timeout=30)
    assert output.split() == [b"1", b"50000001"]
