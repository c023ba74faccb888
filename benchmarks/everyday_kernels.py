"""Kernels written with plain indexing and no thought for checks, each with inputs for an H100.

A job is a function that makes a `Launch`, so that its arrays live only while it is measured.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch

import lanewise as lw
from lanewise import atomic, block, grid, subgroup


class Launch(NamedTuple):
    function: Callable
    geometry: tuple
    arguments: tuple  # the last is the result, and starts as zeros
    expected: torch.Tensor


JOBS = {}


def job(make):
    JOBS[make.__name__.replace("_", " ")] = make
    return make


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def below(limit, *shape):
    return torch.randint(limit, shape, device="cuda", dtype=torch.int32)


def launch(function, geometry, inputs, expected):
    return Launch(function, geometry, (*inputs, torch.zeros_like(expected)), expected)


@job
def saxpy():
    def kernel(a, x, count, y):
        element = grid.thread_id()
        if element < count:
            y[element] = a * x[element] + y[element]

    x = normal(1 << 26)
    return launch(kernel, (1 << 18, 256), (1.5, x, len(x)), 1.5 * x)


@job
def transpose():
    def kernel(src, dst):
        tile = lw.shared((32, 32), src.dtype)
        x, y = block.thread_id(0), block.thread_id(1)
        row, col = block.id(1) * 32, block.id(0) * 32
        for k in lw.static(range(0, 32, 8)):
            if row + y + k < src.shape[0] and col + x < src.shape[1]:
                tile[y + k, x] = src[row + y + k, col + x]
        block.sync()
        for k in lw.static(range(0, 32, 8)):
            if col + y + k < dst.shape[0] and row + x < dst.shape[1]:
                dst[col + y + k, row + x] = tile[x, y + k]

    a = normal(8192, 8192)
    return launch(kernel, ((256, 256), (32, 8)), (a,), a.T.contiguous())


@job
def stencil():
    def kernel(field, out):
        k, j, i = grid.thread_id(0), grid.thread_id(1), grid.thread_id(2)
        depth, height, width = field.shape
        if i < 1 or j < 1 or k < 1 or i + 1 >= depth or j + 1 >= height or k + 1 >= width:
            return
        total = -6 * field[i, j, k]
        for d in lw.static((-1, 1)):
            total += field[i + d, j, k] + field[i, j + d, k] + field[i, j, k + d]
        out[i, j, k] = total

    field = normal(256, 512, 512)
    around = sum(field.roll(d, axis) for d in (-1, 1) for axis in range(3)) - 6 * field
    expected = torch.nn.functional.pad(around[1:-1, 1:-1, 1:-1], (1,) * 6)
    return launch(kernel, ((8, 128, 256), (64, 4)), (field,), expected)


@job
def gather_of_rows():
    def kernel(table, ids, out):
        token = block.id()
        for column in range(block.thread_id(), out.shape[1], block.size()):
            out[token, column] = table[ids[token], column]

    table, ids = normal(65536, 1024), below(65536, 65536)
    return launch(kernel, (len(ids), 256), (table, ids), table[ids])


@job
def sparse_product():
    def kernel(offsets, columns, weights, vector, out):
        row, total = block.id() * subgroup.count() + subgroup.id(), lw.f32(0)
        first = offsets[row] + subgroup.invocation_id()
        for entry in range(first, offsets[row + 1], subgroup.group_size()):
            total += weights[entry] * vector[columns[entry]]
        total = subgroup.reduce(total)
        if subgroup.elect():
            out[row] = total

    rows, vector = 1 << 18, normal(4096)
    offsets = torch.arange(rows + 1, device="cuda", dtype=torch.int32) * 256
    columns, weights = below(4096, rows * 256), normal(rows * 256)
    expected = (weights * vector[columns]).view(rows, -1).sum(1)
    return launch(kernel, (rows // 8, 256), (offsets, columns, weights, vector), expected)


@job
def naive_product():
    def kernel(a, b, out):
        j, i, total = grid.thread_id(0), grid.thread_id(1), lw.f32(0)
        for k in range(len(b)):
            total += a[i, k] * b[k, j]
        out[i, j] = total

    a, b = normal(2, 2048, 2048)
    return launch(kernel, ((64, 256), (32, 8)), (a, b), a @ b)


@job
def tiled_product():
    def kernel(a, b, out):
        tiles = lw.shared((2, 32, 32), lw.f32)
        x, y, j, i = block.thread_id(0), block.thread_id(1), grid.thread_id(0), grid.thread_id(1)
        total = lw.f32(0)
        for corner in range(0, len(b), 32):
            tiles[0, y, x] = a[i, corner + x]
            tiles[1, y, x] = b[corner + y, j]
            block.sync()
            for k in lw.static(range(32)):
                total += tiles[0, y, k] * tiles[1, k, x]
            block.sync()
        out[i, j] = total

    a, b = normal(2, 2048, 2048)
    return launch(kernel, ((64, 64), (32, 32)), (a, b), a @ b)


@job
def rms_norm():
    def kernel(x, gain, out):
        row, width, squares = block.id(), x.shape[1], lw.f32(0)
        for column in range(block.thread_id(), width, block.size()):
            squares += x[row, column] * x[row, column]
        factor = lw.math.rsqrt(block.reduce(squares) / width + 1e-6)
        for column in range(block.thread_id(), width, block.size()):
            out[row, column] = factor * gain[column] * x[row, column]

    x, gain = normal(16384, 4096), normal(4096)
    expected = torch.nn.functional.rms_norm(x, (4096,), gain, 1e-6)
    return launch(kernel, (len(x), 256), (x, gain), expected)


@job
def histogram():
    def kernel(keys, counts):
        own, mine = lw.shared(256, lw.i32), block.thread_id()
        own[mine] = 0
        block.sync()
        for i in range(grid.thread_id(), len(keys), grid.size() * block.size()):
            atomic.add(own, keys[i], 1)
        block.sync()
        atomic.add(counts, mine, own[mine])

    keys = below(256, 1 << 26)
    return launch(kernel, (1056, 256), (keys,), keys.bincount().int())


@job
def n_body():
    def kernel(bodies, out):
        me, pull = grid.thread_id(), (lw.f32(0),) * 3
        for other in range(len(bodies)):
            away = tuple(bodies[other, axis] - bodies[me, axis] for axis in range(3))
            strength = lw.math.fast_rsqrt(sum(d * d for d in away) + 0.01) ** 3
            pull = tuple(p + d * strength for p, d in zip(pull, away))  # noqa: B905
        for axis in lw.static(range(3)):
            out[me, axis] = pull[axis]

    def pulls(some):
        away = bodies - some[:, None]
        return (away * (away.square().sum(2, keepdim=True) + 0.01) ** -1.5).sum(1)

    bodies = normal(264 * 256, 3)
    return launch(kernel, (264, 256), (bodies,), torch.cat([*map(pulls, bodies.split(1024))]))


@job
def gather_of_elements():
    def kernel(table, ids, out):
        for i in range(grid.thread_id(), len(ids), grid.size() * block.size()):
            out[i] = table[ids[i]]

    table, ids = normal(1 << 14), below(1 << 14, 1 << 26)
    return launch(kernel, (2112, 256), (table, ids), table[ids])


@job
def embedding_gradient():
    def kernel(gradient, ids, out):
        token = block.id()
        for column in range(block.thread_id(), out.shape[1], block.size()):
            atomic.add(out, (ids[token], column), gradient[token, column])

    gradient, ids = normal(16384, 4096), below(32000, 16384)
    expected = gradient.new_zeros(32000, 4096).index_add_(0, ids, gradient)
    return launch(kernel, (len(ids), 256), (gradient, ids), expected)


@job
def paged_scores():
    def kernel(queries, cache, pages, lengths, out):
        sequence, first = block.id(1), 8 * (block.thread_id() % 16)
        query = lw.load(queries, (sequence, first), 8)
        step = grid.size(0) * block.size() // 16
        for start in range(block.id(0) * block.size() // 16, lengths[sequence], step):
            token = start + block.thread_id() // 16
            page = pages[sequence, token // 16]
            key = tuple(cache[page, token % 16, first + j] for j in range(8))
            part = sum(lw.f32(query[j]) * lw.f32(key[j]) for j in range(8))
            score = subgroup.reduce(part, width=16)
            if first == 0:
                out[sequence, token] = score

    queries, cache = (normal(*x, 128, dtype=torch.bfloat16) for x in ((128,), (65536, 16)))
    pages = torch.randperm(len(cache), device="cuda").int().view(128, -1)
    lengths = torch.full((128,), 8192, device="cuda", dtype=torch.int32)
    expected = (cache[pages].flatten(1, 2).float() @ queries.float()[..., None])[..., 0]
    return launch(kernel, ((16, 128), 256), (queries, cache, pages, lengths), expected)


@job
def binary_search():
    def kernel(ordered, keys, out):
        i = grid.thread_id()
        key, low, high = keys[i], 0, len(ordered)
        while low < high:
            middle = (low + high) // 2
            if ordered[middle] < key:
                low = middle + 1
            else:
                high = middle
        out[i] = low

    ordered, keys = normal(4096).sort().values, normal(1 << 24)
    return launch(kernel, (1 << 16, 256), (ordered, keys), torch.searchsorted(ordered, keys))


@job
def roots_of_trees():
    def kernel(parents, out):
        node = lw.i32(grid.thread_id())
        while parents[node] != node:
            node = parents[node]
        out[grid.thread_id()] = node

    nodes = torch.arange(1 << 24, device="cuda")
    roots = nodes // 4096 * 4096
    parents = roots + ((nodes - roots) * torch.rand(len(nodes), device="cuda") * 0.999).long()
    return launch(kernel, (1 << 16, 256), (parents.int(),), roots.int())


@job
def union_of_sets():
    def kernel(parents, out):
        """As above, but other threads shorten the paths meanwhile."""
        me = node = lw.i32(grid.thread_id())
        parent = atomic.load(parents, node)
        while parent != node:
            node, parent = parent, atomic.load(parents, parent)
        atomic.store(parents, me, node)
        out[me] = node

    return roots_of_trees()._replace(function=kernel)


@job
def convolution():
    def kernel(image, taps, out):
        x, y, total = grid.thread_id(0), grid.thread_id(1), lw.f32(0)
        for i in range(taps.shape[0]):
            for j in range(taps.shape[1]):
                total += taps[i, j] * image[y + i, x + j]
        out[y, x] = total

    image, taps = normal(4102, 4102), normal(7, 7)
    shifts = [(i, j) for i in range(7) for j in range(7)]
    expected = sum(taps[i, j] * image[i : i + 4096, j : j + 4096] for i, j in shifts)
    return launch(kernel, ((128, 512), (32, 8)), (image, taps), expected)


@job
def bilinear_sampling():
    def kernel(image, us, vs, out):
        i, total = grid.thread_id(), lw.f32(0)
        u, v = us[i], vs[i]
        x, y = lw.i32(u), lw.i32(v)
        for dy in lw.static(range(2)):
            for dx in lw.static(range(2)):
                total += (1 - abs(y + dy - v)) * (1 - abs(x + dx - u)) * image[y + dy, x + dx]
        out[i] = total

    image, (us, vs) = normal(64, 64), torch.rand(2, 1 << 25, device="cuda") * 62
    places = torch.stack([us, vs], 1).double()[None, None] / 31.5 - 1
    found = torch.nn.functional.grid_sample(image.double()[None, None], places, align_corners=True)
    return launch(kernel, (1 << 17, 256), (image, us, vs), found.flatten().float())


@job
def springs():
    def kernel(points, neighbours, out):
        me, energy = grid.thread_id(), lw.f32(0)
        for k in range(neighbours.shape[0]):
            other = neighbours[k, me]
            energy += sum((points[other, axis] - points[me, axis]) ** 2 for axis in range(3))
        out[me] = energy

    count = 1 << 21
    points = normal(count, 3)
    neighbours = (below(64, 32, count) + torch.arange(count, device="cuda").int()) % count
    expected = sum((points[others] - points).square().sum(1) for others in neighbours)
    return launch(kernel, (count // 256, 256), (points, neighbours), expected)
