"""What the checks of a running kernel cost on a GPU: its time over its time with `unchecked=True`.

python benchmarks/checks.py [kernels] [ops] [products]
"""

import functools
import importlib
import statistics
import sys
from unittest import mock

import torch
from everyday_kernels import JOBS

import lanewise as lw
from lanewise._jit.timer import median_seconds
from lanewise._tools.bench import contenders
from lanewise._tools.bench.jobs import FULL_SIZE, listed_jobs, product_jobs
from lanewise._tools.bench.measure import Trial
from lanewise._tools.bench.workspace import Workspace

ROUNDS, REPEATS = 5, 7


def ratio(name, checked, unchecked, note=""):
    """The two take turns, so that a change of the GPU's clock falls on both."""
    time = functools.partial(median_seconds, device=lw.device("cuda"), repeats=REPEATS)
    rounds = [(time(checked), time(unchecked)) for _ in range(ROUNDS)]
    safe, bare = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name:36}{1e6 * safe:10.1f}{1e6 * bare:10.1f}{safe / bare:8.3f}  {note}", flush=True)
    return safe / bare


def everyday_kernels():
    for name, make in JOBS.items():
        function, geometry, arguments, expected = make()
        runs = []
        for unchecked in (True, False):
            kernel = lw.kernel(function, unchecked=unchecked)
            runs.append(functools.partial(kernel[geometry], *arguments))
            arguments[-1].zero_()
            runs[-1]()
            error = (arguments[-1] - expected).double().norm() / expected.double().norm()
            assert error < 1e-4, f"{name} is wrong"
        checks = kernel.compile("sm_90", geometry[1])(*arguments).checks
        left = sum(check.where == "in place" for check in checks)
        yield ratio(name, runs[1], runs[0], f"{left} in place" if left else "")


def import_ops_unchecked():
    """A second copy of the package, in which no kernel has checks."""
    bare = functools.partial(lw.kernel, unchecked=True)
    loaded = [name for name in sys.modules if name.startswith("lanewise.ops")]
    checked = {name: sys.modules.pop(name) for name in loaded}
    with mock.patch.object(lw, "kernel", bare), mock.patch.object(lw, "ops"):
        copy = importlib.import_module("lanewise.ops")
    sys.modules.update(checked)
    return copy


def ready_kernels(jobs):
    device, both = lw.device("cuda"), (lw.ops, import_ops_unchecked())
    ours, workspace = contenders.Lanewise(device), Workspace(device, jobs)
    for job in jobs:
        trial, runs = Trial(job, workspace), []
        for ops in both:
            with mock.patch.object(contenders, "ops", ops):
                runs.append(ours.bind(job, trial.arrays, {}))
            assert trial._fault(ours, runs[-1]) is None, f"{job.name} is wrong"
        yield ratio(job.name, *runs)


def main(*chosen):
    torch.manual_seed(0)
    print(f"{lw.device('cuda').description:36}{'µs':>10}{'unchecked':>10}{'ratio':>8}")
    groups = {
        "kernels": everyday_kernels(),
        "ops": ready_kernels(listed_jobs(FULL_SIZE)),
        "products": ready_kernels(product_jobs(FULL_SIZE, is_slow=False)),
    }
    for name, group in groups.items():
        if name in chosen or not chosen:
            ratios = list(group)
            mean = statistics.geometric_mean(ratios)
            print(f"{name}: geometric mean {mean:.3f}, worst {max(ratios):.3f}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
