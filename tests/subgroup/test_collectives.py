import itertools

import numpy as np
import pytest
from subgroup_reference import UFUNCS, identity
from support import DTYPES, make_kernel, per_thread, random_bits

import lanewise as lw
from lanewise import block, grid, subgroup

WAVE64 = lw.device("cpu", subgroup_size=64)


@lw.func
def compose_affine(first, then):
    """Associative but not commutative: (scale, shift) pairs, applied left to right."""
    return first[0] * then[0], first[1] * then[0] + then[1]


def scan_affine(scales, shifts):
    pairs = zip(scales.tolist(), shifts.tolist(), strict=True)
    step = compose_affine.__wrapped__
    return np.array(list(itertools.accumulate(pairs, lambda a, b: [x % 2**32 for x in step(a, b)])))


def affine_inputs(count):
    scales, shifts = np.random.default_rng(count).integers(0, 2**32, (2, count), np.uint32)
    return scales | 1, shifts


def lanewise(device, expression, a, b=None, dtype=None):
    """`expression` of `a` and `b` on each lane of one block."""
    kernel = make_kernel(
        "xs, ys, out",
        f"i = block.thread_id()\nlane, a, b = subgroup.invocation_id(), xs[i], ys[i]\n"
        f"out[i] = {expression}",
    )
    out = np.zeros(len(a), dtype or a.dtype)
    kernel.on(device)[1, len(a)](a, a if b is None else b, out)
    return out


def test_64_lanes_scan_and_reverse():
    lanes = np.arange(64, dtype=np.int32)
    assert lanewise(WAVE64, "subgroup.inclusive_scan(1)", lanes).tolist() == list(range(1, 65))
    assert lanewise(WAVE64, "subgroup.shuffle(a, 63 - lane)", lanes).tolist() == list(lanes[::-1])


def test_only_lane_40_of_64_votes():
    votes = lanewise(WAVE64, "subgroup.ballot(a == 40)", np.arange(64), dtype=np.uint64)
    assert votes.tolist() == [1 << 40] * 64


