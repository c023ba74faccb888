"""Finding ROCm's shared libraries, and calling them with the right types."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from lanewise._core.errors import DeviceError

CType = Any  # a class of `ctypes`, which has no public base class
# By a function's name: its result type, and its parameters' types.
Prototypes = Mapping[str, tuple[CType | None, Sequence[CType]]]


def _folders() -> Iterator[Path]:
    """The folders in which to look for ROCm's libraries, in order.

    A process must hold one HIP runtime, or its streams and pointers would belong to another. So the
    one that is loaded comes first, and then the one that PyTorch would load.
    """
    with contextlib.suppress(OSError):
        mapped = Path("/proc/self/maps").read_text(errors="surrogateescape")
        if match := re.search(r" (/.*)/libamdhip64\.so[.\d]*(-\w+)?$", mapped, re.MULTILINE):
            yield Path(match[1])
    with contextlib.suppress(ImportError, ValueError):
        if (torch := importlib.util.find_spec("torch")) and torch.origin:
            yield Path(torch.origin).parent / "lib"
    if root := os.environ.get("ROCM_PATH"):
        yield Path(root, "lib")
    yield Path("/opt/rocm/lib")


def load(name: str, versions: Sequence[int], prototypes: Prototypes) -> ctypes.CDLL:
    """`lib<name>.so`, from the first of ROCm's folders that has it, or else from the system's."""
    files = [*(f"lib{name}.so.{version}" for version in versions), f"lib{name}.so"]
    paths = (str(folder / file) for folder in _folders() for file in files)
    if path := next(filter(os.path.isfile, paths), None):
        try:
            return declare(ctypes.CDLL(path), prototypes)
        except OSError as error:
            raise DeviceError(f"{path} cannot be loaded: {error}") from None
    for file in files:
        with contextlib.suppress(OSError):
            return declare(ctypes.CDLL(file), prototypes)
    raise DeviceError(f"ROCm's lib{name}.so was not found; install ROCm, or set ROCM_PATH")


def declare(library: ctypes.CDLL, prototypes: Prototypes) -> ctypes.CDLL:
    for name, (result, parameters) in prototypes.items():
        if not hasattr(library, name):
            raise DeviceError(f"{library._name} has no `{name}`; ROCm 6.0 or later is needed")
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library
