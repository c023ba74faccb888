"""LLVM IR for the CPU. A subgroup is a vector with a mask, and a block is a loop over subgroups.

Each module's class extends the one before it:

    hoisting    moving instructions out of loops
    values      how a value is held, and masks
    arithmetic  operations that depend on nothing but their operands
    faults      index checks, and stopping a launch
    memory      loads, stores and atomics
    subgroup    ids, collectives, and control flow by masks
    parts       cutting long code into functions
    block       barriers, and the loop over the grid
"""

from lanewise._backends.cpu.emitter.block import CpuEmitter
from lanewise._backends.interface import Module
from lanewise._compiler.ir import Function


def generate(function: Function) -> Module:
    return CpuEmitter(function).module()
