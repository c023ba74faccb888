"""Finding devices by name."""

from __future__ import annotations

import copyreg
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Protocol

from lanewise._core import back_ends
from lanewise._core.errors import CompileError, DeviceError
from lanewise._core.targets import BackEndName
from lanewise._runtime import frameworks
from lanewise._runtime.interface import Device


class _Driver(Protocol):
    """A back end's `driver`. Both functions raise a `DeviceError` that says what is missing."""

    def count_gpus(self) -> int: ...
    def open_gpu(self, ordinal: int) -> Device: ...


# The back end and the title, by the prefix of their devices' names. The best is first.
_BACK_ENDS: dict[str, tuple[BackEndName, str]] = {
    "cuda": ("cuda", "CUDA"),
    "hip": ("amd", "HIP"),
    "vulkan": ("vulkan", "Vulkan"),
}

_gpus: dict[str, Device] = {}
_stand_in: Device | None = None


def _driver(prefix: str) -> _Driver:
    return back_ends.load(_BACK_ENDS[prefix][0], "driver")


def _count(prefix: str) -> int:
    try:
        return _driver(prefix).count_gpus()
    except DeviceError as error:
        raise DeviceError(f"{_BACK_ENDS[prefix][1]} is not available: {error}") from error


def _current(prefix: str) -> int:
    """The number of the GPU of this kind that the thread is set to use."""
    if (chosen := frameworks.current_gpu(prefix)) is not None:
        return chosen
    if prefix == "cuda" and _count(prefix) > 1:
        return int(back_ends.load("cuda", "driver").current_gpu())
    return 0


@contextmanager
def standing_in(substitute: Device) -> Iterator[None]:
    """Make "cpu", and each kind of GPU that is absent, name `substitute` for a while."""
    global _stand_in
    outer, _stand_in = _stand_in, substitute
    try:
        yield
    finally:
        _stand_in = outer


def _is_stood_in_for(name: str) -> bool:
    match = re.fullmatch(r"(cuda|hip|vulkan)(:\d+)?", name)
    if match is None:
        return name == "cpu"
    return not any(present.name.startswith(match[1]) for present in devices())


def _picklable(found: Device) -> Device:
    """Have this class of device pickled and copied by name, which gives the same device again."""
    copyreg.pickle(type(found), _by_description)
    return found


def _by_description(found: Device) -> tuple[Callable[..., Device], tuple[str]]:
    """A target is named only if it was chosen, since the receiver may have another GPU."""
    is_chosen = found.name in _gpus and found.target != _gpus[found.name].target
    target = found.target if is_chosen else None
    return partial(device, subgroup_size=found.subgroup_size, target=target), (found.name,)


@cache
def cpu(subgroup_size: int = back_ends.CPU.subgroup_size) -> Device:
    try:
        return _picklable(
            back_ends.load("cpu", "driver").CpuDevice(back_ends.find("cpu", subgroup_size))
        )
    except CompileError as error:
        raise DeviceError(f"{error._cause}; {error._fix}") from None


def gpu(name: str) -> Device:
    """The device with this full name, such as "cuda:0"."""
    if name not in _gpus:
        prefix, _, ordinal = name.partition(":")
        count = _count(prefix)
        if int(ordinal) >= count:
            raise DeviceError(f"there is no device {name}; the driver reports {count}")
        _gpus.setdefault(name, _picklable(_driver(prefix).open_gpu(int(ordinal))))
    return _gpus[name]


def _discover(missing: dict[str, str]) -> Iterator[Device]:
    """Each GPU that works, best first. It loads no driver before it must."""
    for prefix in _BACK_ENDS:
        try:
            count = _driver(prefix).count_gpus()
        except DeviceError as error:
            count, missing[prefix] = 0, str(error)
        current = _current(prefix) if count > 1 else 0
        current_first = sorted(range(count), key=lambda ordinal: ordinal != current)
        for name in (f"{prefix}:{ordinal}" for ordinal in current_first):
            try:
                yield gpu(name)
            except DeviceError as error:
                missing[name] = str(error)


def survey() -> tuple[list[Device], dict[str, str]]:
    """The devices that work, best first, and for the others the reason why not."""
    missing: dict[str, str] = {}
    return sorted([*_discover(missing), device("cpu")], key=lambda x: x._emulated), missing


def devices() -> list[Device]:
    """Every device that kernels can run on, best first.

    The CPU is always there: after the GPUs, and before drivers that only emulate one.
    """
    return survey()[0]


def device(
    name: Device | str | None = None, *, subgroup_size: int | None = None, target: str | None = None
) -> Device:
    """The device called "cpu", "cuda", "vulkan", "cuda:1" and so on; by default the best one.

    "cuda" is the current GPU, if PyTorch or CuPy has set one. The CPU has subgroups of 32 lanes,
    or of `subgroup_size`: 4, 8, 16, 32 or 64. An NVIDIA GPU also runs the code of an older
    `target`, such as "sm_80".
    """
    if _stand_in is not None and isinstance(name, str) and _is_stood_in_for(name):
        name, target = _stand_in, None
    if not isinstance(target, str | None):
        raise DeviceError(f'`target` must be a name such as "sm_80", not {target!r}')
    found = _sized_device(name, subgroup_size)
    return found if target is None or target == found.target else found._with_target(target)


def _sized_device(name: Device | str | None, subgroup_size: int | None) -> Device:
    if name is None:
        name = next((x for x in _discover({}) if not x._emulated), None) or device("cpu")
    if isinstance(name, Device) and subgroup_size in (None, name.subgroup_size):
        return name
    match = re.fullmatch(r"([a-z]+)(?::(\d{1,6}))?", str(name).strip().lower())
    if match is None or match[1] not in ("cpu", *_BACK_ENDS):
        known = ", ".join(f'"{prefix}"' for prefix in ("cpu", *_BACK_ENDS))
        raise DeviceError(f'there is no device {name!r}; use {known} or a name such as "cuda:1"')
    if not isinstance(subgroup_size, int | None):
        raise DeviceError(f"`subgroup_size` must be an int, not {subgroup_size!r}")
    if match[1] == "cpu":
        return cpu(back_ends.CPU.subgroup_size if subgroup_size is None else subgroup_size)
    found = gpu(f"{match[1]}:{int(match[2] or _current(match[1]))}")
    if subgroup_size is None or subgroup_size == found.subgroup_size:
        return found
    return found._with_subgroup_size(subgroup_size)


_by_name = device


def synchronize(device: Device | str | None = None) -> None:
    """Wait for all work on `device`; by default, on every device that has been used."""
    for waiting in list(_gpus.values()) if device is None else [_by_name(device)]:
        waiting._synchronize()
