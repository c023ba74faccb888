import itertools

import numpy as np
import pytest
from support import load_module, make_kernel

import lanewise as lw
from lanewise import subgroup

HELPERS = """
import numpy as np
TABLE = np.zeros(1 << 14)

def plain(x):
    return x

@lw.func
def forever(x):
    return forever(x + 1)

@lw.func
def pair(a, b):
    return a, b

@lw.func
def sometimes(x):
    if x > 0:
        return x
"""


def error_of(body, target="sm_90", **options):
    kernel = make_kernel("a, ints, n", f"x, i = a[0], ints[0]\n{body}", HELPERS)
    with pytest.raises(lw.CompileError) as raised:
        kernel.compile(target, 64, **options)(np.zeros(8, "f4"), np.zeros(8, "i4"), 3)
    return str(raised.value)


def marked(message):
    """The text above the carets of each frame."""
    lines = message.splitlines()
    carets = [
        (above, line)
        for above, line in itertools.pairwise(lines)
        if "^" in line and not line.strip(" ^")
    ]
    return [above[line.index("^") : len(line)] for above, line in carets]


@pytest.mark.parametrize(
    ("body", "place", "cause"),
    [
        ("a[0] = subgroup.reduce(x, width=7)", "subgroup.reduce(x, width=7)", "width of 7"),
        ("a[0] = subgroup.reduce(x, width=64)", "subgroup.reduce(x, width=64)", "which is 32"),
        ("a[0] = subgroup.reduce(x, 'and')", "subgroup.reduce(x, 'and')", "needs integers"),
        ("subgroup.reduce(x, width=n)", "subgroup.reduce(x, width=n)", "compile time"),
        ("subgroup.reduce(x, 'sum')", "subgroup.reduce(x, 'sum')", "not an operator"),
        ("subgroup.reduce(x, pair)", "subgroup.reduce(x, pair)", "operator's result"),
        ("subgroup.reduce(None)", "subgroup.reduce(None)", "expected a number"),
        ("block.reduce()", "block.reduce()", "missing a required argument"),
        ("subgroup.shuffle(x, x)", "subgroup.shuffle(x, x)", "must be an integer"),
        ("subgroup.shuffle_up(x, -1)", "subgroup.shuffle_up(x, -1)", "negative"),
        ("subgroup.broadcast(x, 32)", "subgroup.broadcast(x, 32)", "no lane 32"),
        ("subgroup.ballot_first_n(x, 33)", "subgroup.ballot_first_n(x, 33)", "1 to 32"),
        ("subgroup.shufle(x, 1)", "subgroup.shufle", "did you mean `shuffle`"),
        ("block.thread_id(3)", "block.thread_id(3)", "no axis 3"),
        ("block.broadcast(x, 64)", "block.broadcast(x, 64)", "no thread 64"),
        ("y = i // 0", "i // 0", "division by zero"),
        ("y = 1 / (2 - 2)", "1 / (2 - 2)", "division by zero"),
        ("y = i >> -1", "i >> -1", "shifted by -1"),
        ("y = lw.u8(i) + 256", "lw.u8(i) + 256", "256 does not fit in u8"),
        ("y = lw.f16(x) * 1e5", "lw.f16(x) * 1e5", "does not fit in f16"),
        ("y = lw.u64(i) + i", "lw.u64(i) + i", "both u64 and i32"),
        ("y = x & 1", "x & 1", "needs integers"),
        ("y = ~(x > 0)", "~(x > 0)", "`not`"),
        ("y = 2 ** 10 ** 10", "2 ** 10 ** 10", "too large"),
        ("ints[0] = x", "ints[0] = x", "lw.i32(value)"),
        ("ints[0] = 2**31", "ints[0] = 2**31", "does not fit in i32"),
        ("k = -1\ny = a[k]", "a[k]", "written in the subscript"),
        ("y = a[x]", "a[x]", "index must be an integer"),
        ("y = a[0, 0]", "a[0, 0]", "rank 1"),
        ("y = (1, 2)[2]", "(1, 2)[2]", "out of range"),
        ("y = [1, 2]\ny[i] = 3", "y[i] = 3", "lw.local"),
        ("y, z = pair(1, 2), 3, 4", "y, z = pair(1, 2), 3, 4", "3 values"),
        ("if x > 0:\n    y = 1\na[0] = y", "y", "may be unset"),
        ("for k in range(n):\n    y = k\na[0] = y", "y", "may be unset"),
        ("a[0] = y\ny = 1", "y", "unset"),
        ("a[0] = missing", "missing", "not defined"),
        ("if x > 0:\n    i = x\na[0] = i", "i", "an integer and a float"),
        ("for k in range(n):\n    i = i + x", "i", "an integer and a float"),
        ("y = i if x > 0 else 0.5", "i if x > 0 else 0.5", "an integer and a float"),
        ("y = a if x > 0 else ints", "a if x > 0 else ints", "one kind of value"),
        ("y = sometimes(x)", "sometimes(x)", "None on"),
        ("for k in lw.static(range(n)):\n    pass", "lw.static(range(n))", "compile time"),
        ("if lw.static(x > 0):\n    pass", "lw.static(x > 0)", "compile time"),
        ("for k in lw.static(range(10**9)):\n    pass", "lw.static(range(10**9))", "65536"),
        ("for k in range(x):\n    pass", "range(x)", "must be an integer"),
        ("for k in range(0, n, 0):\n    pass", "range(0, n, 0)", "cannot be zero"),
        ("for v in x:\n    pass", "for v in x:", "cannot be iterated"),
        ("assert lw.static(a.ndim == 2), 'need a matrix'", "assert", "need a matrix"),
        ("y = min()", "min()", "of nothing"),
        ("y = plain(x)", "plain(x)", "@lw.func"),
        ("y = np.median(a)", "np.median(a)", "cannot be called in a kernel"),
        ("y = TABLE[0]", "TABLE", "as an argument"),
        ("y = forever(x)", "forever(x)", "48 deep"),
        ("y = {1: 2}", "{1: 2}", "not supported"),
        ("try:\n    pass\nfinally:\n    pass", "try:", "not supported"),
        ("return x", "return x", "cannot return a value"),
        ("s = lw.shared(n, lw.f32)", "lw.shared(n, lw.f32)", "compile time"),
        ("s = lw.shared((4, 0), lw.f32)", "lw.shared((4, 0), lw.f32)", "positive size"),
        ("s = lw.shared(4, complex)", "lw.shared(4, complex)", "not a supported dtype"),
        ("s = lw.shared(4, lw.f32, 'fast')", "lw.shared(4, lw.f32, 'fast')", "not a layout"),
        ("s = lw.shared(1 << 16, lw.f32)", "lw.shared(1 << 16, lw.f32)", "allows 232448"),
        ("s = lw.shared(4, lw.f32, lw.Layout(4, 0))\ns[0] = x", "lw.shared(4", "one"),
        ("lw.store(a, 0, x)", "lw.store(a, 0, x)", "takes a tuple"),
        ("lw.bitcast(x, lw.f64)", "lw.bitcast(x, lw.f64)", "32 bits"),
        ("atomic.xor(a, 0, 1)", "atomic.xor(a, 0, 1)", "needs integers"),
        ("atomic.load(a, 0, 'release')", "atomic.load(a, 0, 'release')", "memory order"),
        ("atomic.add(lw.shared(1, lw.u8), 0, 1)", "atomic.add(", "32- or 64-bit"),
    ],
)
def test_an_error_shows_the_place_and_the_cause(body, place, cause):
    message = error_of(body)
    assert cause in message
    assert marked(message)[0].startswith(place), message
    assert "Fix: " in message or body.startswith("assert")


