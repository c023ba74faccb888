"""Python's `math` module, `**`, and float `//` and `%`, on run-time values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

SUBSTITUTES: dict[object, Callable[..., Any]] = {}
