import gc
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from support import PRELUDE, capture

import lanewise as lw
from lanewise import grid


@lw.kernel
def add_one(src, dst):
    if grid.thread_id() < len(src):
        dst[grid.thread_id()] = src[grid.thread_id()] + 1


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int8", "uint32"])
def test_pytorch_tensors(torch, device, name):
    if not device.name.startswith(("cpu", "cuda")):
        pytest.skip("PyTorch has no such device")
    src = torch.arange(100, device=device.name).to(getattr(torch, name))[3::2]
    dst = torch.empty(len(src), dtype=src.dtype, device=device.name)
    add_one[2, 32](src, dst)
    assert dst.tolist() == list(range(4, 101, 2))
    assert torch.from_dlpack(lw.to_device(dst, device)).tolist() == dst.tolist()


def test_no_framework_is_imported(tmp_path):
    source = """
import sys
import numpy as np

@lw.kernel
def fill(a):
    a[0] = 1

fill[1, 1](lw.to_device(np.zeros(1), "cpu"))
print(*sys.modules)
"""
    (script := tmp_path / "script.py").write_text(PRELUDE + source)
    modules = set(subprocess.check_output([sys.executable, script], text=True).split())
    assert "lanewise._runtime.frameworks.pytorch" in modules
    assert modules.isdisjoint({"torch", "cupy", "jax"})


def test_tensors_without_plain_memory_are_refused(torch):
    conjugated = (torch.zeros(4) * 1j).conj()
    for src in (torch.zeros(4, device="meta"), torch.zeros(4).to_sparse(), conjugated):
        with pytest.raises(lw.LaunchError, match="`src`"):
            add_one[1, 32](src, torch.zeros(4))
    with pytest.raises(lw.LaunchError, match=r"`dst`.*broadcast"):
        add_one[1, 32](torch.zeros(4), torch.zeros(1).expand(4))
    shifted = torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1)
    with pytest.raises(lw.LaunchError, match=r"`dst`.*not aligned"):
        add_one[1, 32](torch.zeros(4), shifted)


@pytest.mark.parametrize("how", ["current", "given", "own output", "host output"])
def test_a_kernel_on_a_side_stream_sees_earlier_work(cuda, torch, how):
    src, side = torch.zeros(64, device="cuda"), torch.cuda.Stream()
    outputs = {"own output": lw.zeros(64, lw.f32, cuda), "host output": np.zeros(64, "f4")}
    dst = outputs.get(how, torch.zeros(64, device="cuda"))
    add_one.on(cuda)[2, 32](src, dst)  # compile first, since loading code may wait for the device
    src.fill_(0)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        src.fill_(41)
        if how != "given":
            add_one.on(cuda)[2, 32](src, dst)
    if how == "given":
        add_one[2, 32, side](src, dst)
    assert how == "host output" or not side.query(), "the launch must not wait"
    assert (lw.to_device(dst, "cpu").numpy() == 42).all()


@pytest.mark.parametrize("earlier_launches", [0, 3])
def test_cuda_graph_capture(cuda, torch, eager, earlier_launches):
    """The kernel compiles in mid-capture, or is launched natively before. The graph outlives it."""
    kernel, a = lw.kernel(add_one.__wrapped__), torch.zeros(64, device="cuda")
    own = lw.zeros(64, lw.f32, cuda)
    for _ in range(earlier_launches):
        kernel[2, 32](a, a)
    graph = torch.cuda.CUDAGraph()
    with capture(graph):
        kernel[2, 32](a, a)
        kernel[2, 32](a, own)
    del kernel
    gc.collect()
    graph.replay()
    graph.replay()
    assert a.tolist() == [earlier_launches + 2] * 64
    assert own.numpy().tolist() == [earlier_launches + 3] * 64


