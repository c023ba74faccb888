"""LLVM IR for the AMDGPU target."""

from lanewise._backends.amd.emitter.kernel import AmdgpuEmitter
from lanewise._backends.interface import Module
from lanewise._compiler.ir import Function


def generate(function: Function) -> Module:
    return AmdgpuEmitter(function).module()
