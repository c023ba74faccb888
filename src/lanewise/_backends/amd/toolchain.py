"""From LLVM's text to an object file, which the driver links when it loads a kernel."""

from __future__ import annotations

import re

from lanewise._backends.llvm.toolchain import LlvmToolchain
from lanewise._core.targets import Target


class AmdToolchain(LlvmToolchain):
    def registers(self, assembly: str) -> int | None:
        """The vector registers, which on CDNA include the accumulators."""
        found = re.search(r"\.vgpr_count:\s*(\d+)", assembly)
        return int(found[1]) if found else None


def for_target(target: Target) -> AmdToolchain:
    features = f"+wavefrontsize{target.subgroup_size}"
    return AmdToolchain("amdgcn-amd-amdhsa", target.name, features, is_gpu=True)
