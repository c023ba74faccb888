"""The HIP runtime, against a mock whose launches run on the wave model."""

import gc
import os
import shutil
import subprocess
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from backends.amd.hip_mock import MockHip, mock_path
from runtime.reporting import reporter
from runtime.test_array_views import compare_with_numpy
from support import make_kernel

import lanewise as lw
from lanewise._runtime import frameworks, registry
from lanewise._runtime.frameworks import dlpack_abi
from lanewise._tools.cli.kernels import transpose

FIRST, SECOND = 1 << 30, 1 << 31  # streams
NOT_READY, ILLEGAL_ADDRESS, NO_DEVICE = 600, 700, 100


def refuse():
    raise lw.DeviceError("the mock is gone")


@pytest.fixture
def hip(monkeypatch):
    mock = MockHip(monkeypatch)
    yield mock
    for name, device in registry._gpus.items():
        if name.startswith("hip"):
            device._keeper.close()
            device._hip.current = refuse  # so that no mock handle is ever freed by a real runtime
    assert mock.errors == [] and mock.library.hipGetLastError() == 0


@pytest.fixture
def copy():
    return make_kernel("a, out", "out[grid.thread_id()] = a[grid.thread_id()]")


class RocmTensor:
    """A contiguous tensor as ROCm's PyTorch presents it: as a CUDA one."""

    layout, is_nested, is_cuda, requires_grad = "strided", False, True, False

    def __init__(self, array):
        self.array, self.dtype, self.shape = array, array.dtype, array.shape
        answers = {"numel": array.size, "data_ptr": array._view.address, "stride": (1,)}
        answers |= {"is_neg": False, "is_contiguous": True, "get_device": 0, "storage_offset": 0}
        answers["untyped_storage"] = SimpleNamespace(nbytes=lambda: array._bytes)
        vars(self).update({name: lambda x=answer: x for name, answer in answers.items()})


def rocm_torch(stream):
    """The module `torch` of a build for ROCm, with one of its own streams current."""
    current = SimpleNamespace(cuda_stream=stream, stream_id=3)
    idle = ("_is_tracing", "_len_torch_dispatch_stack", "_len_torch_function_stack")
    return SimpleNamespace(
        Tensor=RocmTensor,
        strided="strided",
        version=SimpleNamespace(hip="6.3"),
        cuda=SimpleNamespace(
            is_initialized=lambda: True, current_device=lambda: 0, current_stream=lambda n: current
        ),
        autograd=SimpleNamespace(forward_ad=SimpleNamespace(_current_level=-1)),
        _C=SimpleNamespace(
            _cuda_getCurrentRawStream=lambda ordinal: stream,
            _increment_version=lambda tensors: None,
            **dict.fromkeys(idle, lambda: 0),
        ),
    )


def rocm_tensor(monkeypatch, array, stream):
    """An array with the view that a tensor has while `stream` is current."""
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", rocm_torch(stream))
        tensor = RocmTensor(array)
        view = frameworks.of(tensor).view(tensor)
    return type("Window", (), {"_lanewise_view": view._replace(owner=[tensor])})()


