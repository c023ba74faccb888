"""Guarded loads that need no branch, and so can overlap with those around them."""

from __future__ import annotations

from lanewise._backends.llvm.gpu import GLOBAL
from lanewise._backends.llvm.writer import LlvmWriter, Reg
from lanewise._compiler.ir import ArrayAccess, Function, Op, ops
from lanewise._core.targets import VECTOR_BYTES

_MOST_UNROLLED = 64  # operations in a loop's body
_FIRST_NODE = 1 << 24  # above the numbers of the line table's metadata


def _is_counted(loop: Op) -> bool:
    """Whether it was a `for`. The pass `loops` leaves bounds on the counter."""
    body = loop.regions[0]
    return any(op.kind is ops.BOUNDED and op.operands[0] in body.params for op in body.ops)


def _unrolling(loop: Op) -> str | None:
    body = loop.regions[0].ops
    if any(op.attrs.get("backup") for op in body):
        return '"llvm.loop.unroll.disable"'  # it seldom runs, so compiling it should be quick
    is_short = len(body) <= _MOST_UNROLLED
    is_plain = all(not op.regions and op.convergence is None for op in body)
    if not (is_short and is_plain and any(op.guard for op in body) and _is_counted(loop)):
        return None
    if any(op.kind is ops.INSTRUCTION for op in body):
        return '"llvm.loop.unroll.disable"'  # asked for more, LLVM would print that it cannot
    return '"llvm.loop.unroll.count", i32 4'  # the assembler would overlap too few loads


def unrolling_hint(writer: LlvmWriter, loop: Op) -> str:
    """The metadata for a loop, if it has guarded loads."""
    if not (hint := _unrolling(loop)):
        return ""
    node = f"!{_FIRST_NODE + len(writer.globals)}"
    writer.globals[f"{node} = distinct !{{{node}, !{{!{hint}}}}}"] = None
    return f", !llvm.loop {node}"


def loads_to_redirect(function: Function) -> set[Op]:
    """The global loads of `while` loops, where the assembler would turn a predicate into a jump."""
    loops = (op for op in function.body.walk() if op.kind is ops.LOOP and not _is_counted(op))
    guarded = (op for loop in loops for op in loop.regions[0].walk() if op.guard)
    return {op for op in guarded if op.access.array.space == "global"}


def redirected_load(writer: LlvmWriter, access: ArrayAccess, address: Reg, guard: Reg) -> Reg:
    """The same as `predicated_load`, by reading from a constant where `guard` is false."""
    zeros = f"internal addrspace(1) constant [{VECTOR_BYTES} x i8] zeroinitializer"
    writer.globals[f"@$zeros = {zeros}, align {VECTOR_BYTES}"] = None
    size = access.count * access.array.dtype.itemsize
    chosen = writer.select(guard, address, Reg("@$zeros", GLOBAL))
    words = size // 4 if size > 4 else 0
    return writer.load(chosen, f"i{8 * min(size, 4)}", words, f", align {size}")


def predicated_load(
    writer: LlvmWriter, access: ArrayAccess, address: Reg, guard: Reg, is_unchanging: bool
) -> Reg:
    """The bytes of an access as one integer or a vector of words; zeros if `guard` is false."""
    size = access.count * access.array.dtype.itemsize
    words = max(size // 4, 1)
    results = [f"${k}" for k in range(words)]
    space = "global.nc" if is_unchanging else access.array.space
    shape = f"v{words}.b32 {{{', '.join(results)}}}" if words > 1 else f"u{8 * size} $0"
    zeros = "".join(f"mov.b32 {result}, 0; " for result in results)
    text = f"{zeros}@${words + 1} ld.{space}.{shape}, [${words}];"
    returns = f"{{{', '.join(['i32'] * words)}}}" if words > 1 else "i32"
    memory = "none" if is_unchanging else "argmem: read"
    loaded = writer.compute(
        f'call {returns} asm "{text}", "{"=r," * words}l,b"({address}, {guard}) '
        f"memory({memory}) nounwind willreturn",
        returns,
    )
    if words == 1:
        return writer.convert("trunc", loaded, f"i{8 * size}")
    return writer.gather(
        [writer.compute(f"extractvalue {loaded}, {k}", "i32") for k in range(words)]
    )
