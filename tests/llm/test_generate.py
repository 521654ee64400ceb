"""examples/llm, on a tiny random model."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lowland.store import Store
from lowland.store.daemon import temporary_store

tiny_model = pytest.importorskip("tests.llm.tiny_model")

EXAMPLES = Path(__file__).parents[2] / "examples" / "llm"
PROMPT = " ".join(f"w{7 * index % 100}" for index in range(40))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model.save(tmp_path_factory.mktemp("model"), kv_heads=2)


@pytest.fixture(scope="module")
def example():
    """generate.py as a module, with a store of its own."""
    with pytest.MonkeyPatch.context() as patch, temporary_store("--memory", "16MiB") as socket:
        patch.setenv("LOWLAND_STORE", socket)
        patch.syspath_prepend(EXAMPLES)
        module = importlib.import_module("generate")
        yield module
        module.memcache_hybrid.DistributedObjectStore().close()


@pytest.fixture
def run(example, folder, monkeypatch, capfd):
    def main(*options):
        monkeypatch.setattr(sys, "argv", ["generate.py", "--model", str(folder), "--prompt", PROMPT, *options])
        example.main()
        return capfd.readouterr().out

    return main


def test_a_second_process_reuses_the_prefix(run, folder):
    first = run("--check")
    assert "tokens reused: 0 of 40" in first and "all 64 tokens" in first
    command = [sys.executable, EXAMPLES / "generate.py", "--model", folder, "--prompt", PROMPT + " w5", "--check"]
    second = subprocess.run(command, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    assert "tokens reused: 32 of 41" in second.stdout and "all 64 tokens" in second.stdout
    assert "tokens reused: 0 of 40" in run("--quantised")
    assert "tokens reused: 16 of 40" in run("--check", "--prompt", PROMPT.replace(" w40 ", " w1 "))


def test_a_difference_fails_the_check(run, example, monkeypatch):
    monkeypatch.setattr(example.Model, "decode", lambda self, tokens, start: self.embedding[tokens])
    with pytest.raises(SystemExit, match="differs"):
        run("--check")


def test_quantised_decoding_follows_the_prefill_and_the_floats(example, folder):
    source, tokens = example.load(folder), list(range(20))
    model = example.Model(source, 32, quantised=True)
    prefilled = model.prefill(tokens, 0)[-1]
    exact = example.Model(source, 32).prefill(tokens, 0)[-1]
    assert (model.decode(tokens[-3:], 17)[-1] - prefilled).norm() < 0.02 * prefilled.norm()
    assert 0 < (prefilled - exact).norm() < 0.15 * exact.norm()


def test_other_weights_share_no_prefix(example, folder):
    source, tokens = example.load(folder), [3] * 32
    model = example.Model(source, 32)
    model.prefill(tokens, 0)
    example.Prefixes(model, source).save(tokens)
    assert example.Prefixes(model, source).load(tokens) == 32
    source.model.layers[1].mlp.up_proj.weight[0, 0] += 1
    assert example.Prefixes(model, source).load(tokens) == 0


def exact_source():
    """The same bits under any PyTorch. A configuration's text names the release of transformers, so it is left out."""
    source = tiny_model.build(kv_heads=1).requires_grad_(False)
    for weight in source.parameters():
        weight.copy_((torch.arange(weight.numel()) ** 2 % 61 - 30).view_as(weight) / 64)
    source.config.to_json_string = lambda: "{}"
    return source


def test_pages_of_version_1_are_found_and_hold_the_same_values(example):
    """Each file of the sample is a page of these tokens, named by its key."""
    source, tokens = exact_source(), list(range(32))
    with Store() as store:
        for page in Path(__file__).with_name("pages-v1").iterdir():
            store.put(page.name, page.read_bytes())
    loaded, computed = example.Model(source, 32), example.Model(source, 32)
    computed.prefill(tokens, 0)
    assert example.Prefixes(loaded, source).load(tokens) == 32
    torch.testing.assert_close(loaded.cache[loaded.table], computed.cache[computed.table], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [["--ranks", "7"], ["--tokens", "0"], ["--prompt", ""]])
def test_bad_options_are_refused(run, options):
    with pytest.raises(SystemExit) as refusal:
        run(*options)
    assert refusal.value.code == 2