def test_ballots_shift_and_accumulate_as_u64(any_width_device):
    @lw.kernel
    def kernel(shifted, seen):
        lane = subgroup.invocation_id()
        mine = subgroup.ballot(lane % 3 == 0) >> lane
        m = 0
        for k in range(subgroup.group_size() // 2):
            m |= subgroup.ballot(lane == 2 * k + 1)
        assert lw.static(m.dtype == lw.u64 and mine.dtype == lw.u64)
        shifted[lane], seen[lane] = mine, m

    size = any_width_device.subgroup_size
    shifted, seen = np.zeros((2, size), np.uint64)
    kernel.on(any_width_device)[1, size](shifted, seen)
    assert shifted.tolist() == [sum(1 << i for i in range(0, size, 3)) >> k for k in range(size)]
    assert seen.tolist() == [sum(1 << i for i in range(1, size, 2))] * size


@pytest.mark.parametrize("name", DTYPES)
def test_shuffles_move_every_dtype_bit_for_bit(any_pipeline_device, name):
    @lw.kernel
    def kernel(a, source, out):
        i = block.thread_id()
        out[0, i] = subgroup.shuffle_xor(a[i], 1)
        out[1, i], out[2, i] = subgroup.shuffle((a[i], a[63 - i]), source[i])

    rng, i, size = np.random.default_rng(1), np.arange(64), any_pipeline_device.subgroup_size
    a, source = random_bits(rng, DTYPES[name], 64), rng.integers(-100, 100, 64)
    out = np.zeros((3, 64), a.dtype)
    kernel.on(any_pipeline_device)[1, 64](a, source, out)
    partner = i - i % size + source % size
    assert out.tobytes() == np.array([a[i ^ 1], a[partner], a[63 - partner]]).tobytes()


def test_shuffle_down_tree_sum_needs_no_gpu():
    @lw.func
    def tree_sum(x, _):
        offset = 16
        while offset > 0:
            x += subgroup.shuffle_down(x, offset)
            offset //= 2
        return x

    assert per_thread("cpu", tree_sum, np.arange(32, dtype=np.int32))[0] == 496


def test_run_time_offsets_and_masks(any_width_device):
    @lw.kernel
    def kernel(distances, out):
        lane = subgroup.invocation_id()
        for row in range(len(distances)):
            out[0, row, lane] = subgroup.shuffle_up(lane, distances[row])
            out[1, row, lane] = subgroup.shuffle_down(lane, distances[row])
            out[2, row, lane] = subgroup.shuffle_xor(lane, distances[row])
            out[3, row, lane] = subgroup.shuffle_xor(lane, distances[row] + lane)
            out[4, row, lane] = subgroup.broadcast(lane, distances[row] % subgroup.group_size())

    size = any_width_device.subgroup_size
    distances = np.array([0, 1, 3, size - 1, size, size + 1, 2**32 + 1])
    out = np.zeros((5, len(distances), size), np.int64)
    kernel.on(any_width_device)[1, size](distances, out)
    lane, d = np.broadcast_arrays(np.arange(size), distances[:, None])
    up, down = np.where(lane >= d, lane - d, lane), np.where(lane + d < size, lane + d, lane)
    np.testing.assert_array_equal(
        out, [up, down, (lane ^ d) % size, (lane ^ d + lane) % size, d % size]
    )


@pytest.mark.parametrize("halvings", [0, 1])
def test_operators_apply_in_order_and_to_tuples(any_width_device, halvings):
    @lw.kernel
    def kernel(scales, shifts, heads, out, width: lw.Const[int]):
        i = block.thread_id()
        x = scales[i], shifts[i]
        lw.store(out, (0, i, 0), subgroup.reduce(x, compose_affine, width))
        lw.store(out, (1, i, 0), subgroup.inclusive_scan(x, compose_affine, width))
        lw.store(out, (2, i, 0), subgroup.exclusive_scan(x, compose_affine, width, (1, 0)))
        lw.store(out, (3, i, 0), subgroup.segmented_scan(x, heads[i], compose_affine, width))

    width = any_width_device.subgroup_size >> halvings
    (scales, shifts), heads = affine_inputs(128), np.random.default_rng(2).random(128) < 0.1
    out = np.zeros((4, 128, 2), np.uint32)
    kernel.on(any_width_device)[1, 128](scales, shifts, heads, out, width)
    for i in range(128):
        start = i - i % width
        scan = scan_affine(scales[start : start + width], shifts[start : start + width]).tolist()
        head = max(h for h in range(start, i + 1) if h == start or heads[h])
        segment = scan_affine(scales[head : i + 1], shifts[head : i + 1]).tolist()
        assert out[:, i].tolist() == [
            scan[-1],
            scan[i - start],
            [[1, 0], *scan][i - start],
            segment[-1],
        ]


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_16_bit_floats_accumulate_in_f32(device, name):
    a = np.array([2048 if name == "f16" else 256] + [1] * 63, DTYPES[name])
    tiles = a.astype(np.float32).reshape(-1, device.subgroup_size)
    scan = lanewise(device, "subgroup.inclusive_scan(a)", a)
    np.testing.assert_array_equal(scan, tiles.cumsum(1).ravel().astype(a.dtype))
    np.testing.assert_array_equal(
        lanewise(device, "block.reduce(a)", a), tiles.sum().astype(a.dtype)
    )


def test_bools_are_counted_and_min_skips_nan(device):
    size = device.subgroup_size
    a = np.where(np.arange(size) % 3 == 0, np.nan, np.arange(size)).astype(np.float32)
    assert set(lanewise(device, "subgroup.reduce(a != a)", a)) == {np.isnan(a).sum()}
    assert set(lanewise(device, "subgroup.reduce(a, 'min')", a)) == {1}
    assert set(lanewise(device, "subgroup.all_equal(a * 0)", a)) == {0}
    assert set(lanewise(device, "subgroup.all_equal(0.0 if lane & 1 else -0.0)", a)) == {1}


def test_a_sum_of_products_has_the_same_bits_on_every_lane(device):
    a, b = np.random.default_rng(3).normal(size=(2, 256)).astype(np.float32)
    sums = lanewise(device, "subgroup.reduce(a * b, width=subgroup.group_size() // 2)", a, b)
    assert not np.ptp(sums.reshape(-1, device.subgroup_size // 2), axis=1).any()


@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable_and_puts_nan_last(any_width_device, descending):
    @lw.kernel
    def kernel(keys, out, order, halves):
        i = block.thread_id()
        out[i], order[i] = subgroup.sort(keys[i], i, descending=descending)
        halves[i] = subgroup.sort(keys[i], width=subgroup.group_size() // 2, descending=descending)

    size, sign = any_width_device.subgroup_size, -1 if descending else 1
    keys = np.random.default_rng(4).choice([np.nan, -np.inf, np.inf, *range(9)], 128).astype("f4")
    out, order, halves = np.zeros((3, 128), np.float32)
    kernel.on(any_width_device)[1, 128](keys, out, order, halves)
    wanted = (
        np.argsort(sign * keys.reshape(-1, size), kind="stable") + np.arange(0, 128, size)[:, None]
    )
    np.testing.assert_array_equal(order, wanted.ravel())
    np.testing.assert_array_equal(out, keys[wanted.ravel()])
    np.testing.assert_array_equal(
        halves, sign * np.sort(sign * keys.reshape(-1, size // 2)).ravel()
    )


@pytest.mark.parametrize("name", DTYPES)
def test_sorting_keys_alone_keeps_every_bit(device, name):
    keys = random_bits(np.random.default_rng(7), DTYPES[name], 256)
    if "f" in name:
        keys[::16], keys[1::16], keys[2::16], keys[3::16] = -np.nan, np.nan, -np.inf, np.inf
    words = f"u{keys.itemsize}"
    for descending in (False, True):
        out = lanewise(device, f"subgroup.sort(a, descending={descending})", keys)
        tiles = [x.reshape(-1, device.subgroup_size) for x in (keys, out)]
        np.testing.assert_array_equal(*(np.sort(x.view(words)) for x in tiles))
        with np.errstate(invalid="ignore"):  # signalling NaNs
            given, got = (x.astype(float) * (-1 if descending else 1) for x in tiles)
        np.testing.assert_array_equal(got, np.sort(given))


def test_bitonic_sort_kv_breaks_ties_by_value(device):
    keys, values = np.random.default_rng(5).integers(0, [[4], [100]], (2, 64))
    packed = keys * 100 + values
    for call, width in (("kv(a, b)", device.subgroup_size), ("kv_tiled(a, b, 2)", 4)):
        pair = f"subgroup.bitonic_sort_{call}"
        out = lanewise(device, f"{pair}[0] * 100 + {pair}[1]", keys, values)
        np.testing.assert_array_equal(out, np.sort(packed.reshape(-1, width)).ravel())


def test_wide_lane_masks():
    lanes = np.arange(64, dtype=np.uint64)
    below = lanewise(WAVE64, "subgroup.lanemask_lt(lane, lw.u64)", lanes)
    above = lanewise(WAVE64, "subgroup.lanemask_gt(lane, lw.u64)", lanes)
    assert below.tolist() == [(1 << i) - 1 for i in range(64)]
    assert above.tolist() == [(1 << 64) - (2 << i) for i in range(64)]


@pytest.mark.parametrize("shape", [(64, 1, 1), (8, 4, 4), (3, 32, 2)])
def test_ids(any_width_device, shape):
    @lw.kernel
    def kernel(out):
        x, y, z = grid.thread_id(0), grid.thread_id(1), grid.thread_id(2)
        ids = subgroup.id(), subgroup.invocation_id(), subgroup.count(), block.id(1), grid.size(2)
        lw.store(out, (z, y, x, 0), ids)

    size, (nx, ny, nz) = any_width_device.subgroup_size, shape
    out = np.zeros((2 * nz, 3 * ny, 2 * nx, 5), np.int32)
    kernel.on(any_width_device)[(2, 3, 2), shape](out)
    z, y, x = np.indices(out.shape[:3])
    rank = x % nx + nx * (y % ny + ny * (z % nz))
    wanted = np.broadcast_arrays(rank // size, rank % size, nx * ny * nz // size, y // ny, 2)
    np.testing.assert_array_equal(out, np.stack(wanted, axis=-1))


def test_sync_orders_shared_memory_within_a_subgroup(any_width_device):
    @lw.func
    def reverse(x, _):
        slots, i = lw.shared(128, x.dtype), block.thread_id()
        slots[i] = x
        subgroup.mem_fence()
        subgroup.sync()
        return slots[i ^ subgroup.group_size() - 1]

    a, size = np.arange(128), any_width_device.subgroup_size
    np.testing.assert_array_equal(per_thread(any_width_device, reverse, a), a ^ size - 1)


@pytest.mark.parametrize(
    "threads", [(64, 1), (64, 3), (32, 8), (64, 11), (1024, 1), (7, 7), (1, 1)]
)
def test_block_collectives(any_width_device, threads):
    @lw.kernel
    def kernel(scales, shifts, out):
        count = block.size(0) * block.size(1)
        i = block.id() * count + block.thread_id(1) * block.size(0) + block.thread_id(0)
        x = scales[i], shifts[i]
        for _ in range(2):  # the scratch must be safe to reuse
            inclusive, total = block.inclusive_scan(x, compose_affine, total=True)
            lw.store(out, (i, 0), (*block.reduce(x, compose_affine), *total, *inclusive))
            lw.store(out, (i, 6), block.exclusive_scan(x, compose_affine, (1, 0)))
            lw.store(out, (i, 8), block.broadcast(x, count - 1))

    count = threads[0] * threads[1]
    scales, shifts = affine_inputs(2 * count)
    out = np.zeros((2, count, 5, 2), np.uint32)
    kernel.on(any_width_device)[2, threads](scales, shifts, out.reshape(-1, 10))
    for got, a, b in zip(out, scales.reshape(2, -1), shifts.reshape(2, -1), strict=True):
        scan = scan_affine(a, b)
        wanted = scan[-1], scan[-1], scan, [(1, 0), *scan[:-1]], (a[-1], b[-1])
        np.testing.assert_array_equal(got, np.stack(np.broadcast_arrays(*wanted), axis=1))


@pytest.mark.parametrize("op", UFUNCS)
def test_block_collectives_with_named_operators(device, op):
    @lw.kernel
    def kernel(a, out):
        i = block.thread_id()
        out[0, i] = block.reduce(a[i], op)
        out[1, i], out[2, i] = block.exclusive_scan(a[i], op, total=True)

    a = np.random.default_rng(6).integers(-(2**31), 2**31, 256, np.int32) | 1
    out = np.zeros((3, 256), np.int32)
    kernel.on(device)[1, 256](a, out)
    scan = UFUNCS[op].accumulate(a, dtype=np.int32)
    wanted = np.broadcast_arrays(scan[-1], [identity(op, a.dtype), *scan[:-1]], scan[-1])
    np.testing.assert_array_equal(out, wanted)


def test_group_size_on_the_host():
    assert subgroup.group_size("cpu") == 32
    assert (subgroup.group_size(WAVE64), subgroup.log2_group_size(WAVE64)) == (64, 6)
    assert subgroup.group_size() == lw.devices()[0].subgroup_size


@pytest.mark.parametrize("op", [min, max], ids=lambda op: op.__name__)
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_tuples_compare_as_in_python(any_width_device, op, dtype):
    @lw.kernel
    def kernel(a, out, op: lw.Const[str]):
        i = block.thread_id()
        lw.store(out, (0, i, 0), subgroup.reduce((a[i], i), op))
        lw.store(out, (1, i, 0), subgroup.inclusive_scan((a[i], i), op))
        lw.store(out, (2, i, 0), block.reduce((a[i], i), op))

    a, out = np.random.default_rng(5).integers(0, 10, 128).astype(dtype), np.zeros((3, 128, 2))
    kernel.on(any_width_device)[1, 128](a, out, op.__name__)
    pairs, size = [[x, i] for i, x in enumerate(a.tolist())], any_width_device.subgroup_size
    for i in range(128):
        own = pairs[i - i % size :][:size]
        assert out[:, i].tolist() == [op(own), op(own[: i % size + 1]), op(pairs)]
