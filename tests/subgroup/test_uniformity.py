import numpy as np
import pytest
from support import make_kernel

import lanewise as lw

HELPERS = """
@lw.func
def all_sum(x):
    return subgroup.reduce(x)

@lw.func
def clamp(x):
    if x < 0:
        return 0
    return x
"""
SETUP = "t, lane, i = block.thread_id(), subgroup.invocation_id(), grid.thread_id()\n"
SHUFFLE, SYNC = "a[i] = subgroup.shuffle_xor(a[i], 1)", "block.sync()"


def compile_body(body, block=128, target="sm_90", **options):
    kernel = make_kernel("a, n", SETUP + body, HELPERS)
    return kernel.compile(target, block, **options)(np.zeros(1024, np.int32), 64)


def level(condition, setup="", block=128):
    """The strongest collective that compiles under `if condition`."""
    for name, collective in (("block", SYNC), ("subgroup", SHUFFLE)):
        try:
            compile_body(f"{setup}\nif {condition}:\n    {collective}", block)
        except lw.CompileError as error:
            assert "may diverge" in str(error)
        else:
            return name
    return "varying"


LEVELS = {
    "block": [
        "n > 3",
        "a.shape[0] > block.id() * grid.size()",
        "a[block.id()] > 0",
        "block.reduce(a[i]) > 0",
        "block.broadcast(a[i]) > 0",
        "block.inclusive_scan(a[i], total=True)[1] > 0",
        "i // 128 < n",
        "i - t < n",
        "t < 128",
        "lw.assume_uniform(a[i]) > 0",
        "clamp(n) > 3",
    ],
    "subgroup": [
        "subgroup.id() == 0",
        "t < 32",
        "t <= 63",
        "t > 31",
        "t // 32 == n",
        "t >> 6",
        "t & 32",
        "i // subgroup.group_size() < n",
        "lw.i32(i) // 32 < n",
        "(block.id() * block.size() + t) // 96 < n",
        "i - lane < n",
        "i & ~31 < n",
        "i < 64",
        "i < n * 32",
        "a[i // 32] > 0",
        "subgroup.reduce(a[i]) > 0",
        "subgroup.reduce_max(lw.f16(a[i])) > 0",
        "subgroup.any_true(a[i])",
        "subgroup.all_equal(a[i])",
        "subgroup.ballot(a[i]) & 1",
        "subgroup.ballot_first_n(a[i], 4)",
        "subgroup.broadcast(a[i], n)",
        "subgroup.shuffle(a[i], n)",
        "n > 0 and t < 64",
    ],
    "varying": [
        "t < 48",
        "t <= 32",
        "i < n",  # although this launch's n is a multiple of 32
        "i < a.shape[0]",
        "(i + 1) // 32 < n",
        "(i + n) // 32 < 2",
        "i // 16 < n",
        "i // 48 < n",
        "a[i] > 0",
        "subgroup.elect()",
        "subgroup.shuffle(a[i], lane & 16)",
        "subgroup.shuffle_xor(n, 1)",
        "subgroup.inclusive_scan(a[i]) > 0",
        "subgroup.sort(a[i]) > 0",
        "subgroup.reduce(a[i], width=16) > 0",
        "subgroup.any_true_tiled(a[i], 2)",
        "block.inclusive_scan(a[i]) > 0",
        "atomic.add(a, 0, 1) > 0",
        "atomic.load(a, 0) > 0",
        "(1 if lane < 3 else 2) > n",
        "clamp(a[i]) > 0",
    ],
}


@pytest.mark.parametrize(
    ("condition", "wanted"), [(text, name) for name, texts in LEVELS.items() for text in texts]
)
def test_levels(condition, wanted):
    assert level(condition) == wanted


