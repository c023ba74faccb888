"""Running kernels through Vulkan 1.3."""

from lanewise._backends.vulkan.driver.device import count_gpus, open_gpu

__all__ = ["count_gpus", "open_gpu"]
