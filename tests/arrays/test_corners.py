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
        "g = scaled(2)\nfor _ in range(3):\n    q = g()\nout[0] = q",
        "g = lambda: q * 2\nfor _ in lw.static(range(3)):\n    q = g()\nout[0] = q",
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


PAIRS = """
TABLE = np.float32([0, 1, -2])

@dataclasses.dataclass(frozen=True)
class Pair:
    a: float
    b: float
    note: float = dataclasses.field(default=0, compare=False)
"""
EXPRESSIONS = """
np.where(TABLE > 0, 1 / TABLE, 0) | v / TABLE | v[0] / 0.0 | v // TABLE | v % TABLE | k / TABLE
k / 0.0 | -1 / np.array([0.0, 2.0]) | np.arange(2) / 0.0 | v / np.zeros(3) | np.ones(2) * n / 0
v[[-1, 0]] | m[None, :, [0, -2]] | m[[-1, n], [0, -1]] | (v * 1)[[-1, 0]]
np.diag(v) | np.diag(k, -1) | np.diag(m * 1, 1) | np.diag([1, 2]) | np.broadcast_to(v * 1, (2, 3))
np.diff(v) | np.diff(m, 2, axis=0) | np.diff(m > 4) | np.fmod(v, -2)
np.fmod(k, 4) | np.fmod(k, -3) | np.sort(np.arange(16) * k[0] % 11)
np.isclose(v, [-3.00001, 5.1, 0]) | np.isclose(v / 0.0, v / TABLE) | np.isclose(k, k + 1, atol=1)
np.isclose(v / 0.0, v / 0.0, equal_nan=True) | np.allclose(v, v + 1e-9) | np.isclose(v[0], -3)
np.array_equal(v, v[:2]) | np.array_equal(v, (-3, 5, 0)) | np.array_equal(v, k)
np.sort(v / 0.0) | np.sort(m) | np.sort(m, 0) | np.sort(m, None) | np.sort(m.ravel()[2:])
max(v, key=lambda x: -x) | min(k[0], k[1], key=abs) | max(enumerate(v), key=lambda p: p[1])[0]
[v[0], v[1]] == [-3, 5] | [v[0]] != [-3, 5] | (n, (v[0], 1)) != (1, (-3, 2)) | (n, 2) in [(1, 2)]
Pair(v[0], 1, 7) == Pair(-3, n) | Pair(v[0], 1) == Pair(v[1], 1) | abs(np.sign(v * (1 + 2j)))
"""


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
def test_expressions_agree_with_numpy(device, line):
    body = "".join(
        f"r = np.array({text}).flatten()\nout[{row}, : len(r)] = r\n"
        for row, text in enumerate(line.split(" | "))
    )
    arrays = {"v": np.float32([-3, 5, 0]), "k": np.int32([-7, 6, 3]), "m": numbers(3, 3)}
    assert_agrees(device, body, PAIRS, **arrays, n=1, out=np.zeros((6, 16)))


@pytest.mark.parametrize("target", ["a", "a * 1"])
@pytest.mark.parametrize(
    "store", ["b[b < 5] = 0", "b[b[:, 0] > 3] = a[1] * 2", "b[n][a[0] > 2] = [7]", "b.T[a > 4] = n"]
)
def test_a_mask_can_be_assigned_to(device, target, store):
    body = f"b = {target}\n{store}\nout[:] = b"
    assert_agrees(device, body, a=numbers(3, 3), out=np.zeros((3, 3)), n=2)


@pytest.mark.parametrize(
    ("body", "cause", "fix"),
    [
        ("z = v * 1j\nz.imag[:] = 0\nv = z", "`z` shares its bytes", "z[:] = z.real"),
        ("v.view(np.int32)[0] = 0\nw = v", "`v` shares its bytes", ".copy()"),
        ("m = a * 1\nm.reshape(9)[1] = 7\nw = m", "order in memory", "reshape a `.copy()`"),
        ("v[v > 0] = v", "unknown at compile time", "np.where"),
        ("a[v[:2] > 0] = 1", "does not fit the shape (3, 3)", "first axes"),
        ("np.diag(a)", "which is in memory", ".copy()"),
        ("[n] == (n,)", "cannot be compared", "two lists or two tuples"),
        ("np.zeros((3, 0)) @ np.zeros((0, 3))", "along an empty axis", "np.zeros"),
        ("np.einsum('i,i', v, v)", "NumPy's `einsum`", "a @ b"),
        ("np.median(v)", "NumPy's `median`", "docs/arrays.md"),
        ("np.add(v, v, out=v)", "takes no `out=`", "out[:] = np.add"),
        ("lw.subgroup.shuffle(v, np.array([0, 1]))", "must be an integer", "one integer"),
        ("np.arange(3)[0] = v[0]", "an array of integers", "floats"),
        ("a[0, : 2 * n : 2].ravel()", "`ravel` would copy", ".flatten()"),
        ("w = 1.5 * n / 0", "division by zero", "constant"),
    ],
)
def test_a_refusal_gives_true_advice(body, cause, fix):
    message = refusal(f"v = a[0] * 2\n{body}", a=numbers(3, 3), n=3)
    assert cause in message.splitlines()[0] and fix in message.splitlines()[-1]
