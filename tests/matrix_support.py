"""Plain ways to get matrices and tiles into a kernel and out again, and random products."""

import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise import block, subgroup

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@lw.func
def load(a, shape):
    return block.matrix(shape, a.dtype, lambda row, column: a[row, column])


@lw.func
def add_to(out, matrix):
    """An addition shows an element that two threads take for their own, as a store would not."""
    for row, column, value in matrix.items():
        lw.atomic.add(out, (row, column), out.dtype(value))


@lw.func
def store(out, matrix):
    for row, column, value in matrix.items():
        out[row, column] = value


@lw.func
def fill(tile, a):
    rows, columns = tile.shape
    for k in range(block.thread_id(), rows * columns, block.size()):
        tile[k // columns, k % columns] = a[k // columns, k % columns]


class Placing(NamedTuple):
    """Where an operand lies in its shared array. What is around it stays unset."""

    transposed: bool = False
    before: int = 0
    after: int = 0


@lw.func
def tile_of(a, shape, placing):
    rows, columns = shape[::-1] if placing.transposed else shape
    whole = lw.shared((2, rows + 1, placing.before + columns + placing.after), a.dtype)
    tile = whole[block.id() + 1, 1:, placing.before : placing.before + columns]
    tile = tile.T if placing.transposed else tile
    fill(tile, a)
    return tile


class Case(NamedTuple):
    """A product of (m, k) by (k, n). `left` is None where `a` is a matrix."""

    m: int
    n: int
    k: int
    left: Placing | None = Placing()
    right: Placing = Placing()
    by_subgroups: bool = False
    precision: str = "full"


@lw.kernel
def multiply(case: lw.Const, a, b, c, out):
    m, n, k = case.m, case.n, case.k
    scope = subgroup if case.by_subgroups else block
    if case.left is None:
        left = scope.matrix((m, k), a.dtype, lambda row, column: a[row, column])
    else:
        left = tile_of(a, (m, k), case.left)
    right = tile_of(b, (k, n), case.right)
    block.sync()
    if not case.by_subgroups or subgroup.id() == subgroup.count() - 1:
        start = scope.matrix((m, n), c.dtype, lambda row, column: c[row, column])
        store(out, scope.matmul(left, right, start, precision=case.precision))


def operands(case, left_dtype, right_dtype=None, seed=0):
    """Small integers, which every dtype holds and multiplies exactly; then the output."""
    rng, kind = np.random.default_rng(seed), np.dtype(left_dtype).kind
    total = np.int32 if kind in "iu" else np.float64 if left_dtype is np.float64 else np.float32

    def draw(shape, dtype):
        is_integer = np.dtype(dtype).kind in "iu"
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_integer else (-7, 7)
        return rng.integers(low, high + 1, shape).astype(dtype)

    a, b = draw((case.m, case.k), left_dtype), draw((case.k, case.n), right_dtype or left_dtype)
    c = rng.integers(-99, 99, (case.m, case.n)).astype(total)
    return a, b, c, np.zeros_like(c)


def require_right(launch, case, *dtypes):
    """Run a product, and compare it with NumPy's in f64. Gives what the launch returns."""
    a, b, c, out = operands(case, *dtypes)
    result = launch(case, a, b, c, out)
    assert np.array_equal(out, c + a.astype(np.float64) @ b.astype(np.float64)), (case, dtypes)
    return result


DTYPES = [
    (np.float16,), (BF16,), (np.float32,), (np.float64,), (np.int8,), (np.uint8, np.int8),
    (E4M3,), (E5M2, E4M3),
]  # fmt: skip


def random_product(seed, lanes):
    """The threads of a block, a case, and the dtypes of its operands."""
    chance = random.Random(seed)
    is_round, dtypes = chance.random() < 0.5, DTYPES[seed % len(DTYPES)]
    vector = 16 // np.dtype(dtypes[0]).itemsize

    def placing():
        margins = (0, 0, vector) if is_round else (0, 0, 3, vector)
        return Placing(chance.random() < 0.5, chance.choice(margins), chance.choice(margins))

    sizes = (16, 32, 48) if is_round else (1, 5, 8, 16, 24, 37)
    sizes = [size for size in sizes if size <= 12 * vector]  # for Vulkan's shared memory
    case = Case(
        *(chance.choice(sizes) for _ in range(3)),
        placing() if chance.random() < 0.7 else None,
        placing(),
        by_subgroups=lanes >= 32 and chance.random() < 0.25,
        precision=chance.choice(["full", "tf32"]),
    )
    return max(lanes, 32) * chance.choice([1, 2, 3, 4]), case, dtypes
