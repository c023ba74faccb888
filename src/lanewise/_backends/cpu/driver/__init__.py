"""Running kernels on the host's processor."""

from lanewise._backends.cpu.driver.device import CpuDevice

__all__ = ["CpuDevice"]
