"""The bank model, against recorded hardware counters and the published phase tables."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from lanewise import LayoutError
from lanewise.banks import TARGETS, Access, explain, solve, subgroup_size, wavefronts
from lanewise.layout import Layout, Swizzle, compose

RECORDED = Path(__file__).parents[1] / "data" / "h100_wavefronts.jsonl"


def test_every_count_recorded_on_an_h100():
    """Each line is one warp-wide shared-memory access, run on an H100 80GB HBM3.

    `width` is bytes a lane, `addresses` are bytes (null: inactive), and `wavefronts` is what
    Nsight Compute's `l1tex__data_pipe_lsu_wavefronts_mem_shared*` counters gave.
    """
    records = [json.loads(line) for line in RECORDED.read_text().splitlines()]
    assert len(records) == 647
    for record in records:
        addresses, width, op = record["addresses"], record["width"], record["op"]
        # The solver prices accesses in bulk, by another path.
        as_bytes = solve(1 << 16, "u8", [Access(addresses, width, op)], layout="row_major")
        counts = wavefronts(addresses, width, op), explain(addresses, width, op).wavefronts
        assert (*counts, as_bytes.wavefronts) == (record["wavefronts"],) * 3, record


@pytest.mark.parametrize(("bits", "passes"), [(0, 8), (2, 2), (3, 1)])
def test_a_column_of_vectors_in_an_f16_tile(bits, passes):
    tile = compose(Swizzle(bits, 3, 3), Layout((8, 64), (64, 1)))
    assert wavefronts([2 * tile(row, 0) for row in range(8)], width=16) == passes


def test_512_consecutive_bytes_take_four_passes_and_do_not_conflict():
    report = explain(range(0, 512, 16), width=16)
    assert (report.wavefronts, report.ideal) == (4, 4)


def test_explain_names_the_lanes_that_collide():
    report = explain([0, 128, 0, 4, None, 256])
    (phase,) = report.phases
    assert phase.lanes == (0, 1, 2, 3, 5)
    assert phase.banks == {0: ((0, 2), (1,), (5,)), 1: ((3,),)}
    assert (report.wavefronts, report.ideal, report.estimated) == (3, 1, False)


def test_no_active_lane_costs_nothing():
    assert wavefronts([]) == wavefronts([None] * 32, width=16) == 0


def test_ldmatrix_needs_no_width_and_arrays_are_addresses():
    assert wavefronts(np.arange(32) * 128, op="ldmatrix.x2") == 16


def runs(length, lanes):
    return [set(range(start, start + length)) for start in range(0, lanes, length)]


def quads(*groups):
    return [{start + k for start in group for k in range(4)} for group in groups]


HALF = [(0, 20), (4, 16), (8, 28), (12, 24)]
WIDE = [(0, 12, 20, 24), (4, 8, 16, 28)]


def and_upper_half(groups):
    return [*groups, *[[32 + start for start in group] for group in groups]]


@pytest.mark.parametrize(
    ("target", "op", "width", "banks", "phases", "estimated"),
    [
        ("gfx942", "load", 4, 32, runs(32, 64), False),
        ("gfx942", "load", 8, 32, runs(16, 64), False),
        ("gfx942", "load", 16, 32, quads(*and_upper_half(HALF)), False),
        ("gfx942", "store", 4, 32, runs(32, 64), False),
        ("gfx942", "store", 8, 32, runs(16, 64), True),
        ("gfx942", "store", 16, 32, runs(8, 64), False),
        ("gfx90a", "load", 4, 32, runs(32, 64), True),
        ("gfx90a", "load", 16, 32, quads(*and_upper_half(HALF)), True),
        ("gfx950", "load", 4, 64, runs(64, 64), False),
        ("gfx950", "load", 8, 64, runs(32, 64), False),
        ("gfx950", "load", 16, 64, quads(*and_upper_half(WIDE)), False),
        ("gfx950", "store", 8, 32, runs(16, 64), False),
        ("gfx950", "store", 4, 64, runs(64, 64), True),
        ("gfx1100", "load", 2, 32, runs(32, 32), True),
        ("gfx1100", "load", 4, 32, runs(32, 32), False),
        ("gfx1100", "load", 8, 32, runs(16, 32), False),
        ("gfx1100", "load", 16, 32, quads(*HALF), False),
        ("gfx1100", "load", 16, 32, quads(*and_upper_half(HALF)), True),
        ("gfx1201", "load", 16, 32, runs(8, 32), False),
        ("gfx1201", "load", 4, 32, runs(32, 64), True),
        ("gfx1201", "store", 16, 32, runs(8, 32), True),
    ],
)
def test_amd_follows_the_published_tables(target, op, width, banks, phases, estimated):
    rng = random.Random(0)
    for spread in (2, 16, 1024):
        addresses = [rng.randrange(spread) * width for _ in set().union(*phases)]
        wanted = 0
        for phase in phases:
            words = {(addresses[lane] + byte) // 4 for lane in phase for byte in range(width)}
            wanted += max(sum(word % banks == bank for word in words) for bank in range(banks))
        report = explain(addresses, width, op, target)
        assert [set(phase.lanes) for phase in report.phases] == phases
        assert wavefronts(addresses, width, op, target) == report.wavefronts == wanted
        assert report.estimated == estimated


def test_consecutive_words_are_ideal_everywhere():
    for target in TARGETS:
        report = explain(range(0, 4 * subgroup_size(target), 4), target=target)
        assert report.wavefronts == report.ideal > 0


@pytest.mark.parametrize(
    ("addresses", "options", "cause"),
    [
        ([0, 6], {}, "lane 1: address 6 is not aligned to 4 bytes"),
        ([-4], {}, "lane 0: an address is"),
        ([4.0], {}, "lane 0: an address is"),
        ([1 << 70], {}, "lane 0: an address is"),
        ([0] * 33, {}, "at most 32 lanes"),
        (range(10**12), {}, "more than 64 lanes"),
        (4, {}, "one entry a lane"),
        ([0], {"width": 12}, "1, 2, 4, 8 or 16 bytes"),
        ([0], {"op": "read"}, "unknown op"),
        ([0], {"target": "cpu"}, "no bank model"),
        ([0] * 8, {"op": "ldmatrix.x2"}, "first 16 lanes"),
        ([0] * 8, {"op": "ldmatrix.x1", "width": 8}, "rows of 16 bytes"),
        ([0] * 8, {"op": "ldmatrix.x1", "target": "gfx942"}, "gfx942 has no ldmatrix"),
    ],
)
def test_refusals(addresses, options, cause):
    with pytest.raises(LayoutError, match=cause):
        wavefronts(addresses, **options)
