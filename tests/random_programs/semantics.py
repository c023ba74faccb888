"""The rules for fixed types, in Python. Types are names; integers are ints; floats are NumPy's."""

import math

import numpy as np
from support import DTYPES

INTEGERS = ("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64")
FLOATS = ("f16", "bf16", "f32", "f64")


def bits(kind):
    return int(kind.lstrip("iubf"))


def limits(kind):
    return int(np.iinfo(DTYPES[kind]).min), int(np.iinfo(DTYPES[kind]).max)


def promote(a, b):
    """The type of `a + b`, or None if that is an error."""
    if a in INTEGERS and b in INTEGERS:
        result = np.promote_types(DTYPES[a], DTYPES[b])
        return None if result.kind == "f" else f"{result.kind}{8 * result.itemsize}"
    if a in INTEGERS or b in INTEGERS:
        real, whole = (a, b) if b in INTEGERS else (b, a)
        return widen(real) if bits(whole) > 8 else real
    return "f32" if {a, b} == {"f16", "bf16"} else max(a, b, key=bits)


def widen(kind):
    """The type in which many numbers of this kind are added up."""
    return kind if bits(kind) >= 32 else "f32" if kind in FLOATS else f"{kind[0]}32"


def is_narrow(kind):
    """Whether a literal that meets it at a branch gives a Python integer."""
    return kind in INTEGERS and bits(kind) < 32


def to(kind, x):
    """`lw.<kind>(x)`."""
    if kind in FLOATS:
        exact = np.longdouble(x) if isinstance(x, int) else np.float64(x)
        return DTYPES[kind](np.float32(exact) if kind == "bf16" else exact)
    low, high = limits(kind)
    if isinstance(x, int):
        return (x - low) % (high - low + 1) + low
    x = float(x)
    return 0 if math.isnan(x) else int(min(max(x, low), high))


def least(a, b):
    return b if a != a or b < a or (a == b and math.copysign(1, b) < 0) else a


def greatest(a, b):
    return b if a != a or b > a or (a == b and math.copysign(1, b) > 0) else a
