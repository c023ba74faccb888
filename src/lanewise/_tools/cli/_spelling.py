"""Shapes, dtypes, targets, operations and layouts, in the spellings that people type."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Collection

from lanewise import _dtypes, banks
from lanewise._core import back_ends
from lanewise._core.errors import LayoutError
from lanewise.banks._modes import NAMES
from lanewise.layout import Layout, SwizzledLayout, XorMap, parse

_NUMBER = r"0x[0-9a-f]{1,16}|[1-9][0-9]{0,17}"
_SEPARATOR = r"(?>\s*(?:[x×*,;]|\]\s*\[|by|\s)\s*)"  # atomic: spaces could match many ways
_DECLARATION = re.compile(r"^[a-z_][\w\s]*(?=\[)")  # the start of `float tile[32][33]`
_PADDED = re.compile(r"\b([1-9][0-9]*) *\+ *([1-9][0-9]*)\b")

_WIDEST = _dtypes.DType("b128", "unsigned", 128, _dtypes.ForeignNames("uint128", 1))
# Only an element's size matters to the banks, so a type that Lanewise lacks gets one as wide.
_DTYPES = {
    _dtypes.f16: "half",
    _dtypes.bf16: "bfloat",
    _dtypes.f32: "float single tf32 tfloat32",
    _dtypes.f64: "double",
    _dtypes.i8: "char signedchar s8",
    _dtypes.i16: "short s16",
    _dtypes.i32: "int s32",
    _dtypes.i64: "long longlong s64",
    _dtypes.u8: "byte uchar unsignedchar b8 f8 float8 e4m3 e5m2",
    _dtypes.u16: "ushort unsignedshort b16",
    _dtypes.u32: "uint unsigned unsignedint b32 complex32",
    _dtypes.u64: "ulong ulonglong unsignedlong unsignedlonglong size b64 cufloatcomplex",
    _WIDEST: "b128 int128 uint128 cudoublecomplex",
}
_BY_SIZE = {1: _dtypes.u8, 2: _dtypes.u16, 4: _dtypes.u32, 8: _dtypes.u64, 16: _WIDEST}

_OPS = {"load": "load read ld lds r", "store": "store write st sts w"}


def shape(text: str) -> tuple[int, ...]:
    inner = _DECLARATION.sub("", text[:300].strip().lower()).lstrip("([ ").rstrip(")],; ")
    inner = _PADDED.sub(lambda sizes: str(int(sizes[1]) + int(sizes[2])), inner)
    if len(text) > 200 or not re.fullmatch(rf"({_NUMBER})({_SEPARATOR}({_NUMBER}))*", inner):
        raise LayoutError(
            f"cannot read {reprlib.repr(text)} as a shape; write positive sizes, as in 64x64"
        )
    return tuple(int(extent, 0) for extent in re.findall(_NUMBER, inner))


def dtype(text: str) -> _dtypes.DType:
    found = _scalar(_type_name(text)) or _BY_SIZE.get(size := size_of(text))
    if found is None:
        raise LayoutError(
            f"{text.strip()} has {size} bytes, and a lane moves 1, 2, 4, 8 or 16 at once; "
            "give the dtype of its members, and an access for each"
        )
    return found


def size_of(text: str) -> int:
    """The bytes of a scalar type, or of a vector such as `float4` or `f16x2`."""
    name = _type_name(text)
    if scalar := _scalar(name):
        return scalar.itemsize
    # Outside CUDA's own vectors, `torch.int4` and `int4_t` mean four bits.
    sub_byte = re.search(r"\.u?int[1-4]$|int[1-4]_t$", text.strip().lower())
    vector = re.fullmatch(r"(.*[a-z]|bfloat16)([1-48])", name)
    member = vector and _scalar(vector[1].removesuffix("x"))
    if vector and member and not sub_byte:
        return member.itemsize * int(vector[2])
    raise LayoutError(
        f"unknown dtype {reprlib.repr(text)}; use one of {', '.join(map(str, _dtypes.ALL))}, "
        "or a type of C such as float, half2 or float4"
    )


def _type_name(text: str) -> str:
    """A type's name with no qualifier, library or underscore: `const __nv_half` is `half`."""
    name = re.sub(r"\b(const|volatile|__shared__)\b|\s", "", text[:200].lower())
    name = re.sub(r"^_*(nv_|hip_)?|_t$|_", "", re.split(r"\.|::", name)[-1])
    return re.sub(r"^fp", "f", re.sub(r"^(fp8|f8|float8?)(x[24])?e[45]m[23].*", r"f8\2", name))


def _scalar(name: str) -> _dtypes.DType | None:
    return _dtypes.find(name) or next((d for d, n in _DTYPES.items() if name in n.split()), None)


def target(text: str, known: Collection[str] = banks.TARGETS) -> str:
    """The name in `known` of an architecture or a GPU."""
    lowered = text.strip().lower()[:200]
    if lowered in known:
        return lowered
    words = re.split(r"[\s_:-]+", lowered)
    if number := re.fullmatch(r"(?:sm|compute|cc)?(\d+)\.?(\d)[af]?", "".join(words)):
        words = [f"sm_{number[1]}{number[2]}"]
    # A product's name may come with its maker and its memory, or be split: "GeForce RTX 4090".
    for word in [*words, *map(str.__add__, words, words[1:])]:
        for name, sold in back_ends.TARGETS.items():
            if sold.products and (word == name or re.fullmatch(sold.products, word)):
                return name
    raise LayoutError(
        f"unknown target {reprlib.repr(text)}; use one of {', '.join(known)}, "
        "or a GPU's name such as H100 or MI300X"
    )


def op(text: str) -> str:
    name = text.strip().lower()
    for canonical, spellings in _OPS.items():
        if name.removesuffix(".shared") in spellings.split():
            return canonical
    # PTX's other qualifiers, `.trans` among them, do not change which rows are read.
    if matrices := re.fullmatch(r"(?:ldmatrix|ldsm)[\w.]*?[._]?(x[124])(?:\.[\w.]*)?", name[:200]):
        return f"ldmatrix.{matrices[1]}"
    raise LayoutError(
        f"unknown operation {reprlib.repr(text)}; use load, store, or ldmatrix.x1, .x2 or .x4"
    )


def layout(text: str) -> str | Layout | XorMap | SwizzledLayout:
    name = re.sub(r"[\s_-]", "", text.lower())
    if name in ("rowmajor", "none"):
        return "row_major"
    if mode := next((mode for mode in NAMES if mode.lower() == name), None):
        return mode
    if re.fullmatch(r"\d+,\d+,\d+", name):
        return parse(f"Swizzle({text})")
    return parse(text)
