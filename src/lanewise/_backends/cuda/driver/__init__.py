"""Running kernels on NVIDIA GPUs, through the CUDA driver."""

from lanewise._backends.cuda.driver.api import current_gpu, gpu_holding
from lanewise._backends.cuda.driver.device import count_gpus, open_gpu

__all__ = ["count_gpus", "current_gpu", "gpu_holding", "open_gpu"]
