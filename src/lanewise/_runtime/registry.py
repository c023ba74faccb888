"""Finding devices by name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from lanewise import _targets
from lanewise._errors import CompileError, DeviceError
from lanewise._runtime.base import Device
from lanewise._runtime.cpu import CpuDevice
from lanewise._runtime.cuda import CudaDevice, count_gpus

_gpus: dict[int, CudaDevice] = {}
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


def gpu(ordinal: int) -> CudaDevice:
    if ordinal not in _gpus:
        try:
            count = count_gpus()
        except DeviceError as error:
            raise DeviceError(f"CUDA is not available: {error}") from error
        if ordinal >= count:
            raise DeviceError(f"there is no device cuda:{ordinal}; the driver reports {count}")
        _gpus.setdefault(ordinal, CudaDevice(ordinal))
    return _gpus[ordinal]


def survey() -> tuple[list[Device], dict[str, str]]:
    """The devices that work, best first, and for the others the reason why not."""
    found: list[Device] = []
    missing = {}
    try:
        count = count_gpus()
    except DeviceError as error:
        count, missing["cuda"] = 0, str(error)
    for ordinal in range(count):
        try:
            found.append(gpu(ordinal))
        except DeviceError as error:
            missing[f"cuda:{ordinal}"] = str(error)
    return [*found, device("cpu")], missing


def devices() -> list[Device]:
    """Every device that kernels can run on, best first. The CPU is always there, and last."""
    return survey()[0]


def device(name: Device | str | None = None, *, subgroup_size: int | None = None) -> Device:
    """The device called "cpu", "cuda" or "cuda:N"; by default the best one present.

    The CPU has subgroups of 32 lanes, or of `subgroup_size`: 4, 8, 16, 32 or 64.
    """
    if _stand_in is not None and isinstance(name, str) and _is_stood_in_for(name):
        name = _stand_in
    if name is None:
        name = devices()[0]
    if isinstance(name, Device) and subgroup_size in (None, name.subgroup_size):
        return name
    match = re.fullmatch(r"(cpu|cuda)(?::(\d{1,6}))?", str(name).strip().lower())
    if match is None:
        raise DeviceError(f'there is no device {name!r}; use "cpu", "cuda" or "cuda:N"')
    if match[1] == "cpu":
        if not isinstance(subgroup_size, int | None):
            raise DeviceError(f"`subgroup_size` must be an int, not {subgroup_size!r}")
        return cpu(_targets.CPU.subgroup_size if subgroup_size is None else subgroup_size)
    found = gpu(int(match[2] or 0))
    if subgroup_size not in (None, found.subgroup_size):
        raise DeviceError(f"{found} has subgroups of {found.subgroup_size}, not {subgroup_size}")
    return found


_by_name = device


def synchronize(device: Device | str | None = None) -> None:
    """Wait for all work on `device`; by default, on every device that has been used."""
    for waiting in list(_gpus.values()) if device is None else [_by_name(device)]:
        waiting._synchronize()
