"""The checker's time and memory on the transpose, beside Numba's CUDA simulator.

    python benchmarks/checker_speed.py [--numba-python PATH]

Each run is a new process that launches twice: the first time includes compiling, and the memory is
the process's peak. Figures are medians. PATH is a Python that has Numba; by default this one.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time

import numpy as np

BLOCK = (32, 8)
RUNS = 5


def grid_for(a):
    return a.shape[1] // 32, a.shape[0] // 32


def checker():
    import lanewise as lw
    from lanewise._tools.cli.kernels import transpose

    return lambda a, out: lw.testing.assert_clean(transpose.check()[grid_for(a), BLOCK](a, out))


def simulator():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global cuda  # the simulator swaps this name in the kernel's globals
    from numba import cuda

    @cuda.jit
    def transpose(src, dst):
        tile = cuda.shared.array((32, 32), np.float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        row, col = cuda.blockIdx.y * 32, cuda.blockIdx.x * 32
        for k in range(0, 32, 8):
            if row + y + k < src.shape[0] and col + x < src.shape[1]:
                tile[y + k, x] = src[row + y + k, col + x]
        cuda.syncthreads()
        for k in range(0, 32, 8):
            if col + y + k < dst.shape[0] and row + x < dst.shape[1]:
                dst[col + y + k, row + x] = tile[x, y + k]

    return lambda a, out: transpose[grid_for(a), BLOCK](a, out)


def once(tool, rows, cols):
    launch = {"checker": checker, "simulator": simulator}[tool]()
    a = np.random.default_rng(0).random((int(rows), int(cols)), np.float32)
    out = np.zeros(a.shape[::-1], np.float32)
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        launch(a, out)
        seconds.append(time.perf_counter() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    assert np.array_equal(out, a.T)
    print(json.dumps([*seconds, peak]))


def measure(python, tool, shape):
    """Prints a row. Returns the first launch's threads a second, and the second's time."""
    command = [python, __file__, "--once", tool, *map(str, shape)]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(RUNS)]
    first, again, peak = map(statistics.median, zip(*runs, strict=True))
    rate, size = shape[0] * shape[1] / 4 / first, f"{shape[0]}×{shape[1]}"
    print(
        f"{tool:<10}{size:>11}{first:>7.2f} s, then {again:.2f} s"
        f"{peak / 1e6:>7,.0f} MB{rate:>12,.0f} threads/s"
    )
    return rate, again


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--numba-python", default=sys.executable)
    parser.add_argument("--once", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        return once(*options.once)
    rate, small = measure(sys.executable, "checker", (1024, 1024))
    _, large = measure(sys.executable, "checker", (1024, 10240))
    print(f"Ten times the input takes {large / small:.1f} times as long, compiling aside.")
    if subprocess.run([options.numba_python, "-c", "import numba"], capture_output=True).returncode:
        return print("Numba is not installed; name a Python that has it with --numba-python.")
    simulated, _ = measure(options.numba_python, "simulator", (128, 128))
    print(f"The checker runs {rate / simulated:,.0f} times as many threads a second.")


if __name__ == "__main__":
    main()
