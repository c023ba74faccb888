import pytest
from ops_support import STAND_INS


@pytest.fixture(params=STAND_INS)
def checked_target(request):
    return request.param
