"""Element types and how two of them promote."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lanewise import _missing
from lanewise._errors import CompileError, Error
from lanewise._lazy import lazy

Kind = Literal["bool", "signed", "unsigned", "float"]
_BF16_MAX = float.fromhex("0x1.fep127")


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """An element type. Calling one casts; on the host that gives a NumPy scalar."""

    name: str
    kind: Kind
    bits: int

    @lazy
    def numpy(self) -> np.dtype[Any]:
        """NumPy's dtype for the same values."""
        if self.name == "bf16":
            import ml_dtypes  # slower to import than all the rest, so only where it is needed

            brain_float: type[np.generic] = ml_dtypes.bfloat16
            return np.dtype(brain_float)
        return np.dtype(f"{self.name[0]}{self.itemsize}")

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
        """Whether it is f16, bf16, f32 or f64."""
        return self.kind == "float"

    @lazy
    def min(self) -> Any:
        """The lowest finite value."""
        if self.is_float:
            return -self.max
        return -(1 << self.bits - 1) if self.kind == "signed" else 0

    @lazy
    def max(self) -> Any:
        """The highest finite value."""
        if self.is_float:
            return _BF16_MAX if self is bf16 else float(np.finfo(self.numpy).max)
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


bool = DType("bool", "bool", 1)
i8 = DType("i8", "signed", 8)
i16 = DType("i16", "signed", 16)
i32 = DType("i32", "signed", 32)
i64 = DType("i64", "signed", 64)
u8 = DType("u8", "unsigned", 8)
u16 = DType("u16", "unsigned", 16)
u32 = DType("u32", "unsigned", 32)
u64 = DType("u64", "unsigned", 64)
f16 = DType("f16", "float", 16)
bf16 = DType("bf16", "float", 16)
f32 = DType("f32", "float", 32)
f64 = DType("f64", "float", 64)

ALL = (bool, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64)
HALVES = (f16, bf16)
_BY_NUMPY = {dtype.numpy: dtype for dtype in ALL if dtype is not bf16}
_BY_NAME = {dtype.name: dtype for dtype in ALL} | {"bfloat16": bf16}
_BY_NAME |= {spec.name: dtype for spec, dtype in _BY_NUMPY.items()}
_INTEGERS = {(dtype.kind, dtype.bits): dtype for dtype in ALL if dtype.is_integer}


def signed(bits: int) -> DType:
    return _INTEGERS["signed", bits]


def unsigned(bits: int) -> DType:
    return _INTEGERS["unsigned", bits]


def from_numpy(spec: np.dtype[Any]) -> DType | None:
    found = _BY_NUMPY.get(spec)
    return bf16 if found is None and spec.type.__name__ == "bfloat16" and spec.isnative else found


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
        cause, fix = f"{spec!r} is not a supported dtype", f"use one of {', '.join(map(str, ALL))}"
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
    if a.is_float != b.is_float:
        real, whole = (a, b) if a.is_float else (b, a)
        return f32 if real in HALVES and whole.bits > 8 else real
    if a.kind == b.kind:
        return f32 if a.bits == b.bits else max(a, b, key=lambda dtype: dtype.bits)
    with_sign, without = (a, b) if a.kind == "signed" else (b, a)
    return _INTEGERS.get(("signed", max(with_sign.bits, 2 * without.bits)))


def convert(values: np.ndarray[Any, Any], dtype: DType) -> np.ndarray[Any, Any]:
    """The language's cast: integers wrap; floats truncate, saturate and send NaN to 0."""
    with np.errstate(all="ignore"):
        from_float = values.dtype.kind not in "biu"
        if dtype is bf16 or from_numpy(values.dtype) is bf16:
            values = values.astype(np.float32)
        if not (from_float and dtype.is_integer):
            return values.astype(dtype.numpy)
        wide = values.astype(np.float64)
        too_high = wide >= float(dtype.max + 1)
        inside = np.where(too_high | np.isnan(wide), 0, np.maximum(wide, dtype.min))
        return np.where(too_high, dtype.numpy.type(dtype.max), inside.astype(dtype.numpy))
