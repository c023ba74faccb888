from types import SimpleNamespace

import numpy as np
import pytest
from ops_support import checked, run, views

import lanewise as lw
from lanewise import grid, ops
from lanewise.ops._sorting import networks, tiles
from lanewise.ops._sorting.order import Order

INTEGERS = [lw.bool, lw.i8, lw.i16, lw.i32, lw.i64, lw.u8, lw.u16, lw.u32, lw.u64]
DTYPES = [*INTEGERS, lw.f16, lw.bf16, lw.f32, lw.f64]
NARROW_CPU = lw.device("cpu", subgroup_size=4)  # which compiles soonest


def awkward(shape, dtype=lw.f32):
    """Random bits, mixed with ties and with the values at the ends and seams of the order."""
    rng, word = np.random.default_rng(shape), np.dtype(f"u{dtype.itemsize}")
    if dtype is lw.bool:
        return rng.random(shape) < 0.5
    ones = np.iinfo(word).max
    seams = [0, 1, ones >> 1]
    if dtype.is_float:
        infinity = int(dtype(np.inf).view(word))
        seams += [infinity - 1, infinity, infinity + 1]
    seams = np.array(seams + [x | ones ^ ones >> 1 for x in seams], word)
    anything = rng.integers(0, ones, shape, word, endpoint=True)
    special = rng.random(shape) < rng.random((*shape[:-1], 1)) ** 4
    return np.where(special, rng.choice(seams, shape), anything).view(dtype.numpy)


def spread_out(length):
    """Rows that counting can sort: smooth ones, and some with many ties."""
    x = np.random.default_rng(length).standard_normal(length, "f4")
    masked = np.where(np.roll(x, 1) > 0, x, -np.inf)
    return np.stack(
        [x, np.sort(x), 1000 + x, np.round(3 * x), x * (x > 0), masked, np.ones_like(x)]
    )


def crowded(length):
    """Rows that it cannot: with one far outlier, and with a crowd of each size about the limit."""
    rng = np.random.default_rng(length)
    rows = rng.standard_normal((12, length), "f4")
    rows[0, 1:] += 1000
    for row, size in zip(rows[1:], range(15, 70, 5), strict=True):
        row[rng.choice(length, size, replace=False)] = row[0] * (1 + 1e-6 * rng.random(size))
    return rows


def numbers(a):
    with np.errstate(invalid="ignore"):
        return a if a.dtype.kind in "biu" else a.astype("f8")


def stable_order(a, descending=False, nan_first=False):
    x = numbers(a)
    if descending:
        x = -x if x.dtype.kind == "f" else ~x
    return np.lexsort((x, (x != x) != nan_first))


def bits(a):
    return a.view(f"u{a.itemsize}")


def check_sort(device, a, descending=False):
    got = run(device, ops.sort, a, descending=descending)
    assert got.dtype == a.dtype
    expected = np.take_along_axis(a, stable_order(a, descending), -1)
    np.testing.assert_array_equal(numbers(got), numbers(expected))
    np.testing.assert_array_equal(np.sort(bits(got)), np.sort(bits(a)))


def check_argsort(device, a, descending=False):
    got = run(device, ops.argsort, a, descending=descending)
    np.testing.assert_array_equal(got, stable_order(a, descending), strict=True)


def check_topk(device, a, k):
    values, indices = run(device, ops.topk, a, k)
    expected = stable_order(a, descending=True, nan_first=True)[..., :k]
    np.testing.assert_array_equal(indices, expected, strict=True)
    assert values.dtype == a.dtype
    np.testing.assert_array_equal(bits(values), bits(np.take_along_axis(a, expected, -1)))


@lw.kernel
def sort_bitonic_rows(a, length: lw.Const):
    row = grid.thread_id()
    entries = networks.sort_bitonic(tuple((x,) for x in lw.load(a, (row, 0), length)))
    lw.store(a, (row, 0), tuple(x for (x,) in entries))


@pytest.mark.parametrize("length", [3, 5, 6, 9, 15, 36, 40])
def test_the_bitonic_network_sorts_every_bitonic_row_of_bits(length):
    """A network that does so sorts all bitonic rows."""
    rising = np.tri(length + 1, length, -1, "u4")
    a = np.concatenate([np.roll(rising, turn, 1) for turn in range(length)])
    expected = np.sort(a)
    assert sort_bitonic_rows.check()[length, length + 1](a, length).ok
    np.testing.assert_array_equal(a, expected)


