"""What raising a fault asks of the CUDA driver. The mock plays the thread that faults."""

import ctypes
import gc

import pytest
from backends.cuda.mock import Borrowed, Elsewhere
from support import make_kernel

import lanewise as lw

SIDE = 1 << 30
STRAY = "index 9 is out of bounds"


def vector(**options):
    return Elsewhere(1 << 40, (4,), (1,), lw.i32, **options)


@pytest.fixture
def gather(mock_cuda, eager):
    return make_kernel("a", "a[a[0]] = 1")


@pytest.fixture
def fault(mock_cuda, gather):
    gather[1, 1](vector())
    launch = mock_cuda.launches[-1]
    return lambda: mock_cuda.fault(launch, index=9, size=4)


@pytest.mark.parametrize("body", ["a[a[0]] = 1", "lw.store(a, 0, (1,))"])
def test_a_warm_launch_asks_nothing_of_the_driver_and_still_raises(mock_cuda, fault, body):
    kernel = make_kernel("a", body)
    for _ in range(3):
        mock_cuda.calls.clear()
        kernel[1, 1](vector())
    assert {name for name in mock_cuda.calls if "Current" not in name} == {"cuLaunchKernel"}
    assert mock_cuda.native_launches and len({x.slots[:-1] for x in mock_cuda.launches[-3:]}) == 1
    launches, native = len(mock_cuda.launches), mock_cuda.native_launches
    fault()
    with pytest.raises(lw.LaunchError, match=STRAY):
        kernel[1, 1](vector())
    assert len(mock_cuda.launches) == launches
    kernel[1, 1](vector())
    assert mock_cuda.native_launches == native + 1


def test_each_gpu_has_its_own_faults(gather, fault):
    fault()
    gather[1, 1](vector(gpu="cuda:1"))
    lw.synchronize("cuda:1")
    with pytest.raises(lw.LaunchError, match="on cuda:0"):
        lw.synchronize()


def test_the_record_is_read_only_once_the_gpu_is_idle(mock_cuda, gather, fault):
    fault()
    record, free = lw.device("cuda:0")._faults.record, mock_cuda.cuMemFree
    latch = ctypes.c_uint32.from_address(mock_cuda.launches[0].slots[-3])

    def finish(address):
        record[2] = 1000 + latch.value
        free(address)

    mock_cuda.cuMemFree = finish
    with pytest.raises(lw.LaunchError, match="index 1001"):
        gather[1, 1](vector())
    assert not latch.value and not mock_cuda.own_streams


def test_a_replay_that_faults_while_the_latch_is_cleared_is_not_lost(mock_cuda, gather, fault):
    fault()
    mock_cuda.cuStreamSynchronize = lambda stream: fault()
    with pytest.raises(lw.LaunchError, match=STRAY):
        gather[1, 1](vector())
    del mock_cuda.cuStreamSynchronize
    with pytest.raises(lw.LaunchError, match=STRAY):
        gather[1, 1](vector())
    gather[1, 1](vector())


def test_ctrl_c_while_a_fault_is_cleared_leaves_it_pending(mock_cuda, gather, fault):
    def interrupt(*args):
        raise KeyboardInterrupt

    fault()
    mock_cuda.cuMemsetD8Async = interrupt
    with pytest.raises(KeyboardInterrupt):
        lw.synchronize()
    del mock_cuda.cuMemsetD8Async
    for _ in range(2):  # the second needs the latch to be clear
        with pytest.raises(lw.LaunchError, match=STRAY):
            gather[1, 1](vector())
        fault()


def test_a_launch_that_is_captured_leaves_a_fault_pending(mock_cuda, gather, fault):
    fault()
    mock_cuda.capturing.add(SIDE)
    gather[1, 1](vector(stream=SIDE))
    gather[1, 1, SIDE](vector())
    assert [x.stream for x in mock_cuda.launches[-2:]] == [SIDE] * 2
    mock_cuda.destroy_graph()
    with pytest.raises(lw.LaunchError, match=STRAY):
        gather[1, 1](vector())
    assert not mock_cuda.spoiled_capture


def test_raising_a_fault_spares_another_threads_capture(mock_cuda, gather, fault):
    fault()
    mock_cuda.capturing.add(SIDE)
    with pytest.raises(lw.LaunchError, match=STRAY):
        gather[1, 1](vector())
    assert not (mock_cuda.spoiled_capture or mock_cuda.transfers or mock_cuda.host_waits)


def test_the_first_kernel_can_be_loaded_in_mid_capture(mock_cuda, gather):
    mock_cuda.capturing.add(SIDE)
    gather[1, 1](vector(stream=SIDE))
    assert not (mock_cuda.spoiled_capture or mock_cuda.transfers or mock_cuda.host_waits)
    mock_cuda.capturing.clear()
    mock_cuda.fault(mock_cuda.launches[0], index=9, size=4)
    with pytest.raises(lw.LaunchError, match=STRAY):
        lw.synchronize()


def test_a_graph_keeps_the_sites_of_a_kernel_that_is_gone(mock_cuda):
    mock_cuda.capturing.add(SIDE)
    make_kernel("a", "a[a[0]] = 1")[1, 1](vector(stream=SIDE))
    mock_cuda.capturing.clear()
    gc.collect()
    mock_cuda.fault(mock_cuda.launches[0], index=9, size=4)
    with pytest.raises(lw.LaunchError, match=STRAY):
        lw.synchronize()


def test_a_launch_that_is_waited_for_raises_its_own_fault(mock_cuda, fault):
    mock_cuda.cuStreamSynchronize = lambda stream: None if stream != 1 else fault()
    with pytest.raises(lw.LaunchError, match="This launch was among them"):
        make_kernel("a", "a[0] = 1")[1, 1](Borrowed())


def test_a_fault_is_printed_at_exit_even_if_the_gpu_has_since_failed(mock_cuda, fault, capsys):
    fault()
    mock_cuda.failures["cuMemAlloc"] = "ILLEGAL_ADDRESS"
    for _ in range(2):
        lw.device("cuda:0")._faults._report_at_exit()
    assert capsys.readouterr().err.count(STRAY) == 1


def test_exit_waits_only_for_a_gpu_that_may_fault(mock_cuda):
    make_kernel("a", "lw.store(a, 0, (1,))")[1, 1](vector())
    gc.collect()
    mock_cuda.calls.clear()
    lw.device("cuda:0")._faults._report_at_exit()
    assert not mock_cuda.calls
