"""Cooperative matrices, on a device that has them."""

import numpy as np
import pytest
from matrix_support import BF16, Case, Placing, multiply, operands, require_right

from lanewise._core import back_ends

AS_IS, TRANSPOSED = Placing(), Placing(transposed=True, before=16)


@pytest.fixture
def cooperating(vulkan, monkeypatch):
    """The device, which `compile` now knows as "vulkan" too."""
    if vulkan._target.matrix_unit is None:
        pytest.skip("this device has no cooperative matrices")
    monkeypatch.setitem(back_ends.TARGETS, "vulkan", vulkan._target)
    return vulkan


def chosen(device, case, *dtypes):
    threads = 2 * device.subgroup_size
    require_right(multiply.on(device)[1, threads], case, *dtypes)
    (product,) = multiply.compile("vulkan", threads)(case, *operands(case, *dtypes)).products
    return product


@pytest.mark.parametrize(
    "case",
    [
        Case(32, 16, 32),
        Case(16, 32, 48, TRANSPOSED, AS_IS),
        Case(32, 16, 16, AS_IS, TRANSPOSED),
        Case(32, 16, 16, None),
        Case(16, 16, 16, TRANSPOSED, TRANSPOSED, by_subgroups=True),
    ],
)
def test_halves(cooperating, case):
    assert chosen(cooperating, case, np.float16).instruction == "cooperative matrices"


def test_bytes(cooperating):
    dtypes = {"i8": np.int8, "u8": np.uint8}
    forms = [form for form in cooperating._target.matrix_unit.instructions if form.a in dtypes]
    if not forms:
        pytest.skip("this device has no cooperative matrices of bytes")
    for form in forms:
        case = Case(32, 16, 32, AS_IS, TRANSPOSED)
        product = chosen(cooperating, case, dtypes[form.a], dtypes[form.b])
        assert product.instruction == "cooperative matrices"


@pytest.mark.parametrize(
    ("case", "dtype", "reason"),
    [
        (Case(16, 16, 16), BF16, "of bf16"),
        (Case(32, 16, 20), np.float16, "for 20 terms"),
        (Case(5, 16, 16), np.float16, "do not divide"),
        (Case(32, 16, 16, Placing(before=2)), np.float16, "multiples of 16 bytes"),
        (Case(16, 16, 16, None, by_subgroups=True), np.float16, "only from shared memory"),
    ],
)
def test_multiply_adds_serve_the_rest(cooperating, case, dtype, reason):
    product = chosen(cooperating, case, dtype)
    assert product.instruction == "multiply-adds" and reason in product.reasons[0]
