"""Blocks of threads and pasted statements, against conflicts counted by hand."""

import itertools
import random
import re
from collections import Counter

import pytest
from tools.cli.runners import runners

from lanewise import LayoutError

run, report = runners("swizzle")


def rows(*arguments):
    """The operation and the row-major wavefronts of each access to a 32×32 tile of floats."""
    answer = report("32x32", "float", *arguments, "--layout", "none")
    return [(row["op"], row["row_major"]) for row in answer["accesses"]]


@pytest.mark.parametrize(
    ("arguments", "subgroups"),
    [
        (["tile[tx][ty]", "--block", "32x8"], 8),
        (["tile[threadIdx.x][threadIdx.y]", "--block", "dim3(32, 8)"], 8),
        (["tile[cuda.threadIdx.x, cuda.threadIdx.y]", "-b", "(32, 4, 2)"], 8),
        (["tile[block.thread_id(0), block.thread_id(1)]", "-b", "32x8"], 8),
        (["tile[tid % warpSize][tid / blockDim.x]", "-b", "32x8"], 8),
        (["tile[lane][warp]", "-b", "256"], 8),
        (["tile[tx][ty] for tx in range(32) for ty in range(8)"], 8),
        (["tile[tx][ty] for ty in range(8) for tx in range(32)", "-b", "32x8"], 8),
        (["tile[threadIdx.x][threadIdx.y] for threadIdx.y in range(8)"], 8),
        (["tile[tx][ty] for tx in range(32)"], 1),
        (["tile[tx][ty]"], 1),
    ],
)
def test_a_column_is_a_32_way_conflict(arguments, subgroups):
    answer = report("32x32", "float", *arguments)
    assert (answer["row_major"], answer["wavefronts"]) == (32 * subgroups, subgroups)
    assert "32-way conflict" in run("32x32", "float", *arguments)


def test_a_block_is_cut_into_subgroups_with_x_fastest():
    rng = random.Random(0)
    for _ in range(25):
        block = rng.choice([1, 5, 8, 16, 48]), rng.choice([1, 3, 4]), rng.choice([1, 2])
        a, b, c = (rng.randrange(40) for _ in range(3))
        threads = itertools.product(*map(range, reversed(block)))
        words = [a * x + b * y + c * z for z, y, x in threads]
        warps = [set(words[start : start + 32]) for start in range(0, len(words), 32)]
        wanted = sum(max(Counter(word % 32 for word in warp).values()) for warp in warps)
        options = "--block", "x".join(map(str, block)), "--layout", "none"
        answer = report("4096", "f32", f"s[{a} * tx + {b} * ty + {c} * tz]", *options)
        assert answer["row_major"] == wanted


def test_what_is_assumed_is_said():
    assert "taken to be 32 threads wide" in report("32x32", "f32", "tile[tx][ty]")["notes"][0]
    assert report("32x32", "f32", "tile[tx][ty]", "-b", "32x8")["notes"] == []
    mixed = run("32x32", "f32", "0, lane", "tile[i][0] for i in range(32)")
    assert "all lanes touch one element" in mixed


def test_a_loop_beside_the_lane_is_only_a_loop():
    assert rows("tx, lane for tx in range(4)") == [("load", 4)]
    assert rows("ty, tid for ty in range(4)") == [("load", 4)]


