"""Models of transformers, unchanged, on npu."""

import copy

import pytest
import torch
import torch_npu  # noqa: F401
from torch.testing import assert_close

transformers = pytest.importorskip("transformers")

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = SIZES | {"num_key_value_heads": 2, "initializer_range": 0.2}
MODELS = {
    "llama": ("CausalLM", DECODER),
    "mixtral": ("CausalLM", DECODER | {"num_local_experts": 4}),
    "gpt2": ("CausalLM", {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}),
    "t5": ("Seq2SeqLM", {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "decoder_start_token_id": 0}),
}


@pytest.mark.parametrize("name", MODELS)
def test_generation_and_training_match_the_cpu(name):
    torch.manual_seed(0)
    task, sizes = MODELS[name]
    config = transformers.AutoConfig.for_model(
        name, vocab_size=90, pad_token_id=0, bos_token_id=1, eos_token_id=None, **sizes
    )
    on_cpu = getattr(transformers, f"AutoModelFor{task}").from_config(config).eval()  # no dropout
    tokens, mask = torch.randint(1, 90, (2, 12)), (torch.arange(12) >= torch.tensor([[0], [3]])).long()

    def use(model):
        inputs = {"input_ids": tokens.to(model.device), "attention_mask": mask.to(model.device)}
        texts = [model.generate(**inputs, max_new_tokens=8, num_beams=beams) for beams in (1, 2)]
        assert all(each.device == model.device for each in texts)
        optimiser, losses = torch.optim.AdamW(model.parameters(), lr=3e-3), []
        for _ in range(4):
            loss = model(**inputs, labels=inputs["input_ids"]).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        return [each.tolist() for each in texts], losses

    texts, losses = use(copy.deepcopy(on_cpu).to("npu"))
    expected_texts, expected_losses = use(on_cpu)
    assert texts == expected_texts and losses[-1] < losses[0]
    assert_close(losses, expected_losses, rtol=1e-4, atol=0)
