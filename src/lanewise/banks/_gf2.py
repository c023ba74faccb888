"""Integers as vectors of bits, with XOR for addition."""

from __future__ import annotations


def extend(basis: list[int], vector: int) -> bool:
    """Add `vector` to `basis` if it is no XOR of its members; say whether it was added."""
    for member in basis:
        vector = min(vector, vector ^ member)
    if vector:
        basis.append(vector)
    return vector != 0


def transposed(vectors: list[int]) -> list[int]:
    """The rows of a square matrix given its columns, or the reverse."""
    return [
        sum((vector >> row & 1) << column for column, vector in enumerate(vectors))
        for row in range(len(vectors))
    ]


def completed(columns: list[int]) -> list[int]:
    """An invertible matrix that has every independent row of `columns`.

    Any other output bit copies one input bit: its own if that is still free.
    """
    rows = transposed(columns)
    basis: list[int] = []
    missing = [bit for bit, row in enumerate(rows) if not extend(basis, row)]
    displaced = [bit for bit in missing if not extend(basis, 1 << bit)]
    spare = [bit for bit in range(len(rows)) if extend(basis, 1 << bit)]
    sources = dict(zip(displaced, spare, strict=True))
    for bit in missing:
        rows[bit] = 1 << sources.get(bit, bit)
    return transposed(rows)


def log2(power: int) -> int:
    return power.bit_length() - 1
