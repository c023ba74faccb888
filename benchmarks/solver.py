"""How often, and how fast, `banks.solve` finds a conflict-free layout that is known to exist.

Each problem hides a random invertible XOR map of a tile's offsets, then draws random XOR-linear
access patterns that are conflict-free under it. The solver sees only the patterns.

    python benchmarks/solver.py [--problems 100] [--seed 0]
"""

import argparse
import platform
import random
import statistics
import time

from rich.console import Console
from rich.table import Table

from lanewise import banks
from lanewise.layout import Swizzle

SIDE = 32
BITS = 10
LANES = range(32)


def span(vectors: list[int]) -> list[int]:
    """Every XOR of `vectors`: entry `i` takes those at the set bits of `i`."""
    points = [0]
    for vector in vectors:
        points += [point ^ vector for point in points]
    return points


def hidden_problem(rng: random.Random, patterns: int) -> list[banks.Access]:
    hidden: list[int] = []
    while len(set(hidden)) < 1 << BITS:
        hidden = span([rng.getrandbits(BITS) for _ in range(BITS)])
    accesses: list[banks.Access] = []
    while len(accesses) < patterns:
        offsets = span([rng.getrandbits(BITS) for _ in range(5)])
        if len({hidden[offset] % 32 for offset in offsets}) == 32:
            accesses.append(banks.Access([divmod(offset, SIDE) for offset in offsets]))
    return accesses


def timed(shape: tuple[int, int], accesses: list[banks.Access]) -> tuple[banks.Solution, float]:
    start = time.perf_counter()
    solution = banks.solve(shape, "f32", accesses)
    return solution, (time.perf_counter() - start) * 1e3


def hidden_layouts(problems: int, seed: int) -> Table:
    table = Table("Patterns", "Solved", "By a CuTe swizzle", "Mean shifts", "Median ms", "Worst ms")
    for patterns in (2, 3, 4, 6, 8, 12):
        rng = random.Random(f"{seed}/{patterns}")
        solved, times = [], []
        for _ in range(problems):
            accesses = hidden_problem(rng, patterns)
            solution, milliseconds = timed((SIDE, SIDE), accesses)
            times.append(milliseconds)
            # Look at the banks themselves, so as not to take the solver's word.
            if all(len({solution.offset(c) % 32 for c in a.coords}) == 32 for a in accesses):
                solved.append(solution)
        table.add_row(
            str(patterns),
            f"{len(solved)}/{problems}",
            str(sum(s.swizzle is None or isinstance(s.swizzle, Swizzle) for s in solved)),
            f"{statistics.mean(len(s.swizzle.terms) if s.swizzle else 0 for s in solved):.1f}",
            f"{statistics.median(times):.1f}",
            f"{max(times):.1f}",
        )
    return table


def kernel_tiles() -> Table:
    rows = [banks.Access([(k, lane) for lane in LANES], op="store") for k in range(32)]
    columns = [banks.Access([(lane, k) for lane in LANES]) for k in range(32)]
    diagonals = [
        banks.Access([(lane + j, lane + k) for lane in LANES]) for j in range(8) for k in range(8)
    ]
    windows = [banks.Access([(0, lane + k) for lane in LANES]) for k in range(32)]
    cases = {
        "32×32, rows and columns": ((32, 32), rows + columns),
        "32×48, rows and columns": ((32, 48), rows + columns),
        "64×64, sliding rows and diagonals, columns": ((64, 64), windows + diagonals + columns),
    }
    table = Table("f32 tile", "Accesses", "Row-major", "Solved", "Ideal", "Proved", "Median ms")
    for name, (shape, accesses) in cases.items():
        runs = [timed(shape, accesses) for _ in range(9)]
        best = runs[0][0]
        counts = (len(accesses), best.row_major, best.wavefronts, best.ideal, best.optimal)
        table.add_row(name, *map(str, counts), f"{statistics.median(t for _, t in runs):.1f}")
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=100, help="for each number of patterns")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    console = Console(width=110)
    console.print(f"Python {platform.python_version()} on {platform.machine()}, one core")
    console.print(hidden_layouts(options.problems, options.seed), kernel_tiles())


if __name__ == "__main__":
    main()
