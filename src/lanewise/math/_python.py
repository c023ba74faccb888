"""Python's `math` module, `**`, and float `//` and `%`, on run-time values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from lanewise.math import _pow, _remainders

SUBSTITUTES: dict[object, Callable[..., Any]] = {
    operator.pow: _pow.power,
    operator.floordiv: _remainders.floordiv,
    operator.mod: _remainders.mod,
}
