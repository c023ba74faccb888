"""Running ordinary Python at compile time: only what cannot go stale, and within limits."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Collection, Mapping
from typing import TypeGuard

import numpy as np

from lanewise._compiler.frontend import advice, sizes
from lanewise._compiler.frontend.captures import adopt, failure, is_inert, reveal
from lanewise._compiler.frontend.cells import List
from lanewise._compiler.frontend.context import current
from lanewise._compiler.frontend.fingerprints import has_value
from lanewise._compiler.frontend.foreign import Foreign
from lanewise._compiler.frontend.known import describe, is_static, static_range, to_python
from lanewise._compiler.frontend.values import (
    Complex,
    Composite,
    KernelValue,
    Operator,
    Range,
    Values,
)
from lanewise._compiler.ir import Array
from lanewise._core.errors import CompileError, LayoutError
from lanewise._dtypes import DType

MAX_UNROLL = sizes.MAX_LENGTH
_ITEMS_PER_STATEMENT = 256  # going through this many counts toward the kernel's size as a statement

_PURE_BUILTINS = (
    abs,
    all,
    any,
    bool,
    divmod,
    float,
    int,
    len,
    pow,
    range,
    repr,
    round,
    sorted,
    str,
)
_PURE_IDS = {*map(id, _PURE_BUILTINS)}  # what a kernel calls need not be hashable
_READING_A_MAPPING = ("get", "items", "keys", "values")
# These only move a tuple's items about, so the items may be anything.
_REARRANGING = (operator.add, operator.mul, operator.getitem)
_FAILURES = ArithmeticError, AttributeError, LookupError, TypeError, ValueError, LayoutError
_WORD = range(-(1 << 64), 1 << 64)


def _in_layout_module(x: object) -> bool:
    module = str(getattr(x, "__module__", ""))
    return module.startswith("lanewise.layout") and not isinstance(x, Foreign)


def is_layout(x: object) -> bool:
    """Whether `x` is a layout or a swizzle, which a kernel may call on run-time integers."""
    return _in_layout_module(type(x)) and callable(x)


def is_host_array(x: object) -> TypeGuard[Foreign]:
    """Whether `x` is a NumPy array that the kernel has found in a global or the like."""
    return isinstance(x, Foreign) and type(x.hidden) is np.ndarray


def is_pure(function: object) -> bool:
    """Whether a kernel may call `function` at compile time, because that changes nothing."""
    if id(function) in _PURE_IDS or _in_layout_module(function):
        return True
    function = reveal(function)
    owner, name = getattr(function, "__self__", None), str(getattr(function, "__name__", ""))
    if name.startswith("__"):  # it would get around the limits on its operator
        return False
    return (
        owner is math
        or isinstance(owner, int | float | str | tuple | range | DType)
        or (isinstance(owner, Mapping) and name in _READING_A_MAPPING)
        or _in_layout_module(owner)
    )


def _charge(items: int) -> None:
    """Count going through so many items toward the kernel's size."""
    for _ in range(items // _ITEMS_PER_STATEMENT):
        current().growth.count_statement()


def _run(function: Callable[..., object], /, *args: object, **kwargs: object) -> KernelValue:
    try:
        return adopt(function(*args, **kwargs))
    except _FAILURES as error:
        raise failure(error) from None


def _depends_on_host(function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> bool:
    """Whether the call may give another result at a later launch."""
    if function in _REARRANGING and any(isinstance(x, tuple) for x in args):
        return not all(isinstance(x, tuple) or is_inert(x) for x in args)
    # A template such as "{0.scale}" reads attributes.
    is_template = getattr(function, "__qualname__", None) == "str.format"
    operands = *args, *kwargs.values()
    return isinstance(function, Foreign) or is_template or not all(map(is_inert, operands))


def evaluate(function: Callable[..., object], /, *args: object, **kwargs: object) -> KernelValue:
    """Call `function` now. If the result could change, every launch calls it again."""
    key = kwargs.get("key")
    if function is sorted and callable(key) and is_pure(key) and len(args) == 1:
        for item in unroll(args[0]):  # each call must keep within the limits too
            evaluate(key, to_python(item))
    if _depends_on_host(function, args, kwargs):
        keywords = {name: reveal(value) for name, value in kwargs.items()}
        work = sizes.check_call(reveal(function), (*map(reveal, args),), keywords)
        result = current().captures.ask(function, *args, **kwargs)
    else:
        work = sizes.check_call(function, args, kwargs)
        result = _run(function, *args, **kwargs)
    made = result.hidden if isinstance(result, Foreign) else result
    if isinstance(made, Complex):
        raise CompileError("the result is a complex number", "keep the operands real")
    is_lookup = function is operator.getitem and not isinstance(args[1], slice)
    if not is_lookup and getattr(function, "__name__", "") not in _READING_A_MAPPING:
        _charge(work + sizes.check_result(made))
    return result


def binary(op: Operator, a: KernelValue, b: KernelValue) -> KernelValue:
    """`op(a, b)`, for operands that are known at compile time or are tuples."""
    are_words = type(a) is int and type(b) is int and a in _WORD and b in _WORD
    if are_words and op is not operator.pow and op is not operator.lshift:
        return _run(op, a, b)  # most are of this kind, and none of these can grow large
    return evaluate(op, a, b)


def bounded(items: Values) -> Values:
    """`items`, a tuple that a kernel has built, which must be within the limits."""
    _charge(sizes.check_result(items))
    return items


def identical(a: KernelValue, b: KernelValue) -> bool:
    """`a is b`. Equal containers and records share code, so their identities are not known."""
    first, second = (x.hidden if isinstance(x, Foreign) else x for x in (a, b))
    if isinstance(a, Composite | List | Array) and isinstance(b, Composite | List | Array):
        if isinstance(a, List) and isinstance(b, List) and a.cell is b.cell:
            return True
        if not (isinstance(a, Array) and isinstance(b, Array)):
            raise CompileError(
                f"`is` cannot compare {describe(a)} with {describe(b)}", "compare their contents"
            )
    is_record = isinstance(a, tuple | Foreign) and has_value(first)
    if is_record and type(first) is type(second):
        raise CompileError(
            f"`is` cannot compare {describe(a)} with {describe(b)}, since equal ones share code",
            "write `==`",
        )
    return a is b


def subscript(container: KernelValue, index: KernelValue) -> KernelValue:
    """`container[index]`, for a tuple or a container of the host's."""
    if isinstance(container, tuple) and type(index) is int and 0 <= index < len(container):
        return container[index]
    if isinstance(container, Foreign):
        kind = type(container.hidden)
        is_ours = kind.__module__.split(".")[0] == "lanewise"  # as a kernel is, which would launch
        can_be_indexed = hasattr(kind, "__getitem__") and not is_ours
    else:
        can_be_indexed = isinstance(container, str | tuple | range | dict) or is_layout(container)
    if not can_be_indexed:
        raise advice.not_indexable(container)
    bounds = (index.start, index.stop, index.step) if isinstance(index, slice) else ()
    if not is_static(bounds or index):
        raise CompileError(
            "this index must be known at compile time",
            "loop with `lw.static(range(...))`, or keep the values in a `lw.local` array",
        )
    if not is_inert(bounds):
        index = slice(*(None if x is None else evaluate(operator.index, x) for x in bounds))
    return evaluate(operator.getitem, container, to_python(index))


def _too_many_iterations() -> CompileError:
    return CompileError(
        f"this would unroll more than {MAX_UNROLL} iterations",
        "use a plain `for ... in range(...)`, which stays a loop",
    )


def _unroll_foreign(collection: Foreign) -> Values:
    captures = current().captures
    length = captures.ask(len, collection)
    if isinstance(length, int) and length > MAX_UNROLL:
        raise _too_many_iterations()
    items = captures.ask(tuple, collection)
    # A tuple that is too large to adopt whole stays foreign.
    return items if isinstance(items, tuple) else tuple(map(captures.adopt, reveal(items)))


def unroll(iterable: object) -> Values:
    """The items of something whose length is known at compile time."""
    if type(iterable) is tuple and len(iterable) <= MAX_UNROLL:
        return iterable
    if isinstance(iterable, Range):
        iterable = static_range(iterable)
    if isinstance(iterable, Composite):
        return iterable.items()
    if isinstance(iterable, Array) or is_host_array(iterable):
        return unroll(current().frame.operate(operator.getitem, iterable, ...))
    if isinstance(iterable, Foreign) and isinstance(iterable.hidden, Collection):
        iterable = _unroll_foreign(iterable)
    if not isinstance(iterable, tuple | range | str):
        raise CompileError(
            f"{describe(iterable)} cannot be iterated over", "use a range or a tuple"
        )
    if iterable[MAX_UNROLL:]:
        raise _too_many_iterations()
    _charge(0 if isinstance(iterable, tuple) else len(iterable))
    return tuple(iterable)
