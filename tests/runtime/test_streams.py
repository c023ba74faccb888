"""Order, lifetimes and captures, as the mock driver sees them. See also `test_gpu_streams`."""

import gc
import itertools
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from backends.cuda.mock import Borrowed, Elsewhere
from runtime.waiting import comes_true
from support import make_kernel

import lanewise as lw
from lanewise import ops
from lanewise._jit.timer import median_seconds
from lanewise._runtime.streams.device import StreamDevice
from lanewise._runtime.streams.hazards import ArrayUse

SIDE, OTHER, THIRD = 1 << 30, 1 << 31, 1 << 32


@pytest.fixture
def copy(mock_cuda, eager, current):
    """A kernel that the native launcher knows. No launch finishes until the test says so."""
    kernel = make_kernel("src, dst", "dst[0] = src[0]")
    for _ in range(3):
        kernel[1, 1](own(), own())
        kernel[1, 1](theirs(), theirs(1))
    assert mock_cuda.native_launches
    mock_cuda.finished = False
    return kernel


@pytest.fixture
def current(monkeypatch):
    """CuPy's current stream: assign its handle to `ptr`."""
    stream, null = SimpleNamespace(ptr=0), SimpleNamespace(ptr=0)
    cuda = SimpleNamespace(
        runtime=SimpleNamespace(is_hip=False),
        Stream=SimpleNamespace(null=null),
        get_current_stream=lambda ordinal: stream if stream.ptr else null,
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(cuda=cuda))
    return stream


def theirs(number=0, size=4, **options):
    return Elsewhere((1 << 40) + (number << 36), (size,), (1,), lw.f32, **options)


def own(size=4):
    return lw.empty(size, lw.f32, "cuda")


def memory_of(array):
    return weakref.ref(array._lanewise_view.owner)


def waits_of(cuda, action):
    cuda.waits.clear()
    action()
    return set(cuda.waits)


def test_libraries_streams_are_ordered_both_ways_unless_one_is_given(mock_cuda, copy):
    a, b = theirs(stream=SIDE), theirs(1, stream=OTHER)
    assert waits_of(mock_cuda, lambda: copy[1, 1](a, b)) == {(OTHER, SIDE), (SIDE, OTHER)}
    assert waits_of(mock_cuda, lambda: copy[1, 1, THIRD](a, b)) == {(SIDE, THIRD), (OTHER, THIRD)}
    assert [launch.stream for launch in mock_cuda.launches[-2:]] == [SIDE, THIRD]


@pytest.mark.parametrize(("stream", "given"), [(0, None), (0, 1), (OTHER, OTHER)])
@pytest.mark.parametrize("hazard", ["read after write", "write after read", "write after write"])
@pytest.mark.parametrize("ours", [True, False])
def test_arrays_stay_in_order_across_streams(mock_cuda, copy, stream, given, hazard, ours):
    a, b = (own(), own()) if ours else (theirs(), theirs(1))
    copy[1, 1, SIDE](a, b)
    arrays = {"read after write": (b, own()), "write after read": (own(), a)}.get(
        hazard, (own(), b)
    )
    assert (SIDE, stream) in waits_of(mock_cuda, lambda: copy[1, 1, given](*arrays))


def test_readers_overlap_and_the_next_writer_waits_for_them_all(mock_cuda, copy):
    a = own()
    copy[1, 1, SIDE](a, own())
    assert waits_of(mock_cuda, lambda: copy[1, 1, OTHER](a, own())) == {(0, OTHER)}
    waits = waits_of(mock_cuda, lambda: copy[1, 1, THIRD](own(), a))
    assert waits == {(0, THIRD), (SIDE, THIRD), (OTHER, THIRD)}


@pytest.mark.parametrize(("start", "is_ordered"), [(3, True), (4, False), (-3, True), (-4, False)])
def test_views_are_ordered_only_where_they_overlap(mock_cuda, copy, start, is_ordered):
    first = theirs()
    second = Elsewhere(first._lanewise_view.address + 4 * start, (4,), (1,), lw.f32)
    copy[1, 1, SIDE](own(), first)
    waits = waits_of(mock_cuda, lambda: copy[1, 1, OTHER](own(), second))
    assert ((SIDE, OTHER) in waits) == is_ordered


@pytest.mark.parametrize(
    ("order", "same_flag", "given", "is_ordered"),
    [
        ("acq_rel", True, OTHER, False),
        ("acq_rel", True, None, True),
        ("acq_rel", False, OTHER, True),
        ("relaxed", True, OTHER, True),
    ],
)
def test_kernels_that_signal_each_other_run_at_once(mock_cuda, order, same_flag, given, is_ordered):
    kernel = make_kernel("data, flag", f"data[0] += atomic.add(flag, 0, 1, {order!r})")
    mock_cuda.finished, data, flag = False, theirs(), theirs(1)
    kernel[1, 1, SIDE](data, flag)
    waits = waits_of(mock_cuda, lambda: kernel[1, 1, given](data, flag if same_flag else own()))
    assert ((SIDE, given or 0) in waits) == is_ordered


