"""Results as a picture."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from lanewise._tools.bench.jobs import COPY, OURS
from lanewise._tools.bench.results import CLIFF, JobResult, Results

_BLUE, _INK = "#9ecae1", "#222222"
# Shapes as well as colours tell the peers apart.
_MARKERS = {
    "Triton": ("o", "#d55e00"),
    "CUB": ("s", "#009e73"),
    "PyTorch": ("^", "#7b3294"),
    "Quadrants": ("D", "#e69f00"),
    "NumPy": ("v", "#0072b2"),
    "cuBLAS": ("P", "#117733"),
    "cuDNN": ("X", "#117733"),
    "FlashAttention2": ("*", "#cc79a7"),
}


def draw(results: Results, path: Path) -> None:
    """The suffix of `path` picks the format."""
    moving, multiplying = results.split()
    if results.is_sweep:
        panels = [(_sweep, [row for row in moving if row.nearest])]
    else:
        panels = [x for x in ((_bandwidths, moving), (_rates, multiplying)) if x[1]] or [
            (_bandwidths, [])
        ]
    heights = [0.8 + 0.24 * len(rows) for _, rows in panels]
    figure = Figure(figsize=(9, 0.8 + sum(heights)), layout="constrained")
    places = figure.add_gridspec(len(panels), height_ratios=heights)
    for k, (fill, rows) in enumerate(panels):
        axes = figure.add_subplot(places[k])
        fill(axes, results, rows)
        axes.set_yticks(range(len(rows)), [row.job for row in rows], fontsize=9)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_xlim(left=0)
        axes.grid(axis="x", color="#e4e4e4")
        axes.set_axisbelow(True)
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
    figure.suptitle(results.hardware)
    legends = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    marks = {label: mark for legend in legends for mark, label in legend}
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=7, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=120)


def _comparison(
    axes: Axes, results: Results, rows: list[JobResult], speed: Callable[[JobResult, str], float]
) -> None:
    places = range(len(rows))
    axes.barh(places, [speed(row, OURS) for row in rows], 0.7, color=_BLUE, label=OURS)
    for name in results.peers_at(rows):
        marker, colour = _MARKERS[name]
        speeds = [speed(row, name) for row in rows]
        axes.scatter(speeds, places, 30, colour, marker=marker, label=name, zorder=3)
    goals = [
        (least if name == COPY else least * speed(row, name), place)
        for place, row in enumerate(rows)
        for name, least in row.targets.items()
    ]
    if goals:
        x, y = zip(*goals, strict=True)
        axes.scatter(x, y, 170, _INK, marker="|", label="Target", zorder=2)


def _bandwidths(axes: Axes, results: Results, rows: list[JobResult]) -> None:
    def share(row: JobResult, name: str) -> float:
        """The job's bytes are the same for all, so the distance along a row compares times."""
        moved, seconds, copy = row.timing(OURS).bytes, row.timing(name).seconds, row.timing(COPY)
        return moved / seconds / copy.bandwidth if seconds and copy.bandwidth else float("nan")

    _comparison(axes, results, rows, share)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Bandwidth, as a share of a copy's")


def _rates(axes: Axes, results: Results, rows: list[JobResult]) -> None:
    _comparison(axes, results, rows, lambda row, name: row.teraflops(name) or float("nan"))
    axes.set_xlabel("TFLOP/s")


def _sweep(axes: Axes, results: Results, rows: list[JobResult]) -> None:
    shares = [results.share_of_nearest(row) or 0 for row in rows]
    axes.barh(range(len(rows)), shares, 0.7, color=_BLUE, label=OURS)
    axes.axvline(CLIFF, color=_INK, label="Cliff")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Bandwidth, as a share of the nearest listed size's")
