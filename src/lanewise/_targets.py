"""What the compiler knows about each machine that it generates code for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from lanewise._errors import CompileError

Dim3 = tuple[int, int, int]

MAX_BLOCK_THREADS = 1024
MAX_GRID = (1 << 31) - 1
MAX_LOCAL_BYTES = 64 * 1024
SHARED_ALIGNMENT = 16  # the widest access


def place_shared(sizes: Iterable[int]) -> tuple[list[int], int]:
    """Where shared arrays of so many bytes start, one after another, and where the last ends."""
    starts, end = [], 0
    for size in sizes:
        starts.append(end + -end % SHARED_ALIGNMENT)
        end = starts[-1] + size
    return starts, end


@dataclass(frozen=True)
class Target:
    name: str
    family: Literal["cuda", "amdgpu", "vulkan", "cpu"]
    subgroup_size: int
    subgroup_sizes: tuple[int, ...]
    max_shared_bytes: int
    max_block: Dim3
    max_grid: Dim3
    has_banks: bool
    # Optional IR operations that the back end emits itself. The rest are expanded for it.
    # For Vulkan also the device's optional features, by their names in the specification.
    native: frozenset[str]


CPU = Target(
    name="cpu",
    family="cpu",
    subgroup_size=32,
    subgroup_sizes=(4, 8, 16, 32, 64),
    max_shared_bytes=1024 * 1024,
    max_block=(MAX_BLOCK_THREADS,) * 3,
    max_grid=(MAX_GRID,) * 3,
    has_banks=False,
    native=frozenset({"check_index", "shuffle_xor", "wide_shuffle", "unaligned_vector"}),
)

_CUDA_NATIVE = frozenset(
    {"shuffle_xor", "shuffle_up", "shuffle_down", "vote_all", "vote_any", "landmark", "prefetch"}
    | {"fast_exp2", "fast_log2", "fast_sin", "fast_cos", "fast_tanh", "fast_rsqrt", "fast_div"}
)

# The most shared memory that one block can opt in to, in KiB, by compute capability.
_CUDA_SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99}


def _cuda(capability: int) -> Target:
    return Target(
        name=f"sm_{capability}",
        family="cuda",
        subgroup_size=32,
        subgroup_sizes=(32,),
        max_shared_bytes=_CUDA_SHARED_KIB[capability] * 1024,
        max_block=(1024, 1024, 64),
        max_grid=(MAX_GRID, 65535, 65535),
        has_banks=True,
        native=_CUDA_NATIVE | ({"reduce", "bf16_cast"} if capability >= 80 else set()),
    )


# AMD states no error bound for its sine and cosine instructions, so they are not used.
_AMD_NATIVE = frozenset(
    {"shuffle_xor", "shuffle_up", "shuffle_down", "reduce"}
    | {"fast_exp2", "fast_log2", "fast_rsqrt", "fast_div"}
)


def _amd(name: str, subgroup_sizes: tuple[int, ...], shared_kib: int = 64) -> Target:
    return Target(
        name=name,
        family="amdgpu",
        subgroup_size=subgroup_sizes[0],
        subgroup_sizes=subgroup_sizes,
        max_shared_bytes=shared_kib * 1024,
        max_block=(MAX_BLOCK_THREADS,) * 3,
        max_grid=(MAX_GRID, 65535, 65535),
        has_banks=True,
        native=_AMD_NATIVE,
    )


_AMD = (
    _amd("gfx90a", (64,)),
    _amd("gfx942", (64,)),
    _amd("gfx950", (64,), shared_kib=160),
    _amd("gfx1100", (32, 64)),
    _amd("gfx1201", (32, 64)),
)

# What desktop drivers have in common. A device that is present describes itself.
VULKAN = Target(
    name="vulkan",
    family="vulkan",
    subgroup_size=32,
    subgroup_sizes=(4, 8, 16, 32, 64),
    max_shared_bytes=32 * 1024,
    max_block=(MAX_BLOCK_THREADS,) * 3,
    max_grid=(MAX_GRID,) * 3,
    has_banks=True,
    native=frozenset(
        {"shuffle_xor", "shuffle_up", "shuffle_down", "vote_all", "vote_any", "reduce", "landmark"}
        | {"shaderInt8", "shaderInt16", "shaderInt64", "shaderFloat64"}
        | {"storageBuffer8BitAccess", "storageBuffer16BitAccess", "workgroupMemoryExplicitLayout"}
        | {"shaderBufferInt64Atomics", "shaderSharedInt64Atomics", "shaderMaximalReconvergence"}
        | {"shaderSignedZeroInfNanPreserveFloat32", "shaderSignedZeroInfNanPreserveFloat64"}
        | {"shaderRoundingModeRTEFloat32", "shaderRoundingModeRTEFloat64"}
    ),
)

TARGETS = {target.name: target for target in (*map(_cuda, _CUDA_SHARED_KIB), *_AMD, VULKAN, CPU)}


def for_gpu(capability: int, shared_bytes: int) -> Target | None:
    """The newest target whose PTX a GPU of this compute capability runs, with that GPU's limit."""
    older = [known for known in _CUDA_SHARED_KIB if known <= capability]
    return replace(TARGETS[f"sm_{max(older)}"], max_shared_bytes=shared_bytes) if older else None


def find(name: object, subgroup_size: int | None = None) -> Target:
    """The target called `name`, at `subgroup_size` lanes if that is given."""
    target = TARGETS.get(name) if isinstance(name, str) else None
    if target is None:
        raise CompileError(f"unknown target {name!r}", f"use one of {', '.join(TARGETS)}")
    if subgroup_size is None:
        return target
    if subgroup_size not in target.subgroup_sizes:
        raise CompileError(
            f"{name} has no subgroup size {subgroup_size!r}",
            f"use {' or '.join(map(str, target.subgroup_sizes))}",
        )
    return replace(target, subgroup_size=int(subgroup_size))