def test_a_launch_skips_the_ordering_only_where_that_would_do_nothing(
    mock_cuda, current, monkeypatch
):
    kernel, device = make_kernel("src, dst", "dst[0] = src[0]").on("cuda"), lw.device("cuda")
    monkeypatch.setattr(kernel._shortcuts, "learn", lambda *launch: None)
    ours, exported, moved, named = own(), own(), own(), theirs(2, stream=SIDE)
    exported.__dlpack__(stream=-1)
    moved._view = moved._view._replace(stream=SIDE)
    named._lanewise_view = named._lanewise_view._replace(borrowed=True)
    arrays = [ours, exported, moved, named, theirs(), theirs(1, stream=SIDE), Borrowed()]
    arrays.append(np.zeros(4, "f4"))
    short_cut, taken = StreamDevice._only_stream, []

    def effects(only_stream, src, dst, given, is_busy):
        monkeypatch.setattr(StreamDevice, "_only_stream", only_stream)
        mock_cuda.finished = False
        if is_busy:
            device._keeper.hold(THIRD, [(ours._view, ArrayUse(ours._view.extent(), True, THIRD))])
        del mock_cuda.launches[:], mock_cuda.waits[:], mock_cuda.host_waits[:]
        kernel[1, 1, given](src, dst)
        held = {stream: len(queue) for stream, queue in device._keeper._launches.items()}
        seen = mock_cuda.launches[0].stream, {*mock_cuda.waits}, {*mock_cuda.host_waits}, held
        mock_cuda.finished = True
        lw.synchronize()
        return seen

    def counted(*args):
        taken.append(short_cut(*args))
        return taken[-1]

    for current.ptr in (0, SIDE):
        for case in itertools.product(arrays, arrays, (None, 0, SIDE), (False, True)):
            assert effects(counted, *case) == effects(lambda *args: None, *case), case
    assert {*taken} == {None, 0, SIDE}


def test_the_native_launcher_resumes_when_other_streams_are_done(mock_cuda, copy):
    a, b, native_launches = own(), own(), mock_cuda.native_launches
    copy[1, 1, SIDE](a, b)
    copy[1, 1](a, b)
    assert mock_cuda.native_launches == native_launches
    mock_cuda.finished = True
    lw.synchronize()
    copy[1, 1](a, b)
    assert mock_cuda.native_launches == native_launches + 1


def test_an_exported_array_is_ordered_with_the_streams_of_its_users(mock_cuda, copy, current):
    a = own()
    copy[1, 1, SIDE](own(), a)
    assert waits_of(mock_cuda, lambda: a.__dlpack__(stream=OTHER)) == {(SIDE, 0), (0, OTHER)}
    current.ptr = OTHER
    assert waits_of(mock_cuda, lambda: copy[1, 1](own(), a)) >= {(OTHER, 0), (0, OTHER)}
    assert not mock_cuda.count("cuCtxSynchronize")


@pytest.mark.parametrize("make", [theirs, own])
def test_a_dropped_array_lives_until_its_launch_ends_and_no_longer(mock_cuda, copy, make):
    copy[1, 1, SIDE](array := make(), own())
    memory, polls = memory_of(array), mock_cuda.count("cuEventQuery")
    del array
    assert comes_true(lambda: mock_cuda.count("cuEventQuery") > polls + 1) and memory() is not None
    mock_cuda.finished = True
    assert comes_true(lambda: memory() is None and not mock_cuda.events)
    assert comes_true(lambda: all(x.name != "lanewise-keeper" for x in threading.enumerate()))


def test_a_launch_restarts_polling_that_an_error_has_stopped(mock_cuda, copy):
    keeper, b = lw.device("cuda")._keeper, own()
    copy[1, 1, SIDE](array := own(), b)
    memory = memory_of(array)
    del array
    mock_cuda.failures["cuCtxPushCurrent"] = "UNKNOWN"
    assert comes_true(lambda: keeper._poller is None)
    mock_cuda.failures.clear()
    mock_cuda.finished = True
    copy[1, 1](b, b)
    assert comes_true(lambda: memory() is None)


def test_a_host_cannot_pile_up_dropped_arrays(mock_cuda, copy):
    for launches in range(1, 5):
        copy[1, 1, SIDE](theirs(size=1 << 29), own())
        assert mock_cuda.host_waits == [SIDE] * max(launches - 2, 0)


