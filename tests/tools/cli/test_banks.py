"""`lanewise banks`, and the expressions that it shares with `lanewise swizzle`."""

import random

import pytest
from tools.cli.runners import runners

from lanewise import LayoutError

run, report = runners("banks")


def test_it_names_the_lanes_the_bank_and_the_phase():
    output = run("lane * 16 + lane / 31 * 16", "--width", "16")
    assert "5 wavefronts, ideal 4" in output
    assert "Phase 2, lanes 16-23: no conflict" in output
    assert "Phase 3, lanes 24-31: 2 passes\n  banks 0-3: 2 different" in output
    assert "from lanes 24, 31" in output


def test_json():
    answer = report("store: 0x0, 0x80, none, 0, 4")
    assert (answer["op"], answer["wavefronts"], answer["ideal"]) == ("store", 2, 1)
    conflicts = [{"bank": 0, "lanes_by_word": [[0, 3], [1]]}]
    assert answer["phases"] == [{"lanes": [0, 1, 3, 4], "wavefronts": 2, "conflicts": conflicts}]


@pytest.mark.parametrize(
    "arguments",
    [
        ["lane * 128 if lane < 8", "-w", "16"],
        ["lane * 128", "--op", "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16"],
        ["[0, 128, 256, 384, 512, 640, 768, 896, null]", "-w", "16"],
        ["0 128 256 384 512 640 768 896", "-w", "16"],
        ["lane * 8 * sizeof(float4) if lane < 8"],
        ["lane * 8 * sizeof(float4) if lane < 8", "--dtype", "float4"],
        ["lane * 128 / sizeof(double2) if lane < 8", "--dtype", "double2"],
        ["lane * warpSize * sizeof(float) if lane < 8", "-w", "4 * sizeof(float)"],
        ["lane * 128 if lane < 8", "-w", "float4"],
        ["if (tid < 8) s[threadIdx.x * 8] = v;", "--dtype", "float4"],
        ["v = *(float4 *)&s[tid * 32];", "--dtype", "float", "--lanes", "8"],
        ["lane * 64, count=8", "--dtype", "half", "--lanes", "8"],
        ["ldmatrix.x1: lane, 0", "--shape", "8x64", "--dtype", "half"],
    ],
)
def test_every_way_to_give_one_access(arguments):
    answer = report(*arguments)
    assert answer["addresses"][:8] == list(range(0, 1024, 128))
    assert (answer["width"], answer["wavefronts"], answer["ideal"]) == (16, 8, 1)


def test_through_a_layout_and_into_a_file(tmp_path):
    tile = ["--shape", "8x64", "--dtype", "f16", "--layout", "Swizzle<2,3,3>"]
    path = tmp_path / "passes.svg"
    assert report("ldmatrix.x1: lane, 0", *tile, "--svg", str(path))["wavefronts"] == 2
    assert "2 wavefronts, ideal 1" in path.read_text("utf-8")


def test_a_subscript_counts_elements():
    answer = report("s[threadIdx.x*4]", "--dtype", "float")
    assert (answer["addresses"], answer["wavefronts"]) == (list(range(0, 512, 16)), 4)


def test_the_worst_access_of_a_block_is_shown():
    arguments = "s[tid] += s[lane * (warp + 1)]", "--dtype", "float", "--block", "160"
    answer = report(*arguments)
    assert (answer["op"], answer["subgroup"], answer["wavefronts"]) == ("load", 3, 4)
    assert "the worst of 15 accesses: s[lane*(warp+1)], by subgroup 3" in run(*arguments)


def test_amd_phases_and_estimates():
    assert "Phase 0, lanes 0-3, 20-23: no conflict" in run("lane * 16", "-w", "16", "-t", "MI300X")
    assert "estimates" in run("lane * 4", "-t", "gfx1100", "--lanes", "64")


def test_expressions_mean_what_they_mean_in_python():
    rng = random.Random(0)

    def expression(depth):
        if depth == 0:
            return rng.choice(["lane", "lane", "3", "0x1F", "-lane", "~lane", "(lane < 9)"])
        symbol = rng.choice(["+", "-", "*", "&", "|", "^", "// 5 +", "% 7 *", "<< 2 |", ">> 1 ^"])
        text = f"{expression(depth - 1)} {symbol} {expression(rng.randrange(depth))}"
        return f"({text})" if rng.random() < 0.3 else text

    for text in (f"({expression(4)}) % 4096" for _ in range(60)):
        wanted = [eval(text, {"lane": lane}) for lane in range(32)]
        assert report(text, "-w", "1")["addresses"] == wanted, text


@pytest.mark.parametrize(
    ("condition", "lanes"),
    [
        ("lane > 0 && 64 / lane == 16 || lane == 9", [4, 9]),
        ("not lane > 1 or lane >= 30 and lane != 31", [0, 1, 30]),
        ("!(lane & 15)", [0, 16]),
        ("(lane & 30) == 6 if lane % 2", [7]),
    ],
)
def test_conditions(condition, lanes):
    assert report(f"lane * 4 if {condition}")["phases"][0]["lanes"] == lanes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lane"], "lane 1: address 1 is not aligned to 4 bytes"),
        (["lane * 4 - 4"], "lane 0: an address is"),
        (["lane * 12", "-w", "12"], "1, 2, 4, 8 or 16 bytes"),
        (["lane, 0"], "for coordinates give --shape"),
        ([", ".join(["0"] * 33)], "at most 32 lanes"),
        (["lane * 4", "--lanes", "64"], "at most 32 lanes"),
        (["k for k in range(2)"], "one access"),
        (["store: lane * 4", "--op", "load"], "given twice"),
        (["lane * 4, count=4"], "needs --dtype"),
        (["s[threadIdx.x*4]"], "counts elements.*--dtype"),
        (["s[threadIdx.x*4]", "-w", "4"], "counts elements.*--dtype"),
        (["x = s[8];"], "counts elements.*--dtype"),
        (["[lane * 4]"], "counts elements.*--dtype"),
        (["tile[0][4]", "--dtype", "f32"], "need the tile's --shape"),
        (["lane * 4 if tid > 40"], "no thread meets its condition"),
        (["lane * 4", "-w", "4 +"], "expected a number"),
        (["lane * 4", "-w", "4 / 0"], "a width is a number of bytes"),
        (["lane, 0", "--shape", "32x32"], "needs the tile's --dtype"),
        (["lane", "--layout", "3,3,3"], "needs the tile's --shape"),
        (["lane", "--dtype", "f64", "-w", "4"], "no whole number"),
        (["lane, 0", "--shape", "8x8", "--dtype", "f32"], r"^lane 8: \(8, 0\) is outside"),
        (["0, 0, count=4", "--shape", "32x32", "--dtype", "f32", "--layout", "5,0,5"], "breaks up"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(LayoutError, match=cause):
        run(*arguments)
