"""What the compiler knows about each machine that it generates code for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from lanewise._core.bank_models import BankModel
from lanewise._core.matrix_units import MatrixUnit

Dim3 = tuple[int, int, int]
BackEndName = Literal["cuda", "amd", "vulkan", "cpu"]
# An emitter may do without these operations of the IR.
OptionalOperation = Literal[
    "shuffle_xor", "shuffle_up", "shuffle_down", "vote_all", "vote_any", "reduce", "match",
    "fast_exp2", "fast_log2", "fast_sin", "fast_cos", "fast_tanh", "fast_rsqrt", "fast_div",
    "dot4", "prefetch", "landmark", "guarded_load", "ptx", "min_nan", "max_nan",
    "cp_async", "tma", "wgmma",
]  # fmt: skip

MAX_BLOCK_THREADS = 1024
MAX_GRID = (1 << 31) - 1
MAX_LOCAL_BYTES = 64 * 1024
VECTOR_BYTES = 16  # the widest access, and so the most alignment that any code relies on


def place_shared(sizes: Iterable[int]) -> tuple[list[int], int]:
    """Where shared arrays of so many bytes start, one after another, and where the last ends."""
    starts, end = [], 0
    for size in sizes:
        starts.append(end + -end % VECTOR_BYTES)
        end = starts[-1] + size
    return starts, end


@dataclass(frozen=True, kw_only=True)
class Target:
    """The sizes, limits and optional operations of one machine.

    A back end that needs to know more of its machines has a subclass.
    """

    name: str
    back_end: BackEndName
    products: str = ""  # a pattern of the names that it is sold under, in lower case
    subgroup_size: int
    subgroup_sizes: tuple[int, ...]
    max_shared_bytes: int
    max_block: Dim3 = (MAX_BLOCK_THREADS,) * 3
    max_grid: Dim3 = (MAX_GRID,) * 3
    banks: BankModel | None = None
    matrices: MatrixUnit | None = None
    # Its emitter takes these optional operations. The others are expanded, or never made.
    operations: frozenset[OptionalOperation] = frozenset()
    rounds_to_bf16: bool = False  # in one instruction
    converts_fp8: bool = False  # to f16 and from f32, in one instruction each
    # It adds, subtracts and multiplies these 16-bit floats as they are, and may fuse them too.
    # With `max_nan`, it also takes their minima and maxima.
    half_arithmetic: tuple[str, ...] = ()
    # The dtypes and counts that it adds atomically at once, besides one of 32 or 64 bits.
    atomic_adds: tuple[tuple[str, int], ...] = ()
    # Its shuffles take a width, and each collective names the lanes that it waits for.
    has_lane_groups: bool = False
    shuffles_any_width: bool = False  # and not only 32 bits
    has_unaligned_vectors: bool = False
    # One subgroup may run until a barrier before the next starts, so it cannot wait for that one.
    subgroups_may_run_in_turn: bool = False

    @property
    def matrix_unit(self) -> MatrixUnit | None:
        """Its tensor cores, if they serve subgroups of this size."""
        unit = self.matrices
        fits = unit is not None and unit.rows.places * unit.columns.places == self.subgroup_size
        return unit if fits else None

    @property
    def is_gpu(self) -> bool:
        return self.back_end != "cpu"
