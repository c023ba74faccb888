"""Merging accesses to neighbouring shared elements into vectors.

The assembler would merge them anyway if the layout allowed it. Doing so first means that the
layout is chosen for the accesses that the hardware really makes. Guarded loads from global memory
are merged too, since nothing later can. With `%i` known to be even:

    before                     after
    %0: f32 = load %i @tile    %0: f32, %1: f32 = load %i @tile count=2
    %1: i64 = add %i, 1
    %2: f32 = load %1 @tile
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import Array, Attributes, Const, Effect, Function, Op, Region, Value, ops
from lanewise._compiler.passes.peephole import split_index
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._compiler.passes.vectors import proved_alignment, widest_vector
from lanewise._dtypes import i64

Run = list[Op]  # accesses to consecutive elements, lowest first


def find_neighbours(function: Function) -> list[Run]:
    """The runs of shared accesses that could each be one aligned vector."""
    regions = [function.body, *(region for op in function.body.walk() for region in op.regions)]
    groups = [group for region in regions for group in _groups(region) if len(group) > 1]
    if not groups:
        return []
    lanes = Lanes(function)
    return [run for group in groups for run in _aligned_runs(group, lanes)]


class _GroupKey(NamedTuple):
    """What the accesses of one group have in common."""

    array: Array
    stores: bool
    guard: Value | None
    indices: tuple[Value | None, ...]  # the last one is without its constant term


def _groups(region: Region) -> Iterator[dict[int, Op]]:
    """Accesses that differ only by a constant in the last index, and may pass each other.

    Each group maps that constant to its access.
    """
    open_groups: dict[_GroupKey, dict[int, Op]] = {}
    last_was_store: dict[Array, bool] = {}
    for op in region.ops:
        if op.kind not in (ops.LOAD, ops.STORE):
            has_effect = op.kind.effect is Effect.WRITE and op.kind not in ops.CHECKS
            if op.regions or op.accesses or has_effect:
                yield from open_groups.values()
                open_groups = {}
            continue
        access = op.access
        array, stores, is_single = access.array, access.rule.writes, access.count == 1
        if array.space == "global" and stores:  # it may overlap any other global array
            yield from [open_groups.pop(x) for x in [*open_groups] if x.array.space == "global"]
        if array.space != "shared" and not _is_guarded_global_load(op):
            continue
        variable, constant = split_index(access.indices[-1])
        key = _GroupKey(array, stores, op.guard, (*access.indices[:-1], variable))
        # A load can only close groups of stores, and only the array's last access can leave one.
        if stores or last_was_store.get(array):
            for other, group in list(open_groups.items()):
                may_conflict = other.array is array and (stores or other.stores)
                joins = is_single and other == key and constant not in group
                if may_conflict and not joins:
                    yield open_groups.pop(other)
        last_was_store[array] = stores
        if is_single:
            open_groups.setdefault(key, {}).setdefault(constant, op)
    yield from open_groups.values()


def _is_guarded_global_load(op: Op) -> bool:
    array = op.access.array
    is_contiguous = array.space == "global" and array.strides[-1:] == (Const(i64, 1),)
    return op.kind is ops.LOAD and op.guard is not None and is_contiguous and array.small


def _aligned_runs(group: dict[int, Op], lanes: Lanes) -> Iterator[Run]:
    """Take the widest aligned runs out of a group. Of offsets 1 to 7, those are 2-3 and 4-7."""
    widest = widest_vector(next(iter(group.values())).access.array)
    for start in sorted(group):
        if start not in group:
            continue
        first = group[start].access
        width = min(widest, proved_alignment(first.array, first.indices, lanes))
        while width > 1 and not all(start + k in group for k in range(width)):
            width //= 2
        if width > 1:
            yield [group.pop(start + k) for k in range(width)]


def merge_neighbours(function: Function, runs: Collection[Run]) -> Function:
    return _Merger(function, runs).run() if runs else function


class _Merger(Rewriter):
    """A merged load stands where the first one did, and a merged store where the last one did."""

    def __init__(self, function: Function, runs: Collection[Run]) -> None:
        super().__init__(function)
        self.runs = {op: run for run in runs for op in run}
        self.seen: set[Op] = set()

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        run = self.runs.get(op)
        if run is None:
            return super().rewrite(op, operands)
        self.seen.add(op)
        members_seen = len(self.seen.intersection(run))
        if members_seen == (1 if op.kind is ops.LOAD else len(run)):
            *leading, last = operands[op.access.index_operands]
            start = (self.builder.term(last) - run.index(op)).value
            data = self.new(value for member in run for value in member.access.data)
            attrs: Attributes = {"array": op.access.array, "count": len(run)}
            if op.guard:
                data.append(operands[-1])
                attrs["guarded"] = True
            loaded = self.builder.emit(op.kind, [*leading, start, *data], attrs)
            results = (result for member in run for result in member.results)
            self.replacements.update(zip(results, loaded, strict=True))
        return self.new(op.results)
