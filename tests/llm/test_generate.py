"""examples/llm, on a tiny random model."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from lowland.store.daemon import PROGRAM

transformers = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

EXAMPLES = Path(__file__).parents[2] / "examples" / "llm"
PROMPT = " ".join(f"w{7 * index % 100}" for index in range(40))


def save_model(path, kv_heads):
    """Sizes that divide neither among ranks nor into tiles."""
    torch.manual_seed(0)
    heads = {"num_attention_heads": 3 * kv_heads, "num_key_value_heads": kv_heads, "head_dim": 8}
    sizes = {"hidden_size": 36, "intermediate_size": 53, "num_hidden_layers": 2, "vocab_size": 101}
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**heads, **sizes, initializer_range=0.3)).save_pretrained(
        path
    )
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{index}": index for index in range(101)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"), kv_heads=2)


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """generate.py as a module, with a store of its own."""
    socket = tmp_path_factory.mktemp("store") / "socket"
    command = [PROGRAM, "--with-parent", "--socket", socket, "--memory", "16MiB"]
    with pytest.MonkeyPatch.context() as patch, subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
        daemon.stdout.readline()
        patch.setenv("LOWLAND_STORE", str(socket))
        patch.syspath_prepend(EXAMPLES)
        module = importlib.import_module("generate")
        yield module
        module.memcache_hybrid.DistributedObjectStore().close()
        daemon.terminate()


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


def test_ranks_share_the_model(run, tmp_path):
    assert "all 64 tokens" in run("--check", "--ranks", "2", "--model", str(save_model(tmp_path, kv_heads=1)))


def test_a_difference_fails_the_check(run, example, monkeypatch):
    monkeypatch.setattr(example.Model, "decode", lambda self, token, position: self.embedding[token])
    with pytest.raises(SystemExit, match="differs"):
        run("--check")


def test_quantised_decoding_follows_the_prefill_and_the_floats(example, folder):
    source, tokens = example.load(folder), list(range(20))
    model = example.Model(source, 32, quantised=True)
    prefilled = model.prefill(tokens, 0)[-1]
    exact = example.Model(source, 32).prefill(tokens, 0)[-1]
    assert (model.decode(tokens[-1], 19) - prefilled).norm() < 0.02 * prefilled.norm()
    assert 0 < (prefilled - exact).norm() < 0.15 * exact.norm()


def test_other_weights_share_no_prefix(example, folder):
    source, tokens = example.load(folder), [3] * 32
    model = example.Model(source, 32)
    model.prefill(tokens, 0)
    example.Prefixes(model, source).save(tokens)
    assert example.Prefixes(model, source).load(tokens) == 32
    source.model.layers[1].mlp.up_proj.weight[0, 0] += 1
    assert example.Prefixes(model, source).load(tokens) == 0


@pytest.mark.parametrize("options", [["--ranks", "7"], ["--tokens", "0"], ["--prompt", ""]])
def test_bad_options_are_refused(run, options):
    with pytest.raises(SystemExit) as refusal:
        run(*options)
    assert refusal.value.code == 2


def test_the_benchmark_runs(example, folder, monkeypatch, capfd):
    (folder / "text").write_text(PROMPT)
    options = ["--model", str(folder), "--rounds", "1", "--text", str(folder / "text")]
    monkeypatch.setattr(sys, "argv", ["benchmark.py", "decode", "perplexity", *options])
    importlib.import_module("benchmark").main()
    figures = dict(line.split(": ") for line in capfd.readouterr().out.splitlines()[1:])
    assert float(figures["perplexity of lowland"]) == pytest.approx(float(figures["perplexity of transformers"]), 1e-3)
    assert "tokens a second" in figures["quantised"]


def test_the_soak_sees_growth(example):
    soak = importlib.import_module("soak")
    steady = [soak.Usage(50_000 + 300 * (index % 2), 9, 4) for index in range(soak.SAMPLES)]
    assert not soak.has_grown(steady)
    for field, step in zip(soak.Usage._fields, (300, 1, 1), strict=True):
        assert soak.has_grown([each._replace(**{field: step * index}) for index, each in enumerate(steady)])
