"""Triton's matrix product and attention. Every size is a constant, and aligned arrays use TMA."""

from typing import NamedTuple

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.tools.tensor_descriptor import TensorDescriptor

import lanewise as lw

TYPES = {lw.f32: "fp32", lw.bf16: "bf16", lw.f8e4m3: "fp8e4nv"}

# A tile's rows, its columns and the bytes of its depth; warps; stages; and whether programs stay.
PRODUCTS = [(128, 256, 128, 8, 3, True), (128, 256, 128, 8, 3, False), (256, 128, 128, 8, 3, True)]
PRODUCTS += [(128, 128, 128, 8, 5, True), (128, 128, 128, 4, 3, False), (128, 128, 64, 8, 4, False)]
THIN_PRODUCTS = [
    (16, 128, 256, 4, 4, False),
    (16, 64, 256, 4, 5, False),
    (16, 32, 512, 4, 4, False),
]
THIN_PRODUCTS += [(64, 128, 256, 4, 4, False)]
# Queries, keys, warps and stages.
ATTENTIONS = [(128, 128, 8, 3), (128, 128, 8, 2), (128, 64, 8, 3), (128, 64, 4, 3), (64, 64, 4, 3)]
ATTENTIONS += [(64, 128, 4, 2)]


@triton.jit
def read(x, top, left, height, width, rows: tl.constexpr, cols: tl.constexpr, tma: tl.constexpr):
    if tma:
        tile = x.load([top, left])
    else:
        row, col = top + tl.arange(0, rows)[:, None], left + tl.arange(0, cols)[None, :]
        tile = tl.load(x + row * width + col, (row < height) & (col < width), 0.0)
    return tile


@triton.jit
def matmul(
    a,
    b,
    out,
    m: tl.constexpr,
    n: tl.constexpr,
    k: tl.constexpr,
    rows: tl.constexpr,
    cols: tl.constexpr,
    depth: tl.constexpr,
    programs: tl.constexpr,
    transposed: tl.constexpr,
    tma: tl.constexpr,
):
    """Tiles go down bands of 8 rows, so that programs share their operands in the cache."""
    tall: tl.constexpr = (m + rows - 1) // rows
    wide: tl.constexpr = (n + cols - 1) // cols
    for tile in tl.range(tl.program_id(0), tall * wide, programs, flatten=programs < tall * wide):
        first, within = tile // (8 * wide) * 8, tile % (8 * wide)
        band = tl.minimum(tall - first, 8)
        top, left = (first + within % band) * rows, within // band * cols
        total = tl.zeros((rows, cols), tl.float32)
        for start in range(0, k, depth):
            x = read(a, top, start, m, k, rows, depth, tma)
            if transposed:
                y = read(b, left, start, n, k, cols, depth, tma).T
            else:
                y = read(b, start, left, k, n, depth, cols, tma)
            total = tl.dot(x, y, total, max_num_imprecise_acc=depth)
        if tma:
            out.store([top, left], total.to(out.dtype))
        else:
            row, col = top + tl.arange(0, rows)[:, None], left + tl.arange(0, cols)[None, :]
            tl.store(out + row * n + col, total, (row < m) & (col < n))


@triton.jit
def walk(state, query, k, v, begin, end, top, keys: tl.constexpr, masked: tl.constexpr):
    """Take in the keys from `begin` to `end`."""
    total, mass, best = state
    scale: tl.constexpr = 1.4426950408889634 / query.shape[1] ** 0.5
    for first in range(begin, end, keys):
        scores = tl.dot(query, k.load([first, 0]).T)
        if masked:
            row, col = top + tl.arange(0, query.shape[0]), first + tl.arange(0, keys)
            scores = tl.where(col[None, :] <= row[:, None], scores, -float("inf"))
        higher = tl.maximum(best, tl.max(scores, 1) * scale)
        weights, shrink = tl.exp2(scores * scale - higher[:, None]), tl.exp2(best - higher)
        best, mass = higher, mass * shrink + tl.sum(weights, 1)
        total = tl.dot(weights.to(query.dtype), v.load([first, 0]), total * shrink[:, None])
    return total, mass, best


