"""`__cuda_array_interface__`, in both directions."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import ops

BASE, SIDE = 1 << 40, 1 << 30


class OnlyInterface:
    def __init__(self, interface, owner=None):
        self.interface, self.owner = interface, owner

    @property
    def __cuda_array_interface__(self):
        return self.interface


def foreign(**changes):
    return OnlyInterface(
        {"version": 3, "shape": (3, 5), "typestr": "<f4", "data": (BASE, False)} | changes
    )


@pytest.fixture
def fill(eager):
    return make_kernel("a", "a[0, 0] = 1")


def test_the_layout_and_the_gpu_are_read(mock_cuda, fill):
    fill[1, 1](foreign())
    fill[1, 1](foreign(strides=(-4, 24), data=(2 * BASE, False)))
    fill[1, 1](SimpleNamespace(__cuda_array_interface__=foreign(strides=None).interface))
    fill[1, 1](foreign(shape=(0, 5), data=(0, False)))
    first, second, third, empty = mock_cuda.launches
    assert first.slots == third.slots == (BASE, 3, 5, 5) and empty.slots[:2] == (0, 0)
    assert second.slots == (2 * BASE, 3, 5, 2**64 - 1, 6) and second.context != first.context


@pytest.mark.parametrize(("named", "stream"), [(None, 0), (1, 0), (2, 2), (SIDE, SIDE)])
def test_a_launch_follows_the_named_stream_and_holds_the_array(mock_cuda, fill, named, stream):
    mock_cuda.finished, array = False, foreign(stream=named)
    fill[1, 1](array)
    assert mock_cuda.launches[0].stream == stream and not mock_cuda.waits
    fill[1, 1, 2 * SIDE](array)
    assert mock_cuda.waits == [(stream, 2 * SIDE), (2 * SIDE, stream)] and not mock_cuda.host_waits
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    mock_cuda.finished = True
    lw.synchronize()
    assert alive() is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data": (BASE, True)}, "read-only"),
        ({"mask": foreign()}, "masked"),
        ({"typestr": ">f4"}, "big-endian"),
        ({"typestr": "<m8"}, "the supported ones are"),
        ({"strides": (6, 4)}, "not aligned"),
        ({"strides": (4,)}, "cannot be read"),
        ({"data": None}, "cannot be read"),
        ({"shape": (-1, 2)}, "impossible"),
        ({"data": (0, False)}, "impossible"),
        ({"data": (64, False)}, "not in memory that CUDA knows"),
    ],
)
def test_what_cannot_be_used_is_refused(mock_cuda, fill, changes, cause):
    with pytest.raises(lw.LaunchError, match=f"`a`.*{cause}"):
        fill[1, 1](foreign(**changes))
    assert not mock_cuda.launches


def test_a_device_array_offers_it_on_cuda_only(mock_cuda, fill):
    mock_cuda.finished, array = False, lw.empty((2, 3), lw.i16, "cuda")
    fill[1, 1, SIDE](array)
    layout = {"version": 3, "shape": (2, 3), "strides": None, "typestr": "<i2", "stream": 1}
    assert array.__cuda_array_interface__ == layout | {"data": (array._view.address, False)}
    assert mock_cuda.waits[-1] == (SIDE, 0)
    assert lw.empty(0, lw.f32, "cuda").__cuda_array_interface__["data"] == (0, False)
    assert not hasattr(lw.empty(1, lw.f32, "cpu"), "__cuda_array_interface__")


def test_other_libraries_on_a_gpu(cuda, torch):
    cupy, values = pytest.importorskip("cupy"), np.arange(12.0).reshape(3, 4)
    array = lw.to_device(values, cuda)
    for shared in (cupy.asarray(array), torch.as_tensor(array, device="cuda")):
        shared += 1
    assert (array.numpy() == values + 2).all()
    stream = cupy.cuda.Stream(non_blocking=True)  # the interface names it, so it must live on
    with stream:
        theirs = cupy.asarray(values)[::-1, ::2]
        wrapped = OnlyInterface(theirs.__cuda_array_interface__, theirs)
    assert (ops.cumsum(wrapped, -1).numpy() == values[::-1, ::2].cumsum(-1)).all()


def test_numba_on_a_gpu(cuda):
    numba = pytest.importorskip("numba.cuda")
    stream = numba.stream()
    for array in (numba.to_device(np.ones(9)), numba.to_device(np.ones(9), stream)):
        ops.cumsum(array, out=array)
        assert array.copy_to_host().tolist() == list(range(1, 10))
    assert numba.as_cuda_array(lw.to_device(np.ones(2), cuda)).copy_to_host().tolist() == [1, 1]
