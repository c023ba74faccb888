"""The words `tma`, `wgmma` and `ldmatrix` among a tile's accesses, and the code for descriptors."""

from __future__ import annotations

from collections.abc import Collection

from lanewise import banks
from lanewise._core.errors import LayoutError
from lanewise._core.targets import VECTOR_BYTES
from lanewise.banks._models import ROWS_PER_MATRIX
from lanewise.banks._modes import ENGINES


def engine(text: str) -> str | None:
    """The engine that an access names, if it is no more than that word."""
    word = text.strip().lower()
    return word if word in ENGINES else None


def spelt_out(text: str, shape: tuple[int, ...], itemsize: int) -> str:
    """An access as typed; but for a bare `ldmatrix`, one that reads every matrix of the tile."""
    if text.strip().lower() not in ("ldmatrix", "ldmatrix.trans"):
        return text
    *leading, rows, columns = (1, *shape) if len(shape) == 1 else shape
    if rows % ROWS_PER_MATRIX or columns * itemsize % VECTOR_BYTES:
        raise LayoutError(
            f"ldmatrix reads {ROWS_PER_MATRIX} rows of {VECTOR_BYTES} bytes, which do not divide "
            "this tile; give each lane's coordinate, as in 'ldmatrix.x1: lane, 0'"
        )
    height = next(x for x in (32, 16, 8) if rows % x == 0)
    loops = {f"i{axis}": f"{size}" for axis, size in enumerate(leading)}
    indices = ", ".join([*loops, f"row + lane % {height}", "col"])
    loops |= {"row": f"0, {rows}, {height}", "col": f"0, {columns}, {VECTOR_BYTES // itemsize}"}
    clauses = " ".join(f"for {name} in range({limits})" for name, limits in loops.items())
    return f"ldmatrix.x{height // ROWS_PER_MATRIX}: {indices} {clauses}"


def report(solution: banks.Solution) -> dict[str, object] | None:
    """The mode as `--json` prints it."""
    if (mode := solution.mode) is None:
        return None
    return {
        "name": mode.name,
        "wavefronts": dict(solution.mode_costs),
        "alignment": mode.alignment,
        "tensor_map_swizzle": mode.tensor_map_swizzle,
        "box": mode.box,
        "copies": mode.copies,
        "descriptors": [
            x._asdict() | {"bits": x.bits, "cute": mode.cute(x.transposed)}
            for x in mode.descriptors
        ],
    }


def code(mode: banks.Mode, engines: Collection[str]) -> list[str]:
    """Lines of C++ that tell each engine of the mode."""
    lines = []
    if mode.name != "unswizzled":
        lines += ["", "// CuTe's TMA and wgmma take it in this form, for elements of type T."]
        for transposed in [x.transposed for x in mode.descriptors] or [False]:
            name = "smem_layout" + "_transposed" * transposed
            lines.append(f"auto {name} = {mode.cute(transposed)};")
    if "tma" in engines:
        rows, columns = mode.box
        filling = "one box fills" if mode.copies == 1 else f"{mode.copies} boxes, end to end, fill"
        lines += [
            "",
            f"// TMA: {filling} the tile.",
            f"CUtensorMapSwizzle swizzle = {mode.tensor_map_swizzle};",
            f"cuuint32_t box[] = {{{columns}, {rows}}};",
        ]
    for x in mode.descriptors:
        lines += [
            "",
            f"// wgmma, {'MN' if x.transposed else 'K'}-major: mode {x.mode}, leading byte offset "
            f"{x.leading_offset}, stride byte offset {x.stride_offset}.",
            "// `start` is the shared address of the operand's first element, before any XOR.",
            f"uint64_t descriptor{'_transposed' * x.transposed} = "
            f"{x.bits:#018x} | (start & 0x3FFFF) >> 4;",
        ]
    return lines
