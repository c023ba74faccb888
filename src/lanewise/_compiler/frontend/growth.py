"""The limits on unrolling and inlining, and noticing early that a kernel will break them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lanewise._core.errors import CompileError, Span

MAX_STATEMENTS = 250_000
MAX_CALL_DEPTH = 48
MAX_RECURSIVE_CALLS = 10_000
MAX_LOOP_DEPTH = 12
_MAX_FAILED_RETRIES = 4  # of one loop
_FORECAST_EVERY = 2048  # statements


class _Unrolling:
    """How far an unrolled loop has got."""

    def __init__(self, iterations: int) -> None:
        self.left = iterations  # not yet begun
        self.began_at: int | None = None  # the count of statements, when this iteration began
        self.cheapest = math.inf  # of the finished iterations, in statements


class Growth:
    """How large a kernel has grown so far."""

    def __init__(self) -> None:
        self.hopeless = False  # a limit is broken that no other guess at types would keep
        self.rehearsing = False  # what is lowered now will be thrown away
        self._statements = 0
        self._recursive_calls = 0
        self._failed_retries: tuple[object, ...] = ()  # the loops, since a retry last succeeded
        self._loops: list[_Unrolling] = []

    def checkpoint(self) -> Callable[[], None]:
        """A function that forgets whatever is counted from now on."""
        counts = dict(vars(self))
        return lambda: vars(self).update(counts)

    def count_statement(self) -> None:
        self._statements += 1
        if self._statements > MAX_STATEMENTS or (
            self._statements % _FORECAST_EVERY == 0 and self._forecast() > MAX_STATEMENTS
        ):
            self.hopeless = True
            raise CompileError(
                f"the kernel is on course for more than {MAX_STATEMENTS} statements after "
                "unrolling and inlining",
                "turn a `lw.static` loop into a plain one",
            )

    def count_call(self, callee: object, callers: Sequence[object]) -> None:
        self._recursive_calls += callee in callers
        if len(callers) >= MAX_CALL_DEPTH or (self.rehearsing and callee in callers):
            cause = f"calls are nested more than {MAX_CALL_DEPTH} deep"
        elif self._recursive_calls > MAX_RECURSIVE_CALLS:
            cause = f"the kernel makes more than {MAX_RECURSIVE_CALLS} recursive calls"
        else:
            return
        raise CompileError(
            cause, "functions are inlined, so recursion must end at compile time; use a loop"
        )

    def check_loop_depth(self, depth: int) -> None:
        if depth > MAX_LOOP_DEPTH:
            self.hopeless = True
            raise CompileError(
                f"run-time loops are nested more than {MAX_LOOP_DEPTH} deep",
                "merge some into one loop, and split its counter with `divmod`",
            )

    def may_retry(self, loop: object) -> bool:
        """Whether to lower a loop's body in another way, now that one way has raised an error.

        Every loop around it will retry too, so without a limit the work would double at each level.
        """
        return not self.hopeless and self._failed_retries.count(loop) < _MAX_FAILED_RETRIES

    def count_retry(self, loop: object, succeeded: bool) -> None:
        self._failed_retries = () if succeeded else (*self._failed_retries, loop)

    @contextmanager
    def unrolling(self, iterations: int) -> Iterator[Callable[[], None]]:
        """Count an unrolled loop. This yields a function to call as each iteration begins."""
        loop = _Unrolling(iterations)

        def begin_iteration() -> None:
            if loop.began_at is not None:
                loop.cheapest = min(loop.cheapest, self._statements - loop.began_at)
            loop.left, loop.began_at = loop.left - 1, self._statements

        self._loops.append(loop)
        try:
            yield begin_iteration
        finally:
            self._loops.pop()

    def _forecast(self) -> float:
        """The final count, if each loop's remaining iterations are like its cheapest so far."""
        total: float = self._statements
        for loop in reversed(self._loops):
            if loop.began_at is not None:
                this_one = total - loop.began_at
                # A first iteration may be special, so it counts only once it is known to be large.
                if loop.cheapest < math.inf or this_one > MAX_STATEMENTS / 16:
                    total += loop.left * min(loop.cheapest, this_one)
        return total


def too_deep(span: Span | None) -> CompileError:
    return CompileError(
        f"the kernel is nested too deeply for Python's limit of {sys.getrecursionlimit()} frames",
        "split long expressions and `elif` chains into statements, or call `sys.setrecursionlimit`",
        span,
    )
