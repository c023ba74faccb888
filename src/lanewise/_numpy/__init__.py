"""What NumPy's functions, and the methods of its arrays, mean in a kernel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise._numpy import comparing, creating, linalg, reductions, shapes, ufuncs

# Each stands in for the function of NumPy, and any method of `np.ndarray`, that has its name.
_FUNCTIONS: dict[str, Callable[..., object]] = {
    **creating.FUNCTIONS,
    **shapes.FUNCTIONS,
    **ufuncs.FUNCTIONS,
    **reductions.FUNCTIONS,
    **linalg.FUNCTIONS,
}

SUBSTITUTES: dict[object, Callable[..., object]] = {
    getattr(home, name): function
    for home, functions in (
        (np, _FUNCTIONS | comparing.FUNCTIONS),
        (np.ndarray, _FUNCTIONS | shapes.METHODS),
        (np.linalg, linalg.LINALG),
    )
    for name, function in functions.items()
    if hasattr(home, name)
}
