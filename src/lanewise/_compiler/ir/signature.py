"""A function as text that leaves nothing out, so that equal texts compile to equal code."""

from __future__ import annotations

from dataclasses import fields

from lanewise._compiler.ir.nodes import Array, Const, Function, Op, Param, Region, Value
from lanewise._core.errors import Span
from lanewise._core.targets import Target


def signature(function: Function) -> tuple[str, list[Span | None]]:
    """Return a function's text, and the spans that the text mentions by number.

    So a kernel that moves, or gains a comment, keeps its text. Records are written field by field,
    so that a new field cannot be forgotten.
    """
    names: dict[Value | Array, str] = {}
    spans: dict[Span | None, int] = {}
    lines: list[str] = []

    def value(x: Value) -> str:
        name = names.get(x)
        if name is None:
            name = names[x] = f"%{len(names)}"
            if isinstance(x, Const):
                facts = [x.scalar.tobytes()]
            else:
                facts = [getattr(x, slot) for slot in Param.__slots__ if isinstance(x, Param)]
            return f"{name}:{type(x).__name__} {x.dtype.name} {facts}"
        return name

    def record(x: Function | Array | Target) -> str:
        return " ".join(f"{f.name}={field(getattr(x, f.name))}" for f in fields(x))

    def field(x: object) -> str:
        if isinstance(x, Value):
            return value(x)
        if isinstance(x, Array):
            if x in names:
                return names[x]
            names[x] = f"@{len(names)}"
            return f"{names[x]}({record(x)})"
        if isinstance(x, Op):
            return field(x.results)
        if isinstance(x, Span):
            return f"#{spans.setdefault(x, len(spans))}"
        if isinstance(x, tuple | list | frozenset):
            return f"({','.join(map(field, sorted(x) if isinstance(x, frozenset) else x))})"
        if isinstance(x, Region):
            write(x)
            return "body"
        return f"({record(x)})" if isinstance(x, Target) else repr(x)

    def write(region: Region) -> None:
        lines.append(f"{{ {','.join(map(value, region.params))}")
        for op in region.ops:
            operands, results = ",".join(map(value, op.operands)), ",".join(map(value, op.results))
            attrs = [f"{name}={field(attr)}" for name, attr in op.attrs.items()]
            span = spans.setdefault(op.span, len(spans))
            lines.append(f"{results} = {op.kind.name} {operands} {attrs} #{span}")
            for nested in op.regions:
                write(nested)
        lines.append(f"}} {','.join(map(value, region.yields))}")

    lines.append(record(function))
    if function.line_info:
        lines += [f"{x.file}:{x.line}" for span in spans if span for x in span.user_frames()]
    return "\n".join(lines), list(spans)
