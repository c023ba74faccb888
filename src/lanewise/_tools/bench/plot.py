"""Results as a picture."""

from __future__ import annotations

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
}


def draw(results: Results, path: Path) -> None:
    """The suffix of `path` picks the format."""
    rows = [row for row in results.rows if row.nearest or not results.is_sweep]
    figure = Figure(figsize=(9, 1.6 + 0.24 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    (_sweep if results.is_sweep else _comparison)(axes, results, rows)
    axes.set_yticks(range(len(rows)), [row.job for row in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x", color="#e4e4e4")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    figure.suptitle(results.hardware)
    figure.legend(loc="outside lower center", ncols=7, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, dpi=120)


def _comparison(axes: Axes, results: Results, rows: list[JobResult]) -> None:
    def share(row: JobResult, name: str) -> float:
        """The job's bytes are the same for all, so the distance along a row compares times."""
        moved, seconds, copy = row.timing(OURS).bytes, row.timing(name).seconds, row.timing(COPY)
        return moved / seconds / copy.bandwidth if seconds and copy.bandwidth else float("nan")

    places = range(len(rows))
    axes.barh(places, [share(row, OURS) for row in rows], 0.7, color=_BLUE, label=OURS)
    for name in results.peers:
        marker, colour = _MARKERS[name]
        shares = [share(row, name) for row in rows]
        axes.scatter(shares, places, 30, colour, marker=marker, label=name, zorder=3)
    goals = [
        (least if name == COPY else least * share(row, name), place)
        for place, row in enumerate(rows)
        for name, least in row.targets.items()
    ]
    if goals:
        x, y = zip(*goals, strict=True)
        axes.scatter(x, y, 170, _INK, marker="|", label="Target", zorder=2)
    axes.set_xlabel("Bandwidth, as a share of a copy's")


def _sweep(axes: Axes, results: Results, rows: list[JobResult]) -> None:
    shares = [results.share_of_nearest(row) or 0 for row in rows]
    axes.barh(range(len(rows)), shares, 0.7, color=_BLUE, label=OURS)
    axes.axvline(CLIFF, color=_INK, label="Cliff")
    axes.set_xlabel("Bandwidth, as a share of the nearest listed size's")
