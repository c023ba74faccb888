import re

import numpy as np
import pytest
from arrays.as_numpy import assert_agrees, by_numpy, kernel_of, numbers, refusal

import lanewise as lw

OPERANDS = "v, w, m, k = a[0, :3] / 7, a[1, :3] - 9, a[1:, 1:] / 5, ints[:3].copy()\n"
EXPRESSIONS = """
v + w * 2 - 1 | -v ** 2 / w | w // 2 + w % 5 | abs(w) | m * v[:, None] | (1, 2, 3) * v | m @ v
v @ m | m @ m.T | v @ w | k << 2 ^ ~k & 9 | k / 2 | (v > 1) + (w > 0) | ~(v > 1) * (w < 5)
v.astype(lw.i32) | lw.i32(w) | m.sum() | m.sum(axis=0) | m.max(axis=-1, keepdims=True)
m.min((0, 1)) | m.argmax() | m.argmin(axis=0) | (m > 2).any(axis=1) | (m > 0).all() | k.prod()
m.mean(0) | m.var() | m.std(1, ddof=1) | m.cumsum(1) | np.cumprod(k) | np.count_nonzero(w > 0)
np.exp(v) | np.sqrt(k) | np.arctan2(v, w) | np.maximum(v, w) | np.minimum(k, 2) | np.fmax(v, 1)
np.clip(w, -1, v) | np.where(w > 0, v, -1.5) | np.sign(w) | np.square(k) | np.round(v, 1)
np.floor(v) + np.ceil(k) | np.logaddexp(v, w) | np.logical_xor(w > 0, k) | np.power(v, 3)
np.hypot(v, 2) | np.isnan(v / (w - w) * 0) | np.deg2rad(w) | np.array([v[0], 2, k[1]])
np.array([v, w]).T | np.zeros(3) + v | np.ones((2, 2), int) | np.full(2, v[1]) | np.eye(3, k=1) * m
np.arange(1, 9, 3) * k | np.arange(k[0], k[0] + 3) | np.linspace(0, v[0], 4) | np.full_like(k, 7)
np.zeros_like(m) | np.dot(m, v) | np.vdot(v, w) | np.cross(v, w) | np.cross(m, w) | np.outer(v, k)
np.trace(m) | np.linalg.norm(v) | np.linalg.norm(m, axis=1) | np.linalg.norm(w, 1)
np.linalg.norm(m) | np.linalg.norm(w, np.inf) | np.stack([v, w], axis=1)
np.concatenate([k, k[:1]]) | np.roll(m, 1, axis=1) | np.tile(v, 2) | np.repeat(k, 2)
m.T.reshape(-1) | m[::-1].ravel() | m[k % 3, 1] | m[:, [2, 0]] | m[k[0] % 3]
v[k[1] % 2:k[1] % 2 + 2] | sum(m) | max(v) | np.array(m.tolist()[1]) | np.array(v[1] in v)
np.array([x * y for x, y in zip(v, w)]) | np.array(math.fsum(v))
v[0].copy().sum() | v[1].clip(0, 1).max() | k[0].astype(lw.f32).item()
"""


@pytest.mark.parametrize("line", EXPRESSIONS.strip().splitlines())
def test_an_expression_has_numpys_shape_and_value(device, line):
    body = OPERANDS
    for row, expression in enumerate(line.split(" | ")):
        body += f"x = np.array({expression})\nsizes[{row}, :x.ndim] = x.shape\n"
        body += f"out[{row}, :x.size] = x.flatten()\n"
    out, sizes = np.zeros((9, 9)), np.zeros((9, 2), int)
    assert_agrees(device, body, a=numbers(4, 4), ints=np.int32([5, 1, 3]), out=out, sizes=sizes)


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_linear_algebra(device, n, dtype):
    rng = np.random.default_rng(n)
    a = (rng.normal(size=(n, n)) + (1j * rng.normal(size=(n, n)) if dtype == "c16" else 0)).astype(
        dtype
    )
    a[0, 0] *= n == 1  # which needs a pivot
    body = """
        out[0, 0], out[1] = np.linalg.det(a), np.linalg.solve(a, a[0] + 1)
        a[...] = np.linalg.inv(a)
    """
    assert_agrees(device, body, rtol=1e-10, a=a, out=np.zeros((2, n), dtype))


