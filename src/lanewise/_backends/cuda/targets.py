"""NVIDIA's architectures. The model of their banks was checked against an H100's counters."""

from __future__ import annotations

from dataclasses import dataclass, replace

from lanewise._backends.cuda.tensor_cores import tensor_cores
from lanewise._core.bank_models import BankModel
from lanewise._core.rounding import cdiv
from lanewise._core.targets import MAX_GRID, OptionalOperation, Target

_BANKS = BankModel(lanes=32, banks=32, max_lanes=32, nvidia=True)
_OPERATIONS: frozenset[OptionalOperation] = frozenset({
    "shuffle_xor", "shuffle_up", "shuffle_down", "vote_all", "vote_any", "landmark", "prefetch",
    "fast_exp2", "fast_log2", "fast_sin", "fast_cos", "fast_tanh", "fast_rsqrt", "fast_div",
    "dot4", "guarded_load", "match", "ptx",
})  # fmt: skip
_AMPERE_OPERATIONS: frozenset[OptionalOperation] = frozenset({
    "reduce", "min_nan", "max_nan", "cp_async",
})  # fmt: skip
# Later GPUs have no `wgmma`. They have TMA, but some of their drivers encode small arrays wrongly.
_HOPPER_OPERATIONS: frozenset[OptionalOperation] = frozenset({"tma", "wgmma"})

_ATOMIC_ADDS = (("f16", 1), ("f16", 2), ("bf16", 2))
_HOPPER_ATOMIC_ADDS = (
    ("f16", 4), ("f16", 8), ("bf16", 1), ("bf16", 4), ("bf16", 8), ("f32", 2), ("f32", 4),
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class CudaTarget(Target):
    capability: int  # 90 for compute capability 9.0
    # The oldest PTX that has it, so that old drivers load our code. 7.0 brought `tanh.approx`,
    # and 8.0 brought TMA and `wgmma`.
    ptx_version: int


def _architecture(capability: int, *, ptx: int, shared_kib: int, products: str) -> CudaTarget:
    """`shared_kib` is the most shared memory that one block can opt in to."""
    operations = _OPERATIONS | _AMPERE_OPERATIONS if capability >= 80 else _OPERATIONS
    return CudaTarget(
        name=f"sm_{capability}",
        back_end="cuda",
        products=products,
        subgroup_size=32,
        subgroup_sizes=(32,),
        max_shared_bytes=shared_kib * 1024,
        max_block=(1024, 1024, 64),
        max_grid=(MAX_GRID, 65535, 65535),
        banks=_BANKS,
        matrices=tensor_cores(capability),
        operations=operations | _HOPPER_OPERATIONS if capability == 90 else operations,
        rounds_to_bf16=capability >= 80,
        converts_fp8=capability >= 89,
        half_arithmetic=("f16", "bf16") if capability >= 80 else ("f16",),
        atomic_adds=_ATOMIC_ADDS + _HOPPER_ATOMIC_ADDS * (capability >= 90),
        has_lane_groups=True,
        capability=capability,
        ptx_version=ptx,
    )


TARGETS = (
    _architecture(75, ptx=70, shared_kib=64, products=r"turing|t4|rtx20[678]0"),
    _architecture(80, ptx=70, shared_kib=163, products=r"ampere|a100|a800|a30"),
    _architecture(86, ptx=71, shared_kib=99, products=r"a10g?|a40|(rtx)?a[456]000|rtx30[5-9]0"),
    _architecture(87, ptx=74, shared_kib=163, products=r"orin"),
    _architecture(89, ptx=78, shared_kib=99, products=r"ada|l4|l40s?|rtx40[5-9]0"),
    _architecture(90, ptx=80, shared_kib=227, products=r"hopper|g?h[1248]00|h20"),
    _architecture(100, ptx=86, shared_kib=227, products=r"blackwell|g?b[12]00"),
    _architecture(103, ptx=88, shared_kib=227, products=r"g?b300"),
    _architecture(120, ptx=87, shared_kib=99, products=r"rtx50[5-9]0"),
)


def most_registers(warps: int) -> int:
    """The most that each thread can have in a block of so many warps.

    Given a higher limit, the assembler takes it, and the launch then fails. Each quarter of a
    multiprocessor has 512 registers for each lane, and gives them to its warps in eights.
    """
    return min(512 // cdiv(warps, 4) // 8 * 8, 255)


def for_gpu(capability: int, shared_bytes: int) -> list[CudaTarget]:
    """The targets whose PTX a GPU of this compute capability runs, with its limit, oldest first."""
    lacking = _HOPPER_OPERATIONS if capability != 90 else frozenset()
    return [
        replace(target, max_shared_bytes=shared_bytes, operations=target.operations - lacking)
        for target in TARGETS
        if target.capability <= capability
    ]
