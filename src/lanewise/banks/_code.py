"""A tile's layout as address arithmetic: on values, in C, and in CuTe."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from lanewise._core.errors import LayoutError
from lanewise.layout import Layout, Swizzle, SwizzledLayout, XorMap
from lanewise.layout._tuples import IntegerLike, IntTuple, shifted


def offset(layout: Layout | SwizzledLayout, coord: tuple[IntegerLike, ...]) -> IntegerLike:
    """`layout(coord)` for a coordinate inside the tile, in as few operations as that allows.

    Bits that belong to one coordinate are taken from it, not from the sum. That gives the familiar
    `(row * 32 + col) ^ row`, whose last term a compiler can hoist out of a loop over `col`.
    """
    if isinstance(layout, Layout):
        return layout(coord)
    result = plain = layout.layout(coord)
    fields = _bit_fields(layout.layout)
    for shift, mask in layout.swizzle.terms:
        # `possible` has the bits that can be set in `source`.
        source, possible = plain, (1 << (layout.layout.cosize() - 1).bit_length()) - 1
        taken = shifted(mask, -shift)
        for axis, low, bits in fields:
            if taken & ~(bits << low) == 0:
                # Passing through a layout widens a narrow array, which a shift could overflow.
                source, shift, possible = Layout(bits + 1)(coord[axis]), shift - low, bits
                break
        moved = shifted(source, shift)
        needs_mask = shifted(possible, shift) & ~mask
        result = result ^ (moved & mask if needs_mask else moved)
    return result


@lru_cache(64)
def _bit_fields(layout: Layout) -> list[tuple[int, int, int]]:
    """`(axis, lowest bit, mask of values)` for each coordinate that owns a field of the offset.

    In `(8,32):(32,1)`, the row owns bits 5 to 7, which gives `(0, 5, 0b111)`.
    """
    modes = [(mode.shape, mode.stride) for mode in layout]
    flat = [(n, step) for n, step in modes if isinstance(n, int) and isinstance(step, int)]
    fields = []
    for axis, (extent, stride) in enumerate(flat if len(flat) == len(modes) else []):
        span = 1 << (extent - 1).bit_length()
        others = flat[:axis] + flat[axis + 1 :]
        if extent > 1 and stride > 0 and stride & (stride - 1) == 0:
            below = sum((n - 1) * step for n, step in others if step % (stride * span))
            if below < stride:
                fields.append((axis, stride.bit_length() - 1, span - 1))
    return fields


def _operator(symbol: str, swapped: bool = False) -> Callable[[_CSource, _CSource | int], _CSource]:
    def apply(self: _CSource, other: _CSource | int) -> _CSource:
        left, right = self, other if isinstance(other, _CSource) else _CSource(str(other))
        if swapped:
            left, right = right, left
        # Brackets go wherever a reader, or -Wparentheses, might doubt the order.
        bare = {"+": ("", "+", "*"), "^": ("", "^")}.get(symbol, ("",))
        texts = [side.text if side.top in bare else f"({side.text})" for side in (left, right)]
        return _CSource(f" {symbol} ".join(texts), symbol)

    return apply


@dataclass(frozen=True)
class _CSource:
    """C source, with its outermost operator. Coordinates are never negative, so `/` floors."""

    text: str
    top: str = ""

    def __str__(self) -> str:
        return self.text

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", swapped=True)
    __mul__, __floordiv__, __mod__ = _operator("*"), _operator("/"), _operator("%")
    __and__, __lshift__, __rshift__ = _operator("&"), _operator("<<"), _operator(">>")


def default_names(rank: int) -> tuple[str, ...]:
    return {1: ("i",), 2: ("row", "col")}.get(rank) or tuple(f"i{axis}" for axis in range(rank))


def c_expression(layout: Layout | SwizzledLayout, names: Sequence[str]) -> str:
    if len(names) != layout.rank() or not all(isinstance(name, str) and name for name in names):
        raise LayoutError(f"give {layout.rank()} names, one for each axis: {reprlib.repr(names)}")
    coord = tuple(_CSource(name if name.isidentifier() else f"({name})") for name in names)
    return str(offset(layout, coord))


def cute(layout: Layout | SwizzledLayout) -> str:
    if isinstance(layout, Layout):
        shape, stride = _cute_tuple("Shape", layout.shape), _cute_tuple("Stride", layout.stride)
        return f"Layout<{shape}, {stride}>{{}}"
    text = cute(layout.layout)
    for number, step in enumerate(_as_swizzles(layout.swizzle)):
        swizzle = f"Swizzle<{step.bits}, {step.base}, {step.shift}>{{}}"
        if number == 0:
            text = f"composition({swizzle}, {text})"
        else:
            # `composition` would try to merge two swizzles, which needs equal shifts.
            text = f"make_composed_layout({swizzle}, Int<0>{{}}, {text})"
    return text


def _cute_tuple(kind: str, value: IntTuple) -> str:
    if isinstance(value, int):
        return f"Int<{value}>"
    return f"{kind}<{', '.join(_cute_tuple(kind, item) for item in value)}>"


def _as_swizzles(swizzle: XorMap) -> list[Swizzle]:
    """CuTe swizzles that give `swizzle` when applied in order."""
    if isinstance(swizzle, Swizzle):
        return [swizzle]
    # Reduce the matrix to the identity by XORing one input bit's column into another's. Each such
    # step is a swizzle of one bit, and is its own inverse.
    columns = list(swizzle.columns)
    moves = []
    for bit in range(len(columns)):
        if not columns[bit] >> bit & 1:
            donor = next(b for b in range(bit + 1, len(columns)) if columns[b] >> bit & 1)
            columns[bit] ^= columns[donor]
            moves.append((bit, donor))
        for other in range(len(columns)):
            if other != bit and columns[other] >> bit & 1:
                columns[other] ^= columns[bit]
                moves.append((other, bit))
    if not {source for source, _ in moves} & {to for _, to in moves}:
        moves.sort(key=lambda move: (move[0] - move[1], move[1]))  # they commute
    steps: list[Swizzle] = []
    for source, to in moves:
        base, shift = min(source, to), source - to
        last = steps[-1] if steps else Swizzle(0, 0, 0)
        continues_last = (last.shift, last.base + last.bits) == (shift, base)
        if continues_last and last.bits < abs(shift):
            steps[-1] = Swizzle(last.bits + 1, last.base, shift)
        else:
            steps.append(Swizzle(1, base, shift))
    return steps