def test_nan_wins_in_numpys_extremes_and_loses_in_the_languages(device):
    body = """
        out[:4], out[4:8] = np.maximum(a, 2), np.minimum(a, a[::-1])
        out[8:13] = a.max(), a.min(), a.argmax(), np.fmax(a[1], 0), np.clip(a, 0, 1)[1]
    """
    for dtype in ("f2", "f4", "f8"):
        assert_agrees(device, body, a=np.array([3, np.nan, 1, 5], dtype), out=np.zeros(13, "f4"))


@pytest.mark.parametrize(
    ("expression", "dtype", "result"),
    [
        ("a.sum()", "u1", lw.u64),
        ("a.sum()", "i1", lw.i64),
        ("(a > 0).sum()", "f4", lw.i64),
        ("a.sum()", "f2", lw.f32),
        ("a @ a", "f2", lw.f32),
        ("a * a + 1", "f2", lw.f16),
        ("np.maximum(a, 0)", "f2", lw.f16),
        ("np.where(a > 0, a, 0)", "u1", lw.u8),
        ("np.zeros(4) + a", "f4", lw.f32),
        ("a * np.sqrt(2)", "f4", lw.f32),
        ("np.array([a[0], 0.5])", "f4", lw.f32),
        ("a + np.zeros(4, float)", "f4", lw.f64),
        ("lw.math.exp(a)", "f2", lw.f16),
    ],
)
def test_types(expression, dtype, result):
    body = f"x = {expression}\nassert lw.static(x.dtype == lw.{result}), f'{{x.dtype}}'"
    kernel_of(body, "a").compile("sm_90", 32)(np.ones(4, dtype))


@pytest.mark.parametrize("loop", ["range(n)", "lw.static(range(3))"])
@pytest.mark.parametrize(("dtype", "value"), [("f2", 1.5), ("u1", 200)])
def test_an_array_of_literals_accumulates_widely(loop, dtype, value):
    body = f"total = np.full(2, {type(value)(4096)})\nfor _ in {loop}:\n    total += a\n"
    body += "out[:] = total"
    assert_agrees(lw.device("cpu"), body, a=np.full(2, value, dtype), out=np.zeros(2), n=3)


HELPERS = """
@lw.func
def bump(a):
    a += 1
    return a[0]

@lw.func
def apply(f, x):
    return f(x)

@lw.func
def adder(n):
    return lambda x: x + n
"""


@pytest.mark.parametrize(
    "body",
    [
        "w = v\nw += 1",
        "v.conj()[0] = np.asarray(v)[1] = np.array(v)[2] = (+v)[3] = 0",
        "w = v[::-1]\nv[0] = 9\nv = v + w",
        "v = v + bump(v)",
        "m = v.reshape(2, 2)\nm[n - 2][n - 3] = 0\nm.T[0] *= 2",
        "v[n] = 0\nv[1:] = v[:-1]\nv[[0, 2]] = v[[2, 0]]",
        "w = v\nfor _ in range(n):\n    bump(w[1:])",
        "w = v * 2\nfor _ in range(n):\n    v, w = w, v\n    v += 1",
        "for _ in range(3):\n    w = v + n\n    v = w\nv += 1\nv = v + w",
        "for k, x in enumerate(v):\n    v[3 - k] = x * 2",
        "v = np.array([x + bump(v) for x in v])",
        "w = [v, v * 2]\nw[0] += w[1]\nw[1] = v\nw[1][0] = 5",
        "w = [0.0] * 4\nfor _ in range(n):\n    w[1] += v[2]\nv = w + v",
        "w = []\nu = w\nfor x in v:\n    w.append(x)\nu += [u.pop(0)]\nv = w",
        "w = [1, 2]\nif n > 1:\n    w[0] = n\nw.insert(0, 7)\nw.extend([3])\nw.reverse()\nv = w",
        "f = lambda x: x * k\nk = 2\nv = apply(f, v)\nk = n\nv = f(v)",
        "def f(x, by=n):\n    v[x] += by\nfor k in range(n):\n    apply(f, k)",
        "def f(k):\n    return 1 if k == 0 else n * f(k - 1)\nv *= f(3)",
        "f, g = adder(n), adder(v)\nv = f(g(1))",
        "fs = [lambda x, k=k: x + k for k in range(4)]\nv = [f(n) for f in fs]",
        "fs = []\nfor k in lw.static(range(2)):\n    fs.append(lambda: k)\nv *= fs[0]()",
        "for i, j in itertools.product(range(2), repeat=2):\n    v[2 * i + j] += i - j",
        "v = operator.add(v, operator.neg(n))",
    ],
)
def test_changes_in_place_and_closures_behave_as_pythons(device, body):
    assert_agrees(device, f"v = a * 2\n{body}\na[:] = v", HELPERS, a=numbers(4), n=3)


