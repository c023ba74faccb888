import numpy as np
import pytest
from arrays.as_numpy import assert_agrees, kernel_of, numbers, refusal

import lanewise as lw

SPACES = {
    "global": "v = a",
    "shared": "v = lw.shared((6, 8), a.dtype); v[...] = a",
    "local": "v = lw.zeros((6, 8), a.dtype); v += a",
}
VIEWS = [
    "v[i]",
    "v[:, j]",
    "v[-1, -3:]",
    "v[i:, ::-3]",
    "v[::j, 1:-1]",
    "v[i:j:-1, :i][:, None]",
    "v[..., j:99][i]",
    "v.T[j, ::2]",
    "v[1:5].reshape(2, -1, 4)[1]",
    "v.ravel()[j * 3:j * 3 + 11]",
    "v[::-1, ::-1].reshape(3, 16)[:, ::5]",
    "v[:, 2:6].reshape(3, 2, 2, 2).transpose(2, 0, 3, 1)",
    "np.flip(np.swapaxes(v, 0, 1), 1)[j]",
    "np.expand_dims(v[i], 1).squeeze()",
]


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_has_numpys_shape_and_elements_and_writes_through(device, space, view):
    body = f"""
        {SPACES[space]}
        w = {view}
        for axis, size in enumerate(w.shape):
            sizes[axis] = size
        for n in range(w.size):
            rest, index = n, ()
            for size in w.shape[::-1]:
                rest, index = rest // size, (rest % size, *index)
            out[n] = w[index]
            w[index] = -n
        a[...] = v
    """
    sizes, out = np.zeros(4, int), np.zeros(48, "f4")
    assert_agrees(device, body, a=numbers(6, 8), sizes=sizes, out=out, i=4, j=2)


@pytest.mark.parametrize(
    "body",
    [
        "a[0, 1:] = a[0, :-1]",
        "a[1], a[2] = a[2], a[1]",
        "a[:, :4] += a[:, ::-2]",
        "a[i, j:j + 3] = 7",
        "a[i * 1:(i + 2) * 1] = (1, 2, 3, 4, 5, 6, 7, 8)",
        "a[0, ids[0]:ids[0] + 4] = a[ids[1], :4]",
        "a[0, :3] = a.T[::2].strides + (a.itemsize,)",
        "a[0] = a[ids, 3].sum() + a[:, ids][1, 0]",
        "a[ids] -= a[0]",
        "for row in a:\n    for k, x in enumerate(row[j:]):\n        row[k] = x + 1",
        "for x, y in zip(a[0], reversed(a[:, 7])):\n    a[0, 7] = a[0, 7] * 2 - x * y",
        "a[5, :3] = [x * k for k, x in enumerate(a[0, :3])]",
        "p, q = a[0], a[:, 1]\nfor _ in range(i + 1):\n    p[1] += q[2]\n    p, q = q, p",
        "p = a[0] if i < j else a[1] * 2\np += 1\na[2] = p",
        "p = a[0] if i > j else a[1] * 2\np[1:] += 1\na[2] = p",
        "p = a[0]\nfor k in range(i):\n    p = p * 0.5 + k\na[3] = p",
        "p = a[0]\nfor k in range(j):\n    p = p[1:]\na[3, 0] = p[0] + len(p)",
        "(a[0], a[1], a[2])[j][3] = -1",
    ],
)
def test_aliases_behave_as_numpys(device, body):
    assert_agrees(device, body, a=numbers(6, 8), ids=np.int32([3, 1]), i=4, j=2)


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize(
    "body",
    [
        "out[:4] = v.view(lw.u32)[1, :4]",
        "out[:2] = v[i].view(lw.i64)[1:3] >> 32",
        "out[:7] = v.view(lw.u8)[i, j + 1:j + 8]",
        "out[:8] = v[2, 4:].view(lw.u16)",
        "v.view(lw.u16)[i, 2 * j:2 * j + 4] = (1, 2, 3, 4)",
        "v.view(lw.i64)[:, j] += 1",
        "out[:8] = (v[0, :2] + 1).view(lw.u8)",
    ],
)
def test_the_same_bytes_as_another_dtype(device, space, body):
    a, out = numbers(6, 8, dtype="i4") * 0x01020305, np.zeros(8, "i8")
    assert_agrees(device, f"{SPACES[space]}\n{body}\na[...] = v", a=a, out=out, i=4, j=2)


