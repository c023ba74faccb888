"""Running kernels on AMD GPUs, through ROCm's HIP runtime."""

from __future__ import annotations

from lanewise._backends.amd.driver.device import count_gpus, open_gpu

__all__ = ["count_gpus", "open_gpu"]
