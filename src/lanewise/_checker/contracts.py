"""The conditions under which each operation other than a memory access means anything."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from lanewise._checker.batch import Batch, Selection
from lanewise._checker.faults import Faults, library_function, span_of
from lanewise._checker.report import FindingKind
from lanewise._compiler.ir import Const, Kind, Level, Op, Table, ops


class Contracts:
    """Reports threads that break an operation's conditions. `_CHECKS` says which apply."""

    def __init__(self, batch: Batch, faults: Faults) -> None:
        self.batch, self.faults = batch, faults

    def check(self, op: Op, operands: Sequence[Table], mask: Table) -> None:
        if op.kind.convergence is not None and mask is not self.batch.everyone:
            self.convergence(op, mask)
        if op.kind in _CHECKS:
            _CHECKS[op.kind](self, op, operands, mask)

    def forbid(
        self, kind: FindingKind, op: Op, broken: Table, value: Table | int, deed: str, fix: str
    ) -> None:
        """Report the threads on which `broken` holds. `deed` has a `{}` for one's `value`."""
        if broken.any():
            culprits = Selection(self.batch, broken)
            thread, number = culprits.at(0, [self.batch.threads, value])
            cause = f"{self.batch.name(thread)} {deed.format(number)}"
            self.faults.add(kind, [op], cause, fix, len(culprits.threads), deed)

    def division(self, op: Op, operands: Sequence[Table], mask: Table) -> None:
        divisor = op.operands[1]
        if op.kind is ops.DIV:  # IEEE 754 defines a float divisor of zero
            cast = divisor.made_by(ops.CAST)
            if cast is None or cast.operands[0].dtype.is_float or span_of(op).in_library:
                return
        if not isinstance(divisor, Const) or not divisor.number:
            zero = mask & (operands[1] == 0)
            self.forbid("arithmetic", op, zero, 0, "divides by zero", "test the divisor first")

    def shift(self, op: Op, operands: Sequence[Table], mask: Table) -> None:
        span, dtype, amount = span_of(op), op.operands[0].dtype, operands[1]
        if not span.in_library:  # the library discards such results
            self.shift_count(op, amount, mask)
        elif span.function.startswith("lanemask"):
            outside = mask & ((amount < 0) | (amount >= dtype.bits))
            deed = f"names lane {{}} in a {dtype} lane mask"
            fix = f"use a lane from 0 to {dtype.bits - 1}"
            fix += ", or pass `lw.u64`" * (dtype.bits < 64)
            self.forbid("out_of_bounds", op, outside, amount, deed, fix)

    def cast(self, op: Op, operands: Sequence[Table], mask: Table) -> None:
        """The front end makes a shift's count unsigned, to compare it with the width."""
        if op.attrs.get("implicit") == "count" and not span_of(op).in_library:
            self.shift_count(op, operands[0], mask)

    def shift_count(self, op: Op, count: Table, mask: Table) -> None:
        fix = "a count cannot be negative; shift the other way"
        self.forbid("arithmetic", op, mask & (count < 0), count, "shifts by {}", fix)

    def zero_step(self, op: Op, step: Table, mask: Table) -> None:
        deed = "loops over a range whose step is zero"
        self.forbid("arithmetic", op, mask & (step == 0), 0, deed, "test the step first")

    def assertion(self, op: Op, operands: Sequence[Table], mask: Table) -> None:
        if op.attrs["fault"] == "division":  # `division` reports it
            return
        text = op.attrs["message"].replace("{", "{{").replace("}", "}}")
        fix = "correct the kernel or its arguments"
        if op.attrs["fault"] == "shape":
            self.forbid("out_of_bounds", op, mask & ~operands[0], 0, f"finds that {text}", fix)
        else:
            self.forbid("assert", op, mask & ~operands[0], 0, f"fails an assertion: {text}", fix)

    def broadcast(self, op: Op, operands: Sequence[Table], mask: Table) -> None:
        lane, level = operands[1], op.convergence or Level.SUBGROUP
        lanes = op.attrs.get("width", self.batch.lanes)
        group = level.noun if "width" in op.attrs else f"subgroup of {lanes}"
        deed = f"broadcasts from lane {{}}, in a {group}"
        outside = mask & ((lane < 0) | (lane >= lanes))
        self.forbid("out_of_bounds", op, outside, lane, deed, f"use a lane from 0 to {lanes - 1}")
        claim = f"`broadcast` needs the same lane across the {level.noun}"
        fix = "use `subgroup.shuffle`, which takes a different lane for each"
        self.uniform(op, lane, mask, level, claim, fix)

    def claim(self, op: Op, operands: Sequence[Table], mask: Table) -> None:
        if op.attrs["trusted"]:
            return
        level, caller = op.attrs["level"], library_function(span_of(op))
        if caller is None:
            claim = f"`lw.assume_uniform` needs one value across the {level.noun}"
            fix = "move the collective out of the branch, and give idle threads a neutral value"
        else:
            claim = f"`{caller}` needs the same argument across the {level.noun}"
            fix = "compute it from uniform values"
        self.uniform(op, operands[0], mask, level, claim, fix)

    def groups(self, table: Table, level: Level) -> Table:
        """`table` with a row for each block, subgroup or group of lanes."""
        size = self.batch.block_size if level is Level.BLOCK else min(level.width, self.batch.lanes)
        return self.batch.spread(table).reshape(-1, size)

    def uniform(
        self, op: Op, value: Table, mask: Table, level: Level, claim: str, fix: str
    ) -> None:
        if np.size(value) == 1:
            return
        values, active = self.groups(value, level), self.groups(mask, level)
        bits, leaders = values.view(f"u{values.itemsize}"), active.argmax(axis=1)
        differs = active & (bits != np.take_along_axis(bits, leaders[:, None], axis=1))
        if differs.any():
            group, other = np.argwhere(differs)[0]
            threads = self.groups(self.batch.threads, level)[group]
            a, b = (
                f"{self.batch.name(threads[member])} has {values[group, member]}"
                for member in (leaders[group], other)
            )
            count = differs.any(axis=1).sum()
            self.faults.add("divergence", [op], f"{claim}, but {a} and {b}", fix, count, claim)

    def convergence(self, op: Op, mask: Table) -> None:
        level = op.convergence
        assert level is not None
        present = self.groups(mask, level)
        absent = self.groups(self.batch.everyone, level) & ~present
        split = present.any(axis=1) & absent.any(axis=1)
        if split.any():
            group = split.argmax()
            threads = self.groups(self.batch.threads, level)[group]
            a, b = (self.batch.name(threads[side[group].argmax()]) for side in (present, absent))
            name = library_function(span_of(op)) or op.kind.name.replace("_sync", ".sync")
            self.faults.add(
                "divergence",
                [op],
                f"every thread of a {level.noun} must reach `{name}` together, "
                f"but {a} does and {b} does not",
                "move it out of the branch, and give idle threads a neutral value",
                split.sum(),
            )


_CHECKS: dict[Kind, Callable[[Contracts, Op, Sequence[Table], Table], None]] = {
    **dict.fromkeys((ops.DIV, ops.FLOORDIV, ops.MOD), Contracts.division),
    **dict.fromkeys((ops.SHL, ops.SHR), Contracts.shift),
    ops.CAST: Contracts.cast,
    ops.ASSERT: Contracts.assertion,
    ops.BROADCAST: Contracts.broadcast,
    ops.ASSUME_UNIFORM: Contracts.claim,
}
