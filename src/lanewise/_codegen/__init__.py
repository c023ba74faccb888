"""Pure functions from lowered IR to code."""

from __future__ import annotations

from lanewise._codegen.amdgpu import AmdgpuEmitter
from lanewise._codegen.cpu import CpuEmitter
from lanewise._codegen.llvm import Module
from lanewise._codegen.nvptx import NvptxEmitter
from lanewise._codegen.spirv import SpirvEmitter
from lanewise._ir import Function

__all__ = ["Module", "generate"]


def generate(function: Function) -> Module:
    if function.target.family == "vulkan":
        return SpirvEmitter(function).module()
    if function.target.family == "amdgpu":
        return AmdgpuEmitter(function).module()
    emitter = NvptxEmitter if function.target.family == "cuda" else CpuEmitter
    return emitter(function).module()
