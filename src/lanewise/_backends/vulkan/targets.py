"""What a Vulkan device has. One that is present describes itself, in `driver/hardware.py`."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from lanewise._core.bank_models import BankModel
from lanewise._core.targets import Target


class Workaround(enum.StrEnum):
    """What a faulty driver must not see."""

    HIDE_WIDE_CONSTANTS = "the value of any 64-bit constant"
    HIDE_UNIFORM_ADDRESSES = "that all lanes load from one address"
    NO_SUBGROUP_BARRIERS = "a control barrier of subgroup scope"


@dataclass(frozen=True, kw_only=True)
class VulkanTarget(Target):
    features: frozenset[str]  # the optional ones, by their names in the specification
    workarounds: frozenset[Workaround] = frozenset()
    fused_fma_bits: frozenset[int] = frozenset()  # the widths at which `Fma` rounds once


# What desktop drivers have in common.
VULKAN = VulkanTarget(
    name="vulkan",
    back_end="vulkan",
    subgroup_size=32,
    subgroup_sizes=(4, 8, 16, 32, 64),
    max_shared_bytes=32 * 1024,
    banks=BankModel(lanes=32, banks=32),  # any maker's GPU, so every rule is an estimate
    operations=frozenset(
        {"shuffle_xor", "shuffle_up", "shuffle_down", "vote_all", "vote_any", "reduce", "landmark"}
    ),
    subgroups_may_run_in_turn=True,
    features=frozenset(
        {"shaderInt8", "shaderInt16", "shaderInt64", "shaderFloat64"}
        | {"storageBuffer8BitAccess", "storageBuffer16BitAccess", "workgroupMemoryExplicitLayout"}
        | {"shaderBufferInt64Atomics", "shaderSharedInt64Atomics", "shaderMaximalReconvergence"}
        | {"shaderSignedZeroInfNanPreserveFloat32", "shaderSignedZeroInfNanPreserveFloat64"}
        | {"shaderRoundingModeRTEFloat32", "shaderRoundingModeRTEFloat64"}
    ),
)
TARGETS = (VULKAN,)
