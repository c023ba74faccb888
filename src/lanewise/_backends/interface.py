"""What an emitter and a toolchain give, whichever back end they belong to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

from lanewise._compiler.ir import Function, Op
from lanewise._core import back_ends
from lanewise._core.targets import Target
from lanewise._core.tensor_maps import TensorMap


@dataclass(frozen=True)
class Module:
    """One kernel as text: LLVM IR, or SPIR-V assembly."""

    text: str
    entry: str
    scratch_bytes: int = 0  # memory that each block needs from the launch
    sites: Sequence[Op] = ()  # the checks and prints, by the number that they report
    tensor_maps: Sequence[TensorMap] = ()  # the parameters that come before the slots


class Toolchain(Protocol):
    """Turns an emitter's text into code.

    A toolchain's `repr` is part of the disk cache's key, so it must name all that shapes the code.
    """

    def binary(self, text: str) -> bytes:
        """Compile the text to what the driver loads."""

    def assembly(self, text: str) -> str:
        """Compile the text to assembly, for people to read."""

    def registers(self, assembly: str) -> int | None:
        """How many 32-bit registers each thread takes, or None if nothing here can tell."""


def generate(function: Function) -> Module:
    """Write a lowered function as text, with the emitter of its target."""
    module: Module = back_ends.load(function.target.back_end, "emitter").generate(function)
    return replace(module, sites=[*function.checks, *module.sites])


@cache
def toolchain_for(target: Target) -> Toolchain:
    toolchain: Toolchain = back_ends.load(target.back_end, "toolchain").for_target(target)
    return toolchain


def symbol(function: Function) -> str:
    """The kernel's name in the generated code, which profilers show."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", function.name)
    return f"kernel_{name}" if name.startswith("_") or name in ("vprintf", "WARP_SZ") else name
