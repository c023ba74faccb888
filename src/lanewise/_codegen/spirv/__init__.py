"""The Vulkan back end: SPIR-V 1.5 compute shaders, written and assembled with no other tool."""

from lanewise._codegen.spirv.assembler import Assembler
from lanewise._codegen.spirv.emitter import SpirvEmitter

__all__ = ["Assembler", "SpirvEmitter"]
