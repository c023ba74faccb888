"""The checker's verdicts and counts beside compute-sanitizer's and Nsight Compute's.

    python benchmarks/checker_against_gpu.py

It needs an NVIDIA GPU, with both tools on PATH. The kernels are those of the checker's test suite
that use shared memory, each faulty and mended. The counts are of the transpose in several shapes
and of the tile kernels, each row-major and with its automatic layout.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tile_kernels import cases, example_arguments

import lanewise as lw
from lanewise._tools.cli.kernels import transpose

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from checker.faulty_kernels import CASES

KINDS = {"racecheck": "race", "memcheck": "out_of_bounds"}
SUMMARY = re.compile(r"(?:RACECHECK|ERROR) SUMMARY: (\d+)")
TRANSPOSES = [
    (1024, 1024, "f4"),
    (1003, 517, "f4"),
    (512, 512, "f2"),
    (500, 300, "u1"),
    (500, 300, "f8"),
]
METRICS = [
    *(f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}.sum" for op in ("ld", "st")),
    *(f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}.sum" for op in ("ld", "st")),
]


def launch_case(variant, bind):
    name, _, state = variant.partition(":")
    case = CASES[name]
    return bind(case.kernel)[case.blocks, case.threads](*case.arguments(state == "mended"))


def counted_launches(bind):
    """The name and the result of each launch whose accesses are counted."""
    launches = []
    for rows, cols, dtype in TRANSPOSES:
        arrays = np.zeros((rows, cols), dtype), np.zeros((cols, rows), dtype)
        grid = -(-cols // 32), -(-rows // 32)
        launches.append((f"{rows}×{cols} {np.dtype(dtype)}", transpose, grid, (32, 8), arrays))
    for case in cases(384):
        arrays = example_arguments(case, np.random.default_rng(0))
        launches.append((case.name, case.kernel, case.grid, case.block, arrays))
    return [
        (f"{name}, {layout}", bind(kernel)[grid, block](*map(lw.to_device, arrays), layout))
        for name, kernel, grid, block, arrays in launches
        for layout in ("row_major", "auto")
    ]


def sanitize(tool, variants):
    """Whether the tool objects to any of these kernels; None if it gives no verdict."""
    options = ["--tool", tool, *["--report-api-errors", "no"] * (tool == "memcheck")]
    command = ["compute-sanitizer", *options, sys.executable, __file__, "--launch", *variants]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        return print(f"{tool} timed out on {variants}")
    summary = SUMMARY.search(done.stdout)
    if summary is None or (done.returncode and not int(summary[1])):
        return print(f"{tool} failed on {variants}:\n{done.stdout[-500:]}{done.stderr[-500:]}")
    return int(summary[1]) > 0


def flagged_by(tool, ours, pool):
    """The variants that the tool flags, and how many it ran. Those that pass share a process."""
    suspects = [variant for variant, kinds in ours.items() if KINDS[tool] in kinds]
    # A stray access would end the process, and racecheck does not look for those.
    others = [x for x, kinds in ours.items() if not kinds & {KINDS[tool], "out_of_bounds"}]
    together = pool.submit(sanitize, tool, others)
    alone = {variant: pool.submit(sanitize, tool, [variant]) for variant in suspects}
    if together.result() is not False:
        alone |= {variant: pool.submit(sanitize, tool, [variant]) for variant in others}
    return {variant for variant, flagged in alone.items() if flagged.result()}, len(
        suspects + others
    )


def compare_verdicts():
    variants = [
        f"{name}:{state}"
        for name, case in CASES.items()
        if case.in_shared
        for state in ("faulty", "mended")
    ]
    ours = {x: {f.kind for f in launch_case(x, lw.Kernel.check).findings} for x in variants}
    with ThreadPoolExecutor(os.cpu_count()) as pool, ThreadPoolExecutor() as tools:
        theirs = [*tools.map(lambda tool: flagged_by(tool, ours, pool), KINDS)]
    for (tool, kind), (flagged, tried) in zip(KINDS.items(), theirs, strict=True):
        found = {variant for variant in variants if kind in ours[variant]}
        print(
            f"{tool} flags {len(found & flagged)} of the {len(found)} kernels with a finding of "
            f"`{kind}`, and {len(flagged - found)} of {tried - len(found)} others"
        )
        for variant in sorted(found ^ flagged):
            print(f"  only {tool if variant in flagged else 'the checker'}: {variant}")


def compare_counts():
    options = [
        "--clock-control",
        "none",
        "--csv",
        "--print-units",
        "base",
        "--metrics",
        ",".join(METRICS),
    ]
    output = subprocess.check_output(
        ["ncu", *options, sys.executable, __file__, "--counted"], text=True
    )
    rows = csv.DictReader(line for line in output.splitlines() if line.startswith('"'))
    counted = {
        (int(x["ID"]), x["Metric Name"]): int(float(x["Metric Value"].replace(",", "")))
        for x in rows
    }
    heads = "wavefronts, load", "wavefronts, store", "sectors, load", "sectors, store"
    print(f"{'checker / Nsight Compute':<38}" + "".join(f"{head:>19}" for head in heads))
    for number, (name, report) in enumerate(counted_launches(lw.Kernel.check)):
        ours = [
            sum(getattr(x, cost) for x in accesses if x.op == op)
            for accesses, cost in (
                (report.shared_accesses, "wavefronts"),
                (report.global_accesses, "sectors"),
            )
            for op in ("load", "store")
        ]
        pairs = [(x, counted[number, metric]) for x, metric in zip(ours, METRICS, strict=True)]
        print(
            f"{name:<38}" + "".join(f"{a} {'=' if a == b else '≠'} {b}".rjust(19) for a, b in pairs)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--launch", nargs="+", help=argparse.SUPPRESS)
    parser.add_argument("--counted", action="store_true", help=argparse.SUPPRESS)
    options, gpu = parser.parse_args(), lw.device("cuda")
    if options.launch:
        for variant in options.launch:
            launch_case(variant, lambda kernel: kernel.on(gpu))
    elif options.counted:
        counted_launches(lambda kernel: kernel.on(gpu))
    else:
        print(gpu.description)
        try:
            compare_counts()
        finally:
            compare_verdicts()
    lw.synchronize()


if __name__ == "__main__":
    main()
