"""CuPy's arrays and streams, as the mock driver sees them. A stand-in has CuPy's attributes."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
from support import make_kernel

import lanewise as lw
from lanewise import ops

BASE, SIDE, OTHER = 1 << 40, 1 << 30, 1 << 31


class Array:
    def __init__(self, shape, dtype, address=BASE, strides=None, ordinal=0):
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.strides = strides or np.empty(shape, dtype).strides
        self.data, self.device = SimpleNamespace(ptr=address, device_id=ordinal), nullcontext()


@pytest.fixture
def current(mock_cuda, eager, monkeypatch):
    """CuPy's current stream: assign its handle to `ptr`."""
    stream, null = SimpleNamespace(ptr=0), SimpleNamespace(ptr=0)
    cuda = SimpleNamespace(
        runtime=SimpleNamespace(is_hip=False),
        Stream=SimpleNamespace(null=null),
        get_current_stream=lambda ordinal: stream if stream.ptr else null,
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda, ndarray=Array, empty=Array))
    return stream


def test_the_layout_and_the_gpu_are_read(mock_cuda, current):
    kernel = make_kernel("a", "a[0, 0] = 1")
    kernel[1, 1](Array((3, 5), "f4"))
    kernel[1, 1](Array((3, 5), "f4", strides=(-4, 24), ordinal=1))
    first, second = mock_cuda.launches
    assert (first.slots, second.slots) == ((BASE, 3, 5, 5), (BASE, 3, 5, 2**64 - 1, 6))
    assert first.context != second.context
    with pytest.raises(lw.LaunchError, match="not aligned"):
        kernel[1, 1](Array((3, 5), "f4", BASE + 2))


def test_the_native_launcher_follows_the_current_stream_but_not_into_a_graph(mock_cuda, current):
    kernel, a = make_kernel("a", "a[0] = 1"), Array((4,), "f4")
    for current.ptr in (0, 0, 0, 1, SIDE, OTHER):
        kernel[1, 1](a)
    assert [launch.stream for launch in mock_cuda.launches] == [0, 0, 0, 0, SIDE, OTHER]
    assert mock_cuda.native_launches == 4 and not mock_cuda.waits
    mock_cuda.capturing.add(OTHER)
    kernel[1, 1](a)
    assert mock_cuda.native_launches == 4 and mock_cuda.graph_objects


def test_its_stream_is_given_by_its_object(mock_cuda, current):
    make_kernel("a", "a[0] = 1")[1, 1, SimpleNamespace(ptr=SIDE)](Array((4,), "f4"))
    assert mock_cuda.launches[0].stream == SIDE and mock_cuda.waits == [(0, SIDE)]


def test_a_result_is_one_of_its_arrays(mock_cuda, current):
    result = ops.cumsum(Array((8,), "f4", 2 * BASE))
    assert type(result) is Array and (result.shape, result.dtype) == ((8,), np.float32)
