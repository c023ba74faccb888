"""The compiler's stages, joined up."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lanewise import _codegen, _passes
from lanewise._builtins import LIBRARY
from lanewise._codegen import toolchain
from lanewise._dtypes import DType
from lanewise._errors import CompileError
from lanewise._frontend import Context, Func, lower_kernel
from lanewise._frontend.captures import Captures
from lanewise._ir import Array, Function, Op, Param, ops
from lanewise._jit import cache
from lanewise._jit.arguments import ArgumentKind, slot_format
from lanewise._jit.geometry import check_block
from lanewise._runtime.base import IndexSite, PrintSite, Program
from lanewise._targets import Dim3, Target


class Specialisation(NamedTuple):
    """Everything about a launch, other than its device, that the code depends on."""

    block: Dim3
    max_grid: Dim3
    kinds: tuple[ArgumentKind, ...]
    arrays_disjoint: bool


@dataclass(frozen=True)
class Traced:
    """A kernel as the front end gives it."""

    function: Function
    arrays: Sequence[Array]  # the array arguments, in order
    captures: Captures

    @cached_property
    def written(self) -> list[bool]:
        targets = {op.array for op in self.function.body.walk() if op.kind in ops.WRITES}
        return [array in targets for array in self.arrays]


def trace(func: Func[..., Any], target: Target, special: Specialisation) -> Traced:
    check_block(special.block, target)
    params: list[Param] = []
    named = zip(func.signature.parameters, special.kinds, strict=True)
    arguments = {name: kind.bind(name, params) for name, kind in named}
    context = Context(target, special.block, LIBRARY)
    body = lower_kernel(context, func, arguments)
    function = Function(
        func.name, target, special.block, special.max_grid, params, body, special.arrays_disjoint
    )
    arrays = [value for value in arguments.values() if isinstance(value, Array)]
    return Traced(function, arrays, context.captures)


class Compilation:
    def __init__(self, traced: Traced) -> None:
        self.traced = traced
        try:
            self.lowered = _passes.lower(traced.function)
            self.module = _codegen.generate(self.lowered.function)
        except RecursionError:
            raise CompileError(
                f"`{traced.function.name}` is nested too deeply for Python's stack",
                "split long `elif` chains into separate statements",
            ) from None
        self.toolchain = toolchain.for_target(traced.function.target)

    @cached_property
    def binary(self) -> bytes:
        text = self.module.text
        return cache.fetch(f"{self.toolchain}\n{text}", lambda: self.toolchain.binary(text))

    def program(self) -> Program:
        function, module = self.traced.function, self.module
        addresses = [function.params.index(array.address) for array in self.traced.arrays]
        return Program(
            self.binary,
            module.entry,
            function.block,
            module.scratch_bytes,
            [*map(_site, module.sites)],
            slot_format(function.params),
            list(zip(addresses, self.traced.written, strict=True)),
        )


def _formatter(dtype: DType) -> Callable[[int], str]:
    if not dtype.is_float:
        return lambda word: str(dtype(word))
    # NumPy prints the shortest text that identifies a value of its own width.
    width = np.float64 if dtype.bits == 64 else np.float32
    return lambda word: str(width(*struct.unpack("=d", struct.pack("=Q", word))))


def _site(op: Op) -> PrintSite | IndexSite:
    if op.kind is ops.PRINT:
        return PrintSite(op.attrs["pieces"], tuple(_formatter(x.dtype) for x in op.operands))
    return IndexSite(op.attrs["name"], op.attrs["axis"], op.span.render() if op.span else "")
