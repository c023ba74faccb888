import subprocess
import sys

import numpy as np
import pytest
from support import PRELUDE

import lanewise as lw
from lanewise import grid


@lw.kernel
def add_one(src, dst):
    if grid.thread_id() < len(src):
        dst[grid.thread_id()] = src[grid.thread_id()] + 1


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("name", ["float32", "bfloat16", "int8", "uint32"])
def test_pytorch_tensors(torch, device, name):
    if not device.name.startswith(("cpu", "cuda")):
        pytest.skip("PyTorch has no such device")
    src = torch.arange(100, device=device.name).to(getattr(torch, name))[3::2]
    dst = torch.empty(len(src), dtype=src.dtype, device=device.name)
    add_one[2, 32](src, dst)
    assert dst.tolist() == list(range(4, 101, 2))
    assert torch.from_dlpack(lw.to_device(dst, device)).tolist() == dst.tolist()


def test_tensors_without_plain_memory_are_refused(torch):
    for src in (torch.zeros(4, device="meta"), torch.zeros(4).to_sparse(), torch.zeros(4) * 1j):
        with pytest.raises(lw.LaunchError, match="`src`"):
            add_one[1, 32](src, torch.zeros(4))
    with pytest.raises(lw.LaunchError, match=r"`dst`.*broadcast"):
        add_one[1, 32](torch.zeros(4), torch.zeros(1).expand(4))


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


def test_cuda_graph_capture(cuda, torch):
    a = torch.zeros(64, device="cuda")
    add_one[2, 32](a, a)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        add_one[2, 32](a, a)
    graph.replay()
    graph.replay()
    assert a.tolist() == [3] * 64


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


def test_running_out_of_device_memory_is_an_error(cuda):
    with pytest.raises(lw.DeviceError, match="out of memory"):
        lw.empty(1 << 42, lw.u8, cuda)
    assert lw.zeros(2, lw.u8, cuda).numpy().tolist() == [0, 0]


def test_a_device_fault_is_an_error(cuda, tmp_path):
    script = tmp_path / "fault.py"
    script.write_text(
        PRELUDE + "@lw.kernel\ndef stray(a):\n    a[1 << 29] = 1\n"
        "try:\n    stray[1, 1](lw.zeros(1, lw.f64, 'cuda'))\n    lw.synchronize()\n"
        "except lw.DeviceError as error:\n    print(error)\n"
    )
    assert "out of bounds" in subprocess.check_output([sys.executable, script], text=True)
