"""Running LLVM: text in, PTX or an object file out."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import llvmlite

from lanewise._critical import llvm_stages, uninterrupted
from lanewise._errors import CompileError
from lanewise._targets import Target

if TYPE_CHECKING:
    from lanewise._codegen.spirv import Assembler

T = TypeVar("T")

# The oldest PTX that has each architecture, so that old drivers load it. 7.0 brought `tanh.approx`.
_PTX_VERSIONS = {"sm_86": 71, "sm_87": 74, "sm_89": 78, "sm_90": 78}
_PTX_VERSIONS |= {"sm_100": 86, "sm_103": 88, "sm_120": 87}
_PARAMETER_PAST_4_KIB = "_param_512"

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


@dataclass(frozen=True)
class Toolchain:
    triple: str
    cpu: str
    features: str
    # These fields key the disk cache, so they name everything that shapes the binary.
    version: str = llvmlite.__version__

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith(("nvptx", "amdgcn"))

    @property
    def is_ptx(self) -> bool:
        return self.triple.startswith("nvptx")

    def binary(self, text: str) -> bytes:
        """What the runtime loads: PTX for CUDA, an object file for AMD and the CPU."""
        if self.is_ptx:
            ptx = self.assembly(text)
            for pattern, replacement in _PTX_REWRITES:
                ptx = re.sub(pattern, replacement, ptx)
            if _PARAMETER_PAST_4_KIB in ptx:  # PTX 8.1 raised the room for parameters to 32 KiB
                ptx = re.sub(r"\.version (7\.\d|8\.0)\b", ".version 8.1", ptx, count=1)
            return ptx.encode()
        return bytes(_with_llvm(lambda llvm: self._emit(llvm, text, "emit_object")))

    def assembly(self, text: str) -> str:
        return str(_with_llvm(lambda llvm: self._emit(llvm, text, "emit_assembly")))

    def _emit(self, llvm: Any, text: str, method: str) -> Any:
        machine = _machine(llvm, self)
        header = f'target triple = "{self.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        with llvm.create_context() as context:
            try:
                with llvm.parse_assembly(header + text, context) as module:
                    module.verify()
                    self._optimise(llvm, machine, module)
                    return getattr(machine, method)(module)
            except RuntimeError as error:
                raise CompileError(
                    f"internal error: LLVM rejects the generated code: {error}",
                    "this is a bug in Lanewise; please report it with the kernel",
                ) from None

    def _optimise(self, llvm: Any, machine: Any, module: Any) -> None:
        options = llvm.create_pipeline_tuning_options(speed_level=3 if self.is_gpu else 2)
        # The code is as wide as it should be. On the CPU one instruction is already several.
        options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
        options.loop_unrolling = self.is_gpu
        with options, llvm.create_pass_builder(machine, options) as builder:
            passes = builder.getModulePassManager()
            passes.run(module, builder)
            # `close` finds a base class's empty `_dispose` first, and so would leak 50 KB.
            getattr(llvm.newpassmanagers.NewPassManager, "_dispose", type(passes).close)(passes)
            passes.detach()


def _with_llvm(work: Callable[[Any], T]) -> T:
    """`work(llvmlite.binding)`, which is imported only here: a cached kernel does without it.

    A `KeyboardInterrupt` inside llvmlite could leave its lock held, or be lost in a `__del__`.
    """
    with llvm_stages, uninterrupted():
        import llvmlite.binding as llvm

        return work(llvm)


@cache
def _machine(llvm: Any, toolchain: Toolchain) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(toolchain.triple).create_target_machine(
        toolchain.cpu,
        toolchain.features,
        opt=3 if toolchain.is_gpu else 2,
        reloc="default" if toolchain.is_gpu else "pic",
        codemodel="default",
        jit=not toolchain.is_gpu,
    )


@cache
def for_target(target: Target) -> Toolchain | Assembler:
    if target.family == "vulkan":
        from lanewise._codegen.spirv import Assembler

        return Assembler()
    if target.family == "cuda":
        return Toolchain(
            "nvptx64-nvidia-cuda", target.name, f"+ptx{_PTX_VERSIONS.get(target.name, 70)}"
        )
    if target.family == "amdgpu":
        return Toolchain("amdgcn-amd-amdhsa", target.name, f"+wavefrontsize{target.subgroup_size}")
    return _with_llvm(_for_host)


def _for_host(llvm: Any) -> Toolchain:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some systems do not tell, and the CPU's name then implies them
        features = ""
    triple = llvm.get_process_triple()
    if triple.startswith("x86_64"):
        # LLVM 22 can give a masked `vpternlog` the wrong truth table (llvm-project issue 157929).
        # Coming last, this also turns off every feature that builds on AVX-512.
        features = f"{features},-avx512f".lstrip(",")
    return Toolchain(triple, llvm.get_host_cpu_name(), features)
