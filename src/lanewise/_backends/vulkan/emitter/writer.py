"""Writing a SPIR-V module as the text that `spirv-as` reads.

Integer types have no sign: each instruction brings its own. A narrow float is held as an integer
of its width.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lanewise import _dtypes as dtypes
from lanewise._backends.vulkan.targets import VulkanTarget
from lanewise._compiler.ir import Const
from lanewise._core.errors import CompileError, Span
from lanewise._core.targets import Target
from lanewise._dtypes import DType, u32

Id = str  # such as `%12` or `%u32`

# The capability that each scalar type takes. Vulkan's feature is that with `shader` before it.
_TYPE_CAPABILITIES = {"u8": "Int8", "u16": "Int16", "u64": "Int64", "f64": "Float64"}


def held_as(dtype: DType) -> DType:
    """The dtype whose SPIR-V type holds values of this one."""
    return dtypes.unsigned(dtype.bits) if dtype.is_integer or dtype._is_narrow_float else dtype


class SpirvWriter:
    """One SPIR-V module under construction."""

    def __init__(self, target: Target) -> None:
        assert isinstance(target, VulkanTarget)
        self.target = target
        self.span: Span | None = None
        self.capabilities = dict.fromkeys(
            ("Shader", "VulkanMemoryModel", "PhysicalStorageBufferAddresses")
        )
        self.extensions: dict[str, None] = {}
        self.modes: list[str] = []
        self.decorations: list[str] = []
        self.declarations: dict[Id, str] = {}
        self.variables: list[Id] = []
        self.functions: list[str] = []
        self.lines: list[str] = []  # of the function being written
        self.block: Id = ""
        self._count = 0

    def text(self, entry: str) -> str:
        """The whole module, whose entry point is the function `%main`."""
        lines = [
            *(f"OpCapability {name}" for name in self.capabilities),
            *(f'OpExtension "{name}"' for name in self.extensions),
            '%glsl = OpExtInstImport "GLSL.std.450"',
            "OpMemoryModel PhysicalStorageBuffer64 Vulkan",
            " ".join([f'OpEntryPoint GLCompute %main "{entry}"', *self.variables]),
            *(f"OpExecutionMode %main {mode}" for mode in self.modes),
            *self.decorations,
            *(f"{name} = {definition}" for name, definition in self.declarations.items()),
            *self.functions,
        ]
        return "\n".join([*lines, ""])

    # What the device must have

    def has(self, feature: str) -> bool:
        return feature in self.target.features

    def require(self, feature: str) -> None:
        if not self.has(feature):
            raise CompileError(
                f"this needs the Vulkan feature `{feature}`, which the device lacks",
                "use a 32-bit type here, or another device",
                self.span,
            )

    def enable(self, capability: str, extension: str | None = None) -> None:
        self.capabilities[capability] = None
        if extension is not None:
            self.extensions[extension] = None

    # Types, constants and variables, each declared once under a name that describes it

    def declare(self, name: str, definition: str, *decorations: str) -> Id:
        """Declare a type, a constant or a variable, unless one of this name exists.

        A decoration that starts with a number is for that member of a structure.
        """
        name = f"%{name.replace('%', '')}"
        if name not in self.declarations:
            self.declarations[name] = definition
            for text in decorations:
                self.decorations.append(f"Op{'Member' * text[0].isdigit()}Decorate {name} {text}")
        return name

    def type(self, dtype: DType, count: int = 1) -> Id:
        if count > 1:
            element = self.type(dtype)
            return self.declare(f"{element}x{count}", f"OpTypeVector {element} {count}")
        held = held_as(dtype)
        if held is dtypes.bool:
            return self.declare("bool", "OpTypeBool")
        if capability := _TYPE_CAPABILITIES.get(held.name):
            self.require(f"shader{capability}")
            self.enable(capability)
        definition = f"OpTypeFloat {held.bits}" if held.is_float else f"OpTypeInt {held.bits} 0"
        return self.declare(held.name, definition)

    def pointer(self, storage: str, pointee: Id) -> Id:
        return self.declare(f"{storage}_{pointee}", f"OpTypePointer {storage} {pointee}")

    def array(self, element: Id, length: int, stride: int | None = None) -> Id:
        definition = f"OpTypeArray {element} {self.number(length)}"
        if stride is None:
            return self.declare(f"{element}_array{length}", definition)
        return self.declare(f"{element}_packed{length}", definition, f"ArrayStride {stride}")

    def structure(self, name: str, members: Sequence[tuple[Id, int]], writable: bool = True) -> Id:
        """Declare a block, given the type and the byte offset of each member."""
        layout = [f"{index} Offset {offset}" for index, (_, offset) in enumerate(members)]
        layout += [] if writable else [f"{index} NonWritable" for index in range(len(members))]
        definition = " ".join(["OpTypeStruct", *(member for member, _ in members)])
        return self.declare(name, definition, "Block", *layout)

    def variable(self, name: str, storage: str, pointee: Id, *decorations: str) -> Id:
        definition = f"OpVariable {self.pointer(storage, pointee)} {storage}"
        variable = self.declare(name, definition, *decorations)
        if variable not in self.variables:
            self.variables.append(variable)
        return variable

    def number(self, value: int, dtype: DType = u32) -> Id:
        value %= 1 << dtype.bits
        type = self.type(dtype)
        return self.declare(f"{type}_{value}", f"OpConstant {type} {value}")

    def constant(self, value: Const) -> Id:
        dtype, type = value.dtype, self.type(value.dtype)
        if dtype is dtypes.bool:
            return self.declare(str(value.number).lower(), f"OpConstant{value.number} {type}")
        bits = int(value.scalar.view(f"u{dtype.itemsize}"))
        if not held_as(dtype).is_float:
            return self.number(bits, held_as(dtype))
        if bits == 0 or np.finfo(dtype.numpy).tiny <= abs(value.number) < math.inf:
            name = str(value.scalar).replace("-", "m").replace("+", "").replace(".", "_")
            return self.declare(f"{type}_{name}", f"OpConstant {type} {value.number!r}")
        # Subnormals, infinities, NaNs and -0 are written as raw words, which no parser can change.
        words = (f"!{bits >> shift & 0xFFFFFFFF:#x}" for shift in range(0, dtype.bits, 32))
        return self.declare(f"{type}_{bits:#x}", f"OpConstant {type} {' '.join(words)}")

    # Instructions

    def fresh(self, label: str = "") -> Id:
        self._count += 1
        return f"%{re.sub(r'[^A-Za-z0-9]', '_', label)}{'_' * bool(label)}{self._count}"

    def do(self, opcode: str, *operands: object) -> None:
        self.lines.append(" ".join([f"  Op{opcode}", *map(str, operands)]))

    def compute(self, opcode: str, type: DType | Id, *operands: object) -> Id:
        """Write an instruction that has a result. An opcode like `glsl.UMin` is an extended one."""
        name, result = self.fresh(), type if isinstance(type, str) else self.type(type)
        if opcode.startswith("glsl."):
            opcode, operands = "ExtInst", ("%glsl", opcode.removeprefix("glsl."), *operands)
        self.lines.append(" ".join([f"  {name} = Op{opcode} {result}", *map(str, operands)]))
        return name

    def resize(self, x: Id, source: DType, dtype: DType) -> Id:
        """An integer at another width, extended as the sign of `source` says."""
        if source.bits == dtype.bits:
            return x
        return self.compute("SConvert" if source.kind == "signed" else "UConvert", dtype, x)

    def reinterpret(self, x: Id, source: DType, dtype: DType) -> Id:
        return x if held_as(source) is held_as(dtype) else self.compute("Bitcast", dtype, x)

    # Functions and control flow

    @contextmanager
    def define(self, name: Id, result: Id, parameters: Sequence[Id]) -> Iterator[list[Id]]:
        """Write a function, even in the middle of another. Gives its parameters."""
        types = [result, *parameters]
        signature = self.declare(f"fn_{'_'.join(types)}", f"OpTypeFunction {' '.join(types)}")
        outer = self.lines, self.block
        self.lines = ["", f"{name} = OpFunction {result} None {signature}"]
        names = [self.compute("FunctionParameter", type) for type in parameters]
        self.begin(self.fresh("entry"))
        yield names
        self.functions += [*self.lines, "OpFunctionEnd"]
        self.lines, self.block = outer

    def begin(self, label: Id) -> None:
        self.lines.append(f"{label} = OpLabel")
        self.block = label

    def enter(self, label: Id) -> None:
        """Fall through to a new block."""
        self.do("Branch", label)
        self.begin(label)

    @contextmanager
    def when(self, condition: Id) -> Iterator[None]:
        """Run what is written inside only if `condition` holds."""
        then, end = self.fresh("then"), self.fresh("end")
        self.do("SelectionMerge", end, "None")
        self.do("BranchConditional", condition, then, end)
        self.begin(then)
        yield
        self.enter(end)

    @contextmanager
    def loop(self, types: Sequence[DType | Id], initial: Sequence[Id]) -> Iterator[list[Id]]:
        """A do-while loop over the variables in the list that it gives.

        The body replaces the list's contents with whether to go on, and then their next values.
        """
        head, latch, end = map(self.fresh, ("loop", "latch", "end"))
        before, names = self.block, [self.fresh() for _ in initial]
        self.enter(head)
        position, state = len(self.lines), list(names)
        self.do("LoopMerge", end, latch, "None")
        self.enter(self.fresh("body"))
        yield state
        proceed, *following = state
        self.enter(latch)
        self.do("BranchConditional", proceed, head, end)
        self.begin(end)
        ids = [type if isinstance(type, str) else self.type(type) for type in types]
        self.lines[position:position] = [
            f"  {name} = OpPhi {type} {first} {before} {later} {latch}"
            for name, type, first, later in zip(names, ids, initial, following, strict=True)
        ]
