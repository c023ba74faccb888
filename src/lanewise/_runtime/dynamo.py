"""Keeping `torch.compile` out of our own Python, which it would otherwise trace and translate."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

_hidden: dict[Callable[..., Any], Callable[..., Any]] = {}


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, as a break in any graph. It imports nothing, so ask again at each call."""
    disable = getattr(sys.modules.get("torch._dynamo"), "disable", None)
    if disable is None:
        return function
    if function not in _hidden:
        _hidden[function] = disable(function)
    return _hidden[function]