TABLES = """
SQUARES = tuple(k * k for k in range(50))
HALVES = (0.5, 1.5, 2.5, 0.1, 1e300, -3.0)
OFFSETS = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (2**40, 0))
BYTES = np.arange(256, dtype=np.uint8)[::-1]
MATRIX = np.linspace(0, 1, 18, dtype=np.float16).reshape(6, 3)
"""


def test_tables(device):
    body = """
        for t in range(block.thread_id(), 6, block.size()):
            dx, dy = OFFSETS[t]
            out[t, :5] = SQUARES[8 * t], HALVES[t], dx - dy, BYTES[40 * t], (n, 2, 3)[t % 3]
            out[t, 5:] = MATRIX[t] + MATRIX.T[:, n]
    """
    arguments = {"out": np.zeros((6, 8)), "n": 4}
    serial = body.replace("block.thread_id(), 6, block.size()", "6")
    assert_agrees(device, serial, TABLES, **arguments)
    kernel = kernel_of(body, arguments, TABLES)
    kernel.on(device)[1, 8](*arguments.values())
    np.testing.assert_allclose(arguments["out"], by_numpy(serial, arguments, TABLES)["out"])
    for target in ("sm_90", "gfx942", "vulkan"):
        assert kernel.compile(target, 64)(*arguments.values()).local_bytes == 0


@pytest.mark.parametrize(
    ("index", "load"), [("n", "ld.const"), ("block.thread_id()", "ld.global.nc")]
)
def test_a_table_is_in_the_memory_that_suits_its_index(ptxas, index, load):
    compiled = kernel_of(f"a[0] = SQUARES[{index} % 50]", "an", TABLES).compile("sm_90", 64)(
        numbers(4), 1
    )
    assert load in compiled.asm and "0 bytes stack frame" in ptxas(compiled)


def test_a_changed_table_compiles_again():
    kernel = kernel_of("a[0] = BYTES[n]", "an", TABLES)
    kernel[1, 1](a := numbers(1), 5)
    kernel.__wrapped__.__globals__["BYTES"][5] = 7
    kernel[1, 1](a, 5)
    assert a[0] == 7


def test_shuffles_and_collectives_take_arrays_and_functions(device):
    body = """
        t = block.thread_id()
        v = a[t] * 1
        moved = subgroup.shuffle_xor(v, 1)
        moved += 1
        out[0, t], out[1, t] = moved, v
        out[2, t] = subgroup.shuffle_xor(a[t], 1)
        out[3, t] = block.reduce(a[t], max)
        out[4, t] = block.inclusive_scan(v, operator.add)
        out[5, t] = block.reduce(v, lambda x, y: np.minimum(x, y))
        def combine(x, y):
            x += y + n
            return x
        out[6, t] = block.inclusive_scan(v, combine)
    """
    a, out, t = numbers(64, 3), np.zeros((7, 64, 3), "f4"), np.arange(64)
    kernel_of(body, ["a", "out", "n"]).on(device)[1, 64](a, out, 2)
    sums = a.cumsum(0)
    expected = a[t ^ 1] + 1, a, a[t ^ 1], a.max(0), sums, a.min(0), sums + 2 * t[:, None]
    np.testing.assert_array_equal(out, np.broadcast_arrays(*expected))


