"""These tests take an environment where `lowland install` has put vllm-ascend. scripts/test-serving makes one."""

import importlib.util
from pathlib import Path

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("vllm_ascend") else ["*"]


@pytest.fixture(autouse=True)
def only_this_machine(monkeypatch, tmp_path, tmp_path_factory):
    for name, value in {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path_factory.getbasetemp() / "vllm"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=":")
    monkeypatch.chdir(tmp_path)  # vllm-ascend writes its logs there
