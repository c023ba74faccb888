"""What `solve` promises of every answer, and how it treats given layouts and bad input."""

import dataclasses
import math
import random

import numpy as np
import pytest

from lanewise import LayoutError
from lanewise.banks import TARGETS, Access, Cost, solve, subgroup_size, wavefronts
from lanewise.layout import Layout, Swizzle, XorMap, compose

LANES = range(32)
ROW = Access([(0, lane) for lane in LANES], op="store")
COLUMN = Access([(lane, 0) for lane in LANES])
DIAGONAL = Access([(lane, lane) for lane in LANES])
VECTORS = Access([(lane // 8, lane % 8 * 4) for lane in LANES], count=4, op="store")


def counts(solution):
    return [cost.wavefronts for cost in solution.costs]


def test_a_transpose_gets_col_xor_row():
    rows = [Access([(k, lane) for lane in LANES], op="store") for k in range(32)]
    columns = [Access([(lane, k) for lane in LANES]) for k in range(32)]
    best = solve((32, 32), np.float32, rows + columns)
    assert repr(best.swizzle) == "Swizzle(5, 0, 5)"
    assert (best.row_major, best.wavefronts, best.ideal) == (32 + 32 * 32, 64, 64)
    assert (best.size, best.bytes, best.vector, best.optimal) == (1024, 4096, 1, True)
    assert best.offset((3, 5)) == 3 * 32 + (5 ^ 3)
    assert str(dataclasses.replace(best, unknown=2)) == (
        "32×32 f32: Sw<5,0,5> o (32,32):(32,1), 4096 bytes; 64 wavefronts on sm_90 "
        "(row-major 1056, ideal 64), optimal; data-dependent accesses not counted: 2"
    )


def test_sixteen_rows_by_two_columns():
    accesses = [ROW, Access([(lane % 16, lane // 16) for lane in LANES])]
    assert counts(solve((16, 32), "f32", accesses, layout=Swizzle(4, 0, 5))) == [1, 2]
    assert solve((16, 32), "f32", accesses).costs == (Cost(1, 1, 1), Cost(1, 1, 16))


def test_rows_columns_and_the_diagonal():
    accesses = [ROW, COLUMN, DIAGONAL]
    assert counts(solve((32, 32), "f32", accesses, layout=Swizzle(5, 0, 5))) == [1, 1, 32]
    assert counts(solve((32, 32), "f32", accesses)) == [1, 1, 1]


def test_ldmatrix_gets_the_128_byte_swizzle():
    fill = Access([(lane // 8, lane % 8 * 8) for lane in LANES], count=8, op="store")
    read = Access([(lane % 16, lane // 16 * 8) for lane in LANES], op="ldmatrix.x4")
    best = solve((64, 64), "f16", [fill, read])
    assert (best.swizzle, counts(best), best.vector) == (Swizzle(3, 3, 3), [4, 4], 8)


def test_vectors_stay_whole_even_at_a_price():
    for best in (
        solve((32, 32), "f32", [VECTORS, COLUMN]),
        solve((32, 32), "f32", [COLUMN], vector=4),
    ):
        assert (best.vector, counts(best)[-1], best.optimal) == (4, 4, True)


def test_weights_decide_who_pays():
    # Every way to fold 64 words onto 32 banks makes one of these three collide.
    patterns = [
        [x for x in range(64) if x & 1 == 0],
        [x for x in range(64) if x & 32 == 0],
        [x for x in range(64) if x & 1 == x >> 5],
    ]
    for lightest in range(3):
        accesses = [Access(p, weight=0.5 if i == lightest else 3) for i, p in enumerate(patterns)]
        best = solve(64, "f32", accesses)
        assert counts(best) == [1 + (i == lightest) for i in range(3)]
        assert (best.wavefronts, best.ideal, best.optimal) == (7, 6.5, True)


def test_an_odd_tile_is_padded_only_if_that_is_the_only_cure():
    def transposing(rows, cols):
        by_row = [Access([(row, lane) for lane in range(min(cols, 32))]) for row in range(rows)]
        return by_row + [Access([(lane, col) for lane in LANES]) for col in range(cols)]

    for cols in (33, 48):
        best = solve((32, cols), "f32", transposing(32, cols))
        assert (best.wavefronts, best.padding_bytes) == (best.ideal, 0)

    accesses = [*transposing(32, 33), DIAGONAL, Access([(lane, 31 - lane) for lane in LANES])]
    best = solve((32, 33), "f32", accesses)
    assert best.wavefronts < solve((32, 33), "f32", accesses, max_bytes=0).wavefronts
    assert best.bytes == 32 * 33 * 4 + best.padding_bytes > 32 * 33 * 4
    assert f"({best.padding_bytes} of padding)" in str(best)


@pytest.mark.parametrize(
    ("shape", "lanes"),
    [
        ((6, 10, 10), (1, 4, 8)),
        ((10, 10, 10), (1, 4, 8)),
        ((6, 3, 18), (2, 1, 16)),
        ((10, 3, 6), (8, 1, 4)),
        ((2, 3, 10, 10), (1, 1, 4, 8)),
    ],
)
def test_a_tile_does_as_well_as_with_its_axes_merged(shape, lanes):
    corners = np.ndindex(*np.minimum(np.subtract(shape, lanes) + 1, 3))
    window = np.indices(lanes).reshape(len(shape), -1)
    flat = [np.ravel_multi_index(window + np.c_[list(corner)], shape) for corner in corners]

    def cost(extents):
        accesses = [Access(zip(*np.unravel_index(at, extents), strict=True)) for at in flat]
        return solve(extents, "f32", accesses).wavefronts

    merged = [(math.prod(shape[:cut]), math.prod(shape[cut:])) for cut in range(1, len(shape))]
    assert cost(shape) <= min(map(cost, merged))


def random_problem(rng):
    dtype, itemsize = rng.choice([("u8", 1), ("bf16", 2), ("f32", 4), ("i64", 8)])
    extents = rng.choice([[1, 2, 4, 8, 16, 32, 64], [1, 3, 4, 6, 8, 12, 17, 24, 32, 40]])
    while not 64 <= math.prod(shape := rng.choices(extents, k=rng.randint(1, 4))) <= 4096:
        pass
    target, size, accesses = rng.choice(TARGETS[8:]), math.prod(shape), []
    for _ in range(rng.randint(1, 5)):
        count = min(rng.choice([1, 1, 1, 2, 4, 16]), 16 // itemsize)
        start, step = rng.randrange(size), rng.choice([1, 2, 3, 8, 32, shape[-1], shape[-1] + 1])
        masked, coords = rng.choice([0, 0, 0.5]), []
        for lane in range(subgroup_size(target)):
            coord = np.unravel_index((start + lane * step) * count % size // count * count, shape)
            active = coord[-1] + count <= shape[-1] and rng.random() >= masked
            coords.append(coord if active else None)
        accesses.append(
            Access(coords, count, rng.choice(["load", "store"]), rng.choice([0, 1, 2.5]))
        )
    return shape, dtype, itemsize, accesses, target


def test_every_answer_keeps_the_promises():
    rng, improved = random.Random(0), 0
    for _ in range(200):
        shape, dtype, itemsize, accesses, target = random_problem(rng)
        best = solve(shape, dtype, accesses, target, effort=0.05)
        size = math.prod(shape)
        table = best.offset(tuple(np.indices(shape)))
        assert (table == best.layout.offsets()).all()
        assert len(np.unique(table)) == size and table.min() == 0 and table.max() + 1 == best.size
        assert best.size == size if size.bit_count() == 1 else best.size <= 2 * size

        def total(offsets, accesses=accesses, itemsize=itemsize, target=target):
            return sum(
                a.weight
                * wavefronts(
                    [c and offsets[c] * itemsize for c in a.coords],
                    a.count * itemsize,
                    a.op,
                    target,
                )
                for a in accesses
            )

        assert best.wavefronts == total(table)
        assert best.row_major == total(np.arange(size).reshape(shape))
        assert best.ideal <= best.wavefronts <= best.row_major
        assert best.wavefronts < best.row_major or best.layout == Layout.row_major(shape)
        improved += best.wavefronts < best.row_major
        for access in accesses:
            for *outer, col in filter(None, access.coords):
                run = table[tuple(outer)][col : col + access.count].tolist()
                assert run == list(range(run[0], run[0] + access.count))
                assert best.vector >= access.count
    assert improved > 50


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx950"])
@pytest.mark.parametrize(("dtype", "count"), [("f32", 1), ("f32", 2), ("f64", 1), ("f16", 8)])
def test_amd_transposes_reach_the_ideal(target, dtype, count):
    rows = [(0, lane * count) for lane in range(64)]
    columns = [(lane, 0) for lane in range(64)]
    accesses = [Access(c, count, op) for c in (rows, columns) for op in ("load", "store")]
    best = solve((64, 64 * count), dtype, accesses, target)
    assert best.wavefronts == best.ideal < best.row_major
    assert best.estimated or target != "gfx90a"


@pytest.mark.parametrize(
    ("layout", "column", "size", "vector"),
    [
        ("row_major", 32, 1024, 4),
        (Swizzle(3, 2, 3), 4, 1024, 4),
        (XorMap([2, 1]), 32, 1024, 1),
        (Layout((32, 32)), 1, 1024, 1),
        (Layout((32, 32), (34, 1)), 2, 31 * 34 + 32, 2),
        (Layout(((2, 16), (4, 8)), ((4, 64), (1, 8))), 16, 1024, 4),
        (compose(Swizzle(4, 1, 5), Layout((32, 32), (64, 1))), 2, 32 * 64 - 32, 2),
    ],
    ids=str,
)
def test_a_given_layout_is_priced_and_not_changed(layout, column, size, vector):
    given = solve((32, 32), "f32", [COLUMN], layout=layout)
    assert (given.wavefronts, given.row_major, given.size, given.vector) == (
        column,
        32,
        size,
        vector,
    )
    assert (given.offset(tuple(np.indices((32, 32)))) == given.layout.offsets()).all()
    on_cpu = solve((32, 32), "f32", [], None, layout=layout)
    assert (on_cpu.layout, on_cpu.wavefronts) == (given.layout, 0)


def test_a_vector_that_a_given_layout_breaks_counts_as_scalars():
    given = solve((32, 32), "f32", [VECTORS], layout=Layout((32, 32)))
    assert given.costs == (Cost(wavefronts=4 * 8, ideal=4, row_major=4),)


def test_a_flat_tile_takes_a_layout_of_any_rank():
    given = solve(6, "f32", [], layout=Layout((2, 3), (3, 1)))
    assert [given.offset(i) for i in range(6)] == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize("target", ["sm_90", None])
def test_nothing_to_solve_gives_row_major(target):
    best = solve((5, 7), "u8", [Access([None] * 32)], target)
    assert (best.swizzle, best.size, best.vector, best.wavefronts) == (None, 35, 16, 0)
    assert best.offset((4, 6)) == 34


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": (32, 0)}, "positive integers"),
        ({"shape": "32x32"}, "positive integers"),
        ({"shape": ()}, "1 to 8 axes"),
        ({"shape": (10**9, 10**9)}, "at most 1,048,576 elements"),
        ({"dtype": "complex256"}, "not a supported dtype"),
        ({"target": "sm_1"}, "no bank model"),
        ({"accesses": ROW}, "a list of Access"),
        ({"accesses": [[(0, 0)]]}, "access 0 must be an Access"),
        ({"accesses": [ROW] * 5000}, "at most 4096 accesses"),
        ({"accesses": [ROW, Access([None, (0, 32)])]}, r"access 1, lane 1: \(0, 32\) is outside"),
        ({"accesses": [Access([(0, -1)])]}, "outside"),
        ({"accesses": [Access([(0, 1 << 80)])]}, "outside"),
        ({"accesses": [Access([3])]}, "takes 2 coordinates, not 1"),
        ({"accesses": [Access([(0, 2)], count=4)]}, "not aligned"),
        ({"accesses": [Access([(0, 0)], count=8)]}, "32 bytes"),
        ({"accesses": [Access([(0, 4)], count=4)], "shape": (4, 6)}, "past the end of a row"),
        ({"accesses": [Access([(0, 0)] * 64)]}, "at most 32 lanes"),
        ({"accesses": [Access([(0, 0)] * 8, 2, "ldmatrix.x1")]}, "rows of 4 elements"),
        (
            {"accesses": [Access([(0, 0)] * 8, op="ldmatrix.x1")], "layout": Swizzle(5, 0, 5)},
            "breaks up the rows",
        ),
        ({"layout": "column_major"}, "a layout is"),
        ({"layout": Layout((16, 64))}, "the tile has shape"),
        ({"layout": Layout((32, 32), (31, 1))}, "share offset 31"),
        ({"layout": Layout((32, 32), (32, -1))}, "negative offsets"),
        ({"layout": Layout((32, 32), (1 << 55, 1))}, "past any shared memory"),
        ({"vector": 3}, "power of two"),
        ({"max_bytes": -1}, "count of bytes"),
        ({"effort": math.nan}, "effort must be"),
    ],
)
def test_bad_problems(changes, cause):
    with pytest.raises(LayoutError, match=cause):
        solve(**{"shape": (32, 32), "dtype": "f32", "accesses": [], **changes})


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Access([(0, 0.5)]), "tuple of integers"),
        (lambda: Access(range(10**12)), "more than 64 lanes"),
        (lambda: Access([0], count=3), "count must be"),
        (lambda: Access([0], op="atomic"), "unknown op"),
        (lambda: Access([0], weight=-1), "weight must be"),
        (lambda: Access([0], weight=math.nan), "weight must be"),
        (lambda: solve((4, 4), "f32", []).offset((1, 4)), "outside"),
        (lambda: solve((4, 4), "f32", []).offset(1), "has 2 axes"),
        (lambda: solve((4, 4), "f32", []).c_expression("i"), "give 2 names"),
    ],
)
def test_bad_values(make, cause):
    with pytest.raises(LayoutError, match=cause):
        make()