class Foreign:
    """An array that is known only through DLPack."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(stream=stream, **options)


def test_devices_are_described(hip):
    found, missing = registry.survey()
    described = [
        (x.name, x._target.name, x.subgroup_size, x.multiprocessors, x.max_shared_bytes)
        for x in found
        if x.name.startswith("hip")
    ]
    assert described == [("hip:0", "gfx942", 64, 100, 65536), ("hip:1", "gfx1100", 32, 101, 65536)]
    assert lw.device("hip").description == "Mock GPU 0, not a gfx000"
    assert "has the architecture gfx803; the supported ones are gfx90a" in missing["hip:2"]
    lw.synchronize()
    assert hip.named("hipDeviceSynchronize") == []


def test_without_a_gpu_the_reason_is_given(hip):
    hip.failures["hipInit"] = NO_DEVICE
    with pytest.raises(lw.DeviceError, match=r"HIP is not available: hipInit failed.*/dev/kfd"):
        lw.device("hip")


def test_host_arrays_are_staged_on_the_given_stream(hip):
    a = np.arange(40 * 70, dtype=np.float32).reshape(40, 70)
    out, kernel = np.zeros((70, 40), np.float32), lw.kernel(transpose.__wrapped__)
    kernel.on("hip")[(3, 2), (32, 8), FIRST](a, out)
    np.testing.assert_array_equal(out, a.T)
    queued = hip.named("upload_on", "hipModuleLaunchKernel", "hipStreamSynchronize")
    assert [call.args[-1] for call in queued] == [FIRST] * 4
    assert len(hip.named("hipMemcpyDtoH")) == 1 and len(hip.named("hipFree")) == 2


def test_arrays_choose_their_gpu_and_the_callers_stays_current(hip, copy):
    a, out = lw.to_device(np.arange(64), "hip:1"), lw.zeros(64, lw.i64, "hip:1")
    assert not out.numpy().any()
    for _ in range(2):
        copy[2, 32](a, out)
    assert out.numpy().tolist() == list(range(64)) and len(hip.named("hipModuleLoadData")) == 1
    assert {call.device for call in hip.calls if call.name != "hipInit"} == {1}
    assert hip.current.value == 0
    with pytest.raises(lw.LaunchError, match=r"is on hip:0, but `a` is on hip:1"):
        copy[2, 32](a, lw.empty(64, lw.i64, "hip:0"))


def test_rdna_runs_at_either_wave_size_on_the_same_memory(hip):
    kernel, out = make_kernel("out", "out[0] = subgroup.reduce(1)"), lw.zeros(1, lw.i32, "hip:1")
    for lanes in (32, 64):
        kernel.on(lw.device("hip:1", subgroup_size=lanes))[1, 64](out)
        assert out.numpy().tolist() == [lanes]
    with pytest.raises(lw.DeviceError, match="hip:0 has subgroups of 64, not 32"):
        lw.device("hip:0", subgroup_size=32)


def test_scalars_of_every_width_arrive_and_none_are_needed(hip):
    kernel = make_kernel("out, a: lw.i8, b: lw.f32, c, d", "out[0] = a + lw.f64(b) + c + d")
    out = np.zeros(1)
    kernel.on("hip")[1, 1](out, -3, 0.5, 1 << 40, 0.25)
    assert out[0] == (1 << 40) - 2.25
    make_kernel("", "pass").on("hip")[1, 1]()
    assert hip.named("hipModuleLaunchKernel")[-1].args[-2] == 0


def test_tensors_on_two_streams_are_ordered_both_ways(hip, copy, monkeypatch):
    a, out = lw.to_device(np.arange(64), "hip"), lw.zeros(64, lw.i64, "hip")
    copy[1, 64](rocm_tensor(monkeypatch, a, FIRST), rocm_tensor(monkeypatch, out, SECOND))
    calls = hip.named("hipEventRecord", "hipStreamWaitEvent", "hipModuleLaunchKernel")
    before, wait, launch, after, resume = (call.args for call in calls)
    assert (before[1], wait, launch[-1]) == (SECOND, [FIRST, before[0]], FIRST)
    assert (after[1], resume) == (FIRST, [SECOND, after[0]])
    assert len(hip.named("hipEventDestroy")) == 2 and out.numpy().tolist() == list(range(64))


def test_the_host_waits_for_a_launch_on_a_dlpack_array(hip, copy):
    a, out = Foreign(lw.to_device(np.arange(64), "hip")), lw.zeros(64, lw.i64, "hip")
    assert a.__dlpack_device__() == (dlpack_abi.ROCM, 0)
    copy[1, 64](a, out)
    assert a.streams == [0]  # DLPack forbids CUDA's 1 on ROCm
    assert [call.name for call in hip.calls[-2:]] == [
        "hipModuleLaunchKernel",
        "hipStreamSynchronize",
    ]
    memory = weakref.ref(a.array._view.owner)
    del a
    assert memory() is None and out.numpy().tolist() == list(range(64))


def test_an_array_is_held_and_kept_in_order_across_given_streams(hip, copy):
    a, b = lw.zeros(64, lw.i64, "hip"), lw.zeros(64, lw.i64, "hip")
    hip.failures["hipEventQuery"] = NOT_READY
    copy[1, 64, FIRST](a, b)
    written, stream = hip.named("hipEventRecord")[-1].args
    copy[1, 64, SECOND](b, a)
    waits = [call.args for call in hip.named("hipStreamWaitEvent")]
    assert stream == FIRST and [SECOND, written] in waits
    memory = weakref.ref(a._view.owner)
    del a
    assert memory() is not None
    hip.failures.clear()
    lw.synchronize("hip")
    assert memory() is None


def test_a_capture_refuses_arrays_that_it_would_keep_for_ever(hip, copy, monkeypatch):
    current, a = SimpleNamespace(ptr=FIRST), lw.empty(64, lw.i64, "hip")
    cuda = SimpleNamespace(
        runtime=SimpleNamespace(is_hip=True), get_current_stream=lambda n: current
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    hip.capturing.value = FIRST
    for attempt in (lambda: copy[1, 64](a, a), lambda: lw.zeros(64, lw.i64, "hip")):
        with pytest.raises(lw.LaunchError, match="can capture only launches on PyTorch's"):
            attempt()
    with pytest.raises(lw.DeviceError, match="being captured"):
        lw.synchronize()
    assert hip.capturing.value == FIRST
    assert not hip.named("hipMemsetD8Async", "hipModuleLaunchKernel")


def test_pytorchs_capture_keeps_the_code_and_not_the_tensors(hip, monkeypatch):
    kernel = make_kernel("a", "a[0] = 1")
    tensor = RocmTensor(lw.empty(64, lw.i64, "hip"))
    monkeypatch.setitem(sys.modules, "torch", rocm_torch(FIRST))
    hip.capturing.value = FIRST
    kernel[1, 64](tensor)
    assert hip.named("hipModuleLaunchKernel")[-1].args[-1] == FIRST
    del kernel, tensor
    gc.collect()
    assert len(hip.named("hipFree")) == 1 and not hip.named("hipModuleUnload")


def test_atomics_on_managed_memory_are_refused(hip):
    kernel = make_kernel("total, a", "atomic.add(total, 0, a[0])")
    plain, managed = (lw.to_device(np.ones(1, "i4"), "hip") for _ in "ab")
    hip.managed.value = managed._view.address
    kernel[1, 1](Foreign(plain), Foreign(managed))
    with pytest.raises(lw.LaunchError, match="atomics on an array in managed memory"):
        kernel[1, 1](Foreign(managed), Foreign(plain))
    assert (plain.numpy()[0], managed.numpy()[0]) == (2, 1)


def test_a_module_is_unloaded_with_its_kernel_after_its_work(hip):
    make_kernel("", "pass").on("hip")[1, 1]()
    gc.collect()
    assert [call.name for call in hip.calls[-2:]] == ["hipFree", "hipModuleUnload"]  # it waits


def test_allocating_and_dropping_leave_a_graph_capture_alone(hip):
    kernel, a = make_kernel("", "pass").on("hip"), lw.empty(1, lw.f32, "hip")
    kernel[1, 1]()
    hip.capturing.value = FIRST
    lw.empty(1, lw.f32, "hip")
    del kernel, a
    gc.collect()
    assert hip.named("hipModuleUnload") and len(hip.named("hipFree")) == len(hip.named("hipMalloc"))
    assert (hip.capturing.value, hip.capture_mode.value) == (FIRST, 0)
    capturing = map(lw.device("hip")._hip.is_capturing, (FIRST, SECOND, 0))
    assert [*capturing] == [True, False, False]


def test_failures_name_their_cause(hip, copy):
    a = lw.zeros(64, lw.i32, "hip")
    for size in (1 << 58, 1 << 62):
        with pytest.raises(lw.DeviceError, match=f"{4 * size} bytes of GPU memory cannot be"):
            lw.empty(size, lw.f32, "hip")
    with pytest.raises(lw.LaunchError, match=r"fewer than 2\*\*32 threads along each axis"):
        copy[1 << 26, 64](a, a)
    hip.failures["hipModuleLaunchKernel"] = ILLEGAL_ADDRESS
    with pytest.raises(lw.DeviceError, match=r"launching `kernel` failed.*went out of bounds"):
        copy[1, 64](a, a)


def test_a_forked_child_is_refused(hip, monkeypatch):
    device, other_process = lw.device("hip"), os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: other_process)
    with pytest.raises(lw.DeviceError, match="does not survive a fork"):
        lw.empty(1, lw.f32, device)
    with pytest.raises(lw.DeviceError, match="does not survive a fork"):
        lw.device("hip:1")  # which the parent had not opened


def test_the_runtime_that_pytorch_uses_is_preferred(tmp_path):
    copies = [tmp_path / name / "lib/libamdhip64.so" for name in ("loaded", "torch", "rocm")]
    for path in copies:
        path.parent.mkdir(parents=True)
        shutil.copy(mock_path(), path)
    (tmp_path / "torch/__init__.py").touch()
    script = f"""
