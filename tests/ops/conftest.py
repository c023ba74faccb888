import pytest
from ops_support import STAND_INS

import lanewise as lw

DEVICES = {
    "cpux8": lw.device("cpu", subgroup_size=8),
    "cpux32": lw.device("cpu"),
    "cpux64": STAND_INS["gfx942"],  # with its shared memory, and blocks that cannot wait
    **{f"{x.name}x{x.subgroup_size}": x for x in lw.devices() if x.name != "cpu"},
}


@pytest.fixture(params=DEVICES)
def ops_device(request):
    """The CPU at 8, 32 and 64 lanes, and each GPU that is present."""
    return DEVICES[request.param]


@pytest.fixture(params=STAND_INS)
def checked_target(request):
    return request.param
