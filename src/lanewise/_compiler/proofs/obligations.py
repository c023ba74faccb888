"""Everything that could be a fault in a kernel, with a proof that it is not, where one is found."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from lanewise._compiler.ir import Const, Function, Op, Param, Region, Value, ops
from lanewise._compiler.proofs.conditions import Places, Scope, index_margins
from lanewise._compiler.proofs.polynomials import Polynomial
from lanewise._compiler.proofs.prover import PROVED, Premise, Proof, Prover, both
from lanewise._compiler.proofs.symbols import Symbols
from lanewise._dtypes import u64


@dataclass(eq=False)
class Obligation:
    """Either `count` elements from `value` must lie within `size`, or `value` must not be zero.

    Accesses to consecutive elements on one line, such as `a[k], a[k + 1]`, share the first's.
    """

    op: Op  # an access, a check or a loop
    scope: Scope
    value: Value
    size: Value | None = None
    count: int = 1
    name: str = ""
    axis: int = 0
    proof: Proof | None = None  # its premises are about the launch

    def margins(self) -> tuple[Polynomial, Polynomial]:
        assert self.size is not None
        symbols = self.scope.symbols
        return index_margins(symbols[self.value], self.count, symbols[self.size])

    def prove(self, prover: Prover) -> Proof | None:
        if self.size is None:
            return prover.nonzero(self.value, self.scope)
        lower, upper = self.margins()
        proof = prover.at_least_zero(lower, self.scope)
        return None if proof is None else both(proof, prover.at_least_zero(upper, self.scope))


def _is_argument(value: Value) -> bool:
    return isinstance(value, Param) and (value.dtype is not u64 or value.bounds is not None)


class Obligations:
    """`by_op` lists, for each operation, the obligations that are not proved outright."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.symbols = Symbols(function)
        self.places = Places(self.symbols)
        self.prover = Prover(self.symbols, self.places, _is_argument)
        self.by_op: dict[Op, list[Obligation]] = {}
        for region, scope in self.places.scopes.items() if not function.unchecked else ():
            self._discharge([*self._find(region, scope)])
        proofs = (x.proof for listed in self.by_op.values() for x in listed if x.proof)
        self.premises: list[Premise] = [*dict.fromkeys(x for proof in proofs for x in proof)]

    def _find(self, region: Region, scope: Scope) -> Iterator[Obligation]:
        guarded: dict[Value | None, Scope] = {None: scope}
        for op in region.ops:
            if op.kind is ops.ASSERT:
                yield Obligation(op, scope, op.operands[0])
            elif op.kind is ops.LOOP and op.bounds and not isinstance(op.bounds[2], Const):
                yield Obligation(op, scope, op.bounds[2])
            elif op.kind is ops.CHECK_INDEX:
                (index, size), count = op.operands, op.attrs.get("count", 1)
                if not self._fits(index, count, size):
                    name, axis = op.attrs["name"], op.attrs["axis"]
                    yield Obligation(op, scope, index, size, count, name, axis)
            for access in op.accesses:
                if access.rule.out_of_bounds == "skip":
                    continue
                array, guard, vouched = access.array, op.guard, op.attrs.get("vouched", ())
                if guard is not None and guard not in guarded:
                    guarded[guard] = scope.where(guard)
                for axis, (index, size) in enumerate(zip(access.indices, array.shape, strict=True)):
                    count = access.count if axis == array.ndim - 1 else 1
                    if axis not in vouched and not self._fits(index, count, size):
                        yield Obligation(op, guarded[guard], index, size, count, array.name, axis)

    def _fits(self, index: Value, count: int, size: Value) -> bool:
        """Whether intervals alone decide, as they do for most shared and local arrays."""
        if not isinstance(size, Const):
            return False
        low, high = self.symbols.ranges[index]
        return bool(low >= 0 and high + count <= size.number)

    def _discharge(self, obligations: list[Obligation]) -> None:
        """Look for the proofs of one region's obligations, and file those that need more."""
        margins = {x: x.margins() for x in obligations if x.size is not None}
        goals: dict[Scope, list[Polynomial]] = {}
        for obligation, pair in margins.items():
            goals.setdefault(obligation.scope, []).extend(pair)
        proofs = {scope: self.prover.all_at_least_zero(goals[scope], scope) for scope in goals}
        runs: dict[object, Obligation] = {}  # by the index that would extend each
        for obligation in obligations:
            op = obligation.op
            if obligation.size is None:
                obligation.proof = obligation.prove(self.prover)
            else:
                obligation.proof = both(*map(proofs[obligation.scope].get, margins[obligation]))
            if obligation.proof == PROVED:
                continue
            if obligation.size is not None:
                line = op.span and op.span.user_frame()[:3]
                kin = line, obligation.name, obligation.size, obligation.scope, obligation.proof
                index, count = margins[obligation][0], obligation.count
                if run := runs.pop((kin, index), None):
                    obligation = run
                    run.count += count
                runs[kin, index + count] = obligation
            self.by_op.setdefault(op, []).append(obligation)
