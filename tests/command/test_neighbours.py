"""Libraries that look for a `triton` of their own still work beside ours."""

import importlib.util
import subprocess
import sys

import pytest


def run(program):
    subprocess.run([sys.executable, "-m", "lowland", "run", "-c", program], check=True)


@pytest.mark.needs("g++")
def test_torch_compile_on_the_cpu(monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")  # spares it a trial compilation for each vector width
    run("import torch, triton; x = torch.rand(9); assert torch.compile(lambda x: x * 2 + 1)(x).allclose(x * 2 + 1)")


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="transformers is not installed")
def test_transformers():
    run(
        "import torch, triton, transformers\n"
        "config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=11)\n"
        "assert transformers.GPT2LMHeadModel(config)(torch.tensor([[1, 2]])).logits.shape == (1, 2, 11)"
    )
