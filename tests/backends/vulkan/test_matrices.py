"""Cooperative matrices, on a device that has them."""

from dataclasses import replace

import numpy as np
import pytest
from matrix_support import BF16, Case, Placing, multiply, operands, require_right

import lanewise as lw
from lanewise._backends.vulkan.driver.device import VulkanDevice
from lanewise._core import back_ends

AS_IS, TRANSPOSED = Placing(), Placing(transposed=True, before=16)


@pytest.fixture
def cooperating(vulkan, monkeypatch):
    """The device with its cooperative matrices, even an emulator's. `compile` knows it too."""
    hardware, lanes = vulkan._shared.hardware, vulkan.subgroup_size
    target = replace(vulkan._target, matrices=hardware.matrix_unit(lanes))
    if target.matrices is None or (hardware.emulated and lanes != 8):  # where lavapipe crashes
        pytest.skip("this device has no cooperative matrices")
    monkeypatch.setitem(back_ends.TARGETS, "vulkan", target)
    return VulkanDevice(vulkan.name, vulkan._shared, target)


def chosen(device, case, *dtypes):
    threads = 2 * device.subgroup_size
    kernel = lw.kernel(multiply.__wrapped__)  # which has loaded no code for the plain device
    require_right(kernel.on(device)[1, threads], case, *dtypes)
    (product,) = multiply.compile("vulkan", threads)(case, *operands(case, *dtypes)).products
    return product


@pytest.mark.parametrize(
    "case",
    [
        Case(32, 16, 16),
        Case(32, 16, 32, TRANSPOSED, AS_IS),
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


def test_the_checker_multiplies_without_them(cooperating):
    kernel, lanes = lw.kernel(multiply.__wrapped__), cooperating.subgroup_size
    require_right(kernel.check("vulkan")[1, 2 * lanes], Case(32, 16, 16), np.float16)
