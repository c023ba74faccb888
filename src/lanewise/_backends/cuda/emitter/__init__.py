"""LLVM IR for the NVPTX target, with inline PTX where LLVM has no exact form."""

from lanewise._backends.cuda.emitter.kernel import NvptxEmitter
from lanewise._backends.cuda.emitter.pairs import pair_up
from lanewise._backends.interface import Module
from lanewise._compiler.ir import Function


def generate(function: Function) -> Module:
    return NvptxEmitter(pair_up(function)).module()
