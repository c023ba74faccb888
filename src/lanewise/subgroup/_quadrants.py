"""Quadrants' names for the collectives. Each `_tiled` form works on `2**log2_size` lanes."""

from __future__ import annotations

from lanewise._compiler.frontend import (
    func,
)
from lanewise._language.hints import (
    Alike,
)
from lanewise.subgroup._collectives import exclusive_scan, inclusive_scan, reduce, segmented_scan
from lanewise.subgroup._lanes import tile_width
from lanewise.subgroup._sort import Payload, sort


@func
def reduce_add(value: Alike) -> Alike:
    """The sum of `value` over the subgroup, on every lane."""
    return reduce(value, "add")


@func
def reduce_add_tiled(value: Alike, log2_size: int) -> Alike:
    """`reduce_add` within each tile of `2**log2_size` lanes."""
    return reduce(value, "add", tile_width(log2_size))


@func
def reduce_min(value: Alike) -> Alike:
    """The minimum of `value` over the subgroup, on every lane."""
    return reduce(value, "min")


@func
def reduce_min_tiled(value: Alike, log2_size: int) -> Alike:
    """`reduce_min` within each tile of `2**log2_size` lanes."""
    return reduce(value, "min", tile_width(log2_size))


@func
def reduce_max(value: Alike) -> Alike:
    """The maximum of `value` over the subgroup, on every lane."""
    return reduce(value, "max")


@func
def reduce_max_tiled(value: Alike, log2_size: int) -> Alike:
    """`reduce_max` within each tile of `2**log2_size` lanes."""
    return reduce(value, "max", tile_width(log2_size))


@func
def reduce_all_add(value: Alike) -> Alike:
    """The sum of `value` over the subgroup, on every lane."""
    return reduce(value, "add")


@func
def reduce_all_add_tiled(value: Alike, log2_size: int) -> Alike:
    """`reduce_all_add` within each tile of `2**log2_size` lanes."""
    return reduce(value, "add", tile_width(log2_size))


@func
def reduce_all_min(value: Alike) -> Alike:
    """The minimum of `value` over the subgroup, on every lane."""
    return reduce(value, "min")


@func
def reduce_all_min_tiled(value: Alike, log2_size: int) -> Alike:
    """`reduce_all_min` within each tile of `2**log2_size` lanes."""
    return reduce(value, "min", tile_width(log2_size))


@func
def reduce_all_max(value: Alike) -> Alike:
    """The maximum of `value` over the subgroup, on every lane."""
    return reduce(value, "max")


@func
def reduce_all_max_tiled(value: Alike, log2_size: int) -> Alike:
    """`reduce_all_max` within each tile of `2**log2_size` lanes."""
    return reduce(value, "max", tile_width(log2_size))


@func
def inclusive_add(value: Alike) -> Alike:
    """The sum of `value` over this lane and those below it."""
    return inclusive_scan(value, "add")


@func
def inclusive_add_tiled(value: Alike, log2_size: int) -> Alike:
    """`inclusive_add` within each tile of `2**log2_size` lanes."""
    return inclusive_scan(value, "add", tile_width(log2_size))


@func
def inclusive_mul(value: Alike) -> Alike:
    """The product of `value` over this lane and those below it."""
    return inclusive_scan(value, "mul")


@func
def inclusive_mul_tiled(value: Alike, log2_size: int) -> Alike:
    """`inclusive_mul` within each tile of `2**log2_size` lanes."""
    return inclusive_scan(value, "mul", tile_width(log2_size))


@func
def inclusive_min(value: Alike) -> Alike:
    """The minimum of `value` over this lane and those below it."""
    return inclusive_scan(value, "min")


@func
def inclusive_min_tiled(value: Alike, log2_size: int) -> Alike:
    """`inclusive_min` within each tile of `2**log2_size` lanes."""
    return inclusive_scan(value, "min", tile_width(log2_size))


@func
def inclusive_max(value: Alike) -> Alike:
    """The maximum of `value` over this lane and those below it."""
    return inclusive_scan(value, "max")


@func
def inclusive_max_tiled(value: Alike, log2_size: int) -> Alike:
    """`inclusive_max` within each tile of `2**log2_size` lanes."""
    return inclusive_scan(value, "max", tile_width(log2_size))


@func
def inclusive_and(value: Alike) -> Alike:
    """The bitwise AND of `value` over this lane and those below it."""
    return inclusive_scan(value, "and")


@func
def inclusive_and_tiled(value: Alike, log2_size: int) -> Alike:
    """`inclusive_and` within each tile of `2**log2_size` lanes."""
    return inclusive_scan(value, "and", tile_width(log2_size))


@func
def inclusive_or(value: Alike) -> Alike:
    """The bitwise OR of `value` over this lane and those below it."""
    return inclusive_scan(value, "or")


@func
def inclusive_or_tiled(value: Alike, log2_size: int) -> Alike:
    """`inclusive_or` within each tile of `2**log2_size` lanes."""
    return inclusive_scan(value, "or", tile_width(log2_size))


