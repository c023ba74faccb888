"""Triton, on CUDA. Its top-k gives values only."""

from functools import partial
from itertools import pairwise

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import lanewise as lw
from lanewise._tools.bench.contenders import Contender, require_cuda
from lanewise._tools.bench.jobs import TOP_K
from lanewise._tools.bench.workspace import address

from . import triton_kernels, triton_products

POINTERS = {lw.f32: "*fp32", lw.f16: "*fp16", lw.bf16: "*bf16", lw.u8: "*u8"}

# Rows, columns and warps.
TILES = [(64, 32, 1), (64, 64, 2), (64, 64, 4), (64, 128, 8), (64, 256, 8), (128, 32, 1)]
TILES += [(128, 32, 2), (128, 32, 8), (128, 64, 2), (128, 64, 4), (128, 64, 8), (128, 128, 16)]
TILES += [(128, 256, 16), (256, 32, 4), (256, 32, 8)]
# Elements loaded at once, warps, and programs per multiprocessor.
SUMS = [(4096, 8, 8), (8192, 8, 8), (8192, 16, 4), (4096, 8, 64)]
# Elements per thread, and warps.
STREAMING = [(4, 4), (8, 4), (8, 8), (16, 4), (16, 8), (32, 4), (32, 32), (64, 16)]
SORTING = [(8, 1), (8, 4), (16, 1), (16, 2), (32, 1)]


def build(name, pointer, constants, warps, capability):
    """Triton keeps the result in its own cache."""
    kernel, constants = getattr(triton_kernels, name), dict(constants)
    signature = {x: "constexpr" if x in constants else pointer for x in kernel.arg_names}
    aligned = {(position,): [["tt.divisibility", 16]] for position in (0, 1)}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": warps})


class Triton(Contender):
    name, version = "Triton", triton.__version__
    gives_indices = False

    def __init__(self, device):
        self.capability = require_cuda(device)
        from .pytorch import select_device  # Triton launches on PyTorch's device and stream

        select_device(device)
        super().__init__(device)

    def takes(self, job):
        return not job.flop or self.capability >= (89 if job.dtype.itemsize == 1 else 80)

    def configurations(self, job):
        if job.flop:
            return triton_products.configurations(job)
        if job.operation == "transpose":
            return [{"rows": rows, "cols": cols, "warps": warps} for rows, cols, warps in TILES]
        if job.operation == "sum":
            count = self.device.multiprocessors
            return [{"block": b, "programs": each * count, "warps": w} for b, w, each in SUMS]
        if len(job.shape) == 1 or job.operation == "hadamard":
            return []
        height, width = job.shape
        shapes = SORTING if job.operation in ("sort", "topk") else STREAMING
        return [
            {"rows": rows, "warps": warps}
            for elements, warps in shapes
            if 0 < (rows := 32 * warps * elements // width) <= height
        ]

    def launches(self, job, configuration):
        """The grid of each launch, and the arguments of `build` for it."""
        constants = dict(configuration)
        warps = constants.pop("warps")

        def launch(grid, name, warps, **constants):
            return grid, (name, POINTERS[job.dtype], (*constants.items(),), warps, self.capability)

        if job.operation == "sum":
            programs = constants["programs"]
            last = {"size": programs, "block": triton.next_power_of_2(programs), "programs": 1}
            return [
                launch((programs, 1, 1), "partial_sums", warps, size=job.size, **constants),
                launch((1, 1, 1), "partial_sums", 16, **last),
            ]
        height, width = job.shape
        tall = triton.cdiv(height, constants["rows"])
        if job.operation == "transpose":
            grid = tall, triton.cdiv(width, constants["cols"]), 1
            return [launch(grid, "transpose", warps, height=height, width=width, **constants)]
        constants |= {"k": TOP_K} if job.operation == "topk" else {}
        return [launch((tall, 1, 1), job.operation, warps, width=width, **constants)]

    def builds(self, job):
        for configuration in self.configurations(job):
            if job.flop:
                launch = triton_products.launch_for(job, configuration, self.device.multiprocessors)
                yield triton_products.build, (launch, self.capability)
            else:
                yield from ((build, given) for _, given in self.launches(job, configuration))

    def bind_product(self, job, arrays, configuration):
        from .pytorch import tensors

        launch = triton_products.launch_for(job, configuration, self.device.multiprocessors)
        kernel = triton_products.build(launch, self.capability)[launch.grid]
        return partial(kernel, *triton_products.arguments(launch, tensors(arrays)))

    def bind(self, job, arrays, configuration):
        if job.flop:
            return self.bind_product(job, arrays, configuration)
        chain = [arrays.source, arrays.out]  # each launch reads what the one before it wrote
        if job.operation == "sum":
            chain.insert(1, lw.empty(configuration["programs"], lw.f32, self.device))
        launches = [
            (build(*arguments)[grid], [value for _, value in arguments[2]])
            for grid, arguments in self.launches(job, configuration)
        ]

        def run():
            for (launch, constants), (a, out) in zip(launches, pairwise(chain), strict=True):
                launch(address(a), address(out), *constants)

        return run
