"""The Vulkan loader, through the `vulkan` package, with its failures as `DeviceError`s."""

from __future__ import annotations

import atexit
import os
from functools import cache
from types import ModuleType
from typing import Any

from lanewise._core.errors import DeviceError
from lanewise._runtime.forks import starting_process

CData = Any  # a handle, structure or array of the `vulkan` package, which has no types

VERSION = 1 << 22 | 3 << 12  # 1.3
_PORTABILITY = "VK_KHR_portability_enumeration"

_STATUSES = {
    -1: "the host is out of memory",
    -2: "the device is out of memory",
    -3: "the driver cannot start",
    -4: "the device was lost. A kernel may have run for too long, or gone out of bounds under "
    "`unchecked=True`. The device cannot be used until the process restarts",
    -5: "the host has no address space left to map its memory",
    -6: "a layer that the environment asks for is not installed",
    -7: "an extension is missing",
    -8: "a feature is missing",
    -9: "no Vulkan driver was found",
    -10: "the device has too many objects",
}


class DeviceLost(DeviceError):
    """The device has failed. Its memory is now undefined, and commands may seem to succeed."""


@cache
def api() -> ModuleType:
    """The `vulkan` module. A few newer constants are only in its `lib`, beside the functions."""
    try:
        import vulkan
        from vulkan import lib  # any folder called `vulkan` would pass the first import
    except ImportError:
        raise DeviceError("install it with `pip install 'lanewise[vulkan]'`") from None
    except OSError:
        raise DeviceError("the Vulkan loader, libvulkan, was not found") from None
    if not hasattr(lib, "vkQueueSubmit2"):
        raise DeviceError("the Vulkan loader is older than version 1.3")
    module: ModuleType = vulkan
    return module


def check(name: str, status: int | None) -> None:
    if status is not None and status < 0:
        error = DeviceLost if status == api().VK_ERROR_DEVICE_LOST else DeviceError
        raise error(f"{name} failed: {_STATUSES.get(status, 'unknown error')} (VkResult {status})")


def call(name: str, *args: object) -> int | None:
    """Call a function for its status. A structure is passed by its address, and None as null."""
    ffi = api().ffi

    def passed(arg: object) -> object:
        if isinstance(arg, ffi.CData) and ffi.typeof(arg).kind == "struct":
            return ffi.addressof(arg)
        return ffi.NULL if arg is None else arg

    status: int | None = getattr(api().lib, name)(*map(passed, args))
    check(name, status)
    return status


def fetch(name: str, type: str, *args: object) -> CData:
    """Call a function that writes one `type` to its last argument, and return that."""
    result = api().ffi.new(f"{type} *")
    call(name, *args, result)
    return result[0]


def fetch_all(name: str, type: str, *args: object) -> CData:
    """Call a function that lists things, first for their number and then for the things."""
    count = api().ffi.new("uint32_t *")
    while True:  # the number may change between the two
        call(name, *args, count, None)
        items = api().ffi.new(f"{type}[]", count[0])
        if not call(name, *args, count, items) and count[0] == len(items):
            return items


def extensions(name: str, *args: object) -> set[str]:
    """Call a function that lists extensions, for the names of those that need no layer."""
    listed = fetch_all(name, "VkExtensionProperties", *args, None)
    return {api().ffi.string(item.extensionName).decode() for item in listed}


@cache
def instance() -> CData:
    vk = api()
    application = vk.VkApplicationInfo(pEngineName="Lanewise", apiVersion=VERSION)
    options = {}
    # The loader hides drivers that run on another API, such as MoltenVK, unless it is asked.
    if _PORTABILITY in extensions("vkEnumerateInstanceExtensionProperties"):
        flags = vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR
        options = {"flags": flags, "ppEnabledExtensionNames": [_PORTABILITY]}
    info = vk.VkInstanceCreateInfo(pApplicationInfo=application, **options)
    handle = fetch("vkCreateInstance", "VkInstance", info, None)
    atexit.register(_destroy_instance, handle, starting_process("Vulkan"))
    return handle


def _destroy_instance(handle: CData, process: int) -> None:
    if os.getpid() == process:
        call("vkDestroyInstance", handle, None)
