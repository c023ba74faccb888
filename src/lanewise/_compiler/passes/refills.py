"""Moving the refill of a ring of tiles to where a product is running, so that it takes no time.

The last subgroup to leave a tile finds the next corner and starts its copy. That subgroup is behind
the others already, and they all end up waiting for it.

    before                     after
    if %is_first_lane          ... wait for this tile
      ... refill               ... start the product
    ... wait for this tile     if %is_first_lane
    ... start the product        ... refill
    ... wait for it            ... wait for the product
"""

from __future__ import annotations

from lanewise._compiler.ir import Array, Function, Op, Region, ops


def overlap_refills(function: Function) -> Function:
    """Reorder `function` in place. So it must come from a pass, and not from the front end."""
    if "wgmma" in function.target.operations:
        regions = [function.body, *(x for op in function.body.walk() for x in op.regions)]
        for region in regions:
            if any(map(_starts_product, region.ops)):
                region.ops = _reordered(region.ops)
    return function


def _starts_product(op: Op) -> bool:
    return op.kind is ops.COLLECTIVE_INSTRUCTION and op.attrs.get("name") == "start"


def _may_wait_for_others(op: Op) -> bool:
    """Whether `op` could wait for a subgroup that needs a refill which is being held back."""
    return op.kind in (ops.BLOCK_SYNC, ops.LOOP, ops.LEAVE)


def _reordered(operations: list[Op]) -> list[Op]:
    done: list[Op] = []
    movable: dict[Array, Op] = {}  # the refills since the last product or wait
    for op in operations:
        done.append(op)
        arms = op.regions[0].ops if op.kind is ops.IF and not op.results else ()
        ring = next((x.attrs["array"] for x in arms if x.kind is ops.LEAVE), None)
        if ring is not None and ring.static_shape[0] > 1:  # a lone stage is needed at once
            movable[ring] = op  # an earlier one stays, since this tile may need it
        elif _starts_product(op):
            done = [x for x in done if x not in movable.values()] + [*movable.values()]
            movable = {}
        elif any(map(_may_wait_for_others, Region(ops=[op]).walk())):
            movable = {}
    return done