def test_the_u32_lane_mask_of_a_64_lane_target_names_the_fix():
    message = error_of("subgroup.lanemask_lt(subgroup.invocation_id())", "cpu", subgroup_size=64)
    assert "lw.u64" in message


def test_the_whole_message():
    module = load_module(
        """
        @lw.func
        def größe(x):
            return "é" and subgroup.reduce(x, width=3)

        @lw.kernel
        def kernel(a):
            a[0] = größe(a[0])
        """
    )
    with pytest.raises(lw.CompileError) as raised:
        module.kernel[1, 32](np.zeros(1))
    assert str(raised.value) == (
        "a width of 3 is not a power of two up to the subgroup size, which is 32\n"
        f'  File "{module.__file__}", line 11, in kernel\n'
        "    a[0] = größe(a[0])\n"
        "           ^^^^^^^^^^^\n"
        f'  File "{module.__file__}", line 7, in größe\n'
        '    return "é" and subgroup.reduce(x, width=3)\n'
        "                   ^^^^^^^^^^^^^^^^^^^^^^^^^^^\n"
        "Fix: use one of 1, 2, 4, 8, 16, 32"
    )


def test_too_much_shared_memory_in_all():
    body = "for k in lw.static(range(3)):\n    s = lw.shared(6000, lw.f32)\n    s[i] = x"
    assert "needs 72000 bytes of shared memory, and sm_75 allows 65536" in error_of(body, "sm_75")


def test_kernel_functions_do_not_run_on_the_host():
    for call in (subgroup.sync, lambda: subgroup.reduce(1), lambda: lw.shared(4, lw.f32)):
        with pytest.raises(lw.CompileError, match="only inside a kernel"):
            call()


def test_kernel_functions_show_no_attributes():
    for function in (subgroup.reduce, subgroup.sync, subgroup.group_size, lw.shared):
        assert function.__doc__ and not [name for name in dir(function) if name[0] != "_"]


def test_errors_share_a_base():
    for error in (lw.CompileError, lw.LaunchError, lw.DeviceError, lw.LayoutError):
        assert issubclass(error, lw.Error)