@func
def inclusive_xor(value: Alike) -> Alike:
    """The bitwise XOR of `value` over this lane and those below it."""
    return inclusive_scan(value, "xor")


@func
def inclusive_xor_tiled(value: Alike, log2_size: int) -> Alike:
    """`inclusive_xor` within each tile of `2**log2_size` lanes."""
    return inclusive_scan(value, "xor", tile_width(log2_size))


@func
def exclusive_add(value: Alike) -> Alike:
    """The sum of `value` over the lanes below this one."""
    return exclusive_scan(value, "add")


@func
def exclusive_add_tiled(value: Alike, log2_size: int) -> Alike:
    """`exclusive_add` within each tile of `2**log2_size` lanes."""
    return exclusive_scan(value, "add", tile_width(log2_size))


@func
def exclusive_mul(value: Alike) -> Alike:
    """The product of `value` over the lanes below this one."""
    return exclusive_scan(value, "mul")


@func
def exclusive_mul_tiled(value: Alike, log2_size: int) -> Alike:
    """`exclusive_mul` within each tile of `2**log2_size` lanes."""
    return exclusive_scan(value, "mul", tile_width(log2_size))


@func
def exclusive_min(value: Alike) -> Alike:
    """The minimum of `value` over the lanes below this one."""
    return exclusive_scan(value, "min")


@func
def exclusive_min_tiled(value: Alike, log2_size: int) -> Alike:
    """`exclusive_min` within each tile of `2**log2_size` lanes."""
    return exclusive_scan(value, "min", tile_width(log2_size))


@func
def exclusive_max(value: Alike) -> Alike:
    """The maximum of `value` over the lanes below this one."""
    return exclusive_scan(value, "max")


@func
def exclusive_max_tiled(value: Alike, log2_size: int) -> Alike:
    """`exclusive_max` within each tile of `2**log2_size` lanes."""
    return exclusive_scan(value, "max", tile_width(log2_size))


@func
def exclusive_and(value: Alike) -> Alike:
    """The bitwise AND of `value` over the lanes below this one."""
    return exclusive_scan(value, "and")


@func
def exclusive_and_tiled(value: Alike, log2_size: int) -> Alike:
    """`exclusive_and` within each tile of `2**log2_size` lanes."""
    return exclusive_scan(value, "and", tile_width(log2_size))


@func
def exclusive_or(value: Alike) -> Alike:
    """The bitwise OR of `value` over the lanes below this one."""
    return exclusive_scan(value, "or")


@func
def exclusive_or_tiled(value: Alike, log2_size: int) -> Alike:
    """`exclusive_or` within each tile of `2**log2_size` lanes."""
    return exclusive_scan(value, "or", tile_width(log2_size))


@func
def exclusive_xor(value: Alike) -> Alike:
    """The bitwise XOR of `value` over the lanes below this one."""
    return exclusive_scan(value, "xor")


@func
def exclusive_xor_tiled(value: Alike, log2_size: int) -> Alike:
    """`exclusive_xor` within each tile of `2**log2_size` lanes."""
    return exclusive_scan(value, "xor", tile_width(log2_size))


@func
def segmented_reduce_add(value: Alike, head_flag: float) -> Alike:
    """The sum of `value` from the nearest head up to and including this lane."""
    return segmented_scan(value, head_flag, "add")


@func
def segmented_reduce_add_tiled(value: Alike, head_flag: float, log2_size: int) -> Alike:
    """`segmented_reduce_add` within each tile of `2**log2_size` lanes."""
    return segmented_scan(value, head_flag, "add", tile_width(log2_size))


@func
def segmented_reduce_min(value: Alike, head_flag: float) -> Alike:
    """The minimum of `value` from the nearest head up to and including this lane."""
    return segmented_scan(value, head_flag, "min")


@func
def segmented_reduce_min_tiled(value: Alike, head_flag: float, log2_size: int) -> Alike:
    """`segmented_reduce_min` within each tile of `2**log2_size` lanes."""
    return segmented_scan(value, head_flag, "min", tile_width(log2_size))


@func
def segmented_reduce_max(value: Alike, head_flag: float) -> Alike:
    """The maximum of `value` from the nearest head up to and including this lane."""
    return segmented_scan(value, head_flag, "max")


@func
def segmented_reduce_max_tiled(value: Alike, head_flag: float, log2_size: int) -> Alike:
    """`segmented_reduce_max` within each tile of `2**log2_size` lanes."""
    return segmented_scan(value, head_flag, "max", tile_width(log2_size))


@func
def bitonic_sort_kv(key: Alike, value: Payload) -> tuple[Alike, Payload]:
    """The `(key, value)` pairs in ascending order; equal keys are ordered by `value`."""
    return sort((key, value))


@func
def bitonic_sort_kv_tiled(key: Alike, value: Payload, log2_size: int) -> tuple[Alike, Payload]:
    """`bitonic_sort_kv` within each tile of `2**log2_size` lanes."""
    return sort((key, value), width=tile_width(log2_size))
