"""AMD's architectures.

The models of their banks come from published measurements. A rule that those leave open assumes
consecutive lanes, and is marked as an estimate.
"""

from __future__ import annotations

from dataclasses import dataclass

from lanewise._backends.amd.matrix_cores import CDNA2, CDNA3, RDNA3, RDNA4
from lanewise._core.bank_models import BankModel, Rule, consecutive
from lanewise._core.matrix_units import MatrixUnit
from lanewise._core.targets import MAX_GRID, OptionalOperation, Target

# AMD states no error bound for its sine and cosine instructions, so they are not used.
_OPERATIONS: frozenset[OptionalOperation] = frozenset({
    "shuffle_xor", "shuffle_up", "shuffle_down", "reduce",
    "fast_exp2", "fast_log2", "fast_rsqrt", "fast_div",
})  # fmt: skip
_NARROW_LOADS = {("load", 4): consecutive(32), ("load", 8): consecutive(16)}


@dataclass(frozen=True, kw_only=True)
class AmdTarget(Target):
    is_rdna: bool  # the line for graphics, where the other is CDNA


def _architecture(
    name: str,
    products: str,
    matrices: MatrixUnit,
    *,
    rdna: bool = False,
    shared_kib: int = 64,
    banks: int = 32,
    packed_atomics: tuple[str, ...] = ("f16", "bf16"),
    measured: dict[tuple[str, int], Rule],
) -> AmdTarget:
    lanes = 32 if rdna else 64
    return AmdTarget(
        name=name,
        back_end="amd",
        products=products,
        subgroup_size=lanes,
        subgroup_sizes=(32, 64) if rdna else (64,),
        max_shared_bytes=shared_kib * 1024,
        max_grid=(MAX_GRID, 65535, 65535),
        banks=BankModel(lanes, banks, measured),
        matrices=matrices,
        operations=_OPERATIONS,
        atomic_adds=tuple((name, 2) for name in packed_atomics),
        is_rdna=rdna,
    )


TARGETS = (
    _architecture(
        "gfx90a",
        r"cdna2|mi2[15]0x?",
        CDNA2,
        packed_atomics=("f16",),
        measured={("load", 16): Rule(32, (1, 2, 20), estimated=True)},
    ),
    _architecture(
        "gfx942",
        r"cdna3|mi3(00|08|25)[ax]?",
        CDNA3,
        measured={
            **_NARROW_LOADS,
            ("load", 16): Rule(32, (1, 2, 20)),
            ("store", 4): consecutive(32),
            ("store", 16): consecutive(8),
        },
    ),
    _architecture(
        "gfx950",
        r"cdna4|mi35[05]x?",
        CDNA3,
        shared_kib=160,
        banks=64,
        measured={
            ("load", 4): consecutive(64, banks=64),
            ("load", 8): consecutive(32, banks=64),
            ("load", 16): Rule(64, (1, 2, 12, 20)),
            ("store", 8): consecutive(16, banks=32),
        },
    ),
    _architecture(
        "gfx1100",
        r"rdna3|(rx|w)7900(xtx?|gre)?",
        RDNA3,
        rdna=True,
        packed_atomics=(),
        measured={**_NARROW_LOADS, ("load", 16): Rule(32, (1, 2, 20))},
    ),
    _architecture(
        "gfx1201",
        r"rdna4|rx9070(xt)?",
        RDNA4,
        rdna=True,
        measured={**_NARROW_LOADS, ("load", 16): consecutive(8)},
    ),
)
