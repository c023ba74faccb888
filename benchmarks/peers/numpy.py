"""NumPy, on the CPU."""

from functools import cache

import numpy as np

from lanewise._tools.bench.contenders import Contender, Unavailable
from lanewise._tools.bench.jobs import TOP_K
from lanewise._tools.bench.references import hadamard
from lanewise._tools.bench.workspace import as_numpy

# Elements worked on at once, or 0 for all. Pieces keep the temporaries in the cache.
PIECES = 0, 1 << 15, 1 << 18


def transpose(a, out, tile):
    for row in range(0, a.shape[0], tile):
        for col in range(0, a.shape[1], tile):
            out[col : col + tile, row : row + tile] = a[row : row + tile, col : col + tile].T


def softmax_rows(a, out):
    powers = a.astype("f4")
    powers -= powers.max(-1, keepdims=True)
    np.exp(powers, out=powers)
    powers *= 1 / powers.sum(-1, keepdims=True)
    out[...] = powers


def sort_rows(a, out):
    out[...] = a
    out.sort()


def top_of_rows(a, out, indices):
    places = np.argpartition(a, -TOP_K)[:, -TOP_K:]
    order = np.argsort(np.take_along_axis(a, places, -1))[:, ::-1]
    indices[...] = np.take_along_axis(places, order, -1)
    out[...] = np.take_along_axis(a, indices, -1)


def hadamard_rows(a, out):
    """The matrix is the Kronecker product of two small ones, so BLAS can do all the work."""
    side = 1 << a.shape[-1].bit_length() // 2
    left, right = (matrix(size) for size in (a.shape[-1] // side, side))
    halfway = a.astype("f4", copy=False).reshape(-1, side) @ right
    out[...] = (left @ halfway.reshape(len(a), -1, side)).reshape(a.shape)


@cache
def matrix(size):
    return hadamard(np.eye(size, dtype="f4"))


ROW_FUNCTIONS = {
    "softmax": softmax_rows,
    "sort": sort_rows,
    "topk": top_of_rows,
    "hadamard": hadamard_rows,
}


def in_pieces(function, piece, arrays):
    rows, width = arrays[0].shape
    step = max(piece // width, 1) if piece else rows
    for start in range(0, rows, step):
        function(*(a[start : start + step] for a in arrays))


def compact(a, mask, out):
    places = np.flatnonzero(mask)
    a.take(places, out=out[: len(places)], mode="clip")  # the default mode buffers `out`
    return len(places)


class NumPy(Contender):
    name, version = "NumPy", np.__version__

    def __init__(self, device):
        if device.name != "cpu":
            raise Unavailable("it needs the CPU")
        super().__init__(device)

    def takes(self, job):
        return job.operation != "attention"

    def configurations(self, job):
        if job.operation == "transpose":
            return [{"tile": tile} for tile in (64, 256, max(job.shape))]
        return [{"piece": piece} for piece in PIECES] if job.operation in ROW_FUNCTIONS else [{}]

    def bind(self, job, arrays, configuration):
        a, out, mask, indices = arrays.converted(as_numpy)
        if job.operation in ROW_FUNCTIONS:
            views = (a, out) if indices is None else (a, out, indices)
            return lambda: in_pieces(ROW_FUNCTIONS[job.operation], configuration["piece"], views)
        return {
            "transpose": lambda: transpose(a, out, **configuration),
            "matmul": lambda: np.matmul(a, *map(as_numpy, arrays.others), out=out),
            "sum": lambda: a.sum(out=out),
            "cumsum": lambda: a.cumsum(-1, out=out),
            "compact": lambda: compact(a, mask, out),
        }[job.operation]
