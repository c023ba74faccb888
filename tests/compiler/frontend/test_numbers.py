import itertools

import numpy as np
import pytest
from random_programs import semantics
from support import DTYPES, evaluate, make_kernel, may_flush, random_bits

import lanewise as lw

VARIABLES = {f"x_{name}": np.ones(1, dtype) for name, dtype in DTYPES.items()}


def assert_type(expression, wanted, setup=""):
    loads = "; ".join(f"{name[2:]} = {name}[0]" for name in VARIABLES if name != "x_bool")
    body = (
        f"{loads}; flag = x_bool[0]\n{setup}\nresult = {expression}\n"
        f"assert lw.static(result.dtype == lw.{wanted}), f'the type is {{result.dtype}}'"
    )
    kernel = make_kernel(f"{', '.join(VARIABLES)}, whole, real", body)
    kernel.compile("sm_90", 32)(*VARIABLES.values(), 3, 0.5)


@pytest.mark.parametrize(
    ("expression", "wanted"),
    [
        ("1", "i32"),
        ("2**31", "i64"),
        ("2**63", "u64"),
        ("0.5", "f32"),
        ("u8 + 1", "u8"),
        ("f16 * 0.1", "f16"),
        ("u8 + i8", "i16"),
        ("u32 + i32", "i64"),
        ("u8 << i64", "i64"),
        ("u64 >> i32", "u64"),
        ("1 << u64", "u64"),
        ("i64 + f16", "f32"),
        ("i8 + f16", "f16"),
        ("f16 + bf16", "f32"),
        ("i64 * 0.5", "f32"),
        ("i64 / i64", "f32"),
        ("flag + flag", "i32"),
        ("flag & flag", "bool"),
        ("i8 < f64", "bool"),
        ("whole", "i64"),
        ("whole + i8", "i64"),
        ("real * f16", "f32"),
        ("real * f64", "f64"),
        ("real * i64", "f32"),
        ("u8 if flag else 0", "u32"),
        ("u8 if flag else -1", "i32"),
        ("f16 if flag else 0", "f32"),
        ("u8 if flag else i8", "i16"),
        ("1 if flag else 2", "i32"),
        ("(1 if flag else 2) + u8", "i32"),
        ("u64 if flag else 1 if i8 else 2", "u64"),
        ("i8 and i64", "i64"),
        ("block.thread_id() + subgroup.id()", "i32"),
        ("block.id()", "i64"),
        ("int(f32) + round(f32)", "i64"),
    ],
)
def test_types(expression, wanted):
    assert_type(expression, wanted)


@pytest.mark.parametrize(
    ("setup", "wanted"),
    [
        ("x = 0\nfor k in range(whole):\n    x += u8", "u32"),
        ("x = 0\nfor k in range(whole):\n    x += f16", "f32"),
        ("x = 0.0\nfor k in range(whole):\n    x += f64", "f64"),
        ("x = 0\nfor k in range(whole):\n    x = x << 1 | u64", "u64"),
        ("x = 0\nfor k in range(whole):\n    for j in range(k):\n        x = max(x, f64)", "f64"),
        ("x = 0\nwhile x < whole:\n    x += 1", "i32"),
        ("x = 0\nwhile x < whole:\n    x += 0.5", "f32"),
        ("x = i8\nfor k in range(whole):\n    x += i64", "i64"),
        ("x, y = 0, 0\nfor k in range(whole):\n    x, y = y, u64", "u64"),
        ("x = real\nfor k in range(whole):\n    x *= f64", "f64"),
        ("x = False\nfor k in range(whole):\n    x = x or flag", "bool"),
        ("for x in range(3):\n    pass", "i32"),
        ("x: lw.u8 = 3", "u8"),
    ],
)
def test_types_in_loops(setup, wanted):
    assert_type("x", wanted, setup)


def test_division_floors(device):
    a, b = np.array([-7, 7, -1], np.int32), np.array([2, -2, 2], np.int32)
    assert evaluate(device, "a // b", np.int32, a=a, b=b).tolist() == [-4, -4, -1]
    assert evaluate(device, "a % b", np.int32, a=a, b=b).tolist() == [1, -1, 1]
    a, b = a.astype(np.float32), b.astype(np.float32)
    assert evaluate(device, "a // b", np.float32, a=a, b=b).tolist() == [-4, -4, -1]
    assert evaluate(device, "a % b", np.float32, a=a, b=b).tolist() == [1, -1, 1]


def test_division_of_every_pair_of_i8(device):
    a, b = (x.ravel() for x in np.meshgrid(*[np.arange(-128, 128, dtype=np.int8)] * 2))
    b[b == 0] = 1
    for op in ("//", "%"):
        actual = evaluate(device, f"a {op} b", np.int8, a=a, b=b)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(actual, eval(f"a {op} b"))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_the_lowest_integer_over_minus_one_wraps(device, dtype):
    a, b = np.array([np.iinfo(dtype).min, 5], dtype), np.array([-1, 1], dtype)
    assert evaluate(device, "a // b", dtype, a=a, b=b)[0] == a[0]


