import pytest


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    """Tuning results are kept on disk, and must not pass from one test or run to the next."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("LOWLAND_AUTOTUNE_SECONDS", "600")
