"""Running kernels on AMD GPUs, through ROCm's HIP runtime."""

from __future__ import annotations

from lanewise._runtime.hip.device import count_gpus, open_gpu

__all__ = ["count_gpus", "open_gpu"]
