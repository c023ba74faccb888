"""Failures that the specification allows, made to happen between the runtime and the driver."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise._backends.vulkan.driver import api as driver
from lanewise._runtime import registry

TIMEOUT, OUT_OF_DEVICE_MEMORY, DEVICE_LOST = 2, -2, -4


@lw.kernel
def increment(a):
    a[lw.grid.thread_id()] += 1


@pytest.fixture
def fresh(vulkan, monkeypatch):
    """The same hardware with a logical device of its own, which has not been started."""
    monkeypatch.setattr(registry, "_gpus", {})
    return lw.device(vulkan.name)


@pytest.fixture
def once(vulkan, monkeypatch):
    """`once(name, substitute)` has `substitute(real, *args)` answer the next call of `name`."""
    real, pending = driver.api().lib, {}

    class Library:
        def __getattr__(self, name):
            if name in pending:
                return lambda *args: pending.pop(name)(getattr(real, name), *args)
            return getattr(real, name)

    monkeypatch.setattr(driver.api(), "lib", Library())
    yield pending.__setitem__
    assert not pending


def interrupted(real, *args):
    real(*args)
    raise KeyboardInterrupt


@pytest.mark.parametrize(("call", "ran"), [("vkBeginCommandBuffer", 0), ("vkQueueSubmit", 1)])
def test_ctrl_c_in_a_launch_leaves_the_queue_usable(vulkan, once, call, ran):
    a = lw.zeros(64, lw.i32, vulkan)
    increment[1, 64](a)
    once(call, interrupted)
    with pytest.raises(KeyboardInterrupt):
        increment[1, 64](a)
    increment[1, 64](a)
    assert (a.numpy() == 2 + ran).all()


def test_an_interrupted_download_cannot_spoil_the_next_upload(vulkan, once):
    old, wanted = lw.to_device(np.full(1 << 21, 7), vulkan), np.arange(1 << 21)
    new = lw.empty(1 << 21, lw.i64, vulkan)
    once("vkQueueSubmit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        old.numpy()
    vulkan._upload(new._view.address, wanted.ctypes.data, wanted.nbytes)
    np.testing.assert_array_equal(new.numpy(), wanted)


def test_a_submission_that_runs_out_of_memory_is_not_waited_for(vulkan, once):
    a = lw.zeros(64, lw.i32, vulkan)
    increment[1, 64](a)
    once("vkQueueSubmit", lambda *args: OUT_OF_DEVICE_MEMORY)
    with pytest.raises(lw.DeviceError, match="the device is out of memory"):
        increment[1, 64](a)
    assert (a.numpy() == 1).all()


def test_a_lost_device_stays_lost(fresh, once):
    a = lw.zeros(64, lw.i32, fresh)
    once("vkQueueSubmit", lambda *args: DEVICE_LOST)
    for action in (a.numpy, a.numpy, lambda: lw.empty(1, lw.f32, fresh)):
        with pytest.raises(lw.DeviceError, match="the device was lost"):
            action()


def test_a_wait_ends_on_success_whatever_the_counter_says(fresh, once, monkeypatch):
    lw.zeros(64, lw.i32, fresh)
    readings = iter([0, 0])  # a third would raise
    monkeypatch.setattr(fresh._shared.heap.queue, "_finished", lambda: next(readings))
    once("vkWaitSemaphores", lambda *args: TIMEOUT)
    lw.synchronize(fresh)


def test_dropped_arrays_leave_room_under_the_limit(fresh, monkeypatch):
    queue = fresh._shared.heap.queue
    monkeypatch.setattr(queue.hardware, "limits", SimpleNamespace(maxMemoryAllocationCount=4))
    for _ in range(10):
        lw.empty(1, lw.f32, fresh)
        assert queue.allocations == 0
    kept = [lw.zeros(1, lw.f32, fresh) for _ in range(3)]
    with pytest.raises(lw.DeviceError, match=r"cannot be allocated: .*AllocationCount is 4"):
        lw.empty(1, lw.f32, fresh)
    assert not kept[0].numpy().any()


def test_a_list_that_shrinks_is_asked_for_again(vulkan, once):
    def one_too_many(real, instance, count, items):
        real(instance, count, items)
        count[0] += 1

    once("vkEnumeratePhysicalDevices", one_too_many)
    assert all(
        driver.fetch_all("vkEnumeratePhysicalDevices", "VkPhysicalDevice", driver.instance())
    )


def test_a_child_cannot_start_a_device_that_its_parent_found(fresh, monkeypatch):
    child = os.getpid() + 1
    with monkeypatch.context() as patch, pytest.raises(lw.DeviceError, match="`spawn`"):
        patch.setattr(os, "getpid", lambda: child)
        lw.empty(1, lw.f32, fresh)
    assert fresh._shared.started is None


def test_threads_share_a_queue(vulkan):
    def work(start):
        a = lw.to_device(np.full(64, start, np.int32), vulkan)
        for _ in range(50):
            increment[1, 64](a)
        return set(a.numpy().tolist())

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(work, range(8))] == [{start + 50} for start in range(8)]


def test_an_array_that_is_dropped_during_a_call_is_freed_after_it(fresh):
    queue, a = fresh._shared.heap.queue, lw.empty(1, lw.f32, fresh)
    with queue.exclusive():
        del a
        assert queue.allocations == 1
    lw.synchronize(fresh)
    assert queue.allocations == 0
