"""Repeating a launch in machine code, which takes a fraction of the time that Python does.

launcher, reading, repeating, objects    that code's source, in a small subset of Python
translation                              compiles the subset to LLVM
shortcuts                                builds the launcher, and tells it what it may repeat
plans, records                           what it is told
"""

from lanewise._jit.native.shortcuts import Shortcuts

__all__ = ["Shortcuts"]
