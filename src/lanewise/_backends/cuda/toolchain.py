"""From LLVM's text to PTX, which the driver assembles when it loads a kernel."""

from __future__ import annotations

import re
from dataclasses import replace

from lanewise._backends.cuda.needs import read_needs
from lanewise._backends.cuda.snippets import SNIPPET
from lanewise._backends.cuda.targets import CudaTarget
from lanewise._backends.llvm.toolchain import LlvmToolchain

# PTX 8.1 brought vector atomics, and gave sm_89 the 8-bit floats.
_NEEDS_PTX_81 = re.compile(r"cvt\.rn\.\w+\.e[45]m[23]x2|add\.(noftz\.)?v[24]\.")
_VERSION = re.compile(r"(?<=\.version )\d+\.\d")

# Negating the lowest integer wraps, but NVIDIA's assembler may take `abs` to be non-negative, and
# runs `neg.s16` in 32 bits. LLVM forms both from any spelling, so they are replaced in the PTX.
_PTX_REWRITES = (
    (
        r"abs\.(s\d+)\s+(%\w+), ([^;]+);",
        r"{ .reg .\1 minus; neg.\1 minus, \3; max.\1 \2, \3, minus; }",
    ),
    (r"neg\.s16\s+(%?\w+), ([^;]+);", r"not.b16 \1, \2; add.s16 \1, \1, 1;"),
    # It also compares twice for the `min` and `max` of one u64 pair, unless given halves to pick.
    *(
        (
            rf"{name}\.(u64)\s+(%\w+), (%\w+), (%\w+);",
            r"{ .reg .pred less; .reg .b32 a<2>, b<2>; setp.lt.\1 less, \3, \4; "
            r"mov.b64 {a0, a1}, \3; mov.b64 {b0, b1}, \4; "
            rf"selp.b32 a0, {x}0, {y}0, less; selp.b32 a1, {x}1, {y}1, less; "
            r"mov.b64 \2, {a0, a1}; }",
        )
        for name, x, y in (("min", "a", "b"), ("max", "b", "a"))
    ),
)


class PtxToolchain(LlvmToolchain):
    def binary(self, text: str) -> bytes:
        return self.assembly(text).encode()

    def assembly(self, text: str) -> str:
        needs = read_needs(text)
        pieces = SNIPPET.split(LlvmToolchain.assembly(replace(self, cpu=needs.architecture), text))
        ours, users, versions = pieces[::3], pieces[1::3], [needs.version]
        for pattern, replacement in _PTX_REWRITES:
            ours = [re.sub(pattern, replacement, piece) for piece in ours]
        ptx = "".join(a + b for a, b in zip(ours, [*users, ""], strict=True))
        if _NEEDS_PTX_81.search(ptx):
            versions.append("8.1")
        return _VERSION.sub(lambda found: max([found[0], *versions], key=float), ptx, count=1)

    def registers(self, assembly: str) -> int | None:
        from lanewise._backends.cuda.registers import count_registers  # it loads the driver

        return count_registers(assembly, self.cpu)


def for_target(target: CudaTarget) -> PtxToolchain:
    return PtxToolchain(
        "nvptx64-nvidia-cuda", target.name, f"+ptx{target.ptx_version}", is_gpu=True
    )
