"""Refusing a driver in a forked child, which has its handles but none of its threads."""

from __future__ import annotations

import os
from functools import cache

from lanewise._core.errors import DeviceError


@cache
def starting_process(driver: str) -> int:
    """The id of the process that first used this driver."""
    return os.getpid()


def refuse_forked(driver: str) -> None:
    if os.getpid() != starting_process(driver):
        raise DeviceError(f"{driver} does not survive a fork; start processes with `spawn`")
