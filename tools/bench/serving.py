"""vLLM on lowland against transformers on the plain device, in tokens a second: lowland run -m tools.bench.serving"""

import argparse
import os
import random
import statistics
import time
from collections.abc import Callable

import torch
import transformers

import lowland.device
from lowland.cli import positive

PROMPT_TOKENS, BATCHES = 32, (1, 16)
WORDS = "the a river city of and people who live near old new water light stone runs under by in every morning".split()

Generate = Callable[[list[list[int]], int], list[list[int]]]  # of prompts and a number of tokens


def of_transformers(name: str) -> Generate:
    device = lowland.device.backing_device()
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to(device)
    model.generation_config = transformers.GenerationConfig()  # greedy, and past the end of text

    def generate(prompts: list[list[int]], count: int) -> list[list[int]]:
        tokens = torch.tensor(prompts, device=device)
        return model.generate(tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count)[:, -count:].tolist()

    return generate


def of_vllm(name: str, is_eager: bool) -> Generate:
    os.environ |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    from vllm import LLM, SamplingParams

    engine = LLM(
        name,
        dtype="bfloat16",
        enforce_eager=is_eager,
        max_model_len=1024,
        max_num_seqs=max(BATCHES),
        max_num_batched_tokens=max(BATCHES) * PROMPT_TOKENS,
        kv_cache_memory_bytes=256 << 20,
        enable_prefix_caching=False,
        compilation_config={"cudagraph_capture_sizes": list(BATCHES)},
    )

    def generate(prompts: list[list[int]], count: int) -> list[list[int]]:
        sampling = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True)
        results = engine.generate([{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False)
        return [list(each.outputs[0].token_ids) for each in results]

    return generate


def rates(generate: Generate, prompts: list[list[int]], count: int) -> tuple[float, float, float]:
    """Of the prompts' tokens, of those after the first new one, and of new tokens over the whole call."""
    times = [time.perf_counter()]
    for each in (1, count):
        generate(prompts, each)
        times.append(time.perf_counter())
    first, whole = times[1] - times[0], times[2] - times[1]
    return (
        len(prompts) * PROMPT_TOKENS / first,
        len(prompts) * (count - 1) / (whole - first),
        len(prompts) * count / whole,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--eager", action="store_true", help="without vLLM's graphs")
    parser.add_argument("--tokens", type=int, default=64, choices=range(2, 900), metavar="N")
    parser.add_argument("--rounds", type=positive, default=3)
    options = parser.parse_args()
    tokenizer, choose = transformers.AutoTokenizer.from_pretrained(options.model), random.Random(0)
    prompts = [tokenizer.encode(" ".join(choose.choices(WORDS, k=99)))[:PROMPT_TOKENS] for _ in range(max(BATCHES))]
    contenders = of_vllm(options.model, options.eager), of_transformers(options.model)

    # This also warms both up. Rounding may change a close choice, and all that follows it.
    ours, theirs = ([row for size in BATCHES for row in each(prompts[:size], 3)] for each in contenders)
    if 2 * (same := sum(map(list.__eq__, ours, theirs))) < len(ours):
        raise SystemExit(f"only {same} of {len(ours)} answers begin as those of transformers do")
    device, threads = lowland.device.backing_device(), torch.get_num_threads()
    print(f"{device}, {threads} threads; {same} of {len(ours)} answers begin alike")
    for size in BATCHES:
        rounds = [[rates(each, prompts[:size], options.tokens) for each in contenders] for _ in range(options.rounds)]
        for at, phase in enumerate(("prompts", "decoding", "in all")):
            vllm, peer = (statistics.median(each[who][at] for each in rounds) for who in (0, 1))
            gains = sorted(first[at] / second[at] for first, second in rounds)
            spread = f"{statistics.median(gains):.2f}x ({gains[0]:.2f} to {gains[-1]:.2f})"
            print(f"{size:2} at once, {phase:8}  vLLM {vllm:7.1f}  transformers {peer:7.1f}  {spread}")


if __name__ == "__main__":
    main()
