import pytest
import torch
import torch_npu  # noqa: F401

from ..device.conftest import run_program  # noqa: F401


@pytest.fixture(scope="session")
def graph_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("inductor")


@pytest.fixture(autouse=True)
def fresh_compiler(monkeypatch, graph_cache):
    """Graphs that an earlier run has cached would hide a change to how they are made."""
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(graph_cache))
    torch._dynamo.reset()
