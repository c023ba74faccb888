import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import load_module

import lanewise as lw

SOURCE = """
@lw.kernel
def lanes(out):
    out[0] = subgroup.group_size()

def plain(out):
    out[0] = 7

wrapped = lw.kernel(plain)
"""


@pytest.fixture
def module(monkeypatch):
    loaded = load_module(SOURCE)
    monkeypatch.setitem(sys.modules, loaded.__name__, loaded)
    return loaded


def result_of(kernel):
    out = np.zeros(1, np.int32)
    kernel[1, 1](out)
    return out[0]


def test_kernels_pickle_by_reference(module, device):
    assert pickle.loads(pickle.dumps(module.lanes)) is module.lanes
    assert pickle.loads(pickle.dumps(device)) is device
    assert result_of(pickle.loads(pickle.dumps(module.lanes.on(device)))) == device.subgroup_size
    assert result_of(pickle.loads(pickle.dumps(module.wrapped))) == 7


def test_arrays_pickle_by_value(device):
    array = lw.to_device(np.arange(3), device)
    for twin in (pickle.loads(pickle.dumps(array)), copy.deepcopy(array)):
        assert twin.device is device and twin.numpy().tolist() == [0, 1, 2]
        assert twin._view.address != array._view.address == copy.copy(array)._view.address


def test_another_process_gets_the_kernel_and_its_device(module):
    sent = pickle.dumps(module.lanes.on(lw.device("cpu", subgroup_size=8)))
    script = (
        f"import pickle, sys, numpy; sys.path.append({str(Path(module.__file__).parent)!r})\n"
        "out = numpy.zeros(1, 'i4'); pickle.load(sys.stdin.buffer)[1, 1](out); print(out[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], input=sent) == b"8\n"


def test_a_local_kernel_can_be_copied_but_says_why_it_cannot_be_pickled():
    @lw.kernel
    def local(out):
        pass

    assert copy.deepcopy([local]) == [copy.copy(local)]
    with pytest.raises(pickle.PicklingError, match="top level"):
        pickle.dumps(local)


def test_what_the_first_release_pickled_still_opens():
    stored = pickle.loads((Path(__file__).parents[1] / "data/first_release.pickle").read_bytes())
    assert stored["dtypes"] == [lw.f32, lw.bf16]
    assert stored["device"] is lw.device("cpu", subgroup_size=8)
    assert stored["array"].numpy().tolist() == [0, 1, 2]
    assert stored["layout"] == lw.Layout((4, 8), (8, 1))
    assert stored["swizzle"] == lw.Swizzle(3, 0, 3)
    assert isinstance(stored["error"], lw.CompileError) and "cause" in str(stored["error"])
