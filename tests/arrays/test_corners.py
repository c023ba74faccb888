"""Corners where a plausible shortcut would give another answer than Python and NumPy do."""

import numpy as np
import pytest
from arrays.as_numpy import assert_agrees, numbers, refusal

MAKERS = """
q = x[0]
def scaled(c):
    return lambda: c * q
def twice_removed():
    def inner():
        return lambda: q
    return inner
"""


@pytest.mark.parametrize(
    "body",
    [
        "g = scaled(2)\nq = x[1]\nout[0] = g()",
        "g = scaled(2)\nif n:\n    q = x[1]\nout[0] = g()",
        "g = scaled(2)\nfor _ in range(n):\n    q = g()\nout[0] = q",
        "g = scaled(2)\nfor j in range(n):\n    q = g()\n    g = scaled(j + 3)\nout[0] = g()",
        "g = scaled(2) if n else scaled(3)\nq = x[1]\nout[0] = g()",
        "h = twice_removed()\nq = x[1]\ng = h()\nq = x[2]\nout[0] = g()",
        "fs = []\nfs.append(scaled(2))\nq = x[1]\nout[0] = fs[0]() + apply(fs[0])",
        "g = apply(lambda: lambda: q)\nq = x[1]\nout[0] = g()",
        "g = (lambda: lambda: late)()\nlate = x[1]\nout[0] = g()",
        "g = (lambda q: lambda: q)(x[2])\nq = x[1]\nout[0] = g()",
        "a = [q]\ng = (lambda: lambda: a[0])()\na = [x[1]]\na[0] += 1\nout[0] = g()",
        "make = lambda c: lambda k: f(k - 1) if k else c\nf = make(1)\nout[0] = make(2)(2)",
        "out[0] = escaped(x)()",
    ],
)
def test_a_returned_closure_reads_variables_when_it_is_called(device, body):
    helpers = """
        @lw.func
        def apply(f):
            return f()

        @lw.func
        def escaped(x):
            r = x[0]
            g = (lambda: lambda: r)()
            r = x[1]
            return g
    """
    assert_agrees(device, MAKERS + body, helpers, x=numbers(3), out=np.zeros(1), n=3)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int16])
def test_integers_with_no_dtype_count_as_i64(device, dtype):
    body = """
        primes = np.array([73856093, 19349663, 83492791])
        out[0], out[1], out[2] = k * primes, k + np.arange(3), np.arange(3) - k
        out[3], out[4], out[5] = k << np.array([0, 21, 30]), primes << k % 32, k ** np.arange(3)
        out[6] = k @ primes, k[0] * primes[n], k[0] * primes.max()
        out[7], out[8] = k * (1, 2, 3), k * np.where(k > 9, 3, 5)
        out[9] = k * (primes >> 2 & 255)
        total = np.array([0, 0, 0])
        for _ in range(n):
            total = total + k
        out[10] = total
        out[11] = k[0] * k.argmin(), k[0] * np.arange(n, n + 2)[0], sum(k[0] * p for p in primes)
    """
    k = np.array([np.iinfo(dtype).max, 30000, 7], dtype)
    assert_agrees(device, body, k=k, out=np.zeros((12, 3), np.int64), n=2)


def test_floats_with_no_dtype_widen_a_narrow_float(device):
    body = """
        out[0], out[1] = h * np.full(3, 3000.0), h[2] * np.linspace(1, 1e4, 3)
        out[2] = np.where(h > 40, h, np.full(3, 1e6)) + np.maximum(h, np.full(3, 0.1))
    """
    assert_agrees(device, body, h=np.float16([1, 30, 50]), out=np.zeros((3, 3)))


@pytest.mark.parametrize("n", [2, 3, 4])
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e25), ("c8", 1e25), ("f8", 1e200)])
def test_an_inverse_needs_no_determinant_in_range(device, n, dtype, scale):
    plain = numbers(n, n, dtype=dtype) + 20 * np.eye(n, dtype=dtype)
    a = np.stack([plain * scale, plain / scale])
    body = "for k in range(2):\n    out[k] = np.linalg.inv(a[k]) * a[k, 0, 0]"
    assert_agrees(device, body, a=a, out=np.zeros_like(a), rtol=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "b = np.float32(a)\nb += 1",
        "b = np.float32(a[0])\na[0] = 9\na[1] = b",
        "v = a * 1\nb = np.float32(v)\nb += 1\na[:] = v",
        "b = np.float64(a)\nb += 1",
        "a[:2] = [a[1], a[0]]",
        "v = a * 1\nv[1:] = v[0], v[1]\na[:] = v",
        "a[:] = [[1, 2, 3], a[0], a[1] * 2]",
        "a[[0, 1]] = [a[1], a[0]]",
        "a[0, :2] = [a[0, 1], a[0, 0]]",
    ],
)
def test_aliases_are_numpys(device, body):
    assert_agrees(device, body, a=numbers(3, 3))


@pytest.mark.parametrize("made", ["np.zeros(3), np.float64", "np.arange(3), np.int64"])
def test_python_numbers_may_alias_their_widest_dtype(made):
    body = f"v, dtype = {made}\nb = np.asarray(v, dtype)\nb += 1\na[:] = v"
    assert "may share its elements" in refusal(body, a=numbers(3))
