"""Loads under a predicate, which need no branch and so can overlap with those around them."""

from __future__ import annotations

from lanewise._backends.llvm.writer import LlvmWriter, Reg
from lanewise._compiler.ir import ArrayAccess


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
