"""Choosing among compile-time configurations by timing them."""

from lanewise._jit.tuning.tuned import TunedKernel, autotune

__all__ = ["TunedKernel", "autotune"]
