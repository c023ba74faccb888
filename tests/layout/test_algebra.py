"""The algebra's laws, by brute force on random nested, zero-stride and non-dividing layouts."""

import itertools
import math
import random

import pytest

from lanewise import LayoutError
from lanewise.layout import (
    Layout,
    Swizzle,
    coalesce,
    complement,
    compose,
    left_inverse,
    logical_divide,
    logical_product,
    parse,
    right_inverse,
    zipped_divide,
)


def flat(nested):
    return [nested] if isinstance(nested, int) else [x for item in nested for x in flat(item)]


def at(layout, index):
    """The reference evaluation. The last mode has no end."""
    *modes, (_, last) = zip(flat(layout.shape), flat(layout.stride), strict=True)
    offset = 0
    for extent, stride in modes:
        index, digit = divmod(index, extent)
        offset += digit * stride
    return offset + index * last


def table(layout):
    return [at(layout, i) for i in range(math.prod(flat(layout.shape)))]


def refines(fine, coarse):
    if isinstance(coarse, int):
        return math.prod(flat(fine)) == coarse
    return isinstance(fine, tuple) and len(fine) == len(coarse) and all(map(refines, fine, coarse))


def random_layout(rng, limit=48):
    def shape(depth):
        if depth == 0 or rng.random() < 0.3 * (3 - depth):
            return rng.choice([1, 2, 2, 3, 4, 4, 5, 6])
        return tuple(shape(depth - 1) for _ in range(rng.randint(1, 3)))

    def stride(part):
        if isinstance(part, int):
            return rng.choice([0, 1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 12, 16, 24])
        return tuple(map(stride, part))

    while math.prod(flat(extents := shape(2))) > limit:
        pass
    return Layout(extents, stride(extents))


def random_packed(rng, gaps=True):
    """A one-to-one layout whose strides divide one another, with its modes shuffled."""
    modes, stride = [], 1
    for _ in range(rng.randint(1, 3)):
        stride *= rng.choice([1, 1, 2, 3]) if gaps else 1
        modes.append((rng.choice([1, 2, 3, 4]), stride))
        stride *= modes[-1][0]
    rng.shuffle(modes)
    return Layout(*zip(*modes, strict=True))


def attempts(operation, make, count=400):
    """`(arguments, result or None)` for seeded random arguments; both outcomes must be common."""
    rng = random.Random(operation.__name__)
    results = []
    for arguments in (make(rng) for _ in range(count)):
        try:
            results.append((arguments, operation(*arguments)))
        except LayoutError:
            results.append((arguments, None))
    assert sum(result is not None for _, result in results) > count // 4
    return results


def one(rng):
    return (random_layout(rng),)


def two(rng):
    return random_layout(rng), random_layout(rng, 24)


