"""Division by a run-time divisor takes short cuts on the CPU, and must stay exact."""

import contextlib
import itertools
import re

import numpy as np
import pytest
from stencils import STENCILS, expected_laplacian
from support import DTYPES, lowered_ir, make_kernel, random_bits

import lanewise as lw

INTEGERS = {name: dtype for name, dtype in DTYPES.items() if name[0] in "iu"}
BLOCK = 64

# Row `r` of `a` is divided by `n[r, i]` on each thread, and by `n[r, 0]` on all of them.
# A remainder of a sum is first guessed, and any other division goes through floats.
DIVIDE = """
    r, i = block.id(), block.thread_id()
    x, one = a[r, i], a.dtype(1)
    for k, d in lw.static(enumerate((n[r, i], n[r, 0]))):
        out[k, 0, r, i] = x // d
        out[k, 1, r, i] = x % d
        out[k, 2, r, i] = (x + one) % d
    out[0, 3, r, i] = out[1, 3, r, i] = (a[r, 0] - one) % n[r, 0]
"""


def operands(dtype):
    """Rows of dividends, and a divisor for each row, which are hard in all the ways known."""
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    magnitudes = {1, 2, 3, 7, 49, 64, 127, info.max // 3, info.max // 2, info.max // 2 + 1}
    magnitudes |= {info.max - 1, info.max, *(info.max >> k for k in range(1, info.bits - 1, 3))}
    divisors = [*magnitudes, *([info.min, *(-m for m in magnitudes)] if info.min else [])]
    steps = range(-BLOCK // 2, BLOCK // 2)
    rows = []
    for divisor in divisors:
        last_multiple = info.max - info.max % abs(divisor)
        for centre in (0, divisor, -divisor, 2 * divisor, last_multiple, info.max, info.min):
            rows.append(([(centre + step) % (1 << info.bits) for step in steps], divisor))
    a = np.array([row for row, _ in rows], f"u{info.bits // 8}").view(dtype)
    n = np.array([divisor for _, divisor in rows], dtype)
    scattered = random_bits(rng, dtype, a.size).reshape(a.shape)
    return np.concatenate([a, scattered]), np.concatenate([n, n])


@pytest.mark.parametrize("name", INTEGERS)
def test_quotients_and_remainders_are_numpys(device, name):
    a, divisors = operands(INTEGERS[name])
    n = np.repeat(divisors[:, None], BLOCK, axis=1)
    n[1::2, 1:] = np.random.default_rng(1).choice(divisors, n[1::2, 1:].shape)
    out = np.zeros((2, 4, *a.shape), a.dtype)
    make_kernel("a, n, out", DIVIDE).on(device)[len(a), BLOCK](a, n, out)
    with np.errstate(over="ignore"):
        first = np.broadcast_to((a[:, :1] - 1) % n[:, :1], a.shape)
        expected = [[a // d, a % d, (a + 1) % d, first] for d in (n, n[:, :1])]
    np.testing.assert_array_equal(out, expected)


def test_ids_wrap_as_in_python(any_width_device):
    body = """
        i = grid.thread_id()
        out[0, i], out[1, i] = (i + shift) % n, (i - shift) % n
        out[2, i], out[3, i] = i // n, i % n
    """
    kernel, i = make_kernel("out, shift, n", body).on(any_width_device), np.arange(192)
    for shift, n in itertools.product((1, 191, 500), (1, 7, 97, 191, 193, 2**30 - 1, -7)):
        out = np.zeros((4, len(i)), np.int64)
        kernel[3, 64](out, shift, n)
        np.testing.assert_array_equal(out, [(i + shift) % n, (i - shift) % n, i // n, i % n])


@pytest.mark.parametrize("dividend", ["i", "i + 1", "i - 100"])
def test_a_remainder_by_zero_reaches_no_memory_out_of_bounds(dividend):
    """Its value is unspecified, so the launch may either fail or stay within the array."""
    memory = np.zeros(1024, np.int32)
    kernel = make_kernel("a, b", f"i = grid.thread_id()\na[({dividend}) % len(b)] = 1")
    with contextlib.suppress(lw.LaunchError):
        kernel.on("cpu")[2, 64](memory[512:516], np.zeros(0, np.int32))
    assert not memory[:512].any() and not memory[516:].any()


@pytest.mark.parametrize("name", STENCILS)
def test_a_periodic_stencil(device, name):
    u = np.random.default_rng(0).integers(-99, 99, (12, 12, 12)).astype(np.float32)
    out = np.zeros_like(u)
    STENCILS[name].on(device)[(1, 3, 12), (12, 4)](u, out)
    np.testing.assert_array_equal(out, expected_laplacian(u))


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_remainder_of_small_numbers_is_not_also_computed_in_64_bits(target):
    kernel = make_kernel("a", "i = grid.thread_id()\nif i % len(a) < 9:\n a[i % len(a)] = 1")
    lowered = lowered_ir(kernel.compile(target, 64)(np.zeros(100, np.int32)))
    assert re.findall(r"(\w+) = mod", lowered) == ["u32"]
