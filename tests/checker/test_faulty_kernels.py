import inspect

import numpy as np
import pytest
from checker.faulty_kernels import CASES

from lanewise.testing import assert_clean

TARGETS = [("sm_90", 32), ("gfx942", 64)]


def check(case, arguments, target, lanes):
    return case.kernel.check(target, subgroup_size=lanes)[case.blocks, case.threads](*arguments)


@pytest.mark.parametrize(("target", "lanes"), TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_the_fault_is_found(name, target, lanes):
    case = CASES[name]
    report = check(case, case.arguments(mended=False), target, lanes)
    assert not report.ok
    assert {finding.kind for finding in report.findings} == case.kinds, report
    blamed = {line for finding in report.findings for line in finding.lines}
    assert blamed == case.marked_lines(), report


@pytest.mark.parametrize("name", CASES)
def test_the_twin_is_clean_and_computes_what_a_device_does(name, device):
    case = CASES[name]
    assert_clean(check(case, case.arguments(mended=True), "gfx942", 64))
    checked, launched = case.arguments(mended=True), case.arguments(mended=True)
    assert_clean(check(case, checked, "sm_90", 32))
    # Some twins need 32 lanes, and some wait, which would hang without forward progress.
    waits = "while " in inspect.getsource(case.kernel.__wrapped__)
    if device.subgroup_size == 32 and (device.forward_progress or not waits):
        case.kernel.on(device)[case.blocks, case.threads](*launched)
        np.testing.assert_equal(checked, launched)
