"""A logical device and its one queue, on which every command waits for those before it."""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from lanewise._backends.vulkan.driver.api import CData, DeviceLost, api, call, check, fetch
from lanewise._backends.vulkan.driver.hardware import Hardware
from lanewise._core.errors import DeviceError
from lanewise._runtime.forks import refuse_forked

_IN_FLIGHT = 64  # submissions that the host may be ahead by
_WAIT_NANOSECONDS = 200_000_000  # between chances for Python to handle Ctrl-C

# Vulkan objects in order of creation, each with the function that destroys it. A plain function
# among them is called in its turn.
Owned = list[tuple[str, CData] | Callable[[], None]]


class Queue:
    """A device's queue. Submission n raises a semaphore to n, which so says how much is done."""

    def __init__(self, hardware: Hardware) -> None:
        vk, self.hardware = api(), hardware
        self.device, family = hardware.open()
        self._lock = threading.RLock()
        self._in_use = False  # by the thread that holds the lock
        self._process = os.getpid()
        self._refusal: str | None = None  # why the device can no longer be used
        self.allocations = 0  # of device memory, those of dropped buffers included
        self._submitted = 0
        self._live: dict[int, Owned] = {}
        self._retired: deque[tuple[int, int]] = deque()  # the last possible use, and a key above
        atexit.register(self._close)

        owned = self.owned_by(self)
        self._queue = fetch("vkGetDeviceQueue", "VkQueue", self.device, family, 0)
        timeline = vk.VkSemaphoreTypeCreateInfo(semaphoreType=vk.VK_SEMAPHORE_TYPE_TIMELINE)
        self._semaphore = self.create(owned, "Semaphore", pNext=timeline)
        flags = vk.VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT
        pool = self.create(owned, "CommandPool", flags=flags, queueFamilyIndex=family)
        self._buffers = vk.ffi.new("VkCommandBuffer[]", _IN_FLIGHT)
        info = vk.VkCommandBufferAllocateInfo(commandPool=pool, commandBufferCount=_IN_FLIGHT)
        call("vkAllocateCommandBuffers", self.device, info, self._buffers)

        # A launch only fills these in, since making a structure costs more than submitting it.
        self._number = vk.ffi.new("uint64_t[1]")
        self._begin = vk.VkCommandBufferBeginInfo(
            flags=vk.VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        self._signal = vk.VkTimelineSemaphoreSubmitInfo(pSignalSemaphoreValues=self._number)
        self._submit = vk.VkSubmitInfo(
            pNext=self._signal, commandBufferCount=1, pSignalSemaphores=[self._semaphore]
        )
        self._stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
        self._barrier = vk.VkMemoryBarrier(
            srcAccessMask=vk.VK_ACCESS_MEMORY_WRITE_BIT,
            dstAccessMask=vk.VK_ACCESS_MEMORY_READ_BIT | vk.VK_ACCESS_MEMORY_WRITE_BIT,
        )

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        refuse_forked("Vulkan")
        with self._lock:
            if self._refusal is not None:
                raise DeviceError(self._refusal)
            was_in_use = self._in_use
            try:
                self._in_use = True
                yield
            except DeviceLost as error:
                self._refusal = str(error)
                raise
            finally:
                self._in_use = was_in_use

    # Commands

    @contextmanager
    def commands(self) -> Iterator[CData]:
        """A command buffer to fill. It is submitted afterwards, and not waited for."""
        lib, ffi = api().lib, api().ffi
        with self.exclusive():
            number = self._submitted + 1
            if number % (_IN_FLIGHT // 2) == 0:  # frees the next half of the buffers
                self._wait_for(number - _IN_FLIGHT // 2)
            slot = self._buffers + number % _IN_FLIGHT
            # Ctrl-C may have left it half recorded, and beginning would not reset it then.
            check("vkResetCommandBuffer", lib.vkResetCommandBuffer(slot[0], 0))
            begun = lib.vkBeginCommandBuffer(slot[0], ffi.addressof(self._begin))
            check("vkBeginCommandBuffer", begun)
            self.barrier(slot[0])
            yield slot[0]
            check("vkEndCommandBuffer", lib.vkEndCommandBuffer(slot[0]))
            self._number[0], self._submit.pCommandBuffers = number, slot
            submit, info, no_fence = lib.vkQueueSubmit, ffi.addressof(self._submit), ffi.NULL
            self._submitted = number  # first, because Ctrl-C is raised as a call returns
            if status := submit(self._queue, 1, info, no_fence):
                self._submitted = number - 1
                check("vkQueueSubmit", status)
            self.collect()

    def barrier(self, commands: CData, for_host: bool = False) -> None:
        """Make later commands, or the host, see what earlier ones wrote."""
        vk = api()
        later = vk.VK_PIPELINE_STAGE_HOST_BIT if for_host else self._stages
        barrier, none = vk.ffi.addressof(self._barrier), vk.ffi.NULL
        vk.lib.vkCmdPipelineBarrier(commands, self._stages, later, 0, 1, barrier, 0, none, 0, none)

    def wait(self) -> None:
        with self.exclusive():
            self._wait_for(self._submitted)
            self.collect()

    def _finished(self) -> int:
        return int(fetch("vkGetSemaphoreCounterValue", "uint64_t", self.device, self._semaphore))

    def _wait_for(self, number: int) -> None:
        if self._finished() < number:
            info = api().VkSemaphoreWaitInfo(pSemaphores=[self._semaphore], pValues=[number])
            # Only the status tells when to stop: a lost device's counter may never get there.
            while call("vkWaitSemaphores", self.device, info, _WAIT_NANOSECONDS):
                pass

    # Lifetimes

    def owned_by(self, owner: object) -> Owned:
        """A list whose objects are destroyed once `owner` is gone and the queued work is done."""
        owned: Owned = []
        self._live[id(owned)] = owned
        weakref.finalize(owner, self._retire, id(owned)).atexit = False
        return owned

    def create(self, owned: Owned, kind: str, **fields: object) -> CData:
        info = getattr(api(), f"Vk{kind}CreateInfo")(**fields)
        handle = fetch(f"vkCreate{kind}", f"Vk{kind}", self.device, info, None)
        owned.append((f"vkDestroy{kind}", handle))
        return handle

    def _retire(self, key: int) -> None:
        """Destroy an owner's objects, or leave that to a later call if the queue or device is busy.

        The garbage collector may call this at any point, so it waits for nothing.
        """
        self._retired.append((self._submitted, key))
        if os.getpid() == self._process and self._lock.acquire(blocking=False):
            try:
                if not self._in_use:
                    with suppress(DeviceError), self.exclusive():  # the next use reports it
                        self.collect()
            finally:
                self._lock.release()

    def collect(self) -> None:
        """Destroy what was dropped and is no longer in use. The caller has exclusive use."""
        finished = self._finished() if self._retired else 0
        while self._retired and self._retired[0][0] <= finished:
            self._destroy(self._retired.popleft()[1])

    def _destroy(self, key: int) -> None:
        for entry in reversed(self._live.pop(key)):
            if callable(entry):
                entry()
                continue
            function, handle = entry
            call(function, self.device, handle, None)
            self.allocations -= function == "vkFreeMemory"

    def _close(self) -> None:
        if os.getpid() == self._process:
            with self._lock:
                self._refusal = "the Vulkan device was closed, because Python is exiting"
                api().lib.vkDeviceWaitIdle(self.device)  # a lost device is closed all the same
                for key in reversed([*self._live]):
                    self._destroy(key)
                call("vkDestroyDevice", self.device, None)