def test_freeing_and_allocating_do_not_spoil_a_capture(cuda, torch):
    a, kernel = torch.zeros(64, device="cuda"), lw.kernel(add_one.__wrapped__)
    kernel[2, 32](a, a)
    doomed = [kernel, lw.zeros(9, lw.f32, cuda), torch.from_dlpack(lw.zeros(9, lw.f32, cuda))]
    del kernel
    graph = torch.cuda.CUDAGraph()
    with capture(graph):
        a += 1
        doomed.clear()
        gc.collect()
        lw.empty(12_345_678, lw.u8, cuda)
        a += 1
    graph.replay()
    assert a.tolist() == [3] * 64


@pytest.mark.parametrize("what", ["exported memory", "memory on a given stream", "code"])
def test_what_queued_work_uses_is_not_freed_under_it(cuda, torch, what):
    kernel, side = lw.kernel(add_one.__wrapped__), torch.cuda.Stream()
    src, dst = lw.zeros(1 << 22, lw.f32, cuda), torch.zeros(64, device="cuda")
    src = torch.from_dlpack(src) if what == "exported memory" else src
    kernel[2, 32](src, dst)
    dst.zero_()
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
    kernel[2, 32, side](src, dst)
    assert not side.query()
    if what == "code":
        del kernel
    else:
        del src
    gc.collect()
    lw.to_device(np.full(1 << 22, 5, "f4"), cuda)
    side.synchronize()
    assert dst.tolist() == [1] * 64


def test_dlpack_orders_the_consumers_stream_without_waiting(cuda, torch):
    array, side = lw.zeros(64, lw.f32, cuda), torch.cuda.Stream()
    add_one[2, 32](array, array)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    torch.cuda._sleep(200_000_000)
    add_one[2, 32](array, array)
    with torch.cuda.stream(side):
        tensor = torch.from_dlpack(array)
        assert not side.query()
        assert tensor.tolist() == [2] * 64
    assert np.from_dlpack(array, device="cpu").tolist() == [2] * 64


def test_cupy_on_its_current_stream(cuda):
    cupy = pytest.importorskip("cupy")
    spin = cupy.RawKernel(
        'extern "C" __global__ void spin() { long t = clock64(); while (clock64() - t < 2e8); }',
        "spin",
    )
    src, dst = cupy.zeros(128, "f4")[::-2], cupy.zeros(64, "f4")
    add_one[2, 32](src, dst)
    src.fill(0)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        spin((1,), (1,), ())
        src.fill(41)
        add_one[2, 32](src, dst)
        assert not stream.done
        assert dst.tolist() == [42] * 64
    assert cupy.from_dlpack(lw.to_device(dst, cuda)).tolist() == [42] * 64


def test_jax_arrays_are_read_but_never_written(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    src = jax.numpy.arange(64.0)
    dst = lw.zeros(64, lw.f32, "cuda" if jax.default_backend() == "gpu" else "cpu")
    add_one[2, 32](src * 2, dst)
    assert dst.numpy().tolist() == list(range(1, 128, 2))
    with pytest.raises(lw.LaunchError, match=r"`dst`.*read-only"):
        add_one[2, 32](dst, src)


def test_arrays_on_different_devices_are_refused_by_name(cuda):
    on_gpu = lw.zeros(4, lw.f32, cuda)
    with pytest.raises(lw.LaunchError, match=r"`dst`.*on cpu.*`src` is on cuda:0"):
        add_one[1, 32](on_gpu, np.zeros(4, "f4"))
    with pytest.raises(lw.LaunchError, match=r"`src` is on cuda:0.*bound to cpu"):
        add_one.on("cpu")[1, 32](on_gpu, on_gpu)


def test_a_library_may_narrow_a_result_only_if_it_fits():
    class Library:
        """It behaves as JAX does without its 64-bit mode."""

        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.array.__dlpack_device__()

        def __array_namespace__(self):
            return SimpleNamespace(from_dlpack=lambda x: np.from_dlpack(x).astype(np.int32))

    assert lw.ops.sum(Library(np.full(2, -(2**30), np.int32))) == -(2**31)
    with pytest.raises(lw.LaunchError, match=r"needs i64.*jax_enable_x64"):
        lw.ops.sum(Library(np.full(2, 2**30, np.int32)))
