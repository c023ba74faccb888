"""One specialisation's loaded code, for each set of premises that its launches have broken.

Most kernels only ever have one variant. A launch that breaks a premise gets another, in which the
checks that rested on that premise are made as the kernel runs. So it faults only if it truly must.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise._compiler.frontend.captures import Captures
from lanewise._core.targets import Dim3
from lanewise._jit.pipeline import Compilation, Traced
from lanewise._jit.premises import ALL_BROKEN, Premises
from lanewise._jit.tables import BoundedTable
from lanewise._runtime.interface import Device, Launcher

_MOST_VARIANTS = 6  # after these, one that relies on no premise serves every other launch


class Variants(NamedTuple):
    premises: Premises
    launchers: dict[int, Launcher]  # by the bits of the premises that a launch breaks
    captures: Captures
    written: list[bool]

    @property
    def are_direct(self) -> bool:
        """Whether machine code can launch them."""
        return getattr(next(iter(self.launchers.values())), "direct", None) is not None


def load_variant(
    traced: Traced, device: Device, grid: Dim3, slots: Sequence[object], earlier: Variants | None
) -> tuple[Launcher, Variants]:
    """Load the code for a launch, and return it and all the variants that there now are."""
    launchers: dict[int, Launcher] = BoundedTable()
    launchers.update(earlier.launchers if earlier else {})
    is_crowded = len(launchers) >= _MOST_VARIANTS

    def choose(table: Sequence[int]) -> int:
        return ALL_BROKEN if is_crowded else Premises(table).broken(grid, slots)

    if earlier and is_crowded and ALL_BROKEN in launchers:
        launcher, premises = launchers[ALL_BROKEN], earlier.premises
    else:
        launcher, table, broken = Compilation(traced).load(device, choose)
        premises = Premises(table)
        if earlier and earlier.premises.table != table:  # the bits would mean something else
            launchers.clear()
        launchers[broken] = launcher
    launchers[premises.broken(grid, slots)] = launcher
    return launcher, Variants(premises, launchers, traced.captures, traced.written)