def test_sort(ops_device):
    for length in (20_001, 33_003):  # an odd and an even number of merges, with runs left over
        check_sort(ops_device, awkward((3, length)), descending=True)


def test_rows_long_enough_to_count(ops_device):
    check_sort(ops_device, np.concatenate([spread_out(4301), crowded(4301)]))


def test_argsort(ops_device):
    check_argsort(ops_device, awkward((70, 19), lw.bf16), descending=True)


def test_topk(ops_device):
    for length in (131, 1001, 2047):
        check_topk(ops_device, awkward((35, length), lw.f16), 3)


def test_indices_in_long_rows():
    a = awkward((3, 4101), lw.i8)
    check_argsort(NARROW_CPU, a)
    for k in (3, 1001):  # selected in two rounds, the second by a pair of threads; and merged
        check_topk(NARROW_CPU, a, k)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    a, descending = awkward((2000, 3), dtype), DTYPES.index(dtype) % 2
    check_sort(NARROW_CPU, a, descending)
    if dtype in (lw.f32, lw.f64):
        check_argsort(NARROW_CPU, a, not descending)
        check_topk(NARROW_CPU, a, 3)


def test_views():
    a = awkward((70, 3))
    for view in [*views(a), np.broadcast_to(a[0], a.shape), awkward((4, 5, 3))[:, 1:]]:
        check_sort(NARROW_CPU, view, descending=True)


@pytest.mark.parametrize("shape", [(2, 2, 3), (0,), (0, 5), (5, 0)], ids=str)
def test_shapes(shape):
    a = awkward(shape)
    check_argsort(NARROW_CPU, a)
    for k in (0, shape[-1]):
        check_topk(NARROW_CPU, a, k)


def test_out_may_be_a_view_or_the_input():
    a = np.random.default_rng(0).integers(0, 9, (5, 3), "u1")
    values, indices = np.empty((5, 6), "u1")[:, ::2], np.empty((5, 3), "i8")
    found = ops.topk(a, 3, out=(values, indices))
    assert found[0] is values and found[1] is indices
    assert (values == ~np.sort(~a)).all() and (indices == np.argsort(~a, stable=True)).all()
    assert ops.sort(a, out=a) is a
    assert (a == values[:, ::-1]).all()


def test_bad_input():
    a = np.zeros((2, 5), "f4")
    for k in (-1, 6):
        with pytest.raises(lw.LaunchError, match=f"from 0 to the row's length, 5, not {k}"):
            ops.topk(a, k)
    with pytest.raises(lw.LaunchError, match="`k` of `topk` must be an int"):
        ops.topk(a, 2.0)
    with pytest.raises(lw.LaunchError, match="must be a pair"):
        ops.topk(a, 5, out=a)
    with pytest.raises(lw.LaunchError, match="share memory"):
        ops.topk(a.astype("i8"), 5, out=(np.empty((2, 5), "i8"),) * 2)
    with pytest.raises(lw.LaunchError, match="must have dtype i64"):
        ops.argsort(a, out=a)
    with pytest.raises(lw.LaunchError, match="last axis"):
        ops.sort(np.zeros(()))


def test_clean_under_the_checker(checked_target):
    with checked(checked_target) as (device, reports):
        check_sort(device, awkward((5, 256)))
        assert all(x.wavefronts == x.ideal for x in reports[0].shared_accesses)
        check_argsort(device, awkward((1, 2101), lw.f64))
        check_topk(device, awkward((3, 157)), 3)
        check_topk(device, awkward((2, 1101), lw.f64), 17)


# A few lanes, a subgroup, a power of two of those, and a team whose last runs are short or missing.
@pytest.mark.parametrize("length", [260, 1025, 4097, 11_000])
def test_each_kind_of_team(checked_target, length, monkeypatch):
    with checked(checked_target) as (device, reports):
        check_sort(device, awkward((2, length)))
        # Counting has conflicts by its nature, so the bound is on merges alone.
        monkeypatch.setattr(tiles, "_tables", lambda *_: None)
        check_sort(device, awkward((2, length)))
    assert len(reports) == 2
    if checked_target == "sm_90":  # AMD serves other groups of lanes together
        costs = reports[1].shared_accesses
        assert sum(x.wavefronts for x in costs) < 1.3 * sum(x.ideal for x in costs)


def merged(report):
    return any(x.array.startswith("lasts") for x in report.shared_accesses)


