"""Ready kernels, written in the public language alone.

Each takes an array of any library and returns a new contiguous one of the same library, on the
same device, or fills `out=`. Results are NumPy's.
"""

from lanewise.ops._hadamard import hadamard
from lanewise.ops._softmax import softmax
from lanewise.ops._transpose import transpose

__all__ = ["hadamard", "softmax", "transpose"]
