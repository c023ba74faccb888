"""`lw.device("cuda", target=...)`: one GPU, running an older architecture's code."""

import pickle
import re

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise._runtime import registry


def last_target(mock):
    return re.search(r"\.target (\w+)", mock.modules[mock.launches[-1].function])[1]


def test_it_is_one_device_with_the_limits_of_the_gpu(mock_cuda):
    plain, older = lw.device("cuda"), lw.device("cuda", target="sm_80")
    assert (plain.target, older.target, older.name) == ("sm_90", "sm_80", "cuda:0")
    assert older.max_shared_bytes == older._target.max_shared_bytes == 99 << 10
    assert lw.device(plain, target="sm_80") is lw.device(older) is older
    assert lw.device(older, target="sm_90") is lw.device("cuda") is plain
    assert all(pickle.loads(pickle.dumps(x)) is x for x in (plain, older))


@pytest.mark.usefixtures("eager")
def test_the_kernel_or_the_first_array_chooses(mock_cuda):
    kernel, older = make_kernel("a", "a[0] = 1"), lw.device("cuda", target="sm_80")
    new, old = lw.empty(4, lw.f32, "cuda"), lw.empty(4, lw.f32, older)
    cases = [
        (kernel, new, "sm_90"),
        (kernel, old, "sm_80"),
        (kernel, old[:], "sm_80"),
        (kernel.on(older), new, "sm_80"),
        (kernel.on("cuda"), old, "sm_90"),
    ]
    for launching, array, target in cases * 4:
        launching[1, 1](array)
        assert last_target(mock_cuda) == target
    assert mock_cuda.native_launches >= 10


def test_ready_kernels_follow_their_arrays(mock_cuda):
    older = lw.device("cuda", target="sm_80")
    result = lw.ops.softmax(lw.zeros((4, 64), lw.f32, older))
    assert last_target(mock_cuda) == "sm_80" and result.device is older


def test_a_fault_is_raised_by_either(mock_cuda):
    a = lw.zeros(4, lw.i32, lw.device("cuda", target="sm_80"))
    make_kernel("a", "a[a[0]] = 1")[1, 1](a)
    mock_cuda.fault(mock_cuda.launches[-1], index=7, size=4)
    with pytest.raises(lw.LaunchError, match="index 7"):
        lw.synchronize()


def test_a_later_gpu_runs_code_for_hopper_without_its_own_instructions(mock_cuda):
    mock_cuda.capability = 10, 0
    operations = lw.device("cuda", target="sm_90")._target.operations
    assert "cp_async" in operations and not operations & {"tma", "wgmma"}


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("cuda", "sm_100", "cannot run code for 'sm_100'; use one of sm_75, .*, sm_90$"),
        ("cuda", "gfx942", "cannot run code for 'gfx942'"),
        ("cuda", 80, "must be a name"),
        ("cpu", "sm_80", "runs code for cpu only"),
    ],
)
def test_what_the_device_cannot_run_is_refused(mock_cuda, name, target, message):
    with pytest.raises(lw.DeviceError, match=message):
        lw.device(name, target=target)


def test_a_stand_in_takes_the_place_of_any_target():
    with registry.standing_in(lw.device("cpu")):
        assert lw.device("hip", target="sm_80") is lw.device("cpu")


def test_both_paths_run(either_nvidia_path):
    a = lw.to_device(np.arange(32, dtype=np.int32), either_nvidia_path)
    make_kernel("a", "a[block.thread_id()] = subgroup.reduce(a[block.thread_id()])")[1, 32](a)
    assert a.numpy().tolist() == [496] * 32