@triton.jit
def attention(
    q, k, v, out, length: tl.constexpr, rows: tl.constexpr, keys: tl.constexpr, causal: tl.constexpr
):
    """Each array has all its heads' rows one after another. Tiles divide the length."""
    begin = tl.program_id(1) * length
    top = begin + length - (tl.program_id(0) + 1) * rows  # the longest causal walks start first
    query = q.load([top, 0])
    mass, best = tl.zeros((rows,), tl.float32), tl.full((rows,), -float("inf"), tl.float32)
    state = tl.zeros(query.shape, tl.float32), mass, best
    end = top // keys * keys if causal else begin + length
    state = walk(state, query, k, v, begin, end, top, keys, False)
    if causal:
        state = walk(state, query, k, v, end, top + rows, top, keys, True)
    out.store([top, 0], (state[0] * (1 / state[1])[:, None]).to(out.dtype))


def configurations(job):
    if job.operation == "attention":
        names = "rows", "keys", "warps", "stages"
        options = [x for x in ATTENTIONS if job.shape[2] % max(x[:2]) == 0]
    else:
        names = "rows", "cols", "depth_bytes", "warps", "stages", "stays"
        options = THIN_PRODUCTS if job.shape[0] <= 64 else PRODUCTS
    return [dict(zip(names, option, strict=True)) for option in options]


class Launch(NamedTuple):
    kernel: str
    grid: tuple
    types: tuple  # of the arrays, in Triton's names
    boxes: tuple  # the shape of each array's tiles, or None where it is passed as a pointer
    constants: tuple
    warps: int
    stages: int


def launch_for(job, configuration, multiprocessors):
    rows, options = configuration["rows"], (configuration["warps"], configuration["stages"])
    types = *[TYPES[job.dtype]] * len(job.input_shapes), TYPES[job.out_dtype]
    if job.operation == "attention":
        (batches, heads, length, width), keys = job.shape, configuration["keys"]
        boxes = (rows, width), (keys, width), (keys, width), (rows, width)
        grid, constants = (length // rows, batches * heads, 1), (length, rows, keys, job.is_causal)
        return Launch("attention", grid, types, boxes, constants, *options)
    (m, n, k), cols = job.shape, configuration["cols"]
    depth = configuration["depth_bytes"] // job.dtype.itemsize
    tiles = triton.cdiv(m, rows) * triton.cdiv(n, cols)
    programs = min(tiles, multiprocessors) if configuration["stays"] else tiles
    tma = n * job.dtype.itemsize % 16 == k * job.dtype.itemsize % 16 == 0
    boxes = (rows, depth), (cols, depth) if job.is_transposed else (depth, cols), (rows, cols)
    constants = m, n, k, rows, cols, depth, programs, job.is_transposed, tma
    return Launch(
        "matmul", (programs, 1, 1), types, boxes if tma else (None,) * 3, constants, *options
    )


def build(launch, capability):
    """Triton keeps the result in its own cache."""
    kernel = {"matmul": matmul, "attention": attention}[launch.kernel]
    arrays = zip(launch.types, launch.boxes, strict=True)
    types = [f"tensordesc<{name}{list(box)}>" if box else f"*{name}" for name, box in arrays]
    signature = dict.fromkeys(kernel.arg_names, "constexpr")
    signature |= zip(kernel.arg_names, types, strict=False)
    constants = dict(zip(kernel.arg_names[len(types) :], launch.constants, strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, box in enumerate(launch.boxes) if not box}
    options = {"num_warps": launch.warps, "num_stages": launch.stages}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


def arguments(launch, tensors):
    """`tensors` are the inputs and the output. Each is passed as the matrix that is in memory."""
    stored = ((x if x.is_contiguous() else x.T).flatten(0, -2) for x in tensors)
    arrays = zip(stored, launch.boxes, strict=True)
    passed = [TensorDescriptor.from_tensor(x, list(box)) if box else x for x, box in arrays]
    return *passed, *launch.constants
