import pytest
from runtime.cuda_mock import MockCuda
from support import needs

from lanewise._jit.native import shortcuts


@pytest.fixture
def mock_cuda(monkeypatch):
    mock = MockCuda(monkeypatch)
    yield mock
    mock.forget()


@pytest.fixture
def eager(monkeypatch):
    """The native launcher is built at the first launch, and can repeat the second."""
    monkeypatch.setattr(shortcuts, "LAUNCHES_BEFORE_BUILDING", 0)


@pytest.fixture
def torch():
    return needs("torch")
