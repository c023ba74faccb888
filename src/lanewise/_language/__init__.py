"""The top-level names of the kernel language, and the tools that its library is written with."""

from lanewise._language.assembly import ptx
from lanewise._language.basics import assume_uniform, bitcast, static
from lanewise._language.memory import load, local, misalignment, prefetch, shared, store

__all__ = [
    "assume_uniform",
    "bitcast",
    "load",
    "local",
    "misalignment",
    "prefetch",
    "ptx",
    "shared",
    "static",
    "store",
]
