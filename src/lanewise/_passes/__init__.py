"""From the front end's IR to what a back end emits."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise._analysis import check_convergence
from lanewise._ir import Array, Function, verify
from lanewise._passes.bounds import check_bounds
from lanewise._passes.dead_code import remove_dead_code
from lanewise._passes.flatten import flatten
from lanewise._passes.fold import fold_known
from lanewise._passes.layouts import choose_layouts
from lanewise._passes.legalise import legalise
from lanewise._passes.locals import promote_locals
from lanewise._passes.loops import lower_counted_loops
from lanewise._passes.narrow import narrow_integers
from lanewise._passes.vectors import lower_vectors
from lanewise.banks import Solution

__all__ = ["Lowered", "lower", "validate"]


@dataclass(frozen=True)
class Lowered:
    function: Function
    layouts: dict[Array, Solution]


def validate(function: Function) -> Function:
    """Apply the rules that need the whole kernel. Returns it with its locals in registers."""
    verify(function)
    function = promote_locals(function)
    check_convergence(function)
    return function


def lower(function: Function) -> Lowered:
    function = validate(function)
    for step in (check_bounds, lower_vectors, fold_known, remove_dead_code):
        function = step(function)
    layouts = choose_layouts(function)
    function = flatten(function, layouts)
    for step in (
        narrow_integers,
        remove_dead_code,
        lower_counted_loops,
        legalise,
        remove_dead_code,
    ):
        function = step(function)
    verify(function)
    return Lowered(function, layouts)
