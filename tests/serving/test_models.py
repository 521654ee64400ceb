"""Small random models of each architecture, and vLLM's features, against transformers."""

import json
import subprocess
import sys

import pytest

from . import models

NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
CASES = {
    **{name: (name, {}) for name in models.NAMES if "lora" not in name},
    "lora": ("qwen3-lora", {"enable_lora": True, "max_lora_rank": 8}),
    "ngram": ("llama", {"speculative_config": NGRAM}),
    "two-ranks": ("qwen3-moe", {"tensor_parallel_size": 2, "enable_expert_parallel": True}),
    "sleep": ("qwen3", {"enable_sleep_mode": True, "additional_config": {"weight_nz_mode": 0}}),
}


@pytest.mark.parametrize("mode", ["eager", "graphs"])
@pytest.mark.parametrize("case", CASES)
def test_log_probabilities(case, mode, tmp_path):
    name, options = CASES[case]
    models.save(name, tmp_path / name)
    options = json.dumps(options | {"enforce_eager": mode == "eager"})
    subprocess.run([sys.executable, "-m", "tests.serving.agree", tmp_path / name, options], check=True)
