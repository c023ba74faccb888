"""The AMD back end: LLVM IR for the AMDGPU target."""

from __future__ import annotations

from lanewise._codegen.amdgpu.kernel import AmdgpuEmitter

__all__ = ["AmdgpuEmitter"]
