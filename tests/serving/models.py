"""Small random models of several architectures: python -m tests.serving.models FOLDER [NAME ...]."""

import json
import re
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

VOCABULARY = 512
COMMON = {"vocab_size": VOCABULARY, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
COMMON |= {"num_attention_heads": 4, "max_position_embeddings": 512, "initializer_range": 0.06}
DENSE = {"num_key_value_heads": 2, "head_dim": 64}
EXPERTS = {"moe_intermediate_size": 64, "num_experts_per_tok": 2, "norm_topk_prob": True}
LATENT = {"q_lora_rank": 64, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
LATENT |= {"num_key_value_heads": 4, "n_routed_experts": 8, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1}
LATENT |= {"topk_method": "noaux_tc", "scoring_func": "sigmoid", "moe_layer_freq": 1}
LINEAR = {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "shared_expert_intermediate_size": 64}
LINEAR |= {"layer_types": ["linear_attention", "full_attention"], "head_dim": 128}
CONFIGS = {
    "llama": ("llama", DENSE),
    "qwen3": ("qwen3", DENSE),
    "qwen3-fused": ("qwen3", DENSE | {"head_dim": 128}),  # for which vllm-ascend joins the norms of q and k to RoPE
    "qwen3-moe": ("qwen3_moe", DENSE | EXPERTS | {"num_experts": 8}),
    "deepseek-v3": ("deepseek_v3", EXPERTS | LATENT),
    "qwen3-next": ("qwen3_next", DENSE | EXPERTS | LINEAR | {"num_experts": 8}),
}
NAMES = [*CONFIGS, "qwen3-w8a8", "qwen3-moe-w8a8", "qwen3-lora"]
INPUT_STEP, INPUT_OFFSET = 1 / 32, 3  # of the layers whose inputs have a fixed scale


def _save_plain(name, folder):
    kind, sizes = CONFIGS[name]
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **COMMON | sizes))
    for key, tensor in model.state_dict().items():
        if "norm" in key or "correction_bias" in key:  # which start as constants
            tensor += 0.1 * torch.randn_like(tensor)
        elif key.endswith("A_log"):  # so that the state is remembered
            tensor.uniform_(-5, -1)
    model.bfloat16().save_pretrained(folder)


def _save_w8a8(name, folder):
    """In ModelSlim's format, with the weights that its codes stand for in `folder/plain`."""
    _save_plain(name, folder / "plain")
    plain = load_file(folder / "plain/model.safetensors")
    tensors, description = dict(plain), dict.fromkeys(plain, "FLOAT")
    for key in filter(re.compile(r".*_proj\.weight").fullmatch, plain):
        layer, steps = key.removesuffix("weight"), (plain[key].float().abs().amax(1, keepdim=True) / 127).bfloat16()
        codes = (plain[key].float() / steps).round().clamp(-127, 127)
        plain[key] = codes * steps
        parts = {"weight": codes.to(torch.int8), "weight_scale": steps, "weight_offset": torch.zeros_like(steps)}
        if is_static := "self_attn" in key:
            parts["input_scale"] = torch.tensor([INPUT_STEP], dtype=torch.bfloat16)
            parts["input_offset"] = torch.tensor([INPUT_OFFSET], dtype=torch.int8)
            parts["deq_scale"] = steps.float().flatten() * INPUT_STEP
            parts["quant_bias"] = -INPUT_OFFSET * codes.sum(1).int()
        tensors |= {layer + part: tensor for part, tensor in parts.items()}
        description |= {layer + part: "W8A8" if is_static else "W8A8_DYNAMIC" for part in parts}
    save_file(plain, folder / "plain/model.safetensors", {"format": "pt"})
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "quant_model_description.json").write_text(json.dumps(description))
    (folder / "config.json").write_text((folder / "plain/config.json").read_text())


def _save_lora(name, folder):
    """With an adapter in `folder/adapter`, and the two merged in `folder/plain`."""
    _save_plain(name, folder)
    merged, adapter, rank, targets = load_file(folder / "model.safetensors"), {}, 8, set()
    for key in filter(re.compile(r".*_proj\.weight").fullmatch, merged):
        rows, columns = merged[key].shape
        down, up = (0.1 * torch.randn(shape).bfloat16() for shape in ((rank, columns), (rows, rank)))
        merged[key] = merged[key].float() + 2 * up.float() @ down.float()
        layer = key.removesuffix(".weight")
        adapter |= {f"base_model.model.{layer}.lora_A.weight": down, f"base_model.model.{layer}.lora_B.weight": up}
        targets.add(layer.rpartition(".")[2])
    settings = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank, "target_modules": sorted(targets)}
    for part in ("adapter", "plain"):
        (folder / part).mkdir(exist_ok=True)
    save_file(adapter, folder / "adapter/adapter_model.safetensors")
    (folder / "adapter/adapter_config.json").write_text(json.dumps(settings))
    save_file(merged, folder / "plain/model.safetensors", {"format": "pt"})
    (folder / "plain/config.json").write_text((folder / "config.json").read_text())


def save(name, folder):
    base, _, last = name.rpartition("-")
    if name in CONFIGS:
        _save_plain(name, folder)
    else:
        {"w8a8": _save_w8a8, "lora": _save_lora}[last](base, folder)


if __name__ == "__main__":
    for each in sys.argv[2:] or NAMES:
        save(each, Path(sys.argv[1], each))
