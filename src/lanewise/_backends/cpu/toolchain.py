"""From LLVM's text to an object file for this very processor."""

from __future__ import annotations

from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from lanewise._backends.llvm.toolchain import LlvmToolchain, with_llvm
from lanewise._core.targets import Target

if TYPE_CHECKING:
    from llvmlite.binding import ModulePassManager, PassBuilder


class KernelToolchain(LlvmToolchain):
    """Compiles the CPU's kernels, with only the passes that they gain from.

    Lanewise has already inlined, folded, vectorised and hoisted. LLVM's whole pipeline would make
    the same kernels no faster, and would take half as long again to compile them.
    """

    def passes(self, llvm: ModuleType, builder: PassBuilder) -> ModulePassManager:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()  # turns the emitter's stack slots into registers
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        return passes


def for_target(target: Target) -> LlvmToolchain:
    return KernelToolchain(*with_llvm(_describe_host), is_gpu=False)


@cache
def for_host_code() -> LlvmToolchain:
    """The toolchain for code that Lanewise's passes have not seen, such as the native launcher."""
    return LlvmToolchain(*with_llvm(_describe_host), is_gpu=False)


def _describe_host(llvm: ModuleType) -> tuple[str, str, str]:
    """This machine's triple, processor and features, as LLVM names them."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems do not tell, and the CPU's name then implies them
        features = ""
    triple = llvm.get_process_triple()
    if triple.startswith("x86_64"):
        # LLVM 22 can give a masked `vpternlog` the wrong truth table (llvm-project issue 157929).
        # Coming last, this also turns off every feature that builds on AVX-512.
        features = f"{features},-avx512f".lstrip(",")
    return triple, llvm.get_host_cpu_name(), features
