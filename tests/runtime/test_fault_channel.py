"""The host's end of faults."""

from dataclasses import replace

import numpy as np
import pytest
from runtime.reporting import reporter
from support import make_kernel

import lanewise as lw
from lanewise._core.faults import FAULT_SLOTS


def test_each_fault_is_raised_once_with_all_that_its_record_holds(gpu):
    launch = reporter(gpu)
    for _ in range(2):
        launch()
        with pytest.raises(lw.LaunchError) as caught:
            lw.synchronize()
        lw.synchronize()
        cause, place, consequence, _ = str(caught.value).splitlines()
        assert cause.startswith("index -5 is out of bounds for axis 1 of `table`, which has size 7")
        assert cause.endswith("block (1, 2, 3)") and place == "the place"
        assert f"an earlier launch of `culprit` on {gpu}" in consequence
        assert "unspecified" in consequence and "did not run" in consequence


@pytest.mark.parametrize("site", [-1, 0, 2])
def test_a_record_that_names_no_check_is_still_an_error(gpu, site):
    reporter(gpu, site)()
    with pytest.raises(lw.LaunchError, match="record is damaged"):
        lw.zeros(1, lw.f32, gpu).numpy()


def test_a_launcher_appends_the_fault_slots(gpu, monkeypatch):
    """The kernel's own last three parameters are passed off as those slots."""
    load, loaded = gpu._load, []

    def load_with_fault_slots(executable):
        slots = [*executable.slots[:-3], *FAULT_SLOTS]
        loaded.append(load(replace(executable, slots=slots, has_fault_slots=True)))
        return lambda grid, slots, *rest: loaded[-1](grid, slots[:-3], *rest)

    kernel = make_kernel("out, a, b, c", "lw.store(out, 0, (a, b)), lw.store(out, 2, (c,))")
    monkeypatch.setattr(gpu, "_load", load_with_fault_slots)
    kernel.on(gpu)[1, 1](out := np.zeros(3, np.int64), *[np.int64(0)] * 3)
    latch, record, number = loaded[-1].fault_slots
    assert out.tolist() == [latch, record, number | gpu._faults.ticket.value] and out.all()
