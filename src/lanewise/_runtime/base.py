"""What every device offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lanewise._targets import Dim3, Target

if TYPE_CHECKING:
    from lanewise._runtime.views import View


@dataclass(frozen=True)
class PrintSite:
    pieces: tuple[str, ...]  # the texts before, between and after the numbers
    formats: tuple[Callable[[int], str], ...]  # each takes the bits of one number


@dataclass(frozen=True)
class IndexSite:
    array: str
    axis: int
    place: str


@dataclass(frozen=True)
class Program:
    """Compiled code, and all that a device must know to run it."""

    binary: bytes
    entry: str
    block: Dim3
    scratch_bytes: int
    sites: Sequence[PrintSite | IndexSite]
    # For each argument slot, its `struct` code, padded to 8 bytes.
    slots: str
    # For each array argument, the slot of its address, and whether the kernel writes it.
    arrays: Sequence[tuple[int, bool]]


# Takes the grid, a value for each slot, a view of each array argument, and a stream or None.
Launcher = Callable[[Dim3, list[object], "Sequence[View]", int | None], None]


class Device(ABC):
    """A place where kernels run. Get one from `lw.device` or `lw.devices`."""

    def __init__(self, name: str, description: str, target: Target, multiprocessors: int) -> None:
        self.name = name
        """What `lw.device` and `kernel.on` call it: "cpu", "cuda:0"."""
        self.description = description
        """The maker's name for the hardware."""
        self.subgroup_size = target.subgroup_size
        """Lanes in a subgroup."""
        self.multiprocessors = multiprocessors
        """Streaming multiprocessors, or CPU cores in use."""
        self.max_shared_bytes = target.max_shared_bytes
        """The most shared memory that one block can have."""
        self.forward_progress = True
        """Whether a block may wait for another that has already started."""
        self._target = target

    @abstractmethod
    def _load(self, program: Program) -> Launcher: ...

    @abstractmethod
    def _synchronize(self) -> None: ...

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<lanewise.Device {self.name}: {self.description}, {self.subgroup_size} lanes>"