import ctypes, sys
from lanewise._backends.amd.driver import libraries
def chosen():
    return next(x for x in libraries._folders() if (x / "libamdhip64.so").exists()).parent.name
sys.modules["torch"] = None
print(chosen())
del sys.modules["torch"]
print(chosen())
ctypes.CDLL({str(copies[0])!r})
print(chosen(), libraries.load("amdhip64", (7, 6), {{}})._name)
"""
    environment = os.environ | {"ROCM_PATH": str(tmp_path / "rocm")}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["rocm", "torch", "loaded", str(copies[0])], done.stderr


def test_a_fault_is_raised_once_and_spares_another_threads_capture(hip, copy):
    device, a = lw.device("hip:1"), lw.zeros(64, lw.i32, "hip:1")
    hip.capturing.value = FIRST
    launch = reporter(device)
    for lanes in (32, 64):
        launch()
        hip.calls.clear()
        with pytest.raises(lw.LaunchError, match=r"(?s)index -5.*`culprit` on hip:1"):
            copy.on(lw.device(device, subgroup_size=lanes))[1, 64](a, a)
        assert not hip.named("hipModuleLaunchKernel") and hip.named("hipStreamDestroy")
        assert {call.device for call in hip.calls} == {1}
    copy[1, 64](a, a)
    assert (hip.capturing.value, hip.capture_mode.value) == (FIRST, 0)


def test_views_of_our_arrays(hip):
    compare_with_numpy(lw.device("hip"), seed=2, rounds=12)