@pytest.mark.parametrize(
    ("setup", "wanted"),
    [
        ("x = 0\nif lane < 3:\n    x = 1", "varying"),
        ("x = 0\nif t < 32:\n    x = 1", "subgroup"),
        ("x = 0\nfor k in range(n):\n    x += k", "block"),
        ("x = 0\nfor k in range(lane):\n    x += 1", "varying"),
        ("x = 0\nfor k in range(n):\n    if a[i] > k:\n        break\n    x += 1", "varying"),
        ("x = 0\nfor k in range(n):\n    if a[i] > k:\n        continue\n    x += 1", "varying"),
        (
            "x = 0\nfor k in range(n):\n    x += 1\n    if a[i]:\n        continue\n    a[i] = k",
            "block",
        ),
        ("x, y = 0, 0\nfor k in range(n):\n    x, y = y, lane", "varying"),
        ("v = lw.local(2, lw.i32)\nv[0], v[1] = n, lane\nx = v[0]", "block"),
        ("v = lw.local(2, lw.i32)\nv[0], v[1] = n, lane\nx = v[1]", "varying"),
        ("v = lw.local(2, lw.i32)\nv[0] = 0\nif lane:\n    v[0] = 1\nx = v[0]", "varying"),
        ("v = lw.local(2, lw.i32)\nfor k in range(2):\n    v[k] = n\nx = v[n % 2]", "block"),
        ("v = lw.local(2, lw.i32)\nv[lane % 2] = 1\nx = v[0]", "varying"),
        ("s = lw.shared(4, lw.i32)\nx = s[subgroup.id()]", "subgroup"),
    ],
)
def test_levels_of_variables(setup, wanted):
    assert level("x > 0", setup) == wanted


def test_the_block_shape_decides_what_is_uniform():
    assert level("t // 32", block=(48, 2)) == "varying"
    assert level("t // 32", block=(64, 2)) == "subgroup"
    assert level("block.thread_id(1)", block=(32, 4)) == "subgroup"
    assert level("grid.thread_id(1) < n", block=(32, 4)) == "subgroup"
    assert level("block.thread_id(1)", block=(16, 4)) == "varying"
    assert level("block.thread_id(1) // 2", block=(16, 4)) == "subgroup"


@pytest.mark.parametrize(
    ("body", "branch"),
    [
        (f"if t < 48:\n    {SYNC}", "if t < 48:"),
        (f"if i >= n:\n    return\n{SYNC}", "if i >= n:"),
        (f"late = i >= n\nif n < 0:\n    return\nif late:\n    return\n{SYNC}", "if late:"),
        (f"if t >= 32:\n    return\n{SYNC}", "if t >= 32:"),
        (f"for k in range(lane):\n    {SHUFFLE}", "for k in range(lane):"),
        (f"for k in range(i, n, 128):\n    {SYNC}", "for k in range(i, n, 128):"),
        (f"while a[i] > 0:\n    {SHUFFLE}", "while a[i] > 0:"),
        (f"for k in range(n):\n    {SHUFFLE}\n    if a[i] > k:\n        break", "if a[i] > k:"),
        (
            f"for k in range(n):\n    if lane == k:\n        continue\n    {SHUFFLE}",
            "if lane == k:",
        ),
        (f"for k in range(n):\n    if lane == k:\n        return\n{SHUFFLE}", "if lane == k:"),
        (f"for k in lw.static(range(3)):\n    {SYNC}\n    if a[i]:\n        break", "if a[i]:"),
        (f"if subgroup.inclusive_scan(a[i]) > 3:\n    {SHUFFLE}", "if subgroup.inclusive_scan"),
    ],
)
def test_divergence_shows_the_call_and_the_branch(body, branch):
    with pytest.raises(lw.CompileError) as raised:
        compile_body(body)
    call, _, rest = str(raised.value).partition("may part ways here")
    assert SYNC in call or SHUFFLE in call
    assert branch in rest.partition("because")[0]
    assert "assume_uniform" in rest


