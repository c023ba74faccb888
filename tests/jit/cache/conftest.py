import pytest


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    """A cache of this test's own, which does not exist yet."""
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("LANEWISE_CACHE_MIB", raising=False)
    return tmp_path / "cache"
