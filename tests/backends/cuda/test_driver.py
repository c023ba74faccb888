"""What the CUDA back end asks of a driver, which here is a mock with two GPUs."""

import ctypes
import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from backends.cuda.mock import Borrowed, Elsewhere
from support import make_kernel

import lanewise as lw
from lanewise._runtime.frameworks import dlpack_abi

SIDE, OTHER = 1 << 30, 1 << 31


@pytest.fixture
def kernel(mock_cuda, eager):
    return make_kernel("a, b", "a[0] = b[0]")


def vector(**options):
    return Elsewhere(1 << 40, (4,), (1,), lw.f32, **options)


def own(size=4):
    return lw.empty(size, lw.f32, "cuda")


def test_cuda_means_the_current_gpu(mock_cuda, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    assert lw.device().name == lw.device("cuda").name == "cuda:0"
    with lw.device("cuda:1")._context.current():
        assert lw.device().name == own().device.name == lw.devices()[0].name == "cuda:1"
        assert lw.device("cuda:0").name == "cuda:0"
    gpus = SimpleNamespace(is_initialized=lambda: True, current_device=lambda: 1)
    torch = SimpleNamespace(cuda=gpus, version=SimpleNamespace(hip=None))
    monkeypatch.setitem(sys.modules, "torch", torch)
    assert lw.device().name == lw.device("cuda").name == "cuda:1"


def test_a_launch_goes_to_its_arrays_gpu_and_restores_the_current_one(mock_cuda, kernel):
    first, second = (lw.device(f"cuda:{n}")._context for n in (0, 1))
    with first.current():
        for _ in range(3):
            kernel[1, 1](vector(gpu="cuda:1"), vector(gpu="cuda:1"))
            assert mock_cuda.thread.contexts == [first.number]
    assert [launch.context for launch in mock_cuda.launches] == [second.number] * 3
    with pytest.raises(lw.LaunchError, match=r"`b`.*on cuda:0, but `a` is on cuda:1"):
        kernel[1, 1](vector(gpu="cuda:1"), vector())


def test_nothing_spoils_a_capture_and_the_graphs_code_stays_loaded(mock_cuda, kernel):
    captured, other = make_kernel("a, b", "a[1] = b[1]"), make_kernel("a", "a[2] = 1")
    exported, a = own().__dlpack__(), vector(stream=SIDE)
    for _ in range(3):
        captured[1, 1](a, a)
        other[1, 1](a)
    mock_cuda.capturing.add(SIDE)
    captured[1, 1](a, a)
    kernel[1, 1](a, own())
    kernel[1, 1, SIDE](own(), Borrowed())
    with pytest.raises(lw.LaunchError, match="cannot capture a launch on host arrays"):
        kernel.on("cuda")[1, 1](a, np.zeros(4, "f4"))
    del captured, other, exported
    gc.collect()
    assert mock_cuda.count("cuMemFree") and mock_cuda.count("cuModuleUnload") == 1
    assert {launch.function for launch in mock_cuda.launches[-3:]} <= set(mock_cuda.modules)
    assert not mock_cuda.spoiled_capture and not mock_cuda.waits


def test_copies_of_host_arrays_are_waited_for_even_if_the_launch_fails(mock_cuda, kernel):
    mock_cuda.failures["cuLaunchKernel"] = "LAUNCH_OUT_OF_RESOURCES"
    with pytest.raises(lw.DeviceError, match="out of resources"):
        kernel.on("cuda")[1, 1, SIDE](np.zeros(1), np.ones(1))
    assert mock_cuda.host_waits == [SIDE] and set(mock_cuda.waits) == {(0, SIDE)}


@pytest.mark.parametrize("wanted", [0, 1])
def test_the_driver_keeps_python_lines_when_asked(mock_cuda, kernel, monkeypatch, wanted):
    monkeypatch.setenv("LANEWISE_LINE_INFO", str(wanted))
    kernel[1, 1](vector(), vector())
    assert mock_cuda.jit_options.get("CU_JIT_GENERATE_LINE_INFO", 0) == wanted


def test_freed_memory_is_reused_without_the_driver(mock_cuda):
    own(1000)
    mock_cuda.calls.clear()
    addresses = {lw.empty(size, lw.f32, "cuda:0")._view.address for size in range(900, 1024)}
    assert len(addresses) == 1 and not mock_cuda.calls
    alive = [own(size) for size in (0, 0, 1, 1000, 1000, 100_001)]
    assert len({array._view.address for array in alive}) == len(alive)
    assert all(mock_cuda.memory[array._view.address][1] >= 4 * array.size for array in alive)


def test_memory_that_others_have_seen_is_not_reused(mock_cuda):
    own().__dlpack__(stream=-1)
    assert own().__cuda_array_interface__
    assert not mock_cuda.memory


def test_kept_memory_is_bounded_and_yields_to_need(mock_cuda):
    total = mock_cuda.free_bytes
    for size in range(1000, 300_000, 3000):
        own(size)
        assert total - mock_cuda.free_bytes <= total // 16
    own()
    assert own(total // 4).size == total // 4
    with pytest.raises(lw.DeviceError, match="out of memory"):
        own(total)


@pytest.mark.parametrize(("stream", "waits"), [(None, []), (1, []), (-1, []), (SIDE, [(0, SIDE)])])
def test_dlpack_export_orders_the_consumers_stream(mock_cuda, stream, waits):
    array = lw.empty((2, 3), lw.bf16, "cuda:1")
    capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    tensor, writable = dlpack_abi.peek(capsule)
    assert (tensor.device_type, tensor.device_id, tensor.code, tensor.bits) == (2, 1, 4, 16)
    assert writable and tensor.data == array._view.address
    assert mock_cuda.waits == waits and not mock_cuda.count("cuCtxSynchronize")


def test_dlpack_copies_are_made_only_where_allowed_and_are_marked(mock_cuda):
    array = lw.to_device(np.arange(3.0), "cuda")
    assert np.from_dlpack(array, device="cpu").tolist() == np.asarray(array).tolist() == [0, 1, 2]
    capsule = array.__dlpack__(max_version=(1, 0), copy=True)
    tensor, writable = dlpack_abi.peek(capsule)
    assert tensor.data != array._view.address and not writable
    assert ctypes.c_uint64.from_address(ctypes.addressof(tensor) - 8).value == 2  # IS_COPIED
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 1)}, {"stream": -2}):
        with pytest.raises(BufferError):
            array.__dlpack__(**options)
    empty = own(0).__dlpack__()
    assert dlpack_abi.peek(empty)[0].data is None


def test_a_forked_child_is_told_to_spawn(mock_cuda, kernel):
    array = own()
    own()  # the child must not be given this freed block
    array.device._context.inherited = True
    for attempt in (own, array.numpy, lambda: kernel[1, 1](vector(), vector())):
        with pytest.raises(lw.DeviceError, match="spawn"):
            attempt()
    lw.synchronize()
