"""The calls in `data/subgroup_w32.jsonl`, which holds what Quadrants 1.3.3 returned on an H100.

A line with `inputs` gives 128 lanes of values, flags and lane numbers. Each line after it is one
call, with `null` for the lanes that Quadrants leaves unspecified.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from subgroup_reference import expected
from support import DTYPES, make_kernel

import lanewise as lw

THREADS = 128
GROUPS = {}
for line in (Path(__file__).parents[1] / "data/subgroup_w32.jsonl").read_text().splitlines():
    record = json.loads(line)
    if "inputs" in record:
        GROUPS[record["inputs"]] = record, []
    else:
        GROUPS[record["dtype"]][1].append(record)


def run(device, arrays, calls):
    """Each call's result on every lane, from one kernel that also checks the result's type."""
    outputs = {name: np.zeros((len(calls), THREADS), DTYPES[name]) for name in DTYPES}
    outputs = {name: outputs[name] for name in sorted({call["result"] for call in calls})}
    lines = ["i = grid.thread_id()", "v, p, j = values[i], flags[i], lanes[i]"]
    for row, call in enumerate(calls):
        lines += [
            f"result = subgroup.{call['op']}({', '.join(map(str, call['args']))})",
            f"assert lw.static(result.dtype == lw.{call['result']})",
            f"{call['result']}[{row}, i] = result",
        ]
    kernel = make_kernel(f"values, flags, lanes, {', '.join(outputs)}", "\n".join(lines))
    kernel.on(device)[2, THREADS // 2](*arrays.values(), *outputs.values())
    return [outputs[call["result"]][row] for row, call in enumerate(calls)]


def assert_same(actual, wanted, call):
    label = f"{call['op']}{call['args']}"
    wanted = np.array(wanted, actual.dtype)
    if actual.dtype.kind == "f" and "mul" in call["op"]:
        np.testing.assert_allclose(
            actual, wanted, rtol=64 * np.finfo(actual.dtype).eps, err_msg=label
        )
    else:
        np.testing.assert_array_equal(actual, wanted, err_msg=label)


def test_the_recording_is_whole():
    assert sum(len(calls) for _, calls in GROUPS.values()) == 486


@pytest.mark.parametrize("dtype", GROUPS)
def test_every_call_on_every_lane(any_width_device, dtype):
    inputs, calls = GROUPS[dtype]
    size = any_width_device.subgroup_size
    types = {"v": DTYPES[dtype], "p": np.int32, "j": np.uint32}
    arrays = {name: np.array(inputs[name], kind) for name, kind in types.items()}
    # Tiles of 8 do not fit 4 lanes, where the same calls are made on the widest tile there is.
    widest = size.bit_length() - 1
    calls = [
        call | {"args": [*call["args"][:-1], min(call["args"][-1], widest)]}
        if call["op"].endswith("_tiled")
        else call
        for call in calls
    ]
    for call, actual in zip(calls, run(any_width_device, arrays, calls), strict=True):
        args = [arrays.get(arg, arg) for arg in call["args"]]
        assert_same(actual, expected(call["op"], args, THREADS, size), call)
        if size == inputs["subgroup_size"]:
            specified = [value is not None for value in call["expected"]]
            assert_same(actual[specified], [x for x in call["expected"] if x is not None], call)


def test_a_tile_wider_than_the_subgroup_is_refused():
    kernel = make_kernel("a", "a[0] = subgroup.reduce_add_tiled(a[0], 3)")
    with pytest.raises(lw.CompileError, match="does not fit in a subgroup of 4"):
        kernel.compile("cpu", 32, subgroup_size=4)(np.zeros(1))
