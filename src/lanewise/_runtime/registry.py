"""Finding devices by name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from lanewise import _targets
from lanewise._errors import CompileError, DeviceError
from lanewise._runtime import cuda, hip, vulkan
from lanewise._runtime.base import Device
from lanewise._runtime.cpu import CpuDevice


@dataclass(frozen=True)
class _BackEnd:
    """Both functions raise a `DeviceError` that gives the reason why something is missing."""

    title: str
    count: Callable[[], int]
    open: Callable[[int], Device]


# By the prefix of their devices' names, best first.
_BACK_ENDS = {
    "cuda": _BackEnd("CUDA", cuda.count_gpus, cuda.CudaDevice),
    "hip": _BackEnd("HIP", hip.count_gpus, hip.open_gpu),
    "vulkan": _BackEnd("Vulkan", vulkan.count_gpus, vulkan.open_gpu),
}

_gpus: dict[str, Device] = {}
_stand_in: Device | None = None


@contextmanager
def standing_in(substitute: Device) -> Iterator[None]:
    """For `lanewise check`: "cpu", and each kind of GPU that is absent, name `substitute`."""
    global _stand_in
    outer, _stand_in = _stand_in, substitute
    try:
        yield
    finally:
        _stand_in = outer


def _is_stood_in_for(name: str) -> bool:
    match = re.fullmatch(r"(cuda|hip|vulkan)(:\d+)?", name)
    return not any(x.name.startswith(match[1]) for x in devices()) if match else name == "cpu"


@cache
def cpu(subgroup_size: int = _targets.CPU.subgroup_size) -> CpuDevice:
    try:
        return CpuDevice(_targets.find("cpu", subgroup_size))
    except CompileError as error:
        raise DeviceError(f"{error._cause}; {error._fix}") from None


def gpu(name: str) -> Device:
    """The device with this full name, such as "cuda:0"."""
    if name not in _gpus:
        prefix, _, ordinal = name.partition(":")
        back_end = _BACK_ENDS[prefix]
        try:
            count = back_end.count()
        except DeviceError as error:
            raise DeviceError(f"{back_end.title} is not available: {error}") from error
        if int(ordinal) >= count:
            raise DeviceError(f"there is no device {name}; the driver reports {count}")
        _gpus.setdefault(name, back_end.open(int(ordinal)))
    return _gpus[name]


def _discover(missing: dict[str, str]) -> Iterator[Device]:
    """Each GPU that works, best first. It loads no driver before it must."""
    for prefix, back_end in _BACK_ENDS.items():
        try:
            count = back_end.count()
        except DeviceError as error:
            count, missing[prefix] = 0, str(error)
        for name in (f"{prefix}:{ordinal}" for ordinal in range(count)):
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


def device(name: Device | str | None = None, *, subgroup_size: int | None = None) -> Device:
    """The device called "cpu", "cuda", "vulkan", "cuda:1" and so on; by default the best one.

    The CPU has subgroups of 32 lanes, or of `subgroup_size`: 4, 8, 16, 32 or 64.
    """
    if _stand_in is not None and isinstance(name, str) and _is_stood_in_for(name):
        name = _stand_in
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
        return cpu(_targets.CPU.subgroup_size if subgroup_size is None else subgroup_size)
    found = gpu(f"{match[1]}:{int(match[2] or 0)}")
    if subgroup_size is None or subgroup_size == found.subgroup_size:
        return found
    return found._with_subgroup_size(subgroup_size)


_by_name = device


def synchronize(device: Device | str | None = None) -> None:
    """Wait for all work on `device`; by default, on every device that has been used."""
    for waiting in list(_gpus.values()) if device is None else [_by_name(device)]:
        waiting._synchronize()
