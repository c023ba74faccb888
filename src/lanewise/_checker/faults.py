"""Wording findings, and folding their repeats."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np

from lanewise._checker.batch import Selection
from lanewise._checker.races import Races
from lanewise._checker.report import Finding, FindingKind
from lanewise._compiler.ir import Array, ArrayAccess, Op, Table
from lanewise._core.errors import Span

# These are for two threads of one subgroup, of one block, and of different blocks.
_RACE_FIXES = (
    "put `subgroup.sync()` between them; lanes need not run in step, and shuffles order no memory",
    "put `block.sync()` between them",
    "barriers do not order blocks; give each block its own elements, use atomics for both "
    "accesses, publish with a release and read with an acquire, or use two launches",
)
_GUARD_OR_SKIP = (
    "guard the access, or use `lw.load` and `lw.store`, which skip what is out of range"
)


def span_of(op: Op) -> Span:
    assert op.span is not None
    return op.span


def library_function(span: Span) -> str | None:
    """The library function that the user called to get to `span`, if any."""
    while span.in_library and span.caller and span.caller.in_library:
        span = span.caller
    return span.function if span.in_library else None


def array_name(array: Array) -> str:
    owner = array.span and library_function(array.span)
    return f"{owner}'s scratch" if owner else array.name or array.space


def _element(array: Array, index: Sequence[int]) -> str:
    return f"`{array_name(array)}[{', '.join(map(str, index)) or '()'}]`"


def _verb(access: ArrayAccess) -> str:
    rule = access.rule
    verb = "updates" if rule.reads and rule.writes else "writes" if rule.writes else "reads"
    return f"atomically {verb}" if rule.atomic else verb


def _race_fix(earlier: ArrayAccess, later: ArrayAccess, barrier: str) -> str:
    """Advise on a race. `barrier` says how to order two threads as far apart as these."""
    plain, other = (later, earlier) if earlier.rule.atomic else (earlier, later)
    if not other.rule.atomic:
        return barrier
    function = (
        "write it with `lw.atomic.store`" if plain.rule.writes else "read it with `lw.atomic.load`"
    )
    fix = f"{function}, since other threads access it atomically"
    # Threads try a compare-and-exchange until it holds, and a barrier cannot stand in such a loop.
    if other.rule.conditional and not span_of(other.op).in_library:
        return fix
    return f"{fix}; or, if one must come first, {barrier}"


class Faults:
    """Collects the findings of one launch."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        return list(self._found.values())

    def add(
        self,
        kind: FindingKind,
        places: Sequence[Op],
        cause: str,
        fix: str,
        count: int,
        topic: Hashable = None,
        reach: int = 0,
    ) -> None:
        """Record a finding. It folds into an earlier one of the same kind, lines and `topic`.

        Of findings that fold, the one with the highest `reach` gives the message.
        """
        spans = [*map(span_of, places)]
        message = "\n".join([cause, *dict.fromkeys(span.render() for span in spans), f"Fix: {fix}"])
        lines, files = zip(*((x.line, x.file) for x in map(Span.user_frame, spans)), strict=True)
        finding = Finding(kind, message, lines, files, int(count), topic, reach)
        known = self._found.get(finding._key())
        self._found[finding._key()] = finding if known is None else known._plus(finding)

    def out_of_bounds(
        self,
        access: ArrayAccess,
        outside: Selection,
        indices: Sequence[Table],
        shape: tuple[int, ...],
    ) -> None:
        thread, *index = outside.at(0, [outside.batch.threads, *indices])
        axis = next(axis for axis, size in enumerate(shape) if not 0 <= index[axis] < size)
        fix = _GUARD_OR_SKIP
        if access.array.space == "local" or access.rule.atomic:
            fix = "guard the access, or correct the index"
        self.add(
            "out_of_bounds",
            [access.op],
            f"{outside.batch.name(thread)} {_verb(access)} {_element(access.array, index)}, "
            f"but axis {axis} has size {shape[axis]}",
            "indices do not wrap in a kernel; " * (index[axis] < 0) + fix,
            len(outside.threads),
            array_name(access.array),
        )

    def outside_view(self, check: Op, outside: Selection, indices: Table, sizes: Table) -> None:
        """Report an index or a slice that is beyond the extents of a view or a small array."""
        thread, index, size = outside.at(0, [outside.batch.threads, indices, sizes])
        name, count = check.attrs["name"], check.attrs.get("count", 1)
        taken = f"the index {index}" if count == 1 else f"the slice {index}:{index + count}"
        self.add(
            "out_of_bounds",
            [check],
            f"{outside.batch.name(thread)} takes {taken} of `{name}`, "
            f"but axis {check.attrs['axis']} has size {size}",
            "indices do not wrap in a kernel; " * (index < 0) + _GUARD_OR_SKIP,
            len(outside.threads),
            name,
        )

    def uninitialized(
        self, access: ArrayAccess, touched: Selection, indices: Sequence[Table], positions: Table
    ) -> None:
        thread, *index = touched.at(positions[0], [touched.batch.threads, *indices])
        fix = f"{access.array.space} memory starts unset, so write each element before it is read"
        if access.array.space != "local":
            fix += ", with a barrier between if another thread writes it"
        self.add(
            "uninitialized",
            [access.op],
            f"{touched.batch.name(thread)} {_verb(access)} {_element(access.array, index)}, "
            "which has not been written",
            fix,
            len(positions),
            array_name(access.array),
        )

    def race(
        self,
        earlier: ArrayAccess,
        access: ArrayAccess,
        touched: Selection,
        indices: Sequence[Table],
        races: Races,
        now: int,
    ) -> None:
        batch, threads = touched.batch, touched.threads[races.positions]
        at_once = races.times[0] == now
        sizes = batch.lanes, batch.block_size
        reaches = np.sum([threads // size != races.threads // size for size in sizes], axis=0)
        shown = int(reaches.argmax())  # the pair that needs the strongest fix
        first, second = batch.name(races.threads[shown]), batch.name(threads[shown])
        element = _element(access.array, touched.at(races.positions[shown], indices))
        fix = _race_fix(earlier, access, _RACE_FIXES[reaches[shown]])
        if at_once:
            cause = f"{first} and {second} both write {element}"
            fix = "give each thread its own element, let one thread write, or use `lw.atomic`"
        elif earlier.array is access.array:
            cause = f"{first} {_verb(earlier)} {element} and {second} {_verb(access)} it"
        else:
            cause = (
                f"{first} {_verb(earlier)} `{earlier.array.name}` and {second} {_verb(access)} "
                f"the same memory as {element}"
            )
            fix = f"pass arrays that do not overlap; or {fix}"
        self.add(
            "race",
            [earlier.op, access.op],
            f"{cause}, with nothing to order them",
            fix,
            len(threads),
            (array_name(earlier.array), array_name(access.array)),
            3 if at_once else int(reaches[shown]),
        )