@pytest.mark.parametrize(
    "statement",
    [
        "a[i] = subgroup.reduce(a[i]) if lane < 3 else 0",
        "a[i] = lane < 3 and subgroup.any_true(a[i])",
        "if lane < 3:\n    all_sum(a[i])",
        "if lane < 3:\n    subgroup.sync()",
        "if t < 32:\n    a[i] = block.reduce(a[i])",
    ],
)
def test_divergence_is_found_in_expressions_and_helpers(statement):
    with pytest.raises(lw.CompileError, match="may diverge") as raised:
        compile_body(statement)
    assert "site-packages" not in str(raised.value) and "lanewise/subgroup" not in str(raised.value)


def test_partial_subgroups_are_refused_with_both_sizes():
    with pytest.raises(lw.CompileError, match=r"block of 48 threads .* subgroup size, 32"):
        compile_body("a[i] = subgroup.reduce(a[i])", block=48)
    compile_body("a[i] = subgroup.reduce(a[i])", block=48, target="cpu", subgroup_size=16)


def run(device, body, a, threads=128, blocks=3):
    out = np.zeros(len(a), a.dtype)
    make_kernel("a, out", SETUP + body).on(device)[blocks, threads](a, out)
    return out


def test_a_row_per_subgroup_with_an_early_return(any_width_device):
    body = """
row = i // subgroup.group_size()
if row >= a.shape[0]:
    return
total = 0
for column in range(lane, a.shape[1], subgroup.group_size()):
    total += a[row, column]
total = subgroup.reduce(total)
if lane == 0:
    out[row] = total
"""
    a = np.random.default_rng(0).integers(0, 100, (5, 77))
    np.testing.assert_array_equal(run(any_width_device, body, a), a.sum(1))


def test_a_grid_stride_loop_on_the_block_id(any_width_device):
    body = """
for row in range(block.id(), a.shape[0], grid.size()):
    if a[row, 0] == 0:
        continue
    if a[row, 0] < 0:
        break
    out[row] = block.reduce(a[row, t], "max")
"""
    a = np.random.default_rng(1).integers(1, 1000, (11, 128))
    a[4, 0], a[5, 0] = 0, -1
    np.testing.assert_array_equal(
        run(any_width_device, body, a), a.max(1) * ~np.isin(range(11), (4, 5, 8))
    )


def test_looping_while_any_lane_has_work(any_width_device):
    body = """
x, rounds = a[i], 0
while subgroup.any_true(x > 0):
    x, rounds = x // 2, rounds + 1
out[i] = rounds
"""
    a = np.random.default_rng(2).integers(0, 1 << np.arange(384) // 12)
    widest = a.reshape(-1, any_width_device.subgroup_size).max(1)
    wanted = np.repeat([int(x).bit_length() for x in widest], any_width_device.subgroup_size)
    np.testing.assert_array_equal(run(any_width_device, body, a), wanted)


def test_values_cross_barriers_in_branches_and_loops(any_width_device):
    body = """
s, x = lw.shared(128, a.dtype), a[i]
stride = 64
while stride > 0:
    if (block.id() + stride) % 3:
        s[t] = x
        block.sync()
        x = x * 3 + s[t ^ stride]
        block.sync()
    else:
        x -= stride
    stride >>= 1
out[i] = x + stride
"""
    a = np.random.default_rng(3).integers(0, 100, 384)
    wanted = a.reshape(3, 128).copy()
    for number, x in enumerate(wanted):
        for stride in (64, 32, 16, 8, 4, 2, 1):
            x[:] = x * 3 + x[np.arange(128) ^ stride] if (number + stride) % 3 else x - stride
    np.testing.assert_array_equal(run(any_width_device, body, a), wanted.ravel())


def test_a_local_stored_in_a_loop_that_a_reduction_bounds():
    body = """
        held, n = lw.local(4, lw.i32), subgroup.reduce(lw.i64(a[block.thread_id()]))
        for k in range(n):
            held[k % 4] = k
        a[0] = held[a[1]]
    """
    assert make_kernel("a", body).compile("sm_90", 64)(np.zeros(64, np.int32)).local_bytes == 16
