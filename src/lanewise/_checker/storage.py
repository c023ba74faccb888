"""Where each array's elements are kept during a check."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise._checker.batch import Batch, Ints
from lanewise._checker.ordering import Ordering
from lanewise._checker.races import AccessMode, Shadow, modes_of
from lanewise._compiler.ir import Array, Op, Table
from lanewise._core.targets import VECTOR_BYTES
from lanewise._runtime.views import View, row_major_strides


@dataclass
class Storage:
    """One array's elements, with what the checker knows about them."""

    data: NDArray[Any]  # flat; a shared array has a copy per block, a local one per thread
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    origin: int = 0  # the offset of index zero; strides may be negative
    copy_start: Table | int = 0  # where each thread's copy starts
    device_address: int = 0  # of `data[0]`
    is_set: NDArray[np.bool_] | None = None
    shadow: Shadow | None = None  # absent where no access can race
    # Arguments that overlap share a shadow, whose cells are as small as their smallest element.
    first_cell: int = 0
    cells_per_element: int = 1

    @property
    def span(self) -> int:
        """How many elements one copy of the array reaches over."""
        return len(self.data) // np.size(self.copy_start)

    def offsets(self, indices: Sequence[Table]) -> Table:
        total: Table = np.array(self.origin, np.int64)[()]
        for index, stride in zip(indices, self.strides, strict=True):
            total = total + (index if stride == 1 else index * stride)
        return total

    def unravelled(self, indices: Sequence[Table]) -> list[Table]:
        """For messages, the usual indices of what a reshaped view finds past a row's end."""
        found = [*indices]
        for axis in range(len(found) - 1, 0, -1):
            if self.strides[axis - 1] == self.shape[axis] * self.strides[axis] != 0:
                rows, found[axis] = np.divmod(found[axis], self.shape[axis])
                found[axis - 1] = found[axis - 1] + rows
        return found

    def address(self, offsets: Table) -> Table:
        distances: Table = offsets * self.data.itemsize
        return self.device_address + distances

    def cells(self, offsets: Ints) -> Ints:
        """The shadow's cells for these elements, element by element."""
        assert self.shadow is not None
        if self.cells_per_element > 1:
            parts = np.arange(self.cells_per_element)
            offsets = (offsets[:, None] * self.cells_per_element + parts).ravel()
        return self.shadow.locate(offsets + self.first_cell)


class Journal:
    """What writes to the arguments have replaced, so that they can be undone."""

    def __init__(self) -> None:
        self._noted: dict[Array, NDArray[np.bool_]] = {}
        self._entries: list[tuple[Array, NDArray[Any], Ints, NDArray[Any]]] = []

    def note(self, array: Array, data: NDArray[Any], places: Ints) -> None:
        if array not in self._noted:
            self._noted[array] = np.zeros(len(data), bool)
        if len(fresh := places[~self._noted[array][places]]):
            self._noted[array][fresh] = True
            self._entries.append((array, data, fresh, data[fresh]))

    def undo(self) -> None:
        while self._entries:  # latest first, since arguments may overlap
            array, data, places, values = self._entries.pop()
            data[places], self._noted[array][places] = values, False


def array_modes(all_ops: Sequence[Op]) -> dict[Array, set[AccessMode]]:
    """The modes in which these operations may access each array that they name."""
    modes: dict[Array, set[AccessMode]] = {}
    for op in all_ops:
        for array in op.arrays:
            modes.setdefault(array, set())
        for access in op.accesses:
            modes[access.array].update(modes_of(access))
    return modes


def allocate(array: Array, modes: set[AccessMode], batch: Batch, ordering: Ordering) -> Storage:
    """Make unset storage for a shared or local array, watched for accesses in these `modes`."""
    shape, size = array.static_shape, math.prod(array.static_shape)
    shared = array.space == "shared"
    owners = batch.blocks - batch.blocks.flat[0] if shared else batch.threads - batch.first_thread
    total = size * owners.size
    return Storage(
        np.zeros(total, array.dtype.numpy),
        shape,
        row_major_strides(shape),
        copy_start=owners * size,
        is_set=np.zeros(total, bool) if modes else None,
        shadow=Shadow(total, modes, ordering, array.is_librarys) if shared and modes else None,
    )


def bind_arguments(
    views: Mapping[Array, View], modes: Mapping[Array, set[AccessMode]], ordering: Ordering
) -> dict[Array, Storage]:
    """Make storage for each argument, over the argument's own memory."""
    bound = {}
    for group in overlapping(views):
        start = views[group[0]].extent()[0]
        end = max(views[array].extent()[1] for array in group)
        cell_bytes = min(array.dtype.itemsize for array in group)
        joint = {mode for array in group for mode in modes.get(array, ())}
        written = AccessMode.WRITE in joint or AccessMode.ATOMIC_WRITE in joint
        shadow = Shadow((end - start) // cell_bytes, joint, ordering) if written else None
        for array in group:
            view, itemsize = views[array], array.dtype.itemsize
            low, high = view.extent()
            flat = view._replace(address=low, shape=((high - low) // itemsize,), strides=(1,))
            bound[array] = Storage(
                flat.as_numpy() if high > low else np.zeros(1, array.dtype.numpy),
                view.shape,
                view.strides,
                origin=(view.address - low) // itemsize,
                device_address=low - start + start % VECTOR_BYTES,
                shadow=shadow,
                first_cell=(low - start) // cell_bytes,
                cells_per_element=itemsize // cell_bytes,
            )
    return bound


def overlapping(views: Mapping[Array, View]) -> list[list[Array]]:
    """Groups of arrays whose extents overlap, each in order of address."""
    groups: list[list[Array]] = []
    end = 0
    for array in sorted(views, key=lambda array: views[array].extent()):
        low, high = views[array].extent()
        if low >= end:
            groups.append([])
        groups[-1].append(array)
        end = max(end, high)
    return groups
