"""Pure functions from lowered IR to code."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from lanewise._codegen.llvm import Module
    from lanewise._ir import Function

__all__ = ["generate"]

# By target family. Only the back end in use is imported.
_EMITTERS = {
    "cuda": ("nvptx", "NvptxEmitter"),
    "amdgpu": ("amdgpu", "AmdgpuEmitter"),
    "vulkan": ("spirv", "SpirvEmitter"),
    "cpu": ("cpu", "CpuEmitter"),
}


def generate(function: Function) -> Module:
    home, emitter = _EMITTERS[function.target.family]
    module: Module = getattr(import_module(f"{__name__}.{home}"), emitter)(function).module()
    return module