@pytest.mark.parametrize(("length", "descending"), [(7001, False), (8192, True)])
def test_rows_are_merged_only_where_counting_fails(checked_target, length, descending):
    with checked(checked_target) as (device, reports):
        for rows in (spread_out(length), crowded(length), awkward((4, length))):
            check_sort(device, rows, descending)
    assert [merged(report) for report in reports[:2]] == [False, True]


@pytest.mark.parametrize("dtype", [lw.bool, lw.i8, lw.u16, lw.bf16, lw.i32], ids=str)
def test_counting_suits_each_kind_of_rank(dtype):
    rng = np.random.default_rng(0)
    rows = 40 * rng.standard_normal(8000), rng.integers(-(2**31), 2**31, 8000)
    with checked("sm_90") as (device, reports):
        check_sort(device, np.array(rows, "i8").astype(dtype.numpy), descending=True)
    assert not merged(reports[0])


def test_counting_in_each_tile_of_a_long_row():
    with checked("sm_90") as (device, reports):
        check_sort(device, spread_out(36_867)[:1])
    assert len(reports) == 2 and not merged(reports[0])


def test_a_row_of_two_tiles(checked_target):
    with checked(checked_target) as (device, reports):
        check_argsort(device, awkward((1, device.max_shared_bytes // 8)))
    assert len(reports) == 2


@pytest.mark.parametrize(("lanes", "kib"), [(4, 32), (32, 48), (32, 99), (32, 227), (64, 64)])
@pytest.mark.parametrize("dtype", [lw.f16, lw.f32, lw.f64], ids=str)
def test_every_length_has_a_tile_that_fits(lanes, kib, dtype):
    device = SimpleNamespace(name="gpu", subgroup_size=lanes, max_shared_bytes=kib * 1024)
    order = Order(dtype, descending=False, stable=True)
    usual = tiles.held_entries(order, device)
    for length in range(1, 200_000, 67):
        tile = tiles.tile_length(order, device, length)
        members, held = tiles._shape(tile, usual, tiles._team_step(device))
        assert members <= 1024 and members * (held + 1) * order.entry_bytes <= kib * 1024
        assert tile <= members * held <= max(tile * 4 / 3, 4)
        if tile < length:  # runs lie end to end, and a merge's pieces fill each pair
            assert members * held == tile and 2 * tile % (usual // 2 * lanes) == 0


@pytest.mark.parametrize("length", [130, 384, 625, 1024])
def test_runs_that_tie_or_do_not_overlap(length):
    rng = np.random.default_rng(length)
    rows = [rng.integers(0, kinds, (50, length), "i4") for kinds in (1, 2, 5, 40, 2**31)]
    ramp = np.arange(length, dtype="i4")
    rows.append([np.roll(x, turn) for x in (ramp, -ramp) for turn in range(0, length, 7)])
    check_sort(NARROW_CPU, np.concatenate(rows))


# GPUs compile faster, and have configurations of their own.


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_on_a_gpu(cuda, dtype):
    a, descending = awkward((11, 40_001), dtype), DTYPES.index(dtype) % 2
    a = np.concatenate([a, (40 * spread_out(a.shape[1])[:1]).astype("i4").astype(a.dtype)])
    check_sort(cuda, a, descending)
    check_argsort(cuda, a, not descending)
    check_topk(cuda, a, 7)


@pytest.mark.parametrize(
    "length", [1, 6, 32, 33, 96, 255, 256, 700, 1024, 1025, 2560, 4097, 8192, 32769, 36865, 2**20]
)
def test_every_length_on_a_gpu(cuda, length):
    a = awkward((2**21 // length + 1, length))
    check_sort(cuda, a)
    check_sort(cuda, spread_out(length))
    check_argsort(cuda, a)
    for k in (8, 16, 50, length // 2):
        check_topk(cuda, a, min(k, length))


@pytest.mark.parametrize("length", [1024, 2**31 + 9])
def test_past_two_billion_elements(cuda, length):
    torch = pytest.importorskip("torch")
    a = torch.full((2**31 // length + 1, length), 5, dtype=torch.uint8, device="cuda")
    a[-1, -4:] = torch.tensor([9, 1, 7, 9])
    got = ops.sort(a)[-1]
    assert got[:2].tolist() + got[-4:].tolist() == [1, 5, 5, 7, 9, 9]
    assert (got[1:-3] == 5).all()
    values, indices = ops.topk(a, 4)
    assert values[-1].tolist() == [9, 9, 7, 5]
    assert indices[-1].tolist() == [length - 4, length - 1, length - 2, 0]
