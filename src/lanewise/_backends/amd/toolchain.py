"""From LLVM's text to an object file, which the driver links when it loads a kernel."""

from __future__ import annotations

from lanewise._backends.llvm.toolchain import LlvmToolchain
from lanewise._core.targets import Target


def for_target(target: Target) -> LlvmToolchain:
    features = f"+wavefrontsize{target.subgroup_size}"
    return LlvmToolchain("amdgcn-amd-amdhsa", target.name, features, is_gpu=True)
