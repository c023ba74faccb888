"""Products of small arrays, and `np.linalg`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import current, elements, func, intrinsic
from lanewise._compiler.frontend import python_numbers as python
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.values import KernelValue
from lanewise._compiler.ir import Const, ops
from lanewise._language import static
from lanewise._language.hints import Elements, f32
from lanewise._language.toolkit import require
from lanewise._numpy.arguments import Functions


@func
def _wide(a: Elements) -> Elements:
    """The elements of `a`, in a type that their products can be summed in."""
    a = np.array(a)
    return a.astype(f32) if a.dtype.is_float and a.dtype.bits < 32 else a


@func
def _inexact(a: Elements) -> Elements:
    a = _wide(a)
    return a if a.dtype.kind in ("float", "complex") else a * 1.0


@func
def matmul(a: Elements, b: Elements) -> Any:
    a, b = _wide(a), _wide(b)
    inner = b.shape[-2:-1] or b.shape
    require(
        a.ndim > 0 and a.shape[-1:] == inner,
        f"arrays of the shapes {a.shape} and {b.shape} have no matrix product",
        "give the first's last axis the length of the second's rows; `*` multiplies elementwise",
    )
    require(
        a.shape[-1] > 0,
        f"a kernel cannot multiply the shapes {a.shape} and {b.shape}, along an empty axis",
        "write `np.zeros(...)` for the product",
    )
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    total = left[..., :, 0, None] * right[..., None, 0, :]
    for k in static(range(1, a.shape[-1])):
        total = total + left[..., :, k, None] * right[..., None, k, :]
    if a.ndim == 1 == b.ndim:
        return total[0, 0]
    return total[..., 0, :] if a.ndim == 1 else total[..., 0] if b.ndim == 1 else total


@func
def dot(a: Elements, b: Elements) -> Any:
    a, b = np.array(a), np.array(b)
    require(b.ndim <= 2, "`np.dot` takes a second array of at most two axes", "write `a @ b`")
    return a * b if a.ndim == 0 or b.ndim == 0 else matmul(a, b)


@func
def vdot(a: Elements, b: Elements) -> Any:
    return matmul(np.conj(np.array(a).flatten()), np.array(b).flatten())


@func
def outer(a: Elements, b: Elements) -> Elements:
    return np.array(a).flatten()[:, None] * np.array(b).flatten()


@func
def cross(a: Elements, b: Elements) -> Elements:
    a, b = np.array(a), np.array(b)
    require(
        a.shape[-1:] == (3,) == b.shape[-1:],
        f"`np.cross` needs vectors of 3 elements, not the shapes {a.shape} and {b.shape}",
        "in the plane, write `a[0] * b[1] - a[1] * b[0]`",
    )
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


@func
def trace(a: Elements) -> Any:
    a = np.asarray(a)
    require(a.ndim == 2, f"`trace` takes a matrix, not {a.ndim} axes", "index the others")
    diagonal = np.arange(min(a.shape))
    return a[diagonal, diagonal].sum()


@func
def norm(x: Elements, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(x)
    of_vectors = (x.ndim if axis is None else np.array(axis).size) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "complex" else x * x
        return np.sqrt(np.sum(squares, axis, keepdims=keepdims))
    require(
        of_vectors and ord in (1, math.inf),
        f"`np.linalg.norm` has no `ord={ord!r}` for this shape in a kernel",
        "use None, or for a vector 1, 2 or `np.inf`",
    )
    return (np.sum if ord == 1 else np.max)(abs(x), axis, keepdims=keepdims)


@func
def _square(a: Elements) -> Elements:
    a = _inexact(a)
    require(
        a.ndim == 2 and a.shape[0] == a.shape[1] > 0,
        f"this needs a square matrix, not the shape {a.shape}",
        "pass one matrix at a time",
    )
    return a


@func
def _eliminated(matrix: Elements) -> tuple[list[Elements], Any]:
    """The rows after Gaussian elimination with partial pivoting, and whether it swapped oddly."""
    rows, is_odd = list(matrix), False
    for k in static(range(len(rows))):
        for r in static(range(k + 1, len(rows))):
            swap = abs(rows[r][k]) > abs(rows[k][k])
            rows[k], rows[r] = np.where(swap, rows[r], rows[k]), np.where(swap, rows[k], rows[r])
            is_odd ^= swap
        scale = 1 / np.where(rows[k][k] == 0, 1, rows[k][k])  # beneath a zero, all are zero
        for r in static(range(k + 1, len(rows))):
            rows[r] = rows[r] - rows[r][k] * scale * rows[k]
    return rows, is_odd


@func
def det(a: Elements) -> Any:
    a = _square(a)
    if len(a) == 2:
        return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]
    if len(a) == 3:
        return a[0] @ cross(a[1], a[2])
    rows, is_odd = _eliminated(a)
    product = np.prod([row[k] for k, row in enumerate(rows)])
    return np.where(is_odd, -product, product)


@func
def solve(a: Elements, b: Elements) -> Elements:
    a, b = _square(a), _inexact(b)
    n = len(a)
    require(
        1 <= b.ndim <= 2 and len(b) == n,
        f"a matrix of shape {a.shape} cannot be solved for the shape {b.shape}",
        "give the right-hand side one element or one row for each row of the matrix",
    )
    rows, _ = _eliminated(np.concatenate([a, b.reshape(n, -1)], axis=1))
    unknowns = [row[n:] for row in rows]
    for k in static(range(n - 1, -1, -1)):
        for later in static(range(k + 1, n)):
            unknowns[k] = unknowns[k] - rows[k][later] * unknowns[later]
        unknowns[k] = unknowns[k] * (1 / rows[k][k])
    return np.array(unknowns).reshape(b.shape).copy()


@intrinsic
def _normaliser(size: KernelValue) -> Any:
    """The power of two that brings a positive float between 2 and 4, if there is one."""
    dtype = dtypes.f32 if elements.fixed_type(size) is dtypes.f32 else dtypes.f64
    builder, info, word = current().builder, np.finfo(dtype.numpy), dtypes.unsigned(dtype.bits)
    normal = builder.value(ops.MAX, rules.cast(size, dtype), Const(dtype, info.smallest_normal))
    exponent = ((1 << info.nexp) - 1) << info.nmant
    mirrored = (builder.term(builder.value(ops.BITCAST, normal, dtype=word)) & exponent) ^ exponent
    power = builder.value(ops.BITCAST, mirrored.value, dtype=dtype)
    return power if elements.fixed_type(size) else python.of(power)


@func
def inv(a: Elements) -> Elements:
    a = _square(a)
    if len(a) not in (2, 3):
        return solve(a, np.eye(len(a)))
    # The determinant may be out of range where the inverse is not, unless the rows are near 1.
    sizes = np.fmax(abs(a.real), abs(a.imag)) if a.dtype.kind == "complex" else abs(a)
    scales = np.array([_normaliser(max(row)) for row in sizes])
    a = a * scales[:, None]
    if len(a) == 2:
        return np.array([[a[1, 1], -a[0, 1]], [-a[1, 0], a[0, 0]]]) * (1 / det(a)) * scales
    cofactors = cross(a[[1, 2, 0]], a[[2, 0, 1]])
    return (cofactors.T * (1 / (a[0] @ cofactors[0])) * scales).copy()


FUNCTIONS: Functions = {f.__name__: f for f in (matmul, dot, vdot, outer, cross, trace)}
LINALG: Functions = {f.__name__: f for f in (matmul, outer, cross, trace, norm, det, solve, inv)}
