"""SPIR-V 1.5 compute shaders, as text."""

from lanewise._backends.interface import Module
from lanewise._backends.vulkan.emitter.kernel import SpirvEmitter
from lanewise._compiler.ir import Function


def generate(function: Function) -> Module:
    return SpirvEmitter(function).module()