def test_load_store_and_atomics_take_views(device):
    body = """
        t = block.thread_id()
        lw.store(out[t], 0, lw.load(a[t], 6, 4, fill=-1))
        lw.store(out[t, 4:], 0, lw.load(a[:, 1:7:2], (t, t - 1), 4, fill=-2))
        lw.store(out[:, 8:11], (t, 1), (5, 6, 7))
        atomic.add(totals, 0, a[t, :4])
        atomic.max(totals[1], 1, a[t, :2])
        atomic.add(totals.T, (np.array([3, 3, 0]), 2), 1)
    """
    a, out, totals = numbers(4, 8), np.zeros((4, 12), "f4"), np.zeros((3, 4), "f4")
    kernel_of(body, ["a", "out", "totals"]).on(device)[1, 4](a, out, totals)
    padded = np.pad(a[:, 1:7:2], ((0, 0), (1, 4)), constant_values=-2)
    for t in range(4):
        assert out[t].tolist() == [*a[t, 6:], -1, -1, *padded[t, t : t + 4], 0, 5, 6, 0]
    assert totals.tolist() == [[*a[:, :4].sum(0)], [0, *a[:, :2].max(0), 0], [4, 0, 0, 8]]


# What the tools see through a view is what they see by plain indexing

TRANSPOSE = """
    x, y = block.thread_id(0), block.thread_id(1)
    tile = lw.shared((32, 32), a.dtype)
    {} = a[y, x]
    {}
    out[y, x] = {}
"""
PLAIN = "tile[y, x]", "tile[x, y]"
THROUGH_VIEWS = [
    ("tile[y][x]", "tile.T[y][x]"),
    ("tile.reshape(-1)[32 * y + x]", "tile[::-1][31 - x, None, y:][0, 0]"),
]


def transposition(places, barrier):
    kernel = kernel_of(TRANSPOSE.format(places[0], barrier, places[1]), ["a", "out"])
    a, out = numbers(32, 32), np.zeros((32, 32), "f4")
    report = kernel.check()[1, (32, 32)](a, out)
    return kernel.compile("sm_90", (32, 32))(a, out), report, (out == a.T).all()


@pytest.mark.parametrize("places", THROUGH_VIEWS)
def test_swizzles_are_those_of_plain_indexing(places):
    (plain, _, _), (viewed, report, is_right) = (
        transposition(x, "block.sync()") for x in (PLAIN, places)
    )
    assert is_right and not report.findings
    assert (
        viewed.layouts["tile"].layout
        == plain.layouts["tile"].layout
        != lw.Layout.row_major((32, 32))
    )
    lw.testing.assert_conflict_free(report)


def summary(report):
    return [(x.kind, x.lines, x.count, x.message.splitlines()[0]) for x in report.findings]


@pytest.mark.parametrize("places", THROUGH_VIEWS)
def test_races_are_those_of_plain_indexing(places):
    plain, viewed = (summary(transposition(x, "pass")[1]) for x in (PLAIN, places))
    assert viewed == plain and "race" in [finding[0] for finding in plain]


def fault(device, body, *arguments):
    with pytest.raises(lw.LaunchError) as raised:
        kernel_of(body, "aij").on(device)[1, 1](*arguments)
        lw.synchronize(device)
    return str(raised.value).splitlines()[0]


