"""A variable that is one of several arrays, and only the running kernel knows which.

    src, dst = dst, src      in a loop, each is a choice between the two
    v = x[i]
    if c: v = 2 * v          a choice between a view and a small array

Each option has a flag, and exactly one is set. An access branches on them, so every array keeps
its own layout and checks, and a view stays an alias for just the threads that have it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self

from lanewise._compiler.frontend import flow, picking, subscripts
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.cells import Meeting
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import copied, map_leaves, same
from lanewise._compiler.frontend.known import describe
from lanewise._compiler.frontend.shaped import Shaped, shape_text
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.frontend.values import KernelValue, Number, PythonNumber, Values
from lanewise._compiler.frontend.views import View
from lanewise._compiler.ir import FALSE, TRUE, Undef, Value
from lanewise._core.errors import CompileError
from lanewise._dtypes import DType


@dataclass(eq=False)
class Choice(Shaped):
    """Views of different arrays, and at most one small array. All have one rank."""

    flags: Values
    options: tuple[Shaped, ...]

    def parts(self) -> Values:
        return (*self.flags, *self.options)

    def rebuilt(self, parts: Values) -> Self:
        count = len(self.flags)
        return type(self)(parts[:count], parts[count:])  # type: ignore[arg-type]

    def matches(self, other: Self) -> bool:
        pairs = zip(self.options, other.options, strict=False)
        are_alike = all(type(a) is type(b) and a.matches(b) for a, b in pairs)
        return len(self.options) == len(other.options) and are_alike

    def describe(self) -> str:
        return " or ".join(map(describe, self.options))

    def _live(self) -> list[tuple[Value, Shaped]]:
        pairs = zip(map(rules.truth, self.flags), self.options, strict=True)
        return [(flag, option) for flag, option in pairs if flag != FALSE]

    def each(self, function: Callable[[Shaped], KernelValue]) -> KernelValue:
        """What `function` gives for the option that each thread has."""

        def among(pairs: Sequence[tuple[Value, Shaped]]) -> KernelValue:
            (flag, option), rest = pairs[0], pairs[1:]
            if not rest:
                return function(option)
            return flow.choose(flag, partial(function, option), partial(among, rest))

        return among(self._live())

    def _mapped(self, function: Callable[[Shaped], KernelValue]) -> Shaped:
        """The choice among what `function` makes of each option."""
        live = self._live()
        if len(live) == 1:
            made = [function(live[0][1])]
        else:
            made = [flow.only_if(flag, partial(function, option)) for flag, option in live]
        options = tuple(x for x in made if isinstance(x, Shaped))
        return Choice(tuple(flag for flag, _ in live), options) if made[1:] else options[0]

    @property
    def dtype(self) -> DType:
        types = {option.dtype for option in self.options}
        complexes = [dtype for dtype in types if dtype._is_complex]
        return max(complexes, key=lambda x: x.bits) if complexes else reduce(rules.promote, types)

    @property
    def shape(self) -> tuple[Number, ...]:
        def extent(*sizes: Number) -> Number:
            chosen: KernelValue = sizes[0]
            for flag, size in zip(self.flags, sizes, strict=True):
                chosen = (
                    chosen
                    if same(size, chosen)
                    else picking.either(rules.truth(flag), size, chosen)
                )
            return rules.require_number(chosen)

        return tuple(map(extent, *(option.shape for option in self.options)))

    def static_extent(self, axis: int) -> int:
        sizes = {option.static_extent(axis) for _, option in self._live()}
        if len(sizes) > 1:
            shapes = " and ".join(shape_text(option.static_shape()) for option in self.options)
            raise CompileError(
                f"this is {describe(self)}, whose shapes are {shapes}",
                "give it one shape on every path",
            )
        return sizes.pop()

    def elements(self) -> Values:
        self.static_shape()
        found = self.each(lambda option: option.elements())
        assert isinstance(found, tuple)
        return found

    def load(self, index: KernelValue) -> KernelValue:
        is_element = subscripts.names_element(index, len(self.options[0].shape))
        return (self.each if is_element else self._mapped)(lambda option: option.load(index))

    def store(self, index: KernelValue, value: KernelValue) -> None:
        for flag, option in self._live():
            if isinstance(option, Small):  # the threads that have another option never read it
                self.static_shape()
                option.store(index, value)
            else:
                flow.only_if(flag, partial(option.store, index, value))

    def transposed(self, axes: Sequence[int]) -> Shaped:
        return self._mapped(lambda option: option.transposed(axes))

    def reshaped(self, shape: Sequence[Number]) -> Shaped:
        return self._mapped(lambda option: option.reshaped(shape))

    def raveled(self) -> Shaped:
        return self._mapped(lambda option: option.raveled())

    def retyped(self, dtype: DType) -> Shaped:
        return self._mapped(lambda option: option.retyped(dtype))

    def component(self, imaginary: bool) -> Shaped:
        return self._mapped(lambda option: option.component(imaginary))

    def strides(self) -> Values:
        found = self.each(lambda option: option.strides())
        assert isinstance(found, tuple)
        return found


def _absent(option: Shaped, meeting: Meeting) -> Shaped:
    """What stands for an option on a path where it is not the one.

    A view keeps the indices that both paths can see, so that proofs still know them.
    """

    def blank(leaf: KernelValue) -> KernelValue:
        held = leaf.exact if isinstance(leaf, PythonNumber) else leaf
        is_visible = not isinstance(held, Value) or held.serial < meeting.parted
        if is_visible and isinstance(option, View):
            return leaf
        if isinstance(leaf, PythonNumber):
            return 0.0 if rules.is_float(leaf) else 0
        return Undef(leaf.dtype) if isinstance(leaf, Value) else leaf

    made = copied(map_leaves(blank, option))
    assert isinstance(made, Shaped)
    return made


def _is_made_since(view: View, serial: int) -> bool:
    return current().declared.get(view.origin.root, -1) > serial


def _in_one_form(a: Shaped, b: Shaped) -> tuple[Shaped, Shaped] | None:
    if isinstance(a, View) and isinstance(b, View):
        first, second = a.covering(b), b.covering(a)
        return (first, second) if first and second else None
    return (a, b) if isinstance(a, Small) and isinstance(b, Small) and a.matches(b) else None


def unified(a: Shaped, b: Shaped, meeting: Meeting) -> tuple[Shaped, Shaped] | None:
    """Two arrays in one form, if they have one. This emits nothing, since they are from two paths.

    `a` comes back as it is if its form will do.
    """
    if alike := _in_one_form(a, b):
        return alike
    mine, theirs = (x if isinstance(x, Choice) else Choice((TRUE,), (x,)) for x in (a, b))
    first, second = [*zip(mine.flags, mine.options, strict=True)], {}
    for flag, option in zip(theirs.flags, theirs.options, strict=True):
        for k, (own_flag, own) in enumerate(first):
            if k not in second and (alike := _in_one_form(own, option)):
                first[k], second[k] = (own_flag, alike[0]), (flag, alike[1])
                break
        else:
            if (
                meeting.is_loop
                and isinstance(option, View)
                and _is_made_since(option, meeting.born)
            ):
                return None  # the next iteration would make it again, in the same memory
            second[len(first)] = flag, option
            first.append((FALSE, _absent(option, meeting)))
    options = [option for _, option in first]
    views = [x for x in options if isinstance(x, View)]
    if len({len(x.shape) for x in options}) > 1 or len({x.dtype for x in views}) > 1:
        return None
    if len(options) - len(views) > 1:
        return None
    other = [second.get(k) or (FALSE, _absent(option, meeting)) for k, option in enumerate(options)]
    one, another = (Choice(*zip(*pairs, strict=True)) for pairs in (first, other))
    is_unchanged = isinstance(a, Choice) and [*map(id, a.options)] == [*map(id, options)]
    return a if is_unchanged else one, another