@pytest.mark.parametrize("source", semantics.INTEGERS + semantics.FLOATS)
def test_casts_agree_at_run_time_and_when_folded(device, source):
    kinds = semantics.INTEGERS + semantics.FLOATS
    edges = [0, 1, -1, 127, 255, 256, 65519, 65520, 2**31, -(2**31) - 1, 2**63, 2**64 - 1]
    if source in semantics.FLOATS:
        edges += [-0.0, 0.9, -1.9, np.inf, -np.inf, np.nan, 1 + 2**-11 + 2**-40, 1e-7]
    with np.errstate(all="ignore"):
        constants = tuple(DTYPES[source](semantics.to(source, x)) for x in edges)
        a = np.concatenate([constants, random_bits(np.random.default_rng(0), DTYPES[source], 200)])
        outs = [np.zeros(len(a) + len(edges), DTYPES[kind]) for kind in kinds]
        body = f"""
        i = block.thread_id()
        for out in ({", ".join(kinds)}):
            out[i] = out.dtype(a[i])
            lw.store(out, len(a), tuple(out.dtype(x) for x in constants))
        """
        kernel = make_kernel(f"a, constants: lw.Const, {', '.join(kinds)}", body)
        kernel.on(device)[1, len(a)](a, constants, *outs)
        numbers = [x if source in semantics.FLOATS else int(x) for x in (*a, *constants)]
        for kind, out in zip(kinds, outs, strict=True):
            wanted = np.array([semantics.to(kind, x) for x in numbers], out.dtype)
            comparable = np.float64 if kind in semantics.FLOATS else out.dtype
            if source in semantics.FLOATS and kind in semantics.FLOATS:
                exact = np.array(numbers, a.dtype)
                lost = may_flush(device, a.dtype, exact) | may_flush(device, out.dtype, exact)
                out = np.where(lost & (out == 0), wanted, out)
            np.testing.assert_array_equal(out.astype(comparable), wanted.astype(comparable), kind)


def test_literals_and_float_arguments_keep_full_precision(device):
    @lw.kernel
    def kernel(out, scale):
        one = out[0]
        out[1] = one * 0.1
        out[2] = one * (scale * 3)
        out[3] = scale
        out[4] = one if one < 0 else 0.1 if one > 0 else 0.2
        out[5] = 2**70 // 2**68 + 1 / 3

    out = np.ones(6)
    kernel.on(device)[1, 1](out, 0.7)
    assert out.tolist() == [1, 0.1, 0.7 * 3, 0.7, 0.1, 4 + 1 / 3]


@pytest.mark.parametrize("name", semantics.FLOATS)
def test_min_and_max_skip_one_nan(device, name):
    pairs = list(itertools.product([np.nan, -1, 2, 0.0, -0.0], repeat=2))
    a, b = np.array(pairs, DTYPES[name]).T
    for function, reference in (("min", semantics.least), ("max", semantics.greatest)):
        actual = evaluate(device, f"{function}(a, b)", a.dtype, a=a, b=b).astype(float)
        assert list(map(str, actual)) == [str(float(reference(*pair))) for pair in pairs]


def test_bitcast_packs_and_unpacks_little_endian(device):
    @lw.kernel
    def kernel(octets, words, halves, doubles):
        loaded = lw.load(octets, 0, 8)
        lw.store(words, 0, lw.bitcast(loaded, lw.u32))
        doubles[0] = lw.bitcast((words[0], words[1]), lw.f64)
        lw.store(halves, 0, lw.bitcast(doubles[0], lw.f16))

    octets = np.array([1, 200, 3, 60, 255, 6, 7, 64], np.uint8).view(np.int8)
    outs = np.zeros(2, np.uint32), np.zeros(4, np.float16), np.zeros(1)
    kernel.on(device)[1, 1](octets, *outs)
    assert [out.tobytes() for out in outs] == [octets.tobytes()] * 3


def test_builtins(device):
    a = np.array([-2.5, -0.5, 0.5, 1.5, 7.25], np.float32)
    values = a.tolist()
    assert evaluate(device, "round(a)", np.int64, a=a).tolist() == list(map(round, values))
    assert evaluate(device, "int(a)", np.int64, a=a).tolist() == list(map(int, values))
    for expression in (
        "sum(divmod(int(a), 3))",
        "max(abs(int(a)), 1, -4) + min((2, int(a)))",
        "int(a) + any(x > a for x in (0, 1)) + 2 * all((a, int(a)))",
        "int(a) + (int(a) in (0, 7)) + (-1 < a <= 1.5) * 10",
        "(int(a) or 9) + (int(a) and 100)",
        "sum(k * x for k, x in enumerate(reversed((int(a), 2, *(3, 4))), 1))",
    ):
        wanted = [eval(expression, {"a": value}) for value in values]
        assert evaluate(device, expression, np.int64, a=a).tolist() == wanted, expression


def test_dtypes_cast_on_the_host_too():
    assert (lw.u8(-1), lw.i8(300.5), lw.i32(float("nan")), lw.bool(3)) == (255, 127, 0, True)
    assert lw.f16(0.1).dtype == np.float16
