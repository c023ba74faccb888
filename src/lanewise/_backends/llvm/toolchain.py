"""Running LLVM: text in, assembly or an object file out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

import llvmlite

from lanewise._core.critical import llvm_stages, uninterrupted
from lanewise._core.errors import CompileError

if TYPE_CHECKING:
    from llvmlite.binding import ModulePassManager, ModuleRef, PassBuilder, TargetMachine

T = TypeVar("T")


@dataclass(frozen=True)
class LlvmToolchain:
    """Compiles for one processor, with LLVM's whole pipeline unless a subclass chooses less."""

    triple: str
    cpu: str
    features: str
    is_gpu: bool
    version: str = llvmlite.__version__

    def binary(self, text: str) -> bytes:
        """The object file for a module of LLVM IR."""
        return bytes(with_llvm(lambda llvm: self._emit(llvm, text, llvm.TargetMachine.emit_object)))

    def assembly(self, text: str) -> str:
        """The same code as `binary` gives, in the processor's assembly language."""
        return str(with_llvm(lambda llvm: self._emit(llvm, text, llvm.TargetMachine.emit_assembly)))

    def registers(self, assembly: str) -> int | None:
        return None

    def passes(self, llvm: ModuleType, builder: PassBuilder) -> ModulePassManager:
        """The passes to run before the code generator."""
        return builder.getModulePassManager()

    def _emit(
        self, llvm: ModuleType, text: str, generate: Callable[[TargetMachine, ModuleRef], T]
    ) -> T:
        machine = _machine(llvm, self)
        header = f'target triple = "{self.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with llvm.create_context() as context:
            try:
                with llvm.parse_assembly(header + text, context) as module:
                    module.verify()
                    self._optimise(llvm, machine, module)
                    return generate(machine, module)
            except RuntimeError as error:
                raise CompileError(
                    f"internal error: LLVM rejects the generated code: {error}",
                    "this is a bug in Lanewise; please report it with the kernel",
                ) from None

    def _optimise(self, llvm: ModuleType, machine: TargetMachine, module: ModuleRef) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=3 if self.is_gpu else 2)
        # The emitters have already made each access and each vector as wide as it should be.
        options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
        options.loop_unrolling = self.is_gpu
        with options, llvm.create_pass_builder(machine, options) as builder:
            passes = self.passes(llvm, builder)
            passes.run(module, builder)
            # `close` finds a base class's empty `_dispose` first, and so would leak 50 KB.
            getattr(llvm.newpassmanagers.NewPassManager, "_dispose", type(passes).close)(passes)
            passes.detach()


def with_llvm(work: Callable[[ModuleType], T]) -> T:
    """Call `work` with `llvmlite.binding`, which a kernel in the cache does without.

    Ctrl-C waits meanwhile. Inside llvmlite it could leave a lock held, or be lost in a `__del__`.
    """
    with llvm_stages, uninterrupted():
        import llvmlite.binding as llvm

        return work(llvm)


@cache
def _machine(llvm: ModuleType, toolchain: LlvmToolchain) -> TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(toolchain.triple).create_target_machine(
        toolchain.cpu,
        toolchain.features,
        opt=3 if toolchain.is_gpu else 2,
        reloc="default" if toolchain.is_gpu else "pic",
        codemodel="default",
        jit=not toolchain.is_gpu,
    )
