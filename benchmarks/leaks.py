"""Host and device memory over 100,000 launches and 1,000 compiles.

python benchmarks/leaks.py [DEVICE] [COMPILES]
"""

import gc
import os
import resource
import sys
import tempfile
from pathlib import Path

import lanewise as lw
from lanewise._backends.cuda.driver import api as cuda_driver


def scale(a, n, factor: lw.Const):
    if lw.grid.thread_id() < n:
        a[lw.grid.thread_id()] *= factor


def usage(device):
    """Python's blocks, resident bytes, and bytes in use on the whole GPU."""
    gc.collect()
    lw.synchronize()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    free = total = 0
    if device.name.startswith("cuda"):
        with device._context.current():
            _, free, total = cuda_driver.driver().cuMemGetInfo()
    return sys.getallocatedblocks(), resident, total - free


def measure(what, step, count, warm_up, device):
    for n in range(count, count + warm_up):
        step(n)
    before = usage(device)
    for n in range(count):
        step(n)
    blocks, host, gpu = (b - a for a, b in zip(before, usage(device), strict=True))
    print(f"{count:7,} {what:34}{blocks:+7} objects{host >> 10:+8} KiB host{gpu >> 10:+8} KiB GPU")


def main(name=None, compiles=1000):
    device = lw.device(name)
    kernel, a = lw.kernel(scale).on(device), lw.zeros(32, lw.f32, device)
    print(device.description)

    def launch(n):
        kernel[1, 32](a, n % 32, 1)

    def allocate_and_launch(n):
        kernel[1, 32](lw.zeros(32 + n % 999, lw.f32, device), 32, 1)

    def compile_anew(n):
        lw.kernel(scale).on(device)[1, 32](a, 32, n + 0.5)

    measure("launches", launch, 100_000, 2000, device)
    measure("launches, each on a new array", allocate_and_launch, 100_000, 2000, device)
    measure("compiles", compile_anew, int(compiles), 100, device)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["LANEWISE_CACHE_DIR"]:
        main(*sys.argv[1:])
