"""Generator expressions, which Python evaluates an item at a time and the compiler all at once.

`any` and `all` stop early, as in Python. Any other use is allowed only where nobody could tell.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from lanewise._compiler.frontend import syntax
from lanewise._compiler.frontend.closures import Closure
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.flattening import has_mutables, same
from lanewise._compiler.frontend.values import KernelValue, Names, Unusable, Values
from lanewise._compiler.ir import Region
from lanewise._core.errors import CompileError

_FIX = "wrap it in `tuple(...)`, which evaluates it where it stands"


class Generated(tuple[KernelValue, ...]):
    """The items of a generator, and what must still hold where they are used."""

    read: Names  # the variables that it reads, as they were
    sources: Values = ()  # the lists and arrays that an iterator goes through
    reads_memory: bool
    writes_before: int  # in the kernel so far
    loop_depth: int


def generate(
    node: ast.GeneratorExp, names: Names, items: Callable[[], Iterable[KernelValue]]
) -> Generated:
    """Evaluate the `items` of a generator that is not used up on the spot."""
    builder = current().builder
    length, writes = len(builder.region.ops), builder.writes
    generated = Generated(items())
    if builder.writes != writes:
        raise CompileError("a generator that has effects must be used up where it stands", _FIX)
    # Python evaluates the first iterable at once, and looks up all other names when it runs.
    # It also reads the items of that iterable only then.
    early = set(map(id, ast.walk(node.generators[0].iter)))
    mentions = [
        x
        for x in ast.walk(node)
        if isinstance(x, ast.Name) and (id(x) not in early or has_mutables(names.get(x.id)))
    ]
    own = {x.id for x in mentions if isinstance(x.ctx, ast.Store)}
    read = [x.id for x in mentions if x.id in names and x.id not in own]
    for name in read:  # a nested function reads its own variables only when it is called
        if isinstance(function := names[name], Closure):
            read += (names.keys() & syntax.free_names(function.definition)).difference(read)
    generated.read = {name: names[name] for name in read}
    return _stamped(generated, length)


def iterator(items: Callable[[], Iterable[KernelValue]], sources: Values = ()) -> Values:
    """The result of `zip` or `enumerate`, whose items are settled but can be taken only once."""
    context = current()
    if context.in_library:
        return tuple(items())
    length = len(context.builder.region.ops)
    generated = Generated(items())
    generated.read, generated.sources = {}, sources
    return _stamped(generated, length)


def _stamped(generated: Generated, length: int) -> Generated:
    """Note when a generator was evaluated. The present region had `length` operations before."""
    context = current()
    emitted = Region(ops=context.builder.region.ops[length:])
    generated.reads_memory = any(access.rule.reads for access in emitted.accesses())
    generated.writes_before, generated.loop_depth = context.builder.writes, context.loop_depth
    return generated


def require_current(generated: Generated, names: Names) -> None:
    """Refuse a generator whose items would differ if they were evaluated now."""
    if generated.reads_memory and generated.writes_before != current().builder.writes:
        raise CompileError(
            "memory is written before this generator has run, and it reads some", _FIX
        )
    for name, value in generated.read.items():
        if name in names and not same(names[name], value):
            raise CompileError(
                f"`{name}` changes before this generator, which reads it, has run", _FIX
            )


def take(generated: Generated, name: str, names: Names) -> Generated:
    """Take the generator that the variable `name` holds, which leaves that variable unusable."""
    if generated.loop_depth != current().loop_depth:
        raise CompileError(f"the generator `{name}` would be used up by the first iteration", _FIX)
    require_current(generated, names)
    names[name] = Unusable("is a generator that has been used up", _FIX, None)
    return generated