@pytest.mark.parametrize("place", ["a[i][j]", "a.T[j, i]", "a[:, j][i]", "a[None, i, ...][0, j]"])
@pytest.mark.parametrize(("i", "j"), [(6, 0), (-1, 0), (2, 8), (2, -1)])
def test_faults_are_those_of_plain_indexing(device, place, i, j):
    bodies, a = ("a[i, j] = 0", f"{place} = 0"), numbers(6, 8)
    assert fault(device, bodies[1], a, i, j) == fault(device, bodies[0], a, i, j)
    plain, viewed = (summary(kernel_of(x, "aij").check()[1, 1](a, i, j)) for x in bodies)
    assert viewed == plain != [] and (a == numbers(6, 8)).all()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a[0, j:j + 4] = 0", "index 8 is out of bounds for axis 1 of `a`, which has size 8"),
        ("a[0, :4][j] = 0", "index 5 is out of bounds for axis 0 of `a[0, :4]`, which has size 4"),
        (
            "v = a[0, j:]\nv[3] += a[0][0]",
            "index 3 is out of bounds for axis 0 of `v`, which has size 3",
        ),
        ("a[0, i - 7:i - 5] = 0", "index -1 is out of bounds for axis 1 of `a`"),
        ("a[0, j - 2:j - 6:-1] = 0", "a slice's bound is negative"),
        ("a[i].reshape(2, 4)[0, 0] = 0", "index 6 is out of bounds for axis 0 of `a`"),
        ("a.reshape(-1)[8 * i] = 0", "index 48 is out of bounds"),
        ("a[:, :j].reshape(-1)[7] = 0", "is not contiguous, so `reshape` would copy it"),
        ("a.reshape(j, -1)[0, 0] = 0", "cannot take the shape"),
        ("b = a[0] * 2\nb[i + j] = 0", "index 11 is out of bounds for axis 0 of `b`"),
        ("b = (1, 2, 3)[j]", "index 5 is out of bounds for axis 0 of `(1, 2, 3)`"),
    ],
)
def test_a_stray_through_a_view_touches_nothing(device, body, message):
    a = lw.to_device(numbers(6, 8), device)
    reported = fault(device, body, a, 6, 5)
    assert message in reported and "assertion" not in reported
    np.testing.assert_array_equal(a.numpy(), numbers(6, 8))
    report = kernel_of(body, "aij").check()[1, 1](on_host := numbers(6, 8), 6, 5)
    assert len(report.findings) == 1 and (on_host == numbers(6, 8)).all()


def test_an_extent_may_differ_between_lanes(device):
    body = "t = block.thread_id()\nrow = a[0, :t % 8 + 1]\na[1, t % 8] = row[t % 8 + (t == i)]"
    kernel = kernel_of(body, "aij").on(device)
    kernel[1, 8](a := numbers(2, 8), -1, 0)
    assert (a[0] == a[1]).all()
    with pytest.raises(lw.LaunchError, match=r"index 6 .* which has size 6"):
        kernel[1, 8](a, 5, 0)
        lw.synchronize(device)


@pytest.mark.parametrize(
    "body",
    [
        "if t < len(a):\n    out[t] = a[t].sum()",
        "if 8 * t + 8 <= a.shape[1]:\n    out[0] = a[block.id(), 8 * t:8 * t + 8].sum()",
        "row = a[block.id()]\nfor k in range(t, len(row), 32):\n    out[0] += row[k]",
        "p = a[t]\nfor _ in range(t):\n    p = p * p\na[t] = p",
        "p = a[t]\nif t % 3:\n    p = p * p\nout[0] = p[1]",
        "for x in a[0, 1:]:\n    out[0] += x",
        "if t < a.shape[1] - 1:\n    out[0] = a[0, 1:][t] - a[0, :-1][t]",
        "if t < a.size:\n    out[0] = a.reshape(-1)[t]",
        "if t < a.shape[1] // 4:\n    out[0] = a[0].reshape(-1, 4)[t].sum()",
        "s = lw.shared((32, 8), lw.f32)\ns[t % 32] = 1\n"
        "out[0] = s.T[2:][t % 6, t % 4:t % 4 + 4].sum()",
    ],
)
def test_checks_through_views_are_proved_or_left_to_the_host(body):
    kernel = kernel_of(f"t = grid.thread_id()\n{body}", ["a", "out"])
    compiled = kernel.compile("sm_90", 32)(numbers(9, 8), numbers(9))
    assert [check for check in compiled.checks if check.where != "host"] == []


