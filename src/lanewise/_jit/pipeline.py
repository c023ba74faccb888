"""The compiler's stages, joined up."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from lanewise._backends.interface import generate, toolchain_for
from lanewise._builtins import substitute
from lanewise._compiler.frontend import Context, Func, lower_kernel
from lanewise._compiler.frontend.captures import Captures
from lanewise._compiler.frontend.growth import too_deep
from lanewise._compiler.ir import Array, Function
from lanewise._compiler.ir.footprint import atomic_arrays, orders_global_memory, written_arrays
from lanewise._core.critical import python_stage
from lanewise._core.lazy import lazy
from lanewise._core.targets import Dim3, Target
from lanewise._jit import programs
from lanewise._jit.arguments import Arguments, Binder, Known
from lanewise._jit.arguments.interface import slot_code
from lanewise._jit.geometry import check_block, grid_bound
from lanewise._runtime.host_code.prologue import WithPrologue
from lanewise._runtime.interface import Device, Executable, Launcher

if TYPE_CHECKING:
    from lanewise._backends.interface import Module
    from lanewise._compiler.passes import Lowered


class Specialisation(NamedTuple):
    """Everything about a launch, other than its device, that the code depends on."""

    block: Dim3
    max_grid: Dim3
    arguments: tuple[Known, ...]
    arrays_disjoint: bool


def specialise(target: Target, grid: Dim3, block: Dim3, arguments: Arguments) -> Specialisation:
    fields = block, grid_bound(grid, target), arguments.known, arguments.disjoint
    return tuple.__new__(Specialisation, fields)  # in half the time of `Specialisation(...)`


class Traced(NamedTuple):
    """A kernel as the front end gives it."""

    function: Function
    arrays: Sequence[Array]  # the array arguments, in order
    captures: Captures
    written: list[bool]  # for each array


@python_stage
def trace(func: Func, target: Target, special: Specialisation) -> Traced:
    check_block(special.block, target)
    binder = Binder()
    named = zip(func.signature.parameters, special.arguments, strict=True)
    arguments = {name: binder.bind(known, name) for name, known in named}
    params, arrays = binder.params, binder.arrays
    context = Context(target, special.block, substitute)
    body = lower_kernel(context, func, arguments)
    function = Function(
        func.name, target, special.block, special.max_grid, params, body, special.arrays_disjoint
    )
    function.line_info = os.environ.get("LANEWISE_LINE_INFO", "") not in ("", "0")
    function.widened = context.widened
    targets = written_arrays(function)
    return Traced(function, arrays, context.captures, [array in targets for array in arrays])


class Compilation:
    """The stages after the front end, each run when it is first needed."""

    def __init__(self, traced: Traced) -> None:
        self.traced = traced
        self.toolchain = toolchain_for(traced.function.target)

    @lazy
    @python_stage
    def lowered(self) -> Lowered:
        from lanewise._compiler import passes  # a kernel that is in the cache does without them

        return passes.lower(self.traced.function)

    @lazy
    @python_stage
    def module(self) -> Module:
        try:
            return generate(self.lowered.function)
        except RecursionError:
            raise too_deep(None) from None

    @lazy
    def binary(self) -> bytes:
        return self.toolchain.binary(self.module.text)

    @python_stage
    def _prologue(self) -> programs.Prologue | None:
        from lanewise._backends.llvm.prologue import generate_prologue

        kernel, prologue = self.lowered.function, self.lowered.prologue
        if prologue is None:
            return None
        derived = len(kernel.params) - len(prologue.params)
        return programs.Prologue(generate_prologue(prologue), derived)

    def load(self, device: Device) -> Launcher:
        function = self.traced.function
        code = programs.fetch(function, lambda: (self.binary, self.module, self._prologue()))
        addresses = [function.params.index(array.address) for array in self.traced.arrays]
        atomics = atomic_arrays(function)
        slots = [*map(slot_code, function.params)]
        derived = code.prologue.derived if code.prologue else 0
        executable = Executable(
            code.binary,
            code.entry,
            function.block,
            code.scratch_bytes,
            code.sites,
            slots + ["Q"] * derived,
            list(zip(addresses, self.traced.written, strict=True)),
            [position for position, array in enumerate(self.traced.arrays) if array in atomics],
            orders_global_memory(function),
        )
        launcher = device._load(executable)
        if code.prologue is None:
            return launcher
        return WithPrologue(launcher, programs.host_binary(code.prologue.text), slots, derived)
