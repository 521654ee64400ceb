"""Decoding with vLLM beside transformers, in bfloat16: lowland run -m tools.bench.decoding [--model NAME] [--eager].

Both generate greedily from the same prompts, in one process and by turns. A rate counts the tokens after the first.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import lowland.device

PROMPT_TOKENS = 32

Generate = Callable[[list[list[int]], int], list[list[int]]]


def with_vllm(model: str, most_requests: int, eager: bool) -> Generate:
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    from vllm import LLM, SamplingParams

    small: dict[str, Any] = {"max_model_len": 256, "kv_cache_memory_bytes": 128 << 20, "gpu_memory_utilization": 0.05}
    engine = LLM(
        model,
        dtype="bfloat16",
        enforce_eager=eager,
        max_num_seqs=most_requests,
        max_num_batched_tokens=most_requests * PROMPT_TOKENS,
        enable_prefix_caching=False,
        additional_config={"enable_cpu_binding": False},
        **small,
    )

    def generate(prompts: list[list[int]], count: int) -> list[list[int]]:
        sampling = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True)
        results = engine.generate([{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False)
        return [list(result.outputs[0].token_ids) for result in results]

    return generate


def with_transformers(model: Any) -> Generate:
    def generate(prompts: list[list[int]], count: int) -> list[list[int]]:
        tokens = torch.tensor(prompts, device=model.device)
        lengths = {"min_new_tokens": count, "max_new_tokens": count}
        results = model.generate(tokens, attention_mask=torch.ones_like(tokens), do_sample=False, **lengths)
        return results[:, PROMPT_TOKENS:].tolist()

    return generate


@torch.inference_mode()
def check(model: Any, prompts: list[list[int]], answers: list[list[int]]) -> None:
    """Each of vLLM's tokens must be the best for transformers, or lose to it by no more than a rounding."""
    tokens = torch.tensor([prompt + answer for prompt, answer in zip(prompts, answers, strict=True)])
    logits = model(tokens[:, :-1].to(model.device)).logits[:, PROMPT_TOKENS - 1 :].float().cpu()
    deficit = (logits.amax(-1) - logits.gather(-1, tokens[:, PROMPT_TOKENS:, None])[..., 0]).max()
    if deficit > 1:
        raise SystemExit(f"vLLM chose a token whose logit is {deficit:.2f} below the best")


def rate(generate: Generate, prompts: list[list[int]], count: int) -> float:
    def seconds(count: int) -> float:
        start = time.perf_counter()
        generate(prompts, count)
        return time.perf_counter() - start

    return len(prompts) * count / (seconds(count + 1) - seconds(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--requests", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--eager", action="store_true", help="without graphs")
    options = parser.parse_args()
    threads = torch.get_num_threads()
    ours = with_vllm(options.model, max(options.requests), options.eager)
    torch.set_num_threads(threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    theirs = with_transformers(model.to(lowland.device.backing_device()))
    torch.manual_seed(0)
    print(f"Tokens a second, with {threads} threads\nrequests     vLLM  transformers  ratio")
    for requests in options.requests:
        prompts = torch.randint(100, 400, (requests, PROMPT_TOKENS)).tolist()
        check(model, prompts, ours(prompts, 8))
        theirs(prompts, 2)
        rounds = [[rate(each, prompts, options.tokens) for each in (ours, theirs)] for _ in range(options.rounds)]
        first, second = map(statistics.median, zip(*rounds, strict=True))
        print(f"{requests:8} {first:8.1f} {second:13.1f} {first / second:6.2f}", flush=True)


if __name__ == "__main__":
    main()
