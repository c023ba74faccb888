"""Repeating a launch in machine code, which takes a tenth of the time that Python does.

`launcher` is that code's source, `translation` compiles it, and `shortcuts` feeds it.
"""

from lanewise._jit.native.shortcuts import Shortcuts

__all__ = ["Shortcuts"]