@pytest.mark.parametrize(
    ("columns", "dtype", "widths"),
    [
        (50304, "f2", {16}),
        (50257, "f2", {16, 8, 4, 2}),
        (50304, "f4", {16}),
        (50257, "f4", {16, 8, 4}),
    ],
)
def test_a_contiguous_slice_moves_by_the_widest_instructions(device, columns, dtype, widths):
    body = """
        row, j = block.id(), 8 * block.thread_id()
        out[row, j:j + 8] = a[row, j:j + 8] * 2
    """
    kernel, a = kernel_of(body, ["a", "out"]), (numbers(8, columns, dtype=int) % 99).astype(dtype)
    accesses = kernel.compile("sm_90", 32)(a, out := np.zeros_like(a)).accesses
    for direction in ("load", "store"):
        assert {x.width for x in accesses if x.op == direction} == widths
    kernel.on(device)[8, 32](a, out)
    assert (out[:, :256] == 2 * a[:, :256]).all() and not out[:, 256:].any()


@pytest.mark.parametrize(("shape", "widths"), [((2,), [8]), ((3,), [4] * 3), ((2, 2), [8, 8])])
def test_short_rows_have_a_known_alignment(shape, widths):
    compiled = kernel_of("a[grid.thread_id()] = 1", "a").compile("sm_90", 32)(numbers(9, *shape))
    assert [access.width for access in compiled.accesses] == widths


def test_a_kernel_is_specialised_on_a_length_only_if_it_reads_that_axis_whole(device):
    whole, single = (kernel_of(f"out[0] = a[1]{x}", ["a", "out"]) for x in (".sum()", "[1]"))
    for length in (3, 5, 3, 7, 5):
        a, out = numbers(2, 9)[:, :length], np.zeros(1, "f4")
        whole.on(device)[1, 1](a, out)
        assert out[0] == a[1].sum()
        whole.check()[1, 1](a, out := np.zeros(1, "f4"))
        assert out[0] == a[1].sum()
        single.on(device)[1, 1](a, out)
    assert [len({*map(id, kernel._loaded.values())}) for kernel in (whole, single)] == [3, 1]


@pytest.mark.parametrize(
    ("body", "cause", "fix"),
    [
        ("b = a[0] * 2", "axis 0 of a view of `a` is taken whole", "`[j:j + 8]`"),
        ("a[:2] = 0", "axis 1 of a view of `a` is taken whole", "`[:, j:j + 8]`"),
        ("b = a[0, i:2 * i].copy()", "needs its length at compile time", "fixed length"),
        ("a[0, :4] = a[1, :3]", "(3,) does not broadcast to the shape (4,)", "same extent"),
        ("a[0, :4] += a[:2, :4]", "cannot update an array of shape (4,) in place", "new array"),
        ("a[0, 0, :]", "has rank 2, but is given 3 indices", "one index per axis"),
        ("a[0, ::0]", "step of a slice cannot be zero", "change the step"),
        ("s = lw.shared((4, 8), lw.f32).T.reshape(32)", "`reshape` would copy it", ".copy()"),
        ("s = lw.shared((4, 8), lw.f32).reshape(5, 7)", "cannot take the shape (5, 7)", "number"),
        ("a[0, ::2].view(lw.u8)", "is not contiguous", ".copy()"),
        ("a.view(lw.u8)[0, i] = 1", "only part of an element", "whole elements"),
        ("if a[0, :4]:\n    pass", "has no truth value", ".any()"),
        ("b = a[0, :4][a[1, :4] > 0]", "a mask cannot index", "np.where"),
        ("atomic.add(a.view(lw.i32), (0, 0), 1)", "which holds f32, as i32", "on the host"),
        (
            "b = lw.zeros(4)\nfor _ in range(i):\n    c = lw.zeros(4)\n    c[0] = b[1]\n    b = c",
            "on one path",
            "one kind of value",
        ),
    ],
)
def test_a_refusal_is_in_the_users_terms(body, cause, fix):
    message = refusal(body, a=numbers(4, 32), i=3)
    assert cause in message.splitlines()[0] and fix in message.splitlines()[-1]
