"""A subgroup is an LLVM vector with a mask, and a block is a loop over subgroups.

Each layer builds on the one before: `values` (how a value is held), `memory`, `subgroup` (control
flow and collectives within one subgroup), `block` (barriers, and the loop over the grid).
"""

from lanewise._backends.cpu.emitter.block import CpuEmitter
from lanewise._backends.interface import Module
from lanewise._compiler.ir import Function


def generate(function: Function) -> Module:
    return CpuEmitter(function).module()
