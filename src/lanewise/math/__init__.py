"""Maths in kernels, with stated error bounds. It is written in the kernel language itself.

An ulp is the gap between floats at the exact result. The bounds hold for f32 and f64; f16 and bf16
compute in f32 and round once more, and integers become f32. Special cases follow C99, and a domain
error gives NaN. The `fast_` functions are the hardware's approximations, where it has them.
Each function takes small arrays too, element by element.
"""

from lanewise._compiler.frontend.functions import take_arrays as _take_arrays
from lanewise._core.missing import explain_unknown_names as _explain_unknown_names
from lanewise.math._erf import erf, erfc
from lanewise.math._exact import ceil, copysign, floor, fma, isfinite, isinf, isnan, rint, trunc
from lanewise.math._exp import exp, exp2, expm1
from lanewise.math._fast import (
    fast_cos,
    fast_div,
    fast_exp,
    fast_exp2,
    fast_log,
    fast_log2,
    fast_rsqrt,
    fast_sin,
    fast_tanh,
)
from lanewise.math._hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from lanewise.math._integers import clz, ctz, mulhi, popcount
from lanewise.math._log import log, log1p, log2, log10
from lanewise.math._pow import pow
from lanewise.math._roots import cbrt, hypot, rsqrt, sqrt
from lanewise.math._trig import acos, asin, atan, atan2, cos, sin, tan

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cbrt",
    "ceil",
    "clz",
    "copysign",
    "cos",
    "cosh",
    "ctz",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fast_cos",
    "fast_div",
    "fast_exp",
    "fast_exp2",
    "fast_log",
    "fast_log2",
    "fast_rsqrt",
    "fast_sin",
    "fast_tanh",
    "floor",
    "fma",
    "hypot",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "mulhi",
    "popcount",
    "pow",
    "rint",
    "rsqrt",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
]

_take_arrays(*map(globals().get, __all__))
_explain_unknown_names(globals())