def test_an_allocation_that_fails_waits_for_dropped_arrays(mock_cuda, copy):
    size = mock_cuda.free_bytes // 6
    copy[1, 1, SIDE](own(size), own())
    mock_cuda.cuEventSynchronize = lambda event: setattr(mock_cuda, "finished", True)
    assert own(size).size == size


def test_a_dlpack_array_is_free_once_the_launch_returns(mock_cuda, copy):
    copy[1, 1](array := Borrowed(), own())
    assert array.streams == [1] and mock_cuda.host_waits == [0]
    memory = memory_of(array.array)
    del array
    assert memory() is None


def test_the_default_stream_is_shared_even_if_the_bindings_say_otherwise(mock_cuda, copy):
    mock_cuda.per_thread, a = True, lw.zeros(4, lw.f32, "cuda")
    for arrays in ((a, a), (a, a), (a, a), (theirs(stream=SIDE), theirs(1)), (a, np.ones(4, "f4"))):
        copy.on("cuda")[1, 1](*arrays)
    lw.to_device(a.numpy(), "cuda")
    assert median_seconds(lambda: None, a.device, 1) == 0.0015
    used = [*(x.stream for x in mock_cuda.launches), *mock_cuda.transfers, *mock_cuda.host_waits]
    assert {*used, *sum(mock_cuda.waits, ())} == {0, SIDE}


@pytest.mark.parametrize("make", [own, lambda: theirs(2), Borrowed])
def test_a_launch_joins_the_current_capture(mock_cuda, copy, current, make):
    a, b = make(), theirs(1) if isinstance(make(), Elsewhere) else own()
    current.ptr = SIDE
    mock_cuda.capturing.add(SIDE)
    copy[1, 1](a, b)
    assert mock_cuda.launches[-1].stream == SIDE and not mock_cuda.spoiled_capture
    for elsewhere in (0, OTHER):
        with pytest.raises(lw.LaunchError, match="would be left out"):
            copy[1, 1, elsewhere](a, b)


def test_what_cannot_be_captured_is_refused_and_spares_the_capture(mock_cuda, copy, current):
    a = own()
    current.ptr = SIDE
    mock_cuda.capturing.add(SIDE)
    for attempt in (a.numpy, lw.synchronize, lambda: lw.to_device(np.ones(4), "cuda")):
        with pytest.raises(lw.DeviceError, match="being captured"):
            attempt()
    lw.zeros(4, lw.f32, "cuda")
    assert mock_cuda.transfers == [SIDE] and not mock_cuda.spoiled_capture


def test_a_capture_follows_earlier_work_and_orders_its_own_branches(mock_cuda, copy):
    a = own()
    copy[1, 1, THIRD](own(), a)
    mock_cuda.capturing |= {SIDE, OTHER}
    assert not waits_of(mock_cuda, lambda: copy[1, 1, SIDE](own(), a))
    assert {*mock_cuda.host_waits} == {THIRD, 0} and not mock_cuda.spoiled_capture
    assert waits_of(mock_cuda, lambda: copy[1, 1, OTHER](a, own())) == {(SIDE, OTHER)}


def test_the_capture_of_a_blocking_stream_leaves_the_default_one_alone(mock_cuda, copy):
    mock_cuda.streams_block, mock_cuda.capturing = True, {SIDE}
    copy[1, 1, SIDE](own(), own())
    assert mock_cuda.launches[-1].stream == SIDE and not mock_cuda.host_waits + mock_cuda.waits


def test_a_graph_keeps_its_arrays_scratch_and_code_until_it_is_destroyed(mock_cuda, copy, current):
    kernel, a = make_kernel("a", "a[0] = 1"), theirs(stream=SIDE)
    current.ptr = SIDE
    mock_cuda.capturing.add(SIDE)
    kernel[1, 1](a)
    memory, code = memory_of(a), mock_cuda.launches[-1].function
    before = len(mock_cuda.launches)
    ops.sum(own(1 << 18))
    launches = mock_cuda.launches[before:]
    used = {slot for launch in launches for slot in launch.slots} & {*mock_cuda.memory}
    assert [launch.stream for launch in launches] == [SIDE] * 2 and len(used) == 3
    del kernel, a
    gc.collect()
    mock_cuda.capturing.clear()
    lw.synchronize()
    assert memory() is not None and code in mock_cuda.modules and used <= {*mock_cuda.memory}
    mock_cuda.destroy_graph()
    assert comes_true(lambda: memory() is None and code not in mock_cuda.modules)
    assert comes_true(lambda: used.isdisjoint(mock_cuda.memory))
