import pytest
from backends.amd.toolbox import TARGETS, label


@pytest.fixture(params=TARGETS, ids=label)
def target(request):
    """Each AMD target at each of its wave sizes, as a name and a number of lanes."""
    return request.param