def test_the_advice_on_an_unknown_name_can_be_followed():
    with pytest.raises(LayoutError) as raised:
        rows("tile[lane][blockIdx.y]")
    examples = re.findall(r"'([^']*blockIdx\.y [^']*)'", str(raised.value))
    assert len(examples) == 3
    for example in examples:
        text = example.removesuffix("...") + "tile[lane][blockIdx.y]"
        found = rows(text if example.endswith("...") else f"tile[lane][blockIdx.y] {example}")
        assert found[0][0] == "load"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("tile[0][tid] = x", [("store", 1)]),
        ("\ufefftile[tid][0]\u00a0=\t0.5f;\r\n", [("store", 32)]),
        ("const float v = tile[tid][0];  // a column", [("load", 32)]),
        ("out[y * width + x] = tile[tx][0] * 2 /* twice */;", [("load", 32)]),
        ("buffer[tx][0] = in[y * width + x];", [("store", 32)]),
        ("tile[tx][0] = i < n ? in[i][j] : 0;", [("store", 32)]),
        ("tile[tx, 0] = a[i, j] if i < n else 0", [("store", 32)]),
        ("sum = fmaf(w, tile[tx][0], sum);", [("load", 32)]),
        ("out[tile[tx][0]] = 1;", [("load", 32)]),
        ("tile[tx][0] += tile[0][tx];", [("load", 32), ("store", 32), ("load", 1)]),
        ("tile[tx][0]++;", [("load", 32), ("store", 32)]),
        ("if (tid < 4) { tile[tid][0] = 0; }", [("store", 4)]),
        ("int r = tid / 8, c = (int)tid % 8;\nv = tile[r][c];", [("load", 4)]),
        ("int tx = threadIdx.x % 2; tile[tx][0] = 0;", [("store", 2)]),
        ("#pragma unroll\nfor (int k = 0; k < 32; k += 8)\n  v += tile[tx][k];", [("load", 128)]),
        ("N = 2; for (int k = 1; k <= N; ++k) tile[k][tx] = 0;", [("store", 2)]),
        ("for k in range(2):\n    if tx < 3:  # few\n        tile[tx, k] = 0", [("store", 6)]),
        ("*(float4 *)&tile[0][tx % 8 * 4] = v;", [("store", 4)]),
        ("reinterpret_cast<float4 *>(&tile[0][tx % 8 * 4])[0] = v;", [("store", 4)]),
        ("reinterpret_cast<float2 &>(tile[tx / 16][tx % 16 * 2]) = v;", [("store", 2)]),
        ("v = *reinterpret_cast<const float4 *>(&tile[tx / 8][tx % 8 * 4]);", [("load", 4)]),
        ("tile[tx / 8][tx % 8 * 4], count=16 / sizeof(float)", [("load", 4)]),
    ],
)
def test_pasted_statements(text, wanted):
    assert rows(text) == wanted


def test_the_tile_can_be_named():
    text = "sum += As[tx][0] * Bs[0][tx];"
    assert [rows(text, "--array", name) for name in ("As", "Bs")] == [[("load", 32)], [("load", 1)]]


def test_the_size_of_a_subgroup_follows_the_target():
    arguments = "128", "f32", "s[warpSize + lane] if lane == WARP_SIZE - 1"
    assert report(*arguments, "-t", "MI300X")["wavefronts"] == 1
    with pytest.raises(LayoutError, match=r"\(127,\) is outside"):
        run("127", *arguments[1:], "-t", "MI300X")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tile[i][j] for i in range(32) for j in range(8)"], "all lanes touch one element"),
        (["tile[tid][0] for tid in range(32)"], "tid needs no loop"),
        (["tile[tx][ty] for ty in range(4)", "-b", "32x8"], "drop its loop"),
        (["tile[tx][0] for tx in range(10**18)"], "at most 1,024 threads"),
        (["tile[tx][0]", "-b", "64x64"], "at most 3 axes and 1,024 threads"),
        (["tile[0][tx] for k in range(200)", "-b", "32x32"], "4096 by the block"),
        (["tile[tx][ty]", "-b", "64"], "subgroup = 1, lane 0: .* is outside"),
        (["tile[0][tx * 2]"], "is outside.*give --block"),
        (["tile[0][tid % blockDim.x]"], "needs the block's shape"),
        (["if (tid >= 32) tile[0][lane] = 0;"], "no thread meets its condition"),
        (["sum += As[tx][0] * Bs[0][tx];"], "which of As, Bs is the tile"),
        (["load: tile[tx][0] = 1"], "makes a store"),
        (["tile[0][tx] = 1; x = tile[tx][0];"], "each statement"),
        (["if (tx < 2) x = 1; tile[tx][0] = x;"], "inside their braces"),
        (["r = tx; r = 0; tile[r][0]"], "defined twice"),
        (["x = tx < 4 ? tile[tx][0] : 0;"], "only some lanes"),
        (["atomicAdd(&tile[tx][0], 1);"], "only plain loads and stores"),
        (["FLOAT4(tile[tx][0]) = v;"], "only plain loads and stores"),
        (["((float4 *)&tile[0][0])[tx] = v;"], "only plain loads and stores"),
        (["out[tx] = *(tile + tx);"], "used as a pointer"),
        (["*(char *)&tile[tx][0] = 1;"], "moves 1 bytes"),
        (["x = tile[tx][0].y;"], "one member"),
        (["tile[order[tx]][0]"], "cannot depend on data"),
        (["for (s = 16; s > 0; s >>= 1) tile[s][tx] = 0;"], "must count up"),
        (["tile[tx][0"], "expected ']'"),
        ([";".join(f"a{k + 1}=a{k}+a{k}" for k in range(60)) + ";tile[a60][0]"], "symbols long"),
    ],
)
def test_what_cannot_be_counted_is_refused(arguments, cause):
    with pytest.raises(LayoutError, match=cause):
        rows(*arguments)
