"""Reading Nsight Compute's shared-memory counters."""

import csv
import subprocess
from collections import defaultdict
from typing import NamedTuple

_WAVEFRONTS = [f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}.sum" for op in ("ld", "st")]
_INSTRUCTIONS = [f"smsp__inst_executed_op_shared_{op}_pred_on_any.sum" for op in ("ld", "st")]
_BYTES = ["launch__shared_mem_per_block_static", "launch__shared_mem_per_block_dynamic"]


class Counters(NamedTuple):
    kernel: str
    wavefronts: int
    instructions: int
    shared_bytes: int


def shared_counters(command):
    """The counters of each kernel that `command` launches, in order."""
    groups = _WAVEFRONTS, _INSTRUCTIONS, _BYTES
    metrics = ",".join(name for group in groups for name in group)
    options = ["--clock-control", "none", "--csv", "--print-units", "base", "--metrics", metrics]
    done = subprocess.run(["ncu", *options, *command], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"ncu failed:\n{done.stdout}{done.stderr}")
    launches = defaultdict(dict)
    for row in csv.DictReader(line for line in done.stdout.splitlines() if line.startswith('"')):
        value = row["Metric Value"].replace(",", "")
        launches[row["ID"], row["Kernel Name"]][row["Metric Name"]] = value
    return [
        Counters(kernel, *(sum(int(float(values[name])) for name in group) for group in groups))
        for (_, kernel), values in launches.items()
    ]
