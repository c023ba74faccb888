"""Running kernels through Vulkan 1.3."""

from lanewise._runtime.vulkan.device import count_gpus, open_gpu

__all__ = ["count_gpus", "open_gpu"]