def factorisations(n):
    if n == 1:
        yield []
    for first in range(2, n + 1):
        if n % first == 0:
            yield from ([first, *rest] for rest in factorisations(n // first))


def some_layout_gives(offsets, shape):
    for split in itertools.product(*(factorisations(extent) for extent in flat(shape))):
        extents = [extent for leaf in split for extent in leaf]
        strides = [offsets[math.prod(extents[:k])] for k in range(len(extents))]
        if table(Layout([*extents, 1], [*strides, 0])) == offsets:
            return True
    return False


def test_calls_match_the_reference():
    rng = random.Random(0)
    for layout in (random_layout(rng) for _ in range(200)):
        assert [layout(i) for i in range(60)] == [at(layout, i) for i in range(60)]
        assert layout.offsets().ravel(order="F").tolist() == table(layout)
        assert (layout.size(), layout.cosize()) == (len(table(layout)), max(table(layout)) + 1)
        assert parse(str(layout)) == layout


def test_compose_is_right_and_raises_only_if_no_layout_exists():
    results = attempts(compose, two, 1000)
    for (outer, inner), result in results:
        wanted = [at(outer, offset) for offset in table(inner)]
        if result is None:
            assert not some_layout_gives(wanted, inner.shape), (outer, inner)
        else:
            assert table(result) == wanted, (outer, inner)
            assert refines(result.shape, inner.shape)
    assert sum(result is None for _, result in results) > 100


def test_coalesce_keeps_every_offset_and_is_minimal():
    for (layout,), result in attempts(coalesce, one):
        assert table(result) == table(layout)
        modes = list(zip(flat(result.shape), flat(result.stride), strict=True))
        assert len(modes) == result.rank()
        assert result.size() == 1 or 1 not in flat(result.shape)
        assert all(n * step != after for (n, step), (_, after) in itertools.pairwise(modes))
        by_mode = coalesce(layout, (1,) * layout.rank())
        assert list(by_mode) == [coalesce(mode) for mode in layout]


def test_complement_is_increasing_disjoint_and_reaches_the_target():
    cases = attempts(complement, lambda rng: (random_layout(rng), rng.randint(1, 100)))
    for (layout, target), result in cases:
        if result is not None:
            starts, offsets = table(result), set(table(layout))
            covered = {start + offset for start in starts for offset in offsets}
            assert starts == sorted(set(starts))
            assert len(covered) == len(starts) * len(offsets)
            assert max(covered) + 1 >= target


def test_complement_of_dividing_strides_leaves_no_gap_and_no_spare_copy():
    rng = random.Random(1)
    for _ in range(200):
        layout, target = random_packed(rng), rng.randint(1, 200)
        covered = sorted(a + b for a in table(layout) for b in table(complement(layout, target)))
        period = max([1] + [m.shape * m.stride for m in layout if m.shape > 1])
        assert covered == list(range(math.ceil(target / period) * period))


def test_right_inverse():
    for (layout,), inverse in attempts(right_inverse, one):
        assert [at(layout, index) for index in table(inverse)] == list(range(inverse.size()))
        assert max(table(inverse)) < layout.size()
    rng = random.Random(2)
    for layout in (random_packed(rng) for _ in range(200)):
        assert right_inverse(layout).size() == min(set(range(2000)) - set(table(layout)))


def test_left_inverse():
    rng = random.Random(3)
    packed = [((each,), left_inverse(each)) for each in (random_packed(rng) for _ in range(200))]
    for (layout,), inverse in attempts(left_inverse, one) + packed:
        if inverse is not None:
            assert [at(inverse, offset) for offset in table(layout)] == list(range(layout.size()))
            assert inverse.size() >= layout.cosize()


def test_logical_divide_keeps_the_tile_and_loses_no_element():
    for (layout, tile), result in attempts(logical_divide, two):
        if result is not None:
            indices = table(logical_divide(Layout(layout.size()), tile))
            assert table(result) == [at(layout, index) for index in indices]
            assert indices[: tile.size()] == table(tile)
            assert set(indices) >= set(range(layout.size()))
            assert len(set(indices)) == len(set(table(tile))) * result[1].size()
            assert result.rank() == 2 and refines(result[0].shape, tile.shape)


def test_dividing_by_mode_gives_each_tile_its_block():
    rng = random.Random(4)
    for _ in range(60):
        rows, cols, height, width = (rng.randint(2, 7) for _ in range(4))
        layout = Layout((rows, cols, 2), (rng.randint(0, 9), rng.randint(0, 9), 100))
        divided = logical_divide(layout, (height, width))
        zipped = zipped_divide(layout, (height, width))
        assert zipped.shape == ((height, width), (-(-rows // height), -(-cols // width), 2))
        for row, col in itertools.product(range(rows), range(cols)):
            (i, y), (j, x) = divmod(row, height), divmod(col, width)
            wanted = row * layout.stride[0] + col * layout.stride[1] + 100
            assert divided((y, i), (x, j), 1) == zipped((y, x), (i, j, 1)) == wanted


def test_zipped_divide_by_one_layout_is_logical_divide():
    for (layout, tile), result in attempts(zipped_divide, two, 100):
        assert result is None or result == logical_divide(layout, tile)


def test_logical_product_places_copies_that_do_not_overlap():
    for (layout, pattern), result in attempts(logical_product, two):
        if result is not None:
            assert result[0] == layout and refines(result[1].shape, pattern.shape)
            assert len(set(table(result))) == len(set(table(layout))) * len(set(table(pattern)))
            # The copies lie in the pattern's order.
            starts = [
                start for _, start in sorted(zip(table(pattern), table(result[1]), strict=True))
            ]
            assert starts == sorted(starts)


def test_operations_reach_through_a_swizzle():
    tile = compose(Swizzle(2, 1, 2), Layout((4, 8), (8, 1)))
    assert [coalesce(tile)(i) for i in range(32)] == [tile(i) for i in range(32)]
    assert compose(tile, Layout(8, 4))(5) == tile(0, 5)
    assert logical_divide(tile, (2, 4))((1, 1), (2, 1)) == tile(3, 6)
    assert zipped_divide(tile, (2, 4))((1, 2), (1, 1)) == tile(3, 6)
    assert compose(Swizzle(1, 0, 1), tile)(3, 0) == Swizzle(1, 0, 1)(tile(3, 0))
    assert left_inverse(tile.swizzle) == right_inverse(tile.swizzle) == tile.swizzle


@pytest.mark.parametrize(
    ("operation", "arguments", "wanted"),
    [
        (compose, ["(6,2):(8,2)", "(4,3):(3,1)"], "((2,2),3):((24,2),8)"),
        (compose, ["20:2", "(5,4):(4,1)"], "(5,4):(8,2)"),
        (compose, ["8:2", "4:-1"], "4:-2"),
        (complement, ["(2,2):(1,6)", 24], "(3,2):(2,12)"),
        (complement, ["(4,10):(1,10)"], "2:4"),
        (logical_divide, ["(4,2,3):(2,1,8)", "4:2"], "((2,2),(2,3)):((4,1),(2,8))"),
        (logical_divide, ["6:1", 4], "(4,2):(1,4)"),
        (logical_product, ["(2,2):(4,1)", "6:1"], "((2,2),(2,3)):((4,1),(2,8))"),
        (left_inverse, ["(32,32):(33,1)"], "(33,32):(32,1)"),
        # Far too large to list.
        (compose, ["(1048576,1048576):(1048576,1)", "1073741824:2"], "(524288,2048):(2097152,1)"),
    ],
)
def test_worked_examples(operation, arguments, wanted):
    values = [parse(each) if isinstance(each, str) else each for each in arguments]
    assert str(operation(*values)) == wanted


@pytest.mark.parametrize(
    ("outer", "inner", "offsets"),
    [
        ("(4,6,8):(2,3,5)", "6:3", "0, 6, 7, 8, 9, 15"),
        ("(6,2):(1,7)", "(3,2):(2,3)", "0, 2, 4, 3, 5, 8"),
        ("(2,2):(1,7)", "3:1", "0, 1, 7"),
    ],
)
def test_compositions_that_others_get_wrong_name_the_true_offsets(outer, inner, offsets):
    with pytest.raises(LayoutError, match=f"no layout of that shape has the offsets {offsets}$"):
        compose(parse(outer), parse(inner))


@pytest.mark.parametrize(
    ("operation", "arguments", "cause"),
    [
        (left_inverse, ["(2,2):(2,3)"], "interleave"),
        (left_inverse, ["(2,2):(1,0)"], "repeats offsets"),
        (complement, ["(2,2):(1,1)"], "overlap"),
        (complement, ["4:-1"], "negative offsets"),
        (complement, ["(2,2):(1,3)", 12], "stop short of 12"),
        (complement, ["4:1", 0], "at least 1"),
        (logical_divide, ["12:1", "(2,2):(1,3)"], "no tile would hold index 2"),
        (compose, ["(2,2):(1,7)", "2:-1"], "negative offsets"),
        (compose, ["(3,2):(1,7)", "1000000000:1"], "too many to check"),
        (logical_product, ["Sw<1,0,1> o 4:1", 2], "takes a Layout"),
    ],
)
def test_refusals(operation, arguments, cause):
    with pytest.raises(LayoutError, match=cause):
        operation(*[parse(each) if isinstance(each, str) else each for each in arguments])
