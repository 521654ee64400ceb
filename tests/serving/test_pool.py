"""Two servers of vLLM that share a layerwise KV pool in the store, which is killed and started again."""

import contextlib
import json
import sys

import pytest

from ..store.conftest import Daemon
from ..store.servers import PROMPTS, Server, hits
from . import models

OPTIONS = "--enforce-eager --skip-tokenizer-init --no-enable-prefix-caching --max-model-len 512 --max-num-seqs 4"


class Vllm(Server):
    def __init__(self, model, more):
        self.model = str(model)
        super().__init__(sys.executable, "-m", "lowland", "run", "vllm", "serve", self.model, *OPTIONS.split(), *more)

    def tokens(self):
        body = {"model": self.model, "max_tokens": 6, "temperature": 0, "return_token_ids": True, "detokenize": False}
        answers = [self.post("v1/completions", body | {"prompt": batch})["choices"] for batch in PROMPTS]
        return [choice["token_ids"] for answer in answers for choice in answer]


def connector(number):
    extra = {"use_layerwise": True, "backend": "memcache", "lookup_rpc_port": str(number)}
    config = {"kv_connector": "AscendStoreConnector", "kv_role": "kv_both", "kv_load_failure_policy": "recompute"}
    return "--kv-transfer-config", json.dumps(config | {"kv_connector_extra_config": extra})


@pytest.mark.timeout(1800)
def test_the_tokens_are_the_same_from_the_pool_and_without_it(tmp_path, monkeypatch):
    models.save("qwen3", model := tmp_path / "model")
    (config := tmp_path / "local.conf").touch()
    socket = str(tmp_path / "socket")
    variables = {"LOWLAND_STORE": socket, "MMC_LOCAL_CONFIG_PATH": str(config), "VLLM_RPC_BASE_PATH": str(tmp_path)}
    for name, value in (variables | {"PYTHONHASHSEED": "0", "LOWLAND_DEVICE_GIB": "0.25"}).items():
        monkeypatch.setenv(name, value)
    with contextlib.ExitStack() as stack:
        stack.callback((daemon := Daemon(socket, ["--memory=64MiB"])).end)
        first, second = (stack.enter_context(Vllm(model, connector(number))) for number in (1, 2))
        first.wait(), second.wait()
        expected = first.tokens()
        assert hits(second.tokens, expected) > 0
        daemon.end()
        assert second.tokens() == expected  # computed, with no pool at all
        daemon.start()
        assert second.tokens() == expected and hits(first.tokens, expected) > 0
