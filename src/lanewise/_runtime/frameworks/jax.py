"""JAX's arrays, which are read through DLPack. They are immutable, whatever the capsule says."""

from __future__ import annotations

from lanewise._runtime.frameworks import dlpack
from lanewise._runtime.frameworks.interface import ForeignArray, Framework
from lanewise._runtime.views import View


def _owns(cls: type) -> bool:
    return cls.__module__.startswith("jax") and dlpack.FRAMEWORK.owns(cls)


def _view(array: ForeignArray) -> View:
    return dlpack.view_of_capsule(array)._replace(writable=False)


FRAMEWORK = Framework(owns=_owns, view=_view)
