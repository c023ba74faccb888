import numpy as np
import pytest
from support import DTYPES, make_kernel, may_flush, random_bits

import lanewise as lw
from lanewise import atomic, block, grid, subgroup
from lanewise._tools.cli.kernels import block_sums, transpose
from lanewise.layout import compose

LAYOUTS = [
    "auto",
    "row_major",
    lw.Swizzle(5, 0, 5),
    lw.Swizzle(2, 2, 3),
    lw.Layout((32, 32), (1, 33)),
    compose(lw.Swizzle(3, 2, 3), lw.Layout((32, (4, 8)), (4, (1, 128)))),
]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_transpose_under_each_layout(any_pipeline_device, layout):
    a = np.random.default_rng(0).random((70, 45), np.float32)
    out = np.zeros((45, 70), np.float32)
    transpose.on(any_pipeline_device)[(2, 3), (32, 8)](a, out, layout)
    np.testing.assert_array_equal(out, a.T)


@pytest.mark.parametrize("name", DTYPES)
def test_transpose_of_each_dtype(device, name):
    a = random_bits(np.random.default_rng(1), DTYPES[name], 33 * 64).reshape(33, 64)
    out = np.zeros((64, 33), a.dtype)
    transpose.on(device)[(2, 2), (32, 8)](a, out)
    assert out.tobytes() == a.T.tobytes()


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_shared_vectors_under_each_layout(any_pipeline_device, layout):
    @lw.kernel
    def kernel(a, shift, out, layout: lw.Const):
        tile, t = lw.shared((32, 32), a.dtype, layout), block.thread_id()
        lw.store(tile, (t // 8, t % 8 * 4), lw.load(a, (t // 8, t % 8 * 4), 4))
        block.sync()
        lw.store(out, (t % 32, t // 32 * 4), lw.load(tile, (t % 32, t // 32 * 4 + shift), 4, -1))

    a = np.arange(1024, dtype=np.int32).reshape(32, 32)
    for shift in (0, 1, 2, 4):
        out = np.zeros_like(a)
        kernel.on(any_pipeline_device)[1, 256](a, shift, out, layout)
        wanted = np.pad(a, ((0, 0), (0, shift)), constant_values=-1)[:, shift:]
        np.testing.assert_array_equal(out, wanted)


@lw.kernel
def shifted_copy(a, shift, out, count: lw.Const[int]):
    row, column = block.id() - 1, (block.thread_id() - 1) * count
    lw.store(out, (row + 1, column), lw.load(a, (row, column + shift), count=count, fill=1))


@pytest.mark.parametrize(
    ("name", "count"), [("f32", 4), ("u8", 16), ("f16", 8), ("f64", 3), ("i16", 21), ("bool", 4)]
)
def test_vectors_at_any_alignment_and_edge(any_pipeline_device, name, count):
    rng = np.random.default_rng(2)
    for width, start, step, shift in [(96, 0, 1, 0), (93, 1, 1, 3), (50, 0, 2, -5), (96, 0, 1, -4)]:
        storage = rng.integers(2, 100, (3, 112)).astype(DTYPES[name])
        a = storage[:, start : start + width * step : step]
        whole = np.zeros((7, 112), a.dtype)
        shifted_copy.on(any_pipeline_device)[8, 64](
            a, shift, whole[1:6, start : start + width], count
        )
        wanted = np.zeros_like(whole)
        padded = np.pad(a, ((1, 1), (8, 8)), constant_values=1)
        wanted[1:6, start : start + width] = padded[:, 8 + shift : 8 + shift + width]
        np.testing.assert_array_equal(whole, wanted)


def test_misalignment_counts_elements_to_the_boundary(device):
    @lw.kernel
    def kernel(a, out):
        out[block.thread_id()] = lw.misalignment(a, (block.thread_id(), 1))

    a, out = np.zeros((9, 14), np.float16)[1:, 2:], np.zeros(8, np.int32)
    kernel.on(device)[1, 8](a, out)
    assert out.tolist() == [-a[row, 1:].ctypes.data % 16 // 2 for row in range(8)]


@pytest.mark.parametrize("size", [0, 1, 4099, 100_000])
def test_block_sums(any_pipeline_device, size):
    a, sums = np.random.default_rng(3).integers(0, 9, size).astype(np.float32), np.ones(5, "f4")
    block_sums.on(any_pipeline_device)[5, 128](a, sums)
    assert sums.sum() == a.sum()


def test_a_local_with_run_time_indices(any_width_device):
    @lw.kernel
    def kernel(digits, out):
        i, counts = grid.thread_id(), lw.local(10, lw.i16)
        for k in range(10):
            counts[k] = 0
        for k in range(digits.shape[1]):
            counts[digits[i, k]] += 1
        block.sync()
        lw.store(out, (i, 0), counts)

    digits, out = np.random.default_rng(4).integers(0, 10, (200, 30)), np.zeros((200, 10), np.int16)
    kernel.on(any_width_device)[2, 100](digits, out)
    np.testing.assert_array_equal(out, [np.bincount(row, minlength=10) for row in digits])


def test_more_than_48_kib_of_shared_memory(device):
    @lw.kernel
    def kernel(out):
        odd, big = lw.shared(3, lw.u8), lw.shared(15_000, lw.i32)
        for i in range(block.thread_id(), len(big), block.size()):
            big[i] = i
            if i < 3:
                odd[i] = 1
        block.sync()
        for i in range(block.thread_id(), len(big), block.size()):
            out[i] = big[len(big) - 1 - i] + odd[i % 3]

    if device.max_shared_bytes < 60_016:
        pytest.skip("the device has too little shared memory")
    out = np.zeros(15_000, np.int32)
    kernel.on(device)[1, 256](out)
    np.testing.assert_array_equal(out, np.arange(15_000, 0, -1))


UPDATES = {"add": np.add, "min": np.fmin, "max": np.fmax}
BITWISE = {"and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor}


@pytest.mark.parametrize("name", ["i32", "u32", "i64", "u64", "f32", "f64"])
@pytest.mark.parametrize("space", ["global", "shared"])
def test_atomic_updates(device, name, space):
    updates = UPDATES if name[0] == "f" else UPDATES | BITWISE
    calls = "; ".join(f"atomic.{op}(bins, ({row}, i % 5), a[i])" for row, op in enumerate(updates))
    body = f"i, bins = grid.thread_id(), out\n{calls}"
    if space == "shared":
        body = f"""
        i, bins = block.thread_id(), lw.shared(({len(updates)}, 5), out.dtype)
        if i < bins.size:
            bins[i // 5, i % 5] = out[i // 5, i % 5]
        block.sync()
        {calls}
        block.sync()
        if i < bins.size:
            out[i // 5, i % 5] = bins[i // 5, i % 5]
        """
    a = np.random.default_rng(5).integers(-1000, 1000, 250).astype(DTYPES[name])
    out = np.full((len(updates), 5), 7, a.dtype)
    wanted = [op.reduce(a.reshape(-1, 5), initial=7, dtype=a.dtype) for op in updates.values()]
    blocks = 5 if space == "global" else 1
    make_kernel("a, out", body).on(device)[blocks, 250 // blocks](a, out)
    np.testing.assert_array_equal(out, wanted)


@pytest.mark.parametrize("order", ["relaxed", "acquire", "release", "acq_rel", "seq_cst"])
def test_atomics_return_the_old_value(device, order):
    @lw.kernel
    def kernel(cells, real, tickets, previous, won):
        i = grid.thread_id()
        tickets[i] = atomic.add(cells, 0, 1, order)
        previous[i] = atomic.exchange(real, 0, i + 1, order=order)
        atomic.fence(order)
        won[i] = atomic.compare_exchange(cells, 1, 0, i + 1, order) == 0

    cells, real = np.zeros(2, np.int32), np.zeros(1, np.float32)
    tickets, previous, won = np.zeros((3, 2048), np.int64).astype(np.float64)
    kernel.on(device)[32, 64](cells, real, tickets, previous, won)
    assert sorted(tickets) == list(range(2048))
    assert sorted([*previous, real[0]]) == list(range(2049))
    assert np.flatnonzero(won).tolist() == [cells[1] - 1]


@pytest.mark.parametrize("order", ["relaxed", "seq_cst"])
def test_atomic_addition_keeps_subnormals(device, order):
    tiny = np.finfo(np.float32).smallest_subnormal
    if may_flush(device, np.float32, np.array([tiny])).any():
        pytest.skip("the device flushes subnormals in all its arithmetic")
    body = f"i = grid.thread_id()\nolds[i] = atomic.add(sums, i % 4, a[i % 4], '{order}')"
    a, sums = np.array([tiny, 0, 1, -3 * tiny], "f4"), np.array([0, tiny, tiny, 2**-126], "f4")
    wanted, olds = sums + 64 * a, np.zeros(256, np.float32)
    make_kernel("a, sums, olds", body).on(device)[4, 64](a, sums, olds)
    np.testing.assert_array_equal(sums, wanted)
    np.testing.assert_array_equal(np.sort(olds[::4]), np.arange(64, dtype="f4") * tiny)
    wanted = sums + 64 * a
    make_kernel("a, sums", body.replace("olds[i] = ", "")).on(device)[4, 64](a, sums)
    np.testing.assert_array_equal(sums, wanted)


def test_a_block_may_wait_for_one_that_has_started(device):
    @lw.kernel
    def chained_scan(a, counter, ready, totals):
        ticket = 0
        if block.thread_id() == 0:
            ticket = atomic.add(counter, 0, 1)
        ticket = block.broadcast(ticket)
        total = block.reduce(a[ticket, block.thread_id()])
        if subgroup.id() == 0 and subgroup.elect():
            if ticket > 0:
                while atomic.load(ready, ticket - 1, "acquire") == 0:
                    pass
                total += totals[ticket - 1]
            totals[ticket] = total
            atomic.store(ready, ticket, 1, "release")

    if not device.forward_progress:
        pytest.skip("blocks cannot wait for each other on this device")
    a, totals = np.random.default_rng(6).integers(0, 9, (300, 64)), np.zeros(300, np.int64)
    chained_scan.on(device)[300, 64](a, np.zeros(1, np.int32), np.zeros(300, np.int32), totals)
    np.testing.assert_array_equal(totals, a.sum(1).cumsum())


@pytest.mark.parametrize("expression", ["x + v", "x * 2", "x[:2] + v[2:]", "x + (1, 2, 3, 4)"])
def test_arithmetic_on_loaded_elements_is_numpys(expression):
    body = f"x, v = lw.load(a, 0, 4), lw.load(a, 4, 4)\nlw.store(a, 0, {expression})"
    a = np.arange(8, dtype=np.float32)
    expected = eval(expression, {"x": a[:4].copy(), "v": a[4:]})
    make_kernel("a", body)[1, 1](a)
    np.testing.assert_array_equal(a[: len(expected)], expected)


def test_loaded_elements_join_by_unpacking(device):
    a = np.arange(4, dtype=np.int32)
    kernel = make_kernel("a", "lw.store(a, 0, (*lw.load(a, 2, 2), *lw.load(a, 0, 2)))")
    kernel.on(device)[1, 1](a)
    assert a.tolist() == [2, 3, 0, 1]


@pytest.mark.parametrize("write", ["a[i] = 0", "atomic.exchange(a, i, 0)"])
def test_a_load_under_a_divergent_branch_comes_before_a_later_write(any_width_device, write):
    body = f"i = grid.thread_id()\nv = out[i]\nif i < 21:\n    v = a[i]\n    {write}\nout[i] = v"
    a, out = np.arange(100, 164, dtype=np.int32), np.full(64, -1, np.int32)
    make_kernel("a, out", body).on(any_width_device)[1, 64](a, out)
    assert out.tolist() == [*range(100, 121)] + [-1] * 43
