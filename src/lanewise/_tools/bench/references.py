"""What each job should give, worked out by NumPy in f64."""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np

from lanewise._dtypes import bf16
from lanewise._runtime.views import NumPyArray
from lanewise._tools.bench.jobs import TOP_K, Job

T = TypeVar("T")

_PIECE_ELEMENTS = 1 << 19
_ROW_STEP = 61  # a prime below the height of any large tile


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor()


def in_pieces(work: Callable[[slice], T], a: NumPyArray) -> list[T]:
    """`work` on each of the slices into which `a`'s first axis is cut, on all cores."""
    step = max(_PIECE_ELEMENTS // math.prod(a.shape[1:]), 1)
    return list(_threads().map(work, (slice(i, i + step) for i in range(0, len(a), step))))


def _softmax(rows: NumPyArray) -> NumPyArray:
    powers: NumPyArray = np.exp(rows - rows.max(-1, keepdims=True))
    powers /= powers.sum(-1, keepdims=True)
    return powers


def hadamard(rows: NumPyArray) -> NumPyArray:
    """The Hadamard transform of each row.

    Each stage takes the lowest bit of the index to the top, so all bits end where they began.
    """
    for _ in range(rows.shape[-1].bit_length() - 1):
        even, odd = rows[:, 0::2], rows[:, 1::2]
        rows = np.concatenate([even + odd, even - odd], -1)
    return rows


_ROW_FUNCTIONS: dict[str, Callable[[NumPyArray], NumPyArray]] = {
    "cumsum": lambda rows: rows.cumsum(-1),
    "softmax": _softmax,
    "sort": np.sort,
    "topk": lambda rows: np.sort(rows)[:, ::-1][:, :TOP_K],
    "hadamard": hadamard,
}


def _expected(job: Job, a: NumPyArray, mask: NumPyArray | None = None) -> NumPyArray:
    if job.operation in ("copy", "transpose"):
        return a.T
    if mask is not None:
        return np.concatenate(in_pieces(lambda piece: a[piece].compress(mask[piece]), a))
    if a.ndim == 2:
        function = _ROW_FUNCTIONS[job.operation]
        result = np.empty((len(a), function(a[:1].astype("f8")).shape[1]), "f4")
        in_pieces(lambda piece: np.copyto(result[piece], function(a[piece].astype("f8"))), a)
        return result
    totals = np.cumsum([0, *in_pieces(lambda piece: a[piece].sum(dtype="f8"), a)])
    if job.operation == "sum":
        return totals[-1:]
    scan = np.empty_like(a)

    def scan_piece(piece: slice) -> None:
        scan[piece] = a[piece].cumsum(dtype="f8") + totals[piece.start // _PIECE_ELEMENTS]

    in_pieces(scan_piece, a)
    return scan


class Reference:
    """A job's right answer. Sums and scans must be exact, which their inputs make possible."""

    def __init__(self, job: Job, inputs: list[NumPyArray]) -> None:
        self._source = inputs[0]
        self.expected = _expected(job, *inputs)
        self._exact = job.operation not in ("softmax", "hadamard")
        self._relative = 2**-7 if job.dtype is bf16 else 2**-20  # for bf16, one last place
        self._absolute = 1e-5 * math.sqrt(job.shape[-1]) if job.operation == "hadamard" else 0

    def fault(self, values: NumPyArray, indices: NumPyArray | None = None) -> str | None:
        """What is wrong with a result, if anything."""
        values = np.atleast_1d(values)
        if wrong := sum(in_pieces(lambda piece: self._wrong_values(values, piece), values)):
            return f"{wrong} of {values.size} values are wrong"
        if indices is not None and (wrong := self._wrong_indices(values, indices)):
            return f"{wrong} of {indices.size} indices are wrong"
        return None

    def _wrong_values(self, values: NumPyArray, piece: slice) -> int:
        got, expected = values[piece], self.expected[piece]
        if self._exact:
            return int(np.count_nonzero(got != expected))
        bound = self._absolute + self._relative * abs(expected)
        return int(np.count_nonzero(~(abs(got.astype("f4") - expected) <= bound)))

    def _wrong_indices(self, values: NumPyArray, indices: NumPyArray) -> int:
        """Peers break ties as they like, so any distinct places that hold the values will do."""
        places = indices.clip(0, self._source.shape[-1] - 1)
        wrong = (places != indices) | (np.take_along_axis(self._source, places, -1) != values)
        return int(wrong.sum() + (np.diff(np.sort(indices)) == 0).sum())


def _attention(
    job: Job, rows: NumPyArray, q: NumPyArray, k: NumPyArray, v: NumPyArray
) -> NumPyArray:
    def one_head(head: tuple[int, ...]) -> NumPyArray:
        scores = q[head][rows].astype("f8") @ k[head].astype("f8").T / math.sqrt(job.shape[-1])
        if job.is_causal:
            scores[np.arange(job.shape[2]) > rows[:, None]] = -np.inf
        return np.asarray(_softmax(scores) @ v[head].astype("f8"))

    heads = np.array([one_head(head) for head in np.ndindex(job.shape[:2])])
    return heads.reshape(*job.shape[:2], *heads.shape[1:])


class ProductReference:
    """Some rows of a product or of attention. All of them would take minutes in f64."""

    def __init__(self, job: Job, inputs: list[NumPyArray]) -> None:
        height = job.out_shape[-2]
        step = 1 if height < 4 * _ROW_STEP else _ROW_STEP
        self._rows = rows = np.union1d(np.arange(0, height, step), [height - 1])
        if job.operation == "attention":
            self.expected = _attention(job, rows, *inputs)
        else:
            self.expected = inputs[0][rows].astype("f8") @ inputs[1].astype("f8")
        # Terms may cancel, so an error counts against a typical value of its row as well.
        typical = np.sqrt((self.expected**2).mean(-1, keepdims=True))
        self._bound = (2**-7 if job.out_dtype is bf16 else 2**-16) * (
            abs(self.expected) + 2 * typical
        )

    def fault(self, values: NumPyArray, indices: object = None) -> str | None:
        """What is wrong with a result, if anything. In other rows, only what is not finite is."""
        wrong = ~np.isfinite(values)
        errors = abs(values[..., self._rows, :].astype("f8") - self.expected)
        wrong[..., self._rows, :] |= errors > self._bound
        return f"{wrong.sum()} of {values.size} values are wrong" if wrong.any() else None
