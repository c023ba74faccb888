"""From a call in Python to running code: specialisation, the pipeline, the cache and the launch."""

from lanewise._jit.compiled import CompiledKernel
from lanewise._jit.kernel import Kernel, kernel

__all__ = ["CompiledKernel", "Kernel", "kernel"]
