"""Element types and how two of them promote.

A pickled dtype names this module, so it stays here and not in `_core`.
"""

from __future__ import annotations

import builtins
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from lanewise._core import missing as _missing
from lanewise._core.errors import CompileError, Error
from lanewise._core.lazy import lazy

if TYPE_CHECKING:
    from numpy.typing import NDArray

Category = Literal["bool", "signed", "unsigned", "float", "complex"]

FP8_NAN = 0x7F  # the bits of the NaN that a cast to either 8-bit float gives


class FloatFormat(NamedTuple):
    """The fields of a float, after its sign bit."""

    exponent_bits: int
    fraction_bits: int
    # If so, the highest exponent is for infinities and NaN. If not, only all ones is a NaN.
    has_infinity: builtins.bool = True

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def largest(self) -> float:
        last_place = 2.0**-self.fraction_bits
        if self.has_infinity:
            return math.ldexp(2 - last_place, self.bias)
        return math.ldexp(2 - 2 * last_place, self.bias + 1)


class ForeignNames(NamedTuple):
    """What other libraries call a dtype."""

    name: str  # in NumPy or ml-dtypes, and in PyTorch
    dlpack_code: int
    in_numpy: builtins.bool = True  # and not only in ml-dtypes


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. Calling one casts; on the host that gives a NumPy scalar."""

    name: str
    kind: Category
    bits: int
    _foreign: ForeignNames
    _format: FloatFormat | None = None

    @lazy
    def numpy(self) -> np.dtype[Any]:
        """NumPy's dtype for the same values."""
        if self._foreign.in_numpy:
            return np.dtype(self._foreign.name)
        import ml_dtypes  # slower to import than all the rest, so only where it is needed

        scalar_type: type[np.generic] = getattr(ml_dtypes, self._foreign.name)
        return np.dtype(scalar_type)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The same, under the name that NumPy looks for. So `np.zeros(3, lw.f32)` works."""
        return self.numpy

    @lazy
    def _is_narrow_float(self) -> builtins.bool:
        """Whether it is a float that is only stored and moved. Arithmetic on it is done in f32."""
        return self.is_float and self.bits < 32

    @lazy
    def _is_fp8(self) -> builtins.bool:
        """Whether it is an 8-bit float. A cast to one saturates, and arithmetic on it gives f32."""
        return self.is_float and self.bits == 8

    @lazy
    def _is_complex(self) -> builtins.bool:
        """Whether it is a pair of floats. Only the front end has those: the IR sees their parts."""
        return self.kind == "complex"

    @lazy
    def _part(self) -> DType:
        """The type of a number's `.real`."""
        return (f32 if self.bits == 64 else f64) if self._is_complex else self

    @lazy
    def itemsize(self) -> int:
        """Bytes per element in memory."""
        return max(self.bits // 8, 1)

    @lazy
    def is_integer(self) -> builtins.bool:
        """Whether it is signed or unsigned; `bool` is neither."""
        return self.kind in ("signed", "unsigned")

    @lazy
    def is_float(self) -> builtins.bool:
        """Whether it is a floating-point type, of any width."""
        return self.kind == "float"

    @lazy
    def min(self) -> Any:
        """The lowest finite value."""
        if self.is_float or self._is_complex:
            return -self.max
        return -(1 << self.bits - 1) if self.kind == "signed" else 0

    @lazy
    def max(self) -> Any:
        """The highest finite value."""
        if self._part._format:
            return self._part._format.largest
        return (1 << self.bits - (self.kind == "signed")) - 1

    def __call__(self, value: Any) -> Any:
        if isinstance(value, int) and self.is_integer:
            return self.numpy.type((value - self.min) % (1 << self.bits) + self.min)
        if isinstance(value, int) and not isinstance(value, builtins.bool):
            value = value if -(1 << 63) <= value < 1 << 64 else float(value)
        return convert(np.asarray(value), self)[()]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


bool = DType("bool", "bool", 1, ForeignNames("bool", 6))
i8 = DType("i8", "signed", 8, ForeignNames("int8", 0))
i16 = DType("i16", "signed", 16, ForeignNames("int16", 0))
i32 = DType("i32", "signed", 32, ForeignNames("int32", 0))
i64 = DType("i64", "signed", 64, ForeignNames("int64", 0))
u8 = DType("u8", "unsigned", 8, ForeignNames("uint8", 1))
u16 = DType("u16", "unsigned", 16, ForeignNames("uint16", 1))
u32 = DType("u32", "unsigned", 32, ForeignNames("uint32", 1))
u64 = DType("u64", "unsigned", 64, ForeignNames("uint64", 1))
f8e4m3 = DType(
    "f8e4m3",
    "float",
    8,
    ForeignNames("float8_e4m3fn", 10, in_numpy=False),
    FloatFormat(4, 3, has_infinity=False),
)
f8e5m2 = DType(
    "f8e5m2", "float", 8, ForeignNames("float8_e5m2", 12, in_numpy=False), FloatFormat(5, 2)
)
f16 = DType("f16", "float", 16, ForeignNames("float16", 2), FloatFormat(5, 10))
bf16 = DType("bf16", "float", 16, ForeignNames("bfloat16", 4, in_numpy=False), FloatFormat(8, 7))
f32 = DType("f32", "float", 32, ForeignNames("float32", 2), FloatFormat(8, 23))
f64 = DType("f64", "float", 64, ForeignNames("float64", 2), FloatFormat(11, 52))

ALL = tuple(x for x in globals().values() if isinstance(x, DType))  # that the IR has
c64 = DType("c64", "complex", 64, ForeignNames("complex64", 5))
c128 = DType("c128", "complex", 128, ForeignNames("complex128", 5))
WITH_COMPLEX = (*ALL, c64, c128)
_BY_NUMPY = {dtype.numpy: dtype for dtype in WITH_COMPLEX if dtype._foreign.in_numpy}
_BY_NAME = {name: dtype for dtype in WITH_COMPLEX for name in (dtype.name, dtype._foreign.name)}
_INTEGERS = {(dtype.kind, dtype.bits): dtype for dtype in ALL if dtype.is_integer}


def signed(bits: int) -> DType:
    return _INTEGERS["signed", bits]


def unsigned(bits: int) -> DType:
    return _INTEGERS["unsigned", bits]


def from_numpy(spec: np.dtype[Any]) -> DType | None:
    """The dtype that has the same values as one of NumPy's or ml-dtypes', if there is one."""
    found = _BY_NUMPY.get(spec)
    if found is None and spec.type.__module__ == "ml_dtypes" and spec.isnative:
        return _BY_NAME.get(spec.type.__name__)
    return found


def find(spec: object) -> DType | None:
    """The dtype that a Lanewise, NumPy or PyTorch dtype, or the name of one, stands for."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str):
        return _BY_NAME.get(spec)
    if isinstance(spec, np.dtype):
        return from_numpy(spec)
    if isinstance(spec, type) and issubclass(spec, np.generic):
        return _BY_NAME.get(spec.__name__)
    if type(spec).__module__ == "torch" and type(spec).__name__ == "dtype":
        return _BY_NAME.get(str(spec).removeprefix("torch."))
    return None


def require(spec: object, error: type[Error]) -> DType:
    """Like `find`, but raises `error` for anything that is not a dtype."""
    dtype = find(spec)
    if dtype is None:
        cause, fix = (
            f"{spec!r} is not a supported dtype",
            f"use one of {', '.join(map(str, WITH_COMPLEX))}",
        )
        if missing := _missing.find(str(getattr(spec, "__name__", spec)).removeprefix("torch.")):
            cause, fix = f"{cause}: {missing.cause}", missing.instead
        raise CompileError(cause, fix) if error is CompileError else error(f"{cause}; {fix}")
    return dtype


def promote(a: DType, b: DType) -> DType | None:
    """The type in which `a` and `b` combine; None for u64 with a signed type."""
    if a is b or b is bool:
        return a
    if a is bool:
        return b
    if a._is_fp8 or b._is_fp8:
        return f64 if f64 in (a, b) else f32
    if a.is_float != b.is_float:
        real, whole = (a, b) if a.is_float else (b, a)
        return f32 if real._is_narrow_float and whole.bits >= real.bits else real
    if a.kind == b.kind:
        # Two different floats of one width, such as f16 and bf16, meet in f32.
        return f32 if a.bits == b.bits else max(a, b, key=lambda dtype: dtype.bits)
    with_sign, without = (a, b) if a.kind == "signed" else (b, a)
    return _INTEGERS.get(("signed", max(with_sign.bits, 2 * without.bits)))


def convert(values: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """The language's cast. To an integer, others wrap and floats saturate, with NaN as 0."""
    with np.errstate(all="ignore"):
        if dtype._is_fp8 and values.dtype != dtype.numpy:
            clamped = np.clip(values.astype(np.float32), dtype.min, dtype.max)
            # The hardware drops the sign and the payload of a NaN.
            nan = np.array(FP8_NAN, np.uint8).view(dtype.numpy)
            return np.where(np.isnan(clamped), nan, clamped.astype(dtype.numpy))
        if dtype._is_fp8:
            return values
        from_float = values.dtype.kind not in "biu"
        if not (dtype._foreign.in_numpy and values.dtype.type.__module__ == "numpy"):
            values = values.astype(np.float32)  # ml-dtypes' floats convert by way of f32
        if not (from_float and dtype.is_integer):
            return values.astype(dtype.numpy)
        wide = values.astype(np.float64)
        too_high = wide >= float(dtype.max + 1)
        inside = np.where(too_high | np.isnan(wide), 0, np.maximum(wide, dtype.min))
        return np.where(too_high, dtype.numpy.type(dtype.max), inside.astype(dtype.numpy))
