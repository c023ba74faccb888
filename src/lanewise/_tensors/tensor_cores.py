"""A product by the instructions that one subgroup issues: `mma.sync`, MFMA or WMMA.

Each subgroup computes its own part of the result, so a block's product is that of each subgroup.
The instructions differ only in the record that the target has for them.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial

from lanewise import _dtypes as dtypes
from lanewise._compiler.frontend import current
from lanewise._compiler.frontend import typing_rules as rules
from lanewise._compiler.frontend.small import Small
from lanewise._compiler.ir import Attributes, Const, Value, ops
from lanewise._core.matrix_units import Family, MatrixInstruction, MatrixUnit
from lanewise._core.rounding import cdiv
from lanewise._core.targets import VECTOR_BYTES, Target
from lanewise._dtypes import DType, f32
from lanewise._language.toolkit import emit
from lanewise._tensors.fragments import ByLdmatrix, InMemory, InRegisters, Operand
from lanewise._tensors.matrix import Matrix
from lanewise._tensors.product import Method, Product
from lanewise._tensors.spread import Share

# Tensor cores add the products of 8-bit floats with fewer bits than f32 has. So they get no more
# than this many at a time, and the sums of those are added by ordinary instructions.
_MOST_FP8_TERMS = 128


def _unit() -> MatrixUnit:
    unit = current().target.matrix_unit
    assert unit is not None
    return unit


def _form(product: Product) -> MatrixInstruction | None:
    a, b = product.a.dtype, product.b.dtype
    wanted = [(a.name, b.name)]
    if a is f32 and product.precision == "tf32":
        wanted.insert(0, ("tf32", "tf32"))
    if a._is_fp8:
        wanted.append(("f16", "f16"))  # which holds both kinds exactly
    forms = {(form.a, form.b): form for form in _unit().instructions}
    return next((forms[pair] for pair in wanted if pair in forms), None)


def _refusal(product: Product) -> str | None:
    family, a, b = _unit().family, product.a, product.b
    if _form(product) is None:
        if a.dtype is f32 and any(form.a == "tf32" for form in _unit().instructions):
            return f'{family} multiplies f32 only with `precision="tf32"`'
        return f"{family} on {current().target.name} does not multiply {a.dtype} by {b.dtype}"
    if 1 in product.total.shape or (isinstance(a, Matrix) and product.depth == 1):
        return f"{family} does not take a matrix with an axis of length 1"
    return None


def _dtype(name: str) -> DType:
    found: DType = f32 if name == "tf32" else getattr(dtypes, name)
    return found


def _depth(product: Product, form: MatrixInstruction) -> Share:
    """Which elements of the summed axis each lane is to have."""
    unit, lanes = _unit(), form.depth
    if isinstance(product.a, Matrix) and lanes.places == unit.columns.places:
        return Share(product.depth, unit.columns)
    widest = lanes._replace(run=max(lanes.run, VECTOR_BYTES // _dtype(form.a).itemsize))
    loads_vectors = unit.family != "mma.sync" and product.depth % widest.extent == 0
    return Share(product.depth, widest if loads_vectors else lanes)


def _operands(product: Product, form: MatrixInstruction) -> tuple[Operand, Operand]:
    """The two sides, as any target can read them."""
    rows, columns = product.total.spread.rows, product.total.spread.columns
    depth, transposed = _depth(product, form), product.b.transposed((1, 0))
    right = InMemory(transposed, columns, columns.fragments, form, _dtype(form.b), depth)
    if isinstance(product.a, Matrix):
        return InRegisters(product.a, form, _dtype(form.a), depth), right
    return InMemory(product.a, rows, rows.offsets, form, _dtype(form.a), depth), right


def _quickest(operand: Operand, is_left: bool) -> Operand:
    may_use_ldmatrix = _unit().family == "mma.sync"
    if isinstance(operand, InMemory) and may_use_ldmatrix and not operand.ldmatrix_refusal():
        return ByLdmatrix(operand, is_left)
    return operand


def _remarks(product: Product) -> list[str]:
    form = _form(product)
    assert form is not None
    return [
        f"ldmatrix cannot load `{name}`: {refusal}"
        for name, operand in zip("ab", _operands(product, form), strict=True)
        if _unit().family == "mma.sync" and isinstance(operand, InMemory)
        if (refusal := operand.ldmatrix_refusal())
    ]


def _accumulated(
    form: MatrixInstruction, start: Sequence[Value], steps: Sequence[Sequence[Value]]
) -> Sequence[Value]:
    """One fragment of the result, after an instruction on the operands of each of these steps."""
    attrs: Attributes = {
        "form": form,
        "dtypes": (start[0].dtype,) * len(start),
        "version": form.version,
    }
    adds_apart = _dtype(form.a)._is_fp8 and not all(x == Const(f32, 0) for x in start)
    total: Sequence[Value] = [Const(f32, 0)] * len(start) if adds_apart else start
    for operands in steps:
        total = current().builder.emit(ops.MMA, [*operands, *total], attrs)
    return [*map(partial(emit, ops.ADD), start, total)] if adds_apart else total


def _multiply(product: Product) -> Small:
    unit, form = _unit(), _form(product)
    assert form is not None
    a, b = map(_quickest, _operands(product, form), (True, False))
    height, width = product.total.own.shape
    total = [*map(rules.concrete, product.total.own.values)]
    # The thread's rows in each instruction, and its columns in each.
    row_groups = _groups(height, form.rows // unit.rows.places)
    column_groups = _groups(width, unit.columns.run * unit.columns.rounds)
    step_count = cdiv(len(a.depth.offsets), form.depth.run * form.depth.rounds)
    at_once = _MOST_FP8_TERMS // form.depth.extent if a.dtype._is_fp8 else 1

    def left_registers(rows: range, step: int) -> list[Value]:
        by_row = (a.registers(row, step) for row in rows)
        return [*itertools.chain(*zip(*by_row, strict=True))]

    for steps in _groups(step_count, at_once):
        lefts = [[left_registers(rows, step) for step in steps] for rows in row_groups]
        for line, columns in enumerate(column_groups):
            current().growth.count_statement()
            right = [b.registers(line, step) for step in steps]
            for rows, left in zip(row_groups, lefts, strict=True):
                places = [row * width + column for row in rows for column in columns]
                operands = [x + y for x, y in zip(left, right, strict=True)]
                sums = _accumulated(form, [total[place] for place in places], operands)
                for place, value in zip(places, sums, strict=True):
                    total[place] = value
    return Small((height, width), total)


def _groups(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def _method(family: Family) -> Method:
    def exists_on(target: Target) -> bool:
        return target.matrix_unit is not None and target.matrix_unit.family == family

    return Method(family, exists_on, _refusal, _multiply, _remarks)


TENSOR_CORES = _method("mma.sync"), _method("mfma"), _method("wmma")
