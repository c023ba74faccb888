import pytest
from ops_support import STAND_INS, retune


@pytest.fixture(params=STAND_INS)
def checked_target(request):
    return request.param


@pytest.fixture
def short_strips(device, monkeypatch):
    """An emulated GPU sorts 8 entries in a thread, which compile far sooner than its usual 36."""
    if device._emulated:
        retune(monkeypatch, "sort", most_held=8)
