"""Running maths functions over arrays, and measuring their error."""

import math

import ml_dtypes
import numpy as np
from support import random_bits

import lanewise as lw
from lanewise import grid

# Where `longdouble` is only a double, the reference for f64 has an error of its own.
WIDE = np.longdouble
SLACK = 0.002 if np.finfo(WIDE).nmant > 52 else 1.0


@lw.kernel
def apply_each(functions: lw.Const[tuple], operands, out):
    i = grid.thread_id()
    if i < out.shape[1]:
        for row, (function, arity) in lw.static(enumerate(functions)):
            out[row, i] = function(*(operands[row, k, i] for k in lw.static(range(arity))))


def run(device, jobs):
    """The results of `{function: operands}`, from one kernel. All operands are of one length.

    In place of a device, a target's name runs that target's code under the checker.
    """
    first = next(iter(jobs.values()))[0]
    operands = np.zeros((len(jobs), max(map(len, jobs.values())), len(first)), first.dtype)
    for row, arrays in zip(operands, jobs.values(), strict=True):
        row[: len(arrays)] = arrays
    out = np.zeros((len(jobs), len(first)), first.dtype)
    functions = tuple((function, len(arrays)) for function, arrays in jobs.items())
    launch = -(-len(first) // 128), 128
    if isinstance(device, str):
        report = apply_each.check(device)[launch](functions, operands, out)
        assert report.ok, report
    else:
        narrow = lw.device("cpu", subgroup_size=4)  # it compiles several times faster
        apply_each.on(narrow if device.name == "cpu" else device)[launch](functions, operands, out)
    return dict(zip(jobs, out, strict=True))


def special_values(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 1 - float(info.epsneg), 1 + float(info.eps), math.inf]
    sizes += map(float, (info.smallest_subnormal, info.tiny, info.eps, info.max, info.max / 2))
    sizes += [2.0**info.nmant + 1, 2.0 ** (info.nmant + 1)]
    return np.array([math.nan, *sizes, *(-float(size) for size in sizes)]).astype(dtype)


def sample(rng, dtype, count, low=-10.0, high=10.0):
    """Any bits, everyday magnitudes, and the interval with its two ends, a quarter each."""
    part = count // 4
    everyday = rng.choice([-1, 1], part) * 2 ** rng.uniform(-12, 12, part)
    inset = (high - low) * 2 ** rng.uniform(-1 - ml_dtypes.finfo(dtype).nmant, 0, part)
    ends = np.where(rng.random(part) < 0.5, low + inset, high - inset)
    chosen = np.concatenate([everyday, rng.uniform(low, high, part), ends]).astype(dtype)
    return np.concatenate([chosen, random_bits(rng, dtype, count - 3 * part)])


def with_special_pairs(x, y):
    """`x` and `y`, each followed by its half of every pair of special values."""
    first, second = np.meshgrid(*[special_values(x.dtype)] * 2)
    return np.concatenate([x, first.ravel()]), np.concatenate([y, second.ravel()])


def wide(x):
    with np.errstate(invalid="ignore"):
        return x.astype(np.float64).astype(WIDE)


def ulp_errors(found, exact, floor=0.0):
    """Errors in ulps of `max(abs(exact), floor)`. A wrong special value is infinitely wrong."""
    info = ml_dtypes.finfo(found.dtype)
    with np.errstate(all="ignore"):
        found, top = wide(found), WIDE(2) ** info.maxexp
        size = np.clip(np.abs(exact), max(floor, float(info.tiny)), float(info.max))
        gap = np.ldexp(WIDE(1), np.frexp(size)[1] - 1 - info.nmant)
        errors = np.abs(np.clip(found, -top, top) - np.clip(exact, -top, top)) / gap
    special = ~np.isfinite(exact) | np.isnan(found) | (exact == 0) & (floor == 0)
    wrong_zero = (found == 0) & (np.signbit(found) != np.signbit(exact)) & (floor == 0)
    same = (found == exact) | np.isnan(found) & np.isnan(exact)
    return np.where(wrong_zero, np.inf, np.where(same, 0, np.where(special, np.inf, errors)))


def assert_within(errors, bound, *operands, name="the result"):
    at = np.argmax(errors - bound)
    where = ", ".join(repr(float(x[at])) for x in operands)
    assert (errors <= bound + SLACK).all(), f"{name} is off by {float(errors[at]):.3f} at {where}"


def assert_identical(found, expected, *operands, name="the result"):
    """Equal values, with zeros of the same sign; any NaN matches any other."""
    errors = np.where(ulp_errors(found, wide(expected)) == 0, 0, np.inf)
    assert_within(errors, 0, *operands, name=name)