WITH_ARRAYS = """
    i = grid.thread_id()
    if i < len(x):
        away = x[i] - centre
        speed = v[i] - np.cross(away, centre) * (dt / np.sqrt(away @ away))
        x[i] += speed * dt
        v[i] = speed
"""
NUMBER_BY_NUMBER = """
    i = grid.thread_id()
    if i < len(x):
        cx, cy, cz = centre[0], centre[1], centre[2]
        px, py, pz = x[i, 0], x[i, 1], x[i, 2]
        ax, ay, az = px - cx, py - cy, pz - cz
        scale = dt / math.sqrt(ax * ax + ay * ay + az * az)
        sx = v[i, 0] - (ay * cz - az * cy) * scale
        sy = v[i, 1] - (az * cx - ax * cz) * scale
        sz = v[i, 2] - (ax * cy - ay * cx) * scale
        x[i, 0], x[i, 1], x[i, 2] = px + sx * dt, py + sy * dt, pz + sz * dt
        v[i, 0], v[i, 1], v[i, 2] = sx, sy, sz
"""


def test_three_vectors_cost_no_more_than_their_numbers(ptxas, tmp_path):
    arguments = {"x": numbers(99, 3), "v": numbers(99, 3), "centre": numbers(3), "dt": 0.1}
    counts = []
    for body in (WITH_ARRAYS, NUMBER_BY_NUMBER):
        compiled = kernel_of(body, arguments).compile("sm_90", 128)(*arguments.values())
        assert compiled.local_bytes == 0 and "0 bytes stack frame" in ptxas(compiled)
        counts.append(len(re.findall(r"^\t[a-z@].*;$", compiled.asm, re.MULTILINE)))
    assert 40 < counts[0] <= counts[1]


@pytest.mark.parametrize(
    ("body", "cause", "fix"),
    [
        ("v + v[:3]", "shapes (4,) and (3,) do not broadcast", "a[:, None]"),
        ("v.reshape(2, 2) @ v", "shapes (2, 2) and (4,) have no matrix product", "`*`"),
        ("np.zeros(n)", "must be known at compile time", "lw.Const"),
        ("np.zeros((64, 64))", "too large to keep in registers", "slices"),
        ("np.array([v, v[:2]])", "make no array", "same shape"),
        ("v.sum(axis=1)", "has no axis 1", "count axes"),
        ("v[4]", "4 is no index into axis 0, whose size is 4", "correct"),
        ("max(v, 0)", "expected a number, not an array of shape (4,)", "np.maximum"),
        ("k = np.arange(4)\nk += v", "does not convert by itself", "floats"),
        ("w = v if n else v[:2]", "shape (4,) on one path and an array of shape (2,)", "one shape"),
        ("w = v if n else v * 2\nw += 1\na[:] = v", "`v` may share its elements", ".copy()"),
        ("w = v.reshape(2, 2).T.reshape(4)\nw += 1\na[:] = v", "`v` may share", ".copy()"),
        ("x = bump(v) if n else 0", "cannot be changed in place in a conditional", "statement"),
        ("w = []\nfor _ in range(n):\n    w.append(1)", "a list of 0 on one path", "one kind"),
        (
            "w = [1]\nfor x in w:\n    w.append(x)\n    w[n] = 0",
            "known at compile time",
            "lw.static",
        ),
        ("w = [1, 2]\nfor x in w:\n    w.append(x)", "changes its length", "copy"),
        ("w = [1]\nfor x in w:\n    w.append(x)", "changes its length", "copy"),
        ("BYTES[0] = 1", "a global array is a constant", "argument"),
        ("fs = [lambda: k for k in range(2)]\nfs[0]()", "comprehension that has ended", "k=k"),
    ],
)
def test_a_refusal_is_in_the_users_terms(body, cause, fix):
    message = refusal(f"v = a * 2\n{body}", HELPERS + TABLES, a=numbers(4), n=3)
    assert cause in message.splitlines()[0] and fix in message.splitlines()[-1]


def test_numpy_takes_our_dtypes_on_the_host_too():
    assert np.zeros(3, lw.f32).astype(lw.bf16).dtype == lw.bf16.numpy
