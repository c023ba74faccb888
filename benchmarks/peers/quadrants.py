"""Quadrants, on CUDA or the CPU.

Its scan is exclusive, and its compaction takes an i32 mask. Making up the difference is not timed.
"""

import contextlib
import io
import os

from lanewise._tools.bench.contenders import Contender, Unavailable
from lanewise._tools.bench.workspace import as_numpy

os.environ.setdefault("ENABLE_QUADRANTS_HEADER_PRINT", "0")  # it would land in the table

import quadrants as qd
from quadrants import algorithms
from quadrants.lang.simt import block

Array = qd.types.ndarray()
DTYPES = {8: qd.u8, 16: qd.f16, 32: qd.f32}
LEVELS = 4  # of 256 elements each, which is as deep as its algorithms go
TILES = (32, 4), (32, 8), (64, 4), (64, 8), (64, 16), (128, 4)  # the side, and rows of threads


@qd.kernel
def shared_transpose(a: Array, out: Array, bits: qd.Template, side: qd.Template, rows: qd.Template):
    across, down = (a.shape[1] + side - 1) // side, (a.shape[0] + side - 1) // side
    qd.loop_config(block_dim=side * rows)
    for thread in range(across * down * side * rows):
        tile = block.SharedArray((side, side + 1), DTYPES[bits])
        x, y, number = thread % side, thread // side % rows, thread // (side * rows)
        row, col = number % down * side, number // down * side
        for k in qd.static(range(0, side, rows)):
            if row + y + k < a.shape[0] and col + x < a.shape[1]:
                tile[y + k, x] = a[row + y + k, col + x]
        block.sync()
        for k in qd.static(range(0, side, rows)):
            if col + y + k < out.shape[0] and row + x < out.shape[1]:
                out[col + y + k, row + x] = tile[x, y + k]
        block.sync()  # a block goes on to other tiles


@qd.kernel
def blocked_transpose(a: Array, out: Array, side: qd.Template):
    for i, j in qd.ndrange((a.shape[0] + side - 1) // side, (a.shape[1] + side - 1) // side):
        for col in range(j * side, min(j * side + side, a.shape[1])):
            for row in range(i * side, min(i * side + side, a.shape[0])):
                out[col, row] = a[row, col]


@qd.kernel
def loop_sum(a: Array, out: Array, threads: qd.Template):
    """Its compiler turns this into a sum per thread, and then per subgroup."""
    total = 0.0
    qd.loop_config(block_dim=threads)
    for i in range(a.shape[0]):
        total += a[i]
    out[0] = total


@qd.kernel
def library_sum(a: Array, out: Array, scratch: Array):
    algorithms.reduce_add(a, out, scratch, a.shape[0], qd.f32, LEVELS)


@qd.kernel
def exclusive_scan(a: Array, out: Array, scratch: Array):
    algorithms.exclusive_scan_add(a, out, scratch, a.shape[0], qd.f32, LEVELS)


@qd.kernel
def add_to(a: Array, out: Array):
    for i in range(a.shape[0]):
        out[i] = out[i] + a[i]


@qd.kernel
def select(a: Array, flags: Array, out: Array, count: Array, scratch: Array):
    algorithms.select(a, flags, out, count, scratch, a.shape[0], LEVELS)


class Quadrants(Contender):
    name, version = "Quadrants", ".".join(map(str, qd.__version__))

    def __init__(self, device):
        self.on_cpu = device.name == "cpu"
        if self.on_cpu:
            self.convert, options = as_numpy, {"cpu_max_num_threads": device.multiprocessors}
        elif device.name == "cuda:0":
            from .pytorch import select_device, torch  # the only arrays that it takes with no copy

            select_device(device)
            self.convert, options = torch.from_dlpack, {}
        else:
            raise Unavailable("it needs the CPU or the first CUDA device")
        with contextlib.redirect_stdout(io.StringIO()):
            qd.init(qd.cpu if self.on_cpu else qd.cuda, enable_fallback=False, **options)
        super().__init__(device)

    def configurations(self, job):
        """Its library of algorithms is for GPUs only, and has nothing for rows."""
        if job.operation == "transpose" and self.on_cpu:
            return [{"side": side} for side in (16, 64, 256)]
        if job.operation == "transpose":
            fitting = ((side, rows) for side, rows in TILES if side * job.dtype.itemsize <= 256)
            return [{"side": side, "rows": rows} for side, rows in fitting]
        library = [{}] if len(job.shape) == 1 and not self.on_cpu else []
        loops = [{"threads": threads} for threads in (128, 256, 1024)]
        return library + loops if job.operation == "sum" else library

    def bind(self, job, arrays, configuration):
        a, out, mask, _ = arrays.converted(self.convert)
        if job.operation == "transpose":
            if self.on_cpu:
                return lambda: blocked_transpose(a, out, **configuration)
            return lambda: shared_transpose(a, out, job.dtype.bits, **configuration)
        out = out.reshape(-1)
        if configuration:
            return lambda: loop_sum(a, out, **configuration)
        if job.operation == "sum":
            scratch = qd.ndarray(qd.u32, algorithms.reduce_scratch_slots(job.size, LEVELS))
            return lambda: library_sum(a, out, scratch)
        if job.operation == "cumsum":
            scratch = qd.ndarray(qd.u32, algorithms.exclusive_scan_scratch_slots(job.size, LEVELS))
            return lambda: exclusive_scan(a, out, scratch)
        scratch = qd.ndarray(qd.u32, algorithms.select_scratch_slots(job.size))
        flags, count = mask.int(), qd.ndarray(qd.i32, 1)

        def run():
            select(a, flags, out, count, scratch)
            return int(count[0])

        return run

    def complete(self, job, arrays):
        if job.operation == "cumsum":
            add_to(*arrays.converted(self.convert)[:2])
