"""From LLVM's text to an object file for this very processor."""

from __future__ import annotations

from typing import Any

from lanewise._backends.llvm.toolchain import LlvmToolchain, with_llvm
from lanewise._core.targets import Target


def for_target(target: Target) -> LlvmToolchain:
    return with_llvm(_for_host)


def _for_host(llvm: Any) -> LlvmToolchain:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems do not tell, and the CPU's name then implies them
        features = ""
    triple = llvm.get_process_triple()
    if triple.startswith("x86_64"):
        # LLVM 22 can give a masked `vpternlog` the wrong truth table (llvm-project issue 157929).
        # Coming last, this also turns off every feature that builds on AVX-512.
        features = f"{features},-avx512f".lstrip(",")
    return LlvmToolchain(triple, llvm.get_host_cpu_name(), features, is_gpu=False)
