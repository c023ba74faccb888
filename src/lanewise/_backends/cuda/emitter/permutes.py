"""Recognising words that are put together from the bytes of other values.

Packing with `lw.bitcast`, or by hand with shifts and masks, takes an instruction or two per byte.
A byte permute picks any four bytes from two words in one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from lanewise._compiler.ir import Const, Value, ops

Word = TypeVar("Word")
Byte = tuple[Value, int]  # a value, and which of its bytes, lowest first
_DEEPEST = 8


def origins(value: Value, depth: int = _DEEPEST) -> list[Byte | None]:
    """Find where each byte of an integer comes from, lowest first. A byte of zero is None.

    For the u32 `x << 8`, that is None, and then bytes 0, 1 and 2 of `x`.
    """
    size, op = value.dtype.itemsize, value.op
    own: list[Byte | None] = [(value, k) for k in range(size)]
    if op is None or not depth or not all(x.dtype.is_integer for x in op.operands):
        return own
    if op.kind is ops.CAST:
        source = op.operands[0]
        if source.dtype.itemsize >= size or source.dtype.kind == "unsigned":
            return (origins(source, depth - 1) + [None] * size)[:size]
    elif op.kind is ops.OR:
        pairs = list(zip(*(origins(x, depth - 1) for x in op.operands), strict=True))
        if all(None in pair for pair in pairs):
            return [a or b for a, b in pairs]
    elif op.kind in (ops.AND, ops.SHL, ops.SHR) and isinstance(op.operands[1], Const):
        moved, number = origins(op.operands[0], depth - 1), op.operands[1].number
        if op.kind is ops.AND:
            masks = [number >> 8 * k & 0xFF for k in range(size)]
            if set(masks) <= {0, 0xFF}:
                return [byte if mask else None for byte, mask in zip(moved, masks, strict=True)]
        elif number % 8 == 0 and (op.kind is ops.SHL or value.dtype.kind == "unsigned"):
            zeros: list[Byte | None] = [None] * (number // 8)
            return (zeros + moved)[:size] if op.kind is ops.SHL else (moved + zeros)[-size:]
    return own


def assemble(parts: Sequence[tuple[Word, int]], permute: Callable[[Word, Word, int], Word]) -> Word:
    """Build a word from four bytes, each given as a word and a position in it.

    `permute(a, b, selector)` picks one byte for each nibble of the selector: 0 to 3 from `a`, and
    4 to 7 from `b`. So 0x5410 joins the low halves of the two.
    """
    words = list(dict.fromkeys(word for word, _ in parts))
    if list(parts) == [(words[0], byte) for byte in range(4)]:
        return words[0]
    if len(words) <= 2:
        picks = [4 * words.index(word) + byte for word, byte in parts]
        return permute(words[0], words[-1], sum(pick << 4 * k for k, pick in enumerate(picks)))
    # Each pair brings its neighbouring bytes along, which a transpose needs for its next word.
    halves = []
    for (a, i), (b, j) in (parts[:2], parts[2:]):
        both = assemble([(a, i & 2), (a, i | 1), (b, j & 2), (b, j | 1)], permute)
        halves += [(both, i & 1), (both, 2 + (j & 1))]
    return assemble(halves, permute)
