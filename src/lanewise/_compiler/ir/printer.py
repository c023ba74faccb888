"""The IR as text, for people."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lanewise._compiler.ir.nodes import Array, Const, Function, Param, Region, Undef, Value


def format_function(function: Function) -> str:
    numbers: dict[Value, int] = {}

    def name(value: Value) -> str:
        if isinstance(value, Const):
            return "undef" if isinstance(value, Undef) else repr(value.number)
        if isinstance(value, Param):
            return f"%{value.name}"
        return f"%{numbers.setdefault(value, len(numbers))}"

    def uses(values: Iterable[Value]) -> str:
        return ", ".join(map(name, values))

    def definitions(values: Iterable[Value]) -> str:
        return ", ".join(f"{name(value)}: {value.dtype}" for value in values)

    def lines(region: Region, indent: str) -> Iterator[str]:
        for op in region.ops:
            words = [definitions(op.results), "="] if op.results else []
            words += [op.kind.name, uses(op.operands)]
            for key, attr in op.attrs.items():
                if attr is not False:
                    words.append(f"@{attr.name}" if isinstance(attr, Array) else f"{key}={attr!r}")
            yield indent + " ".join(filter(None, words))
            for index, nested in enumerate(op.regions):
                if index and (nested.ops or nested.yields):
                    yield f"{indent}else"
                if nested.params:
                    yield f"{indent}  with {definitions(nested.params)}"
                yield from lines(nested, indent + "  ")
        if region.yields:
            yield f"{indent}yield {uses(region.yields)}"

    header = f"kernel {function.name}({definitions(function.params)}) block={function.block}"
    return "\n".join([header, *lines(function.body, "  ")])
