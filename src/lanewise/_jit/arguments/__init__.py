"""Sorting a launch's arguments into the facts that code is specialised on, and slots to pass it.

Each kind of argument is described once, by an `ArgumentKind`. Launching, `compile`, `check` and the
tuner know arguments only through those descriptions. The native launcher leaves a kind that it has
no code for to the plain path.

    interface                     what a description holds
    arrays, numbers, constants    the kinds
    records                       the kinds that are made of others
    parameters                    the list of kinds, and matching a call to a kernel's signature
    reading                       one launch's arguments
"""

from lanewise._jit.arguments.interface import Binder, Known
from lanewise._jit.arguments.parameters import Signature
from lanewise._jit.arguments.reading import Arguments

__all__ = ["Arguments", "Binder", "Known", "Signature"]
