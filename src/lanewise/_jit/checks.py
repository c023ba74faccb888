"""Listing the checks that are left in a compiled kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from lanewise._compiler.ir import Attributes, ops
from lanewise._compiler.passes.bounds import check_attributes
from lanewise._core.errors import Span
from lanewise._core.faults import FaultKind

if TYPE_CHECKING:
    from lanewise._compiler.passes import Lowered
    from lanewise._compiler.proofs.obligations import Obligation
    from lanewise._compiler.proofs.polynomials import Polynomial, Symbol
    from lanewise._compiler.proofs.symbols import Symbols

Where = Literal["host", "before loop", "in place"]


class Check(NamedTuple):
    """One check that no proof has removed."""

    line: int
    kind: FaultKind  # "index", "assert", "division" or "shape"
    array: str | None  # this and the axis are None unless an index is checked
    axis: int | None
    where: Where
    premise: str | None = None  # what the host tests

    def __str__(self) -> str:
        subject = self.kind if self.array is None else f"axis {self.axis} of `{self.array}`"
        place = {"host": f"on the host, as {self.premise}", "before loop": "before its loop"}
        return f"line {self.line}: {subject}, {place.get(self.where, self.where)}"


def list_checks(lowered: Lowered) -> list[Check]:
    function = lowered.function
    emitted = function.checks or [op for op in function.body.walk() if op.kind in ops.CHECKS]
    found = [
        _check(op.span, op.attrs, "before loop" if op.attrs.get("backup") else "in place")
        for op in emitted
    ]
    on_host: dict[Check, list[Obligation]] = {}
    for obligation in lowered.settled:
        check = _check(obligation.op.span, check_attributes(obligation), "host")
        on_host.setdefault(check, []).append(obligation)
    found += [check._replace(premise=_premises(copies)) for check, copies in on_host.items()]
    return sorted(dict.fromkeys(found), key=lambda check: check.line)


def _check(span: Span | None, attrs: Attributes, where: Where) -> Check:
    line = span.user_frame().line if span else 0
    return Check(line, attrs.get("fault", "index"), attrs.get("name"), attrs.get("axis"), where)


def _premises(copies: list[Obligation]) -> str:
    """What the unrolled copies of a check need. Of `4 <= n` and `8 <= n`, the second says all."""
    symbols = copies[0].scope.symbols
    listed = (premise for copy in copies for premise in copy.proof or ())
    by_strength = sorted(listed, key=lambda premise: -premise[0].constant)
    proof = {tuple(x - x.constant for x in premise): premise for premise in by_strength}.values()
    texts = [" or ".join(_comparison(margin, symbols) for margin in premise) for premise in proof]
    return " and ".join(f"({x})" if " or " in x and len(texts) > 1 else x for x in texts)


def _comparison(margin: Polynomial, symbols: Symbols) -> str:
    larger = margin.part(lambda _, coefficient: coefficient > 0)
    return f"{_formula(larger - margin, symbols)} <= {_formula(larger, symbols)}"


def _formula(polynomial: Polynomial, symbols: Symbols) -> str:
    text = ""
    for monomial, coefficient in sorted(polynomial.terms.items(), key=lambda x: (not x[0], -x[1])):
        factors = [str(abs(coefficient))] * (abs(coefficient) != 1 or not monomial)
        factors += [_name(symbol, symbols) for symbol in monomial]
        text += f" {'+' if coefficient > 0 else '-'} {' * '.join(factors)}"
    return text.removeprefix(" + ").strip() or "0"


def _name(symbol: Symbol, symbols: Symbols) -> str:
    meaning = symbols.meanings[symbol]
    if meaning.quotient:
        dividend, divisor = meaning.quotient
        text = _formula(dividend, symbols)
        text = f"({text})" if " " in text else text
        return text if divisor == 1 else f"({text} // {divisor})"
    if meaning.grid_axis is not None:
        return f"grid.size({meaning.grid_axis})"
    name: str = getattr(meaning.value, "name")  # noqa: B009 (a premise's values are parameters)
    array, dot, axis = name.rpartition(".shape")
    return f"{array}.shape[{axis}]" if dot else name
