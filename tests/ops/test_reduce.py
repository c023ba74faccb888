import numpy as np
import pytest
from ops_support import ALL, cases, checked, on, run, sample, views
from support import DTYPES

import lanewise as lw
from lanewise import ops

FUNCTIONS = {"sum": np.sum, "max": np.max, "min": np.min, "argmax": np.argmax}


def compare(device, name, a, axis):
    """Sums are of small whole numbers, which every order adds exactly."""
    actual = run(device, getattr(ops, name), a, axis)
    half = name == "sum" and a.dtype in (DTYPES["f16"], DTYPES["bf16"])
    with np.errstate(invalid="ignore"):
        wanted = FUNCTIONS[name](a.astype(np.float32) if half else a, axis)
    wanted = np.asarray(wanted.astype(a.dtype) if half else wanted)
    assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
    np.testing.assert_array_equal(actual.astype(np.longdouble), wanted.astype(np.longdouble))


@pytest.mark.parametrize("name", ["sum", "argmax"])
@cases(
    "shape",
    {
        (70, 1): "cpu8 emulated",
        (9, 37): "cpu32 cpu64 emulated",
        (3, 2, 1100): "cpu8 emulated",
        (2, 40_001): ALL,
    },
)
def test_rows_of_every_kind(device, name, shape):
    compare(device, name, sample(shape, np.float32), -1)


# An emulated GPU is slow to compile narrow loads, so it takes each type once.
EMULATED = {
    "i8": "max",
    "u16": "sum",
    "i32": "argmax",
    "u64": "max",
    "f16": "min",
    "bf16": "argmax",
    "f64": "sum",
}


@cases(
    "name dtype",
    {
        (name, dtype): "cpu8 emulated" if EMULATED.get(dtype) == name else "cpu8"
        for name in FUNCTIONS
        for dtype in ("bool", *EMULATED)
    },
)
def test_types_follow_numpy(device, name, dtype):
    compare(device, name, sample((3, 20), DTYPES[dtype]), None)


@on("cpu8 emulated")
def test_integer_sums_are_wide_and_wrap_at_64_bits(device):
    compare(device, "sum", np.full(60, np.iinfo(np.int32).max, np.int32), None)
    compare(device, "sum", np.full(60, np.iinfo(np.uint64).max, np.uint64), None)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nan_infinities_and_ties(device, name):
    a = sample((9, 37), np.float32)
    a[0, 30] = a[1, [5, 20]] = a[2, 9] = a[3, 0] = np.nan
    a[2, 3] = a[3, 1] = a[4, [7, 33]] = np.inf
    a[4, 8] = a[5] = -np.inf
    a[6], a[7] = np.nan, 2
    compare(device, name, a, -1)


@on(ALL)
def test_the_first_of_equals_wins_across_blocks(device):
    a = sample((2, 40_001), np.float32)
    a[0, [39_000, 17_000, 4_500, 30_000]] = 99
    a[1, [36_001, 5_000]], a[1, 3] = np.nan, np.inf
    compare(device, "argmax", a, -1)


def test_views(device):
    a = sample((9, 37), np.float32)
    for view in [*views(a), np.broadcast_to(a[0], a.shape)]:
        compare(device, "sum", view, -1)
    compare(device, "argmax", views(a)[3], None)


def test_halves_accumulate_in_f32(device):
    assert run(device, ops.sum, np.ones(4096, np.float16)) == 4096


def test_a_sum_is_accurate_and_has_the_same_bits_wherever_the_values_lie(device):
    a = np.random.default_rng(0).random((1, 300_000), np.float32)
    first, *others = (run(device, ops.sum, x) for x in (a, a, views(a)[0]))
    assert others == [first, first]
    np.testing.assert_allclose(first, a.sum(dtype=np.float64), rtol=3e-7)


def test_no_elements(device):
    compare(device, "sum", np.zeros((3, 0), np.float32), -1)
    compare(device, "sum", np.zeros((3, 0), np.float32), None)
    compare(device, "max", np.zeros((0, 3), np.float32), -1)
    compare(device, "max", np.array(4, np.float32), None)
    for name in ("max", "min", "argmax"):
        with pytest.raises(lw.LaunchError, match=f"`{name}` of no elements"):
            run(device, getattr(ops, name), np.zeros((3, 0), np.float32), -1)


@pytest.mark.parametrize("name", ["sum", "max", "argmax"])
def test_clean_under_the_checker(checked_target, name):
    with checked(checked_target) as (device, _):
        for shape in (9, 37), (2, 20_001):
            compare(device, name, sample(shape, np.float32), -1)
