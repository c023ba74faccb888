"""Noting a thread's first fault in registers, and reporting it later."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from lanewise import _dtypes as dtypes
from lanewise._compiler.analysis import Lanes
from lanewise._compiler.ir import (
    TRUE,
    Array,
    Builder,
    Const,
    Function,
    Level,
    Op,
    Param,
    Region,
    Term,
    Value,
    ops,
)
from lanewise._compiler.ir.nodes import Space
from lanewise._compiler.passes.locals import promote_locals
from lanewise._compiler.passes.rewriter import Rewriter
from lanewise._core.faults import FaultWord
from lanewise._core.targets import VECTOR_BYTES
from lanewise._dtypes import DType, i32, i64, u32, u64

_FIRST = Const(i32, 0)


def one_element(name: str, dtype: DType, space: Space) -> Array:
    address = Param(name, u64, VECTOR_BYTES) if space == "global" else None
    return Array(name, dtype, space, (Const(i64, int(address is None)),), address=address)


def _fixed_size(check: Op) -> Value | None:
    """The size in a check, if it is the same everywhere in the kernel."""
    size = check.operands[1]
    if (cast := size.made_by(ops.CAST)) and cast.operands[0].dtype is i64:
        size = cast.operands[0]
    return size if size.op is None else None


def _site_key(check: Op) -> Hashable:
    """Unrolled copies of a check share a site."""
    size = _fixed_size(check) if check.kind is ops.CHECK_INDEX else None
    return check.span, size, *check.attrs.items()


def is_within(builder: Builder, check: Op, index: Term, size: Term) -> Term:
    """Whether a `check_index` with these operands passes."""
    if spare := check.attrs.get("count", 1) - 1:
        size = builder.term(builder.value(ops.MAX, size.value, size.operand(spare))) - spare
    magnitude = dtypes.unsigned(index.value.dtype.bits)  # a negative index becomes huge
    return index.cast(magnitude) < size.cast(magnitude)


def publishes(op: Op) -> bool:
    """Whether other subgroups may go on from here with what this thread has computed."""
    is_ordered = bool(op.accesses) and op.attrs.get("order", "relaxed") != "relaxed"
    return op.kind in (ops.BLOCK_SYNC, ops.FENCE) or (is_ordered and op.accesses[0].rule.writes)


def convergences(region: Region) -> set[Level]:
    return {op.convergence for op in region.walk() if op.convergence is not None}


class Reporter(Rewriter):
    def __init__(self, function: Function, checks: Sequence[Op]) -> None:
        super().__init__(function)
        firsts: dict[Hashable, tuple[int, Op]] = {}
        self.numbers = {op: firsts.setdefault(_site_key(op), (len(firsts), op))[0] for op in checks}
        self.sites = [op for _, op in firsts.values()]
        self.unreported: set[int] = set()  # the sites that the notes may name at this point
        # Each check overwrites the notes for as long as the thread is sound.
        self.is_sound = one_element("is_sound", dtypes.bool, "local")
        self.site = one_element("site", i32, "local")
        integer = i64 if any(op.operands[0].dtype is i64 for op in checks) else i32
        self.index, self.size = (one_element(x, integer, "local") for x in ("index", "size"))
        self.latch = one_element("faults.latch", u32, "global")
        self.record = one_element("faults.record", i64, "global")
        self.launch = Param("faults.launch", i64)

    def run(self) -> Function:
        self.forget()
        self.inline(self.function.body)
        self.report(together=True)
        addresses = [x.address for x in (self.latch, self.record) if x.address]
        params = [*self.function.params, *addresses, self.launch]
        body = self.builder.region
        return promote_locals(replace(self.function, body=body, params=params, checks=self.sites))

    @cached_property
    def lanes(self) -> Lanes:
        return Lanes(self.function)

    @cached_property
    def levels_in_use(self) -> set[Level]:
        return convergences(self.function.body)

    def read(self, array: Array) -> Term:
        return self.builder.term(self.builder.value(ops.LOAD, _FIRST, array=array, count=1))

    def write(self, array: Array, value: Term | Value, position: int = 0) -> None:
        stored = self.builder.cast(value.value if isinstance(value, Term) else value, array.dtype)
        self.builder.effect(ops.STORE, Const(i32, position), stored, array=array, count=1)

    def when(self, condition: Term, body: Callable[[], object]) -> None:
        def then() -> Sequence[Value]:
            body()
            return ()

        self.branch(condition.value, then, tuple)

    def rewrite(self, op: Op, operands: list[Value]) -> Sequence[Value]:
        if op.kind in ops.CHECKS:
            return self.note(op, [*map(self.builder.term, operands)])
        if publishes(op):
            self.report(together=op.kind is ops.BLOCK_SYNC)
        if op.kind is ops.LOOP:
            inside = [*op.regions[0].walk()]
            if any(map(publishes, inside)):
                self.report(together=False)
            self.unreported |= {self.numbers[x] for x in inside if x in self.numbers}
        return super().rewrite(op, operands)

    def inline(self, region: Region) -> list[Value]:
        """A region may be skipped, so what was unreported before it may be so after it."""
        before = set(self.unreported)
        yields = super().inline(region)
        self.unreported |= before
        return yields

    def note(self, check: Op, operands: Sequence[Term]) -> Sequence[Value]:
        """Keep a check's site and index, unless an earlier one has failed."""
        builder, number = self.builder, self.numbers[check]
        notes = {self.site: builder.term(Const(i32, number))}
        if check.kind is ops.ASSERT:
            (passed,) = operands
        else:
            index, size = operands
            notes[self.index] = index
            if _fixed_size(check) is None:
                notes[self.size] = size
            passed = is_within(builder, check, index, size)
        was_sound = self.read(self.is_sound)
        for array, value in notes.items():
            self.write(array, was_sound.select(value.cast(array.dtype), self.read(array)))
        is_sound = was_sound & passed
        self.write(self.is_sound, is_sound)
        self.unreported.add(number)
        # One comparison then serves for both, but a load that threads share must stay uniform.
        return [(is_sound if self.may_vary(x) else passed).value for x in check.results]

    def may_vary(self, value: Value) -> bool:
        return not self.levels_in_use or self.lanes[value].level is Level.VARYING

    def forget(self) -> None:
        self.write(self.is_sound, TRUE)
        for array in (self.site, self.index, self.size):
            self.write(array, Const(array.dtype, 0))
        self.unreported = set()

    def report(self, together: bool) -> None:
        """Report a noted fault, and forget it. With `together`, whole subgroups are here."""
        if not self.unreported:
            return
        builder = self.builder
        is_faulty = builder.term(builder.value(ops.NOT, self.read(self.is_sound).value))
        site, first = self.read(self.site), Const(i32, min(self.unreported))
        if len(self.unreported) == 1:
            self.when(is_faulty, lambda: self.claim(builder.term(first)))
        elif together and self.levels_in_use - {Level.BLOCK}:
            # A shuffle may have spread a stray read's zero, so the earliest site goes first.
            def in_turn() -> None:
                body = Region([Value(i32)])
                with builder.inside(body):
                    self.when(is_faulty & site.equals(body.params[0]), lambda: self.claim(site))
                    builder.effect(ops.SUBGROUP_SYNC)
                    body.yields = [TRUE]
                builder.add_loop([first, Const(i32, len(self.sites)), Const(i32, 1)], [], body)

            self.when(builder.term(builder.value(ops.VOTE_ANY, is_faulty.value)), in_turn)
        else:
            self.when(is_faulty, lambda: self.claim(site))
        self.forget()

    def claim(self, site: Term) -> None:
        """Write the record, unless another thread has been first."""
        builder, latch = self.builder, self.latch
        one = Const(u32, 1)
        earlier = builder.value(
            ops.ATOMIC, _FIRST, one, array=latch, op="exchange", order="relaxed"
        )

        def write_record() -> None:
            size = self.read(self.size).cast(i64)
            for number in sorted(self.unreported):
                check = self.sites[number]
                if check.kind is ops.CHECK_INDEX and (fixed := _fixed_size(check)):
                    size = site.equals(number).select(builder.term(fixed).cast(i64), size)
            self.write(self.record, builder.term(self.launch) & 0xFFFFFFFF, FaultWord.KERNEL)
            self.write(self.record, site, FaultWord.SITE)
            self.write(self.record, self.read(self.index), FaultWord.INDEX)
            self.write(self.record, size, FaultWord.SIZE)
            for axis in range(3):
                block = builder.value(ops.BLOCK_ID, axis=axis)
                self.write(self.record, block, FaultWord.BLOCK_X + axis)

        self.when(builder.term(earlier).equals(0), write_record)
