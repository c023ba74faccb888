"""The state of one compilation, which intrinsics reach through `current()`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from typing import Protocol, cast

from lanewise._compiler.frontend.captures import Captures
from lanewise._compiler.frontend.cells import Cell, Contents, Meeting
from lanewise._compiler.frontend.foreign import recording
from lanewise._compiler.frontend.growth import Growth
from lanewise._compiler.frontend.precedents import Precedents
from lanewise._compiler.frontend.rings import Ring
from lanewise._compiler.frontend.values import KernelValue, Operator
from lanewise._compiler.ir import Array, Builder, Op, Param, Region, Value
from lanewise._core.targets import Dim3, Target
from lanewise._core.tensor_maps import Regularity

# Gives what stands in for one of Python's own functions and operators on run-time values.
Substitute = Callable[[object], Callable[..., object] | None]


class Frame(Protocol):
    """What values and intrinsics may ask of the function that is being lowered."""

    subscripted: ast.expr | None  # what the subscript that is being lowered is applied to

    @property
    def written(self) -> object:
        """This is true once the function has changed a list or a small array."""

    def call(
        self, callee: KernelValue, /, *args: KernelValue, **kwargs: KernelValue
    ) -> KernelValue:
        """Lower a call."""

    def operate(self, op: Operator, *operands: KernelValue) -> KernelValue:
        """Lower one of Python's operators, on any values."""

    def change(self, cell: Cell, contents: Contents | None) -> None:
        """Change a list or a small array in place."""

    def sealing(self, place: str) -> AbstractContextManager[None]:
        """Refuse changes to the lists and small arrays that exist now. The error names `place`."""

    def fresh(self, x: KernelValue) -> KernelValue:
        """An operand as it is now, though it was evaluated earlier in this statement."""

    def unified(
        self, a: KernelValue, b: KernelValue, meeting: Meeting
    ) -> tuple[KernelValue, KernelValue]:
        """The two in one form, if they have one. The first is kept if its form will do."""


class Learnt(Exception):
    """The library has found something out that changes code which it has already made."""

    def __init__(self, lessons: frozenset[str]) -> None:
        self.lessons = lessons  # for the compilation that begins anew


class Context:
    """Everything that the front end keeps while it lowers one kernel."""

    def __init__(self, target: Target, block: Dim3, substitute: Substitute) -> None:
        self.target = target
        self.block = block
        self.substitute = substitute
        self.builder = Builder()
        self.start = Builder()  # of what goes before all the rest
        self.hoisted: set[Value] = set()  # the results of that
        self.captures = Captures()
        self.growth = Growth()
        self.precedents = Precedents()  # of the loops inside the present one
        self.widened: list[Op] = []  # this becomes `Function.widened`
        # What each mention of a global or of its attribute gave. It gives the same all through.
        self.globals: dict[ast.expr, KernelValue] = {}
        self.loop_depth = 0  # run-time loops around what is being lowered
        self.frame = cast(Frame, None)  # the innermost one, once the kernel's has begun
        # The cells that a change has taken for no aliases. A loop's later iterations may differ.
        self.taken_apart: dict[tuple[Cell, Cell], None] = {}
        self.lengths: dict[Param, int] = {}  # of the arguments' axes, in the launch that compiles
        self.fixed_lengths: dict[Param, int] = {}  # those that the code depends on
        self.params: Sequence[Param] = ()
        self.regularities: dict[Param, Regularity] = {}  # of each array argument, by its address
        self.fixed_regularities: dict[Param, Regularity] = {}  # those that the code depends on
        self.tables: dict[object, KernelValue] = {}  # for each of the host's arrays that was read
        self.constant_cells: list[Cell] = []  # of those tables
        self.rings: list[Ring] = []
        self.declared: dict[Array, int] = {}  # the serial number at which each was made
        self.lessons = frozenset[str]()  # from earlier attempts at this kernel
        self.read_by_matrices: set[Array] = set()
        self.stored_in_loops: set[Array] = set()  # by a `block.store` with no barrier before it
        self.overlaps: set[frozenset[Array]] = set()  # pairs of the launch's arguments
        self.compared: set[frozenset[Array]] = set()  # pairs on whose overlap the code depends

    def share_memory(self, a: Array, b: Array) -> bool:
        self.compared.add(frozenset((a, b)))
        return a is b or frozenset((a, b)) in self.overlaps

    def learn(self, lesson: str) -> None:
        """Have the kernel lowered again from its start, unless `lesson` was known all along."""
        if lesson not in self.lessons:
            raise Learnt(self.lessons | {lesson})

    @property
    def in_library(self) -> bool:
        """Whether what is being lowered is part of the language, and not the user's code."""
        span = self.builder.span
        return span is not None and span.in_library

    @contextmanager
    def elsewhere(self, region: Region) -> Iterator[None]:
        """Have calls append to a region that will stand apart, and so sees none of the values."""
        builder, depth = self.builder, self.loop_depth
        self.builder, self.loop_depth = Builder(), 0
        self.builder.region, self.builder.span = region, builder.span
        try:
            yield
        finally:
            self.builder, self.loop_depth = builder, depth

    def run(self, lower: Callable[[], object]) -> None:
        """Call `lower` with this as the current compilation."""
        variables = copy_context()  # so that there is nothing to undo, however it ends
        variables.run(_active.set, self)
        variables.run(recording.set, self.captures.ask)
        variables.run(lower)


_active: ContextVar[Context | None] = ContextVar("lanewise_compilation", default=None)


def active() -> Context | None:
    """The compilation that this thread is running, if any."""
    return _active.get()


def current() -> Context:
    """The compilation that this thread is running."""
    compilation = _active.get()
    assert compilation is not None
    return compilation
