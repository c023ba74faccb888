"""A kernel that fills in a fault's record by hand, so that no check is involved."""

from backends.cuda.mock import Elsewhere

import lanewise as lw
from lanewise import atomic
from lanewise._core.faults import FaultSite
from lanewise._runtime.interface import PrintSite

SITES = PrintSite(("",), ()), FaultSite("index", "table", 1, "the place")


@lw.kernel
def report(latch, record, number, site):
    if atomic.exchange(latch, 0, 1) == 0:
        record[0], record[1], record[2], record[3] = number, site, -5, 7
        record[4], record[5], record[6] = 1, 2, 3


def reporter(device, site=1):
    """A launch that reports a fault at `site` of a kernel called `culprit`."""
    latch, record, number = device._faults.enrol("culprit", SITES)
    arrays = (
        Elsewhere(latch, (1,), (1,), lw.u32, gpu=device.name),
        Elsewhere(record, (7,), (1,), lw.i64, gpu=device.name),
    )
    return lambda: report.on(device)[4, 32](*arrays, number, site)
